//! Estimates how long each algorithm over links takes, from the rounds, packets and bytes of its busiest host.
//!
//! Work within a host is left out, since it is about the same in all algorithms. The arithmetic is on integers, because
//! ranks may differ in their floating-point modes.

use super::link_parameters::LinkParameters;
use crate::reduce::Encodings;
use crate::schedule::links::{Grouping, LinkAlgorithm, Topology};

/// What a packet costs its sender and its receiver in system calls.
const PACKET_NANOS: u64 = 4_000;
/// The headers of a frame, of TCP, of IP and of Ethernet.
const PACKET_OVERHEAD_BYTES: u64 = 200;

/// A call, as far as its cost depends on it.
#[derive(Clone, Copy)]
pub(super) struct Workload<'a> {
    pub topology: &'a Topology,
    pub grouping: Grouping,
    pub encodings: Encodings,
    /// The elements in one block.
    pub elements: usize,
}

/// What the busiest host sends or receives for one stripe.
#[derive(Clone, Copy)]
pub(super) struct Traffic {
    pub rounds: usize,
    pub packets: u64,
    pub bytes: u64,
    /// The part of `bytes` that can be on the link while packets of another round are on their way.
    pub overlapping_bytes: u64,
}

impl Workload<'_> {
    /// The size of what a group contributes to one block.
    pub fn contribution_bytes(&self) -> u64 {
        let has_partial_results = self.topology.partition(self.grouping).largest_group() > 1;
        let encoding = if has_partial_results { self.encodings.partial } else { self.encodings.input };
        encoding.bytes(self.elements) as u64
    }

    /// The traffic if the whole call were one stripe. The functions in `links/algorithms` explain each formula.
    pub fn traffic(&self, algorithm: LinkAlgorithm) -> Traffic {
        use LinkAlgorithm::*;
        let ranks = self.topology.ranks() as u64;
        let hosts = self.topology.hosts().groups() as u64;
        let host_ranks = self.topology.hosts().largest_group() as u64;
        let host_groups = self.topology.most_groups_on_one_host(self.grouping) as u64;
        let contribution = self.contribution_bytes();
        let result = self.encodings.result.bytes(self.elements) as u64;
        let in_one_round = |packets: u64, bytes| Traffic {
            rounds: 1,
            packets,
            bytes: packets.saturating_mul(bytes),
            overlapping_bytes: 0,
        };

        match algorithm {
            OneShotAllReduce | DirectReduce => in_one_round(host_groups * (hosts - 1), contribution),
            TwoShotAllReduce | TwoShotReduce => {
                let scatter = in_one_round(host_groups * (hosts - 1), contribution / hosts);
                let gather = in_one_round(hosts - 1, result / hosts);
                Traffic {
                    rounds: 2,
                    packets: scatter.packets + gather.packets,
                    bytes: scatter.bytes.saturating_add(gather.bytes),
                    overlapping_bytes: gather.bytes.min(scatter.bytes),
                }
            }
            RecursiveDoubling => {
                let groups = self.topology.partition(self.grouping).groups();
                let first_round = in_one_round(host_groups, contribution);
                let later_packets = host_groups * (most_packets_in_recursive_doubling(groups) - 1);
                let later_rounds = in_one_round(later_packets, self.encodings.partial.bytes(self.elements) as u64);
                Traffic {
                    rounds: levels(groups as u64),
                    packets: first_round.packets + later_rounds.packets,
                    bytes: first_round.bytes.saturating_add(later_rounds.bytes),
                    overlapping_bytes: 0,
                }
            }
            DirectReduceScatter => in_one_round(host_groups * (ranks - host_ranks), contribution),
            DirectBroadcast => in_one_round(hosts - 1, result),
            BinomialTree => Traffic { rounds: levels(hosts), ..in_one_round(levels(hosts) as u64, result) },
            // The second round runs on other hosts than the first, so its bytes cost time only in the last stripe.
            ScatterAllGather => Traffic { rounds: 2, ..in_one_round(hosts - 1, result / (hosts - 1)) },
            DirectAllGather => in_one_round(host_ranks * (hosts - 1), result),
            Dissemination => Traffic {
                rounds: levels(ranks),
                packets: host_ranks * levels(ranks) as u64,
                ..in_one_round(host_ranks * (ranks - 1), result)
            },
            Pairwise => in_one_round(host_ranks * (ranks - host_ranks), result),
        }
    }

    /// Estimates the time of the call, if it is cut into so many stripes.
    pub fn nanos(&self, algorithm: LinkAlgorithm, stripes: usize, parameters: LinkParameters) -> u64 {
        let traffic = self.traffic(algorithm);
        let stripes = stripes.max(1) as u64;
        let mut packets = traffic.packets.saturating_mul(stripes);
        let mut bytes = traffic.bytes;
        if algorithm == LinkAlgorithm::ScatterAllGather {
            // When the root has sent the last stripe, each receiver still has to send its share to the others.
            let receivers = self.topology.hosts().groups() as u64 - 1;
            packets = packets.saturating_add(receivers - 1);
            bytes = bytes.saturating_add(bytes / stripes / receivers * (receivers - 1));
        }
        let bytes = bytes.saturating_add(packets.saturating_mul(PACKET_OVERHEAD_BYTES));

        // While the first stripe waits for its second round, later stripes use the link for their first.
        let hidden_latency = parameters.nanos_for(traffic.overlapping_bytes / stripes * (stripes - 1));
        let latency = traffic.rounds as u64 * parameters.latency_nanos - hidden_latency.min(parameters.latency_nanos);
        latency.saturating_add(parameters.nanos_for(bytes)).saturating_add(packets.saturating_mul(PACKET_NANOS))
    }
}

/// The height of a binary tree with so many leaves.
fn levels(leaves: u64) -> usize {
    leaves.next_power_of_two().ilog2() as usize
}

/// The packets that the busiest group sends. Where the last subtree is short, each of its groups serves several others.
fn most_packets_in_recursive_doubling(groups: usize) -> u64 {
    let mut packets = 0;
    for level in 0..levels(groups as u64) {
        let half: usize = 1 << level;
        let last_subtree = (groups - 1) % (2 * half) + 1;
        packets += if last_subtree > half { half.div_ceil(last_subtree - half) } else { 1 };
    }
    packets as u64
}
