//! How long each packet of a call may take.
//!
//! A packet that forwards or reduces what its sender has received cannot leave before that has arrived. So a packet is
//! given the hop budget once for each hop in the longest chain of hops that ends with it.

use super::ops::Op;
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

/// The depth of the packet that an op of `round` sends or receives, or `None` for local work. Both ends of a packet get
/// the same depth.
pub(super) fn hop_depth(call: &RankCall, schedule: &LinkSchedule, round: usize, op: &Op) -> Option<u32> {
    let (sender, receiver) = match *op {
        Op::Send { peer, .. } => (call.rank, peer),
        Op::Recv { peer, .. } => (peer, call.rank),
        _ => return None,
    };
    let distance_from_root = || call.topology.distance(call.descriptor.root as usize, receiver);
    Some(match schedule.algorithm {
        LinkAlgorithm::RecursiveDoubling => {
            let half = 1 << round;
            let subtree_start = sender - sender % half;
            let subtree_ranks = half.min(call.topology.ranks() - subtree_start);
            hops_behind_partial_result(sender - subtree_start, subtree_ranks) + 1
        }
        LinkAlgorithm::BinomialTree => distance_from_root().count_ones(),
        LinkAlgorithm::Chain => distance_from_root() as u32,
        LinkAlgorithm::TwoPhase | LinkAlgorithm::Dissemination | LinkAlgorithm::Ring => round as u32 + 1,
        LinkAlgorithm::DirectReduce | LinkAlgorithm::DirectReduceScatter | LinkAlgorithm::Direct => 1,
    })
}

/// How many dependent hops recursive doubling takes until the rank at `index` in a subtree has that subtree's result.
fn hops_behind_partial_result(index: usize, subtree_ranks: usize) -> u32 {
    let left_levels = subtree_ranks.ilog2();
    let left_ranks = 1 << left_levels;
    let right_ranks = subtree_ranks - left_ranks;
    if right_ranks == 0 {
        left_levels
    } else if index < left_ranks {
        left_levels.max(hops_behind_partial_result(index % right_ranks, right_ranks) + 1)
    } else {
        left_levels + 1
    }
}
