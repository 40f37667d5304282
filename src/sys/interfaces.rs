//! Lists the addresses of this host's network interfaces.

use crate::error::{OrSystem, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use std::ffi::CStr;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    /// The length of the subnet's prefix, in bits.
    pub prefix: u8,
    /// The link's speed in Mbit/s, if the driver reports it.
    pub speed: Option<u32>,
}

/// Returns the addresses of all interfaces that are up.
///
/// IPv6 link-local addresses are left out, because they mean nothing without the peer's own name for the link.
pub fn interfaces() -> Result<Vec<Interface>> {
    #[cfg(test)]
    if let Some(host) = crate::simulation::world::host() {
        let address = crate::simulation::network::address_of(host);
        return Ok(vec![Interface { name: "eth0".to_owned(), address, prefix: 8, speed: None }]);
    }
    let mut list = std::ptr::null_mut();
    // SAFETY: the call stores one pointer, into `list`.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Err(std::io::Error::last_os_error()).or_system("list the network interfaces");
    }
    let mut found = Vec::new();
    // SAFETY: `getifaddrs` has made a list of valid entries that ends in NULL, and it is freed only after the loop.
    unsafe {
        let mut next = list;
        while let Some(entry) = next.as_ref() {
            if let Some(interface) = usable_interface(entry) {
                found.push(interface);
            }
            next = entry.ifa_next;
        }
        libc::freeifaddrs(list);
    }
    Ok(found)
}

/// Returns `None` unless the entry is an IP address that a peer could use.
///
/// # Safety
/// The entry must belong to a list from `getifaddrs` that has not been freed.
unsafe fn usable_interface(entry: &libc::ifaddrs) -> Option<Interface> {
    const UP_AND_RUNNING: u32 = (libc::IFF_UP | libc::IFF_RUNNING) as u32;
    // SAFETY: an entry's address is NULL or a socket address.
    let address = unsafe { ip_of(entry.ifa_addr) }?;
    // SAFETY: an entry's mask is NULL or a socket address.
    let mask = unsafe { ip_of(entry.ifa_netmask) }?;
    let is_up = entry.ifa_flags & UP_AND_RUNNING == UP_AND_RUNNING;
    let is_link_local = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    if !is_up || is_link_local {
        return None;
    }
    // SAFETY: every entry has a name that ends in NUL.
    let name = unsafe { CStr::from_ptr(entry.ifa_name) };
    let prefix = bits_of(mask).count_ones() as u8;
    Some(Interface { name: name.to_string_lossy().into_owned(), address, prefix, speed: speed_of(name) })
}

/// Returns the IP address in a socket address, if it has one.
///
/// # Safety
/// `address` must be NULL or point to a socket address.
unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: a socket address's family says which struct it is.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => Some((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into()),
            libc::AF_INET6 => Some((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}

/// The kernel's `struct ethtool_cmd`, with names for only the fields that are used.
#[repr(C)]
#[derive(Default)]
struct EthtoolCommand {
    command: u32,
    _link_modes: [u32; 2],
    speed_low: u16,
    _settings: [u8; 14],
    speed_high: u16,
    _rest: [u8; 14],
}

const _: () = assert!(size_of::<EthtoolCommand>() == 44);

/// Returns an interface's speed in Mbit/s. It asks the driver, because sysfs may be showing another network namespace.
fn speed_of(name: &CStr) -> Option<u32> {
    const ETHTOOL_GSET: u32 = 1;
    const SPEED_UNKNOWN: u32 = u32::MAX;
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
    let mut command = EthtoolCommand { command: ETHTOOL_GSET, ..Default::default() };

    // SAFETY: the struct holds only numbers and raw pointers, for which zero is valid.
    let mut argument: libc::ifreq = unsafe { std::mem::zeroed() };
    // The last byte stays zero, to end the name.
    for (target, &byte) in argument.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.to_bytes()) {
        *target = byte as libc::c_char;
    }
    argument.ifr_ifru.ifru_data = (&raw mut command).cast();
    // SAFETY: the kernel writes one `struct ethtool_cmd`, into `command`, which outlives the call.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut argument) };

    let speed = (u32::from(command.speed_high) << 16) | u32::from(command.speed_low);
    (status == 0 && speed != 0 && speed != SPEED_UNKNOWN).then_some(speed)
}

/// Returns an address's bits, shifted to the top, so that prefixes of both families compare alike.
pub fn bits_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => u128::from(v4.to_bits()) << 96,
        IpAddr::V6(v6) => v6.to_bits(),
    }
}
