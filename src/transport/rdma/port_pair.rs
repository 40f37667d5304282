//! Chooses which RDMA port of each of two ranks their link uses. Both ranks compute the same choice.

use super::port::PortInfo;
use std::cmp::Reverse;
use std::net::Ipv6Addr;

/// An IPv4 address takes the last 32 bits of a GID.
const IPV4_GID_PREFIX_BITS: u32 = 96;
// Address bits beyond the longest prefix that a subnet can have say nothing about how near two ports are.
const LONGEST_IPV4_SUBNET_BITS: u32 = 30;
const LONGEST_IPV6_SUBNET_BITS: u32 = 64;

/// The index of a port in the lower rank's list, and of one in the higher rank's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortPair {
    pub lower: usize,
    pub higher: usize,
}

/// How good a pair is. The fields are compared in order, and greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    speed: u32,
    /// Ports on one cable or rail have addresses with a long common prefix.
    nearness: u32,
    /// On hosts that are built alike, the ports of one rail have the same index.
    index_distance: Reverse<usize>,
}

/// Returns the best pair of ports that can talk to each other. Pairs of ranks that pass different `tie_breaker`s spread
/// over equally good pairs of ports.
pub fn choose_port_pair(lower: &[PortInfo], higher: &[PortInfo], tie_breaker: usize) -> Option<PortPair> {
    let mut best_score = None;
    let mut best_pairs = Vec::new();
    for (lower_index, lower_port) in lower.iter().enumerate() {
        for (higher_index, higher_port) in higher.iter().enumerate() {
            if !are_compatible(lower_port, higher_port) {
                continue;
            }
            let score = Some(Score {
                speed: lower_port.speed.min(higher_port.speed),
                nearness: nearness(lower_port, higher_port),
                index_distance: Reverse(lower_index.abs_diff(higher_index)),
            });
            if score > best_score {
                best_score = score;
                best_pairs.clear();
            }
            if score == best_score {
                best_pairs.push(PortPair { lower: lower_index, higher: higher_index });
            }
        }
    }
    if best_pairs.is_empty() { None } else { Some(best_pairs[tie_breaker % best_pairs.len()]) }
}

fn is_ipv4(port: &PortInfo) -> bool {
    Ipv6Addr::from(port.gid).to_ipv4_mapped().is_some()
}

fn are_compatible(first: &PortInfo, second: &PortInfo) -> bool {
    first.is_ethernet == second.is_ethernet && is_ipv4(first) == is_ipv4(second)
}

/// Returns the length of the common prefix of two compatible ports' addresses. An IPv4 bit counts twice, so that the
/// two address families have about the same scale.
fn nearness(first: &PortInfo, second: &PortInfo) -> u32 {
    let common_bits = (u128::from_be_bytes(first.gid) ^ u128::from_be_bytes(second.gid)).leading_zeros();
    if is_ipv4(first) {
        2 * (common_bits - IPV4_GID_PREFIX_BITS).min(LONGEST_IPV4_SUBNET_BITS)
    } else {
        common_bits.min(LONGEST_IPV6_SUBNET_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roce(address: &str, speed: u32) -> PortInfo {
        let gid = address.parse::<Ipv6Addr>().or_else(|_| format!("::ffff:{address}").parse()).unwrap().octets();
        PortInfo { gid, speed, largest_message: 1 << 30, lid: 0, mtu: 5, is_ethernet: true }
    }

    fn infiniband_rails(host: u8) -> [PortInfo; 2] {
        [1, 2].map(|rail| PortInfo { is_ethernet: false, ..roce(&format!("fe80::{host}:{rail}"), 200_000) })
    }

    #[test]
    fn the_cable_to_the_peer_is_chosen_over_other_cables_and_slower_networks() {
        let lower =
            [roce("192.168.0.1", 1000), roce("10.0.2.1", 100_000), roce("10.0.1.1", 100_000), roce("fd00::1", 1000)];
        let higher = [roce("10.0.1.2", 100_000), roce("10.0.3.1", 100_000), roce("192.168.0.2", 1000)];
        assert_eq!(choose_port_pair(&lower, &higher, 0), Some(PortPair { lower: 2, higher: 0 }));
        assert_eq!(choose_port_pair(&lower[3..], &higher, 0), None);
        assert_eq!(PortInfo::decode(&lower[1].encode().try_into().unwrap()), lower[1]);
    }

    #[test]
    fn pairs_of_ranks_spread_over_the_rails_of_infiniband() {
        for rail in 0..2 {
            let pair = choose_port_pair(&infiniband_rails(1), &infiniband_rails(2), rail);
            assert_eq!(pair, Some(PortPair { lower: rail, higher: rail }));
        }
        assert_eq!(choose_port_pair(&infiniband_rails(1), &[roce("fd00::1", 1000)], 0), None);
    }
}
