//! Which TCP addresses a rank offers, and in which order it tries a peer's.

use super::codec::{Reader, encode_address};
use crate::config::{Settings, filter_selects};
use crate::error::Result;
use crate::sys::interfaces::{Interface, bits_of, interfaces};
use crate::sys::socket::Address;
use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

/// This many endpoints fit in a contribution to the rendezvous.
const MAX_OFFERED: usize = 64;
/// The speed, in Mbit/s, of an interface whose driver does not report one, as in a virtual machine or on Wi-Fi.
const ASSUMED_SPEED: u32 = 500;
/// Bridges with these name prefixes usually lead only to the host's own containers and virtual machines.
const INTERNAL_BRIDGES: [&str; 7] = ["docker", "virbr", "br-", "cni", "lxcbr", "lxdbr", "podman"];

/// An address at which a rank listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The interface's speed in Mbit/s. It is 0 for an internal bridge, so that peers try it last.
    pub speed: u32,
}

impl Endpoint {
    pub fn new(interface: &Interface, port: u16) -> Self {
        Self { address: SocketAddr::new(interface.address, port), speed: speed_of(interface) }
    }

    pub fn encode_all(endpoints: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for endpoint in endpoints {
            bytes.extend(encode_address(&Address::Tcp(endpoint.address)));
            bytes.extend(endpoint.speed.to_le_bytes());
        }
        bytes
    }

    pub fn decode_all(bytes: &[u8]) -> Vec<Self> {
        let mut reader = Reader::new(bytes);
        let mut endpoints = Vec::new();
        while let Some(Address::Tcp(address)) = reader.address()
            && let Some(speed) = reader.u32()
        {
            endpoints.push(Self { address, speed });
        }
        endpoints
    }
}

fn speed_of(interface: &Interface) -> u32 {
    if INTERNAL_BRIDGES.iter().any(|prefix| interface.name.starts_with(prefix)) {
        return 0;
    }
    interface.speed.unwrap_or(ASSUMED_SPEED)
}

fn is_selected(name: &str, filter: &str) -> bool {
    filter_selects(filter, |word, matches| matches(name, word))
}

/// Returns the interfaces to offer, fastest first. Unless the settings say otherwise, those are all but loopback.
pub fn offered_interfaces(settings: &Settings) -> Result<Vec<Interface>> {
    let all = interfaces()?;
    let is_offered = |interface: &&Interface| match &settings.interfaces {
        Some(filter) => is_selected(&interface.name, &filter.value),
        None => !interface.address.is_loopback(),
    };
    let mut offered: Vec<_> = all.iter().filter(is_offered).cloned().collect();
    if let Some(filter) = &settings.interfaces
        && offered.is_empty()
    {
        let mut names: Vec<_> = all.iter().map(|interface| interface.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        return Err(filter.invalid(format_args!("it to match an interface that is up: {}", names.join(", "))));
    }
    offered.sort_by_key(|interface| {
        (interface.address.is_loopback(), Reverse(speed_of(interface)), interface.address.is_ipv6())
    });
    offered.truncate(MAX_OFFERED);
    Ok(offered)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostRelation {
    SameHost,
    OtherHost,
}

/// Returns a peer's addresses in the order in which to try them: by the speed of the slower end, and among equals,
/// those on a shared subnet first.
pub fn in_dialing_order(theirs: &[Endpoint], ours: &[Interface], location: HostRelation) -> Vec<Address> {
    let mut candidates = theirs.to_vec();
    if location == HostRelation::OtherHost {
        // An address that this host has too would lead here, and not to the peer.
        candidates.retain(|endpoint| !is_own_address(endpoint.address.ip(), ours));
    }
    let fastest_own = ours.iter().map(speed_of).max().unwrap_or(0);
    candidates.sort_by_key(|endpoint| {
        let on_subnet = ours.iter().filter(|own| is_on_subnet(endpoint.address.ip(), own));
        let direct_speed = on_subnet.map(speed_of).max();
        let path_speed = endpoint.speed.min(direct_speed.unwrap_or(fastest_own));
        let is_routed = direct_speed.is_none();
        (Reverse(path_speed), is_routed)
    });
    candidates.iter().map(|endpoint| Address::Tcp(endpoint.address)).collect()
}

fn is_own_address(ip: IpAddr, ours: &[Interface]) -> bool {
    ip.is_loopback() || ours.iter().any(|own| own.address == ip)
}

fn is_on_subnet(ip: IpAddr, interface: &Interface) -> bool {
    let common_prefix = (bits_of(interface.address) ^ bits_of(ip)).leading_zeros();
    interface.address.is_ipv4() == ip.is_ipv4() && common_prefix >= interface.prefix.into()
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
        let ours = ours.map(|(name, address, speed)| interface(name, address, speed));
        let order = in_dialing_order(&theirs, &ours, HostRelation::OtherHost);
        assert_eq!(order, [4, 3, 2, 1].map(|index| Address::Tcp(theirs[index].address)));
    }
}
