//! Which addresses a rank offers, and in which order it tries a peer's.

use super::codec::{Reader, encode_address};
use crate::config::{Settings, selects};
use crate::error::Result;
use crate::sys::interfaces::{Interface, bits_of, interfaces};
use crate::sys::socket::Address;
use std::cmp::Reverse;
use std::net::SocketAddr;

/// As many as fit in a contribution to the rendezvous.
const MAX_OFFERED: usize = 64;
/// In Mbit/s, for a driver that does not tell: a virtual machine's, or Wi-Fi.
const ASSUMED_SPEED: u32 = 500;

/// An address at which a rank listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// 0 for a bridge that usually leads nowhere but to the host's own containers.
    pub speed: u32,
}

fn speed_of(interface: &Interface) -> u32 {
    let internal = ["docker", "virbr", "br-", "cni", "lxcbr", "lxdbr", "podman"];
    if internal.iter().any(|prefix| interface.name.starts_with(prefix)) {
        0
    } else {
        interface.speed.unwrap_or(ASSUMED_SPEED)
    }
}

impl Endpoint {
    pub fn new(interface: &Interface, port: u16) -> Self {
        Self { address: SocketAddr::new(interface.address, port), speed: speed_of(interface) }
    }

    pub fn encode_all(endpoints: &[Self]) -> Vec<u8> {
        let encode = |it: &Self| [encode_address(&Address::Tcp(it.address)), it.speed.to_le_bytes().to_vec()].concat();
        endpoints.iter().flat_map(encode).collect()
    }

    pub fn decode_all(bytes: &[u8]) -> Vec<Self> {
        let mut reader = Reader(bytes);
        let next = || match reader.address()? {
            Address::Tcp(address) => Some(Self { address, speed: u32::from_le_bytes(reader.take()?) }),
            Address::Local(_) => None,
        };
        std::iter::from_fn(next).collect()
    }
}

fn is_selected(name: &str, filter: &str) -> bool {
    selects(filter, |word, matches| matches(name, word))
}

/// The interfaces to offer, fastest first. Unless the settings say otherwise, that is all but loopback.
pub fn usable(settings: &Settings) -> Result<Vec<Interface>> {
    let all = interfaces()?;
    let is_usable = |it: &&Interface| match &settings.interfaces {
        Some(filter) => is_selected(&it.name, &filter.value),
        None => !it.address.is_loopback(),
    };
    let mut usable: Vec<_> = all.iter().filter(is_usable).cloned().collect();
    if let (Some(filter), []) = (&settings.interfaces, &usable[..]) {
        let mut names: Vec<_> = all.iter().map(|it| it.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        return Err(filter.invalid(format_args!("it to match an interface that is up: {}", names.join(", "))));
    }
    usable.sort_by_key(|it| (it.address.is_loopback(), Reverse(speed_of(it)), it.address.is_ipv6()));
    usable.truncate(MAX_OFFERED);
    Ok(usable)
}

/// A peer's addresses in the order to try them: by the speed of the slower end, then those on a shared subnet. One
/// that this host has too leads here, not to a peer on another host.
pub fn in_order_of_trial(theirs: &[Endpoint], ours: &[Interface], same_host: bool) -> Vec<Address> {
    let leads_here =
        |it: &Endpoint| it.address.ip().is_loopback() || ours.iter().any(|own| own.address == it.address.ip());
    let mut candidates: Vec<_> = theirs.iter().filter(|it| same_host || !leads_here(it)).collect();
    candidates.sort_by_key(|it| {
        let on_subnet = |own: &&Interface| {
            let common = (bits_of(own.address) ^ bits_of(it.address.ip())).leading_zeros();
            own.address.is_ipv4() == it.address.is_ipv4() && common >= own.prefix.into()
        };
        let direct = ours.iter().filter(on_subnet).map(speed_of).max();
        let own_speed = direct.or_else(|| ours.iter().map(speed_of).max()).unwrap_or(0);
        (Reverse(it.speed.min(own_speed)), direct.is_none())
    });
    candidates.iter().map(|it| Address::Tcp(it.address)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interface(name: &str, address: &str, speed: u32) -> Interface {
        Interface { name: name.to_owned(), address: address.parse().unwrap(), prefix: 24, speed: Some(speed) }
    }

    #[test]
    fn filters_have_nccls_meaning() {
        let selected = |filter| ["eth0", "eth01", "ib0", "lo"].map(|name| u8::from(is_selected(name, filter)));
        assert_eq!(selected("eth, ib"), [1, 1, 1, 0]);
        assert_eq!(selected("=eth0,lo"), [1, 0, 0, 1]);
        assert_eq!(selected("^eth0"), [0, 0, 1, 1]);
        assert_eq!(selected("^=eth0,ib"), [0, 1, 1, 1]);
    }

    #[test]
    fn the_faster_link_comes_first_and_our_own_addresses_never() {
        let ours = [("eth0", "10.0.0.1", 1000), ("fast", "10.1.0.1", 25_000), ("docker0", "172.17.0.1", 10_000)];
        let theirs = [
            ("docker0", "172.17.0.1", 10_000),
            ("virbr0", "192.168.122.1", 10_000),
            ("lopsided", "10.0.0.2", 100_000),
            ("elsewhere", "10.2.0.2", 25_000),
            ("fast", "10.1.0.2", 25_000),
        ];
        let theirs = theirs.map(|(name, address, speed)| Endpoint::new(&interface(name, address, speed), 9));
        assert_eq!(Endpoint::decode_all(&Endpoint::encode_all(&theirs)), theirs);
        let order =
            in_order_of_trial(&theirs, &ours.map(|(name, address, speed)| interface(name, address, speed)), false);
        assert_eq!(order, [4, 3, 2, 1].map(|index| Address::Tcp(theirs[index].address)));
    }
}
