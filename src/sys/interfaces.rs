//! The addresses of this host's network interfaces.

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
    /// In Mbit/s, if the driver tells.
    pub speed: Option<u32>,
}

/// # Safety
/// `address` must be NULL or a socket address.
unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which struct is there.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => Some((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into()),
            libc::AF_INET6 => Some((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}

/// Asks the driver, since sysfs may be showing another network namespace.
fn speed_of(name: &CStr) -> Option<u32> {
    const ETHTOOL_GSET: u16 = 1;
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
    // `struct ethtool_cmd`, in which the speed's halves are at bytes 12 and 28.
    let mut command = [0u16; 22];
    command[0] = ETHTOOL_GSET;
    // SAFETY: zero is a valid request; the name is cut to leave its NUL, and the command outlives the call.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.to_bytes()).for_each(|(to, &byte)| *to = byte as _);
        request.ifr_ifru.ifru_data = command.as_mut_ptr().cast();
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request)
    };
    Some(u32::from(command[14]) << 16 | u32::from(command[6]))
        .filter(|&speed| status == 0 && speed != 0 && speed != u32::MAX)
}

/// IPv6 link-local addresses are left out: they mean nothing without the peer's name for the link.
pub fn interfaces() -> Result<Vec<Interface>> {
    #[cfg(test)]
    if let Some(address) = crate::simulation::world::host().map(crate::simulation::network::address_of) {
        return Ok(vec![Interface { name: "eth0".to_owned(), address, prefix: 8, speed: None }]);
    }
    const UP: u32 = (libc::IFF_UP | libc::IFF_RUNNING) as u32;
    let (mut list, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is read only between its making and its freeing, as `getifaddrs` documents it.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return Err(std::io::Error::last_os_error()).or_system("list the network interfaces");
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let (Some(address), Some(mask)) = (ip_of(entry.ifa_addr), ip_of(entry.ifa_netmask)) else { continue };
            if entry.ifa_flags & UP == UP && !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()) {
                let (name, prefix) = (CStr::from_ptr(entry.ifa_name), bits_of(mask).count_ones() as u8);
                found.push(Interface {
                    name: name.to_string_lossy().into_owned(),
                    address,
                    prefix,
                    speed: speed_of(name),
                });
            }
        }
        libc::freeifaddrs(list);
    }
    Ok(found)
}

/// An address's bits, from the top.
pub fn bits_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => u128::from(v4.to_bits()) << 96,
        IpAddr::V6(v6) => v6.to_bits(),
    }
}
