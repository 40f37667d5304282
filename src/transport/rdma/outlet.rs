//! Which device, port and GID lead to a peer.

use crate::config::{RdmaSettings, selects};
use crate::sys::verbs::{Device, Path, Port};
use std::cmp::Reverse;
use std::fmt;
use std::net::Ipv6Addr;

/// As many as fit in a frame of the handshake.
const MOST_OUTLETS: usize = 64;

/// A port with one of its GIDs.
#[derive(Clone, Copy)]
pub struct Outlet {
    pub port: Port,
    gid_index: u8,
    gid: [u8; 16],
}

/// What a peer is told of an outlet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Post {
    gid: [u8; 16],
    speed: u32,
    pub largest_message: u32,
    lid: u16,
    mtu: u8,
    is_ethernet: bool,
}

pub struct Outlets {
    pub all: Vec<Outlet>,
    pub settings: RdmaSettings,
}

impl Outlets {
    /// The error says why there is none.
    pub fn find(settings: &RdmaSettings) -> Result<Self, String> {
        // A word of the filter is a name, or `name:port`.
        let is_selected = |device: &str, port: Option<u8>| {
            settings.devices.as_ref().is_none_or(|filter| {
                selects(filter, |word, matches| {
                    let (name, number) =
                        word.split_once(':').map_or((word, None), |(name, number)| (name, Some(number)));
                    let is_excluding = filter.starts_with('^');
                    matches(device, name)
                        && number.is_none_or(|it| port.map_or(!is_excluding, |port| it.parse() == Ok(port)))
                })
            })
        };
        let ports = Device::open_all(|name| is_selected(name, None))?.into_iter().flat_map(Device::ports);
        let outlets = ports.filter(|port| is_selected(&port.device.name, Some(port.number))).flat_map(|port| {
            let is_usable = move |&(index, gid): &(u8, [u8; 16])| match settings.gid_index {
                Some(wanted) => index == wanted,
                None if port.is_ethernet => !Ipv6Addr::from(gid).is_unicast_link_local() && port.is_roce_v2(index),
                None => index == 0,
            };
            port.gids().filter(is_usable).map(move |(gid_index, gid)| Outlet { port, gid_index, gid })
        });
        let all: Vec<_> = outlets.take(MOST_OUTLETS).collect();
        let absence = "no port is up with a usable GID; see ibv_devinfo -v, GXCL_IB_HCA and GXCL_IB_GID_INDEX";
        if all.is_empty() { Err(absence.into()) } else { Ok(Self { all, settings: settings.clone() }) }
    }
}

impl Outlet {
    pub fn post(&self) -> Post {
        let Port { speed, largest_message, lid, mtu, is_ethernet, .. } = self.port;
        Post { gid: self.gid, speed, largest_message, lid, mtu, is_ethernet }
    }

    pub fn path_to(&self, theirs: Post, queue: u32, settings: &RdmaSettings) -> Path {
        let is_routed = theirs.is_ethernet || theirs.gid[..8] != self.gid[..8];
        let RdmaSettings { traffic_class, timeout, retries, .. } = *settings;
        let (gid, mtu) = (is_routed.then_some((theirs.gid, self.gid_index)), theirs.mtu.min(self.port.mtu));
        Path { queue, lid: theirs.lid, gid, mtu, traffic_class, timeout, retries }
    }
}

impl fmt::Display for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Port { device, number, is_ethernet, .. }, gid) = (self.port, Ipv6Addr::from(self.gid).to_canonical());
        let kind = if is_ethernet { "RoCE" } else { "InfiniBand" };
        write!(f, "{}:{number} ({kind}, GID {} is {gid})", device.name, self.gid_index)
    }
}

impl Post {
    pub const BYTES: usize = 28;

    pub fn encode(&self) -> Vec<u8> {
        let words = [self.speed, self.largest_message].map(u32::to_le_bytes);
        [&self.gid[..], words.as_flattened(), &self.lid.to_le_bytes(), &[self.mtu, self.is_ethernet.into()]].concat()
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        let (gid, lid) = (std::array::from_fn(|index| bytes[index]), word(24) as u16);
        Self { gid, speed: word(16), largest_message: word(20), lid, mtu: bytes[26], is_ethernet: bytes[27] == 1 }
    }

    /// The best pair, by index, of the lower rank's outlets and the higher one's: the fastest, then the one whose
    /// addresses are nearest, as those of one cable or rail are. Pairs of ranks with different `turn`s share out a tie.
    pub fn choose(lower: &[Self], higher: &[Self], turn: usize) -> Option<[usize; 2]> {
        let is_ipv4 = |it: &Self| Ipv6Addr::from(it.gid).to_ipv4_mapped().is_some();
        let pairs =
            lower.iter().enumerate().flat_map(|ours| higher.iter().enumerate().map(move |theirs| (ours, theirs)));
        let alike = pairs.filter(|((_, a), (_, b))| a.is_ethernet == b.is_ethernet && is_ipv4(a) == is_ipv4(b));
        let rank = |((i, a), (j, b)): ((usize, &Self), (usize, &Self))| {
            let common = (u128::from_be_bytes(a.gid) ^ u128::from_be_bytes(b.gid)).leading_zeros();
            // Beyond the longest prefix that a subnet can have, the bits say nothing.
            let nearness = if is_ipv4(a) { (common - 96).min(30) * 2 } else { common.min(64) };
            ((a.speed.min(b.speed), nearness, Reverse(i.abs_diff(j))), [i, j])
        };
        let ranked: Vec<_> = alike.map(rank).collect();
        let best = ranked.iter().map(|it| it.0).max()?;
        let tied: Vec<_> = ranked.into_iter().filter(|it| it.0 == best).collect();
        Some(tied[turn % tied.len()].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roce(address: &str, speed: u32) -> Post {
        let gid = address.parse::<Ipv6Addr>().or_else(|_| format!("::ffff:{address}").parse()).unwrap().octets();
        Post { gid, speed, largest_message: 1 << 30, lid: 0, mtu: 5, is_ethernet: true }
    }

    #[test]
    fn the_cable_to_the_peer_is_chosen_over_other_cables_and_slower_networks() {
        let lower =
            [roce("192.168.0.1", 1000), roce("10.0.2.1", 100_000), roce("10.0.1.1", 100_000), roce("fd00::1", 1000)];
        let higher = [roce("10.0.1.2", 100_000), roce("10.0.3.1", 100_000), roce("192.168.0.2", 1000)];
        assert_eq!(Post::choose(&lower, &higher, 0), Some([2, 0]));
        assert_eq!(Post::choose(&lower[3..], &higher, 0), None);
        assert_eq!(Post::decode(&lower[1].encode().try_into().unwrap()), lower[1]);
    }

    #[test]
    fn pairs_of_ranks_share_out_the_rails_of_infiniband() {
        let rails =
            |host: u8| [1, 2].map(|rail| Post { is_ethernet: false, ..roce(&format!("fe80::{host}:{rail}"), 200_000) });
        assert_eq!([0, 1].map(|turn| Post::choose(&rails(1), &rails(2), turn)), [Some([0, 0]), Some([1, 1])]);
        assert_eq!(Post::choose(&rails(1), &[roce("fd00::1", 1000)], 0), None);
    }
}
