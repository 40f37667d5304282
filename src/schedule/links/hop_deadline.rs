//! How long each packet of a call may take.
//!
//! A packet that forwards or reduces what its sender has received cannot leave before that has arrived. So a packet is
//! given the hop budget once for each hop in the longest chain of hops that ends with it.

use super::schedule::{LinkAlgorithm, LinkSchedule, RankCall};

/// A packet's timeout. It is a duration, which counts from when both ranks are in the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HopTimeout {
    /// The number of dependent hops up to and including this one.
    pub depth: u32,
    pub nanos: u64,
}

impl HopTimeout {
    pub fn new(depth: u32, budget_nanos: u64) -> Self {
        Self { depth, nanos: budget_nanos.saturating_mul(depth.into()) }
    }
}

/// The depth of a packet that `sender` sends in `round`. Every earlier round counts as one hop, except where a rank
/// sits out rounds of a tree.
pub fn hop_depth(call: &RankCall, schedule: &LinkSchedule, round: usize, sender: usize) -> u32 {
    let local_rounds = usize::from(schedule.rounds.starts_within_hosts);
    let is_between_hosts = (local_rounds..local_rounds + schedule.rounds.between_hosts).contains(&round);
    let earlier_hops = match schedule.algorithm {
        LinkAlgorithm::RecursiveDoubling if is_between_hosts => {
            let groups = call.topology.partition(schedule.grouping);
            let group = groups.group_of(sender);
            let half = 1 << (round - local_rounds);
            let subtree_start = group - group % half;
            let subtree_size = half.min(groups.groups() - subtree_start);
            local_rounds as u32 + hops_behind_partial_result(group - subtree_start, subtree_size)
        }
        // Each hop from the root adds one power of two to the distance.
        LinkAlgorithm::BinomialTree if is_between_hosts => {
            call.topology.hosts().distance(call.descriptor.root as usize, sender).count_ones()
        }
        _ => round as u32,
    };
    earlier_hops + 1
}

/// How many dependent hops recursive doubling takes until the member at `index` of a subtree has that subtree's result.
fn hops_behind_partial_result(index: usize, subtree_size: usize) -> u32 {
    let left_levels = subtree_size.ilog2();
    let left_size = 1 << left_levels;
    let right_size = subtree_size - left_size;
    if right_size == 0 {
        left_levels
    } else if index < left_size {
        left_levels.max(hops_behind_partial_result(index % right_size, right_size) + 1)
    } else {
        left_levels + 1
    }
}
