//! A call as one rank sees it, and the schedule that is chosen for it.

use super::topology::{Grouping, Topology};
use crate::reduce::Encodings;
use crate::schedule::layout::Layout;
use crate::types::Descriptor;
use std::fmt;

/// The folder `algorithms` has a function for each, whose comment says how it works and what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinkAlgorithm {
    OneShotAllReduce,
    TwoShotAllReduce,
    RecursiveDoubling,
    DirectReduce,
    TwoShotReduce,
    DirectReduceScatter,
    DirectBroadcast,
    BinomialTree,
    ScatterAllGather,
    /// It also runs a barrier.
    DirectAllGather,
    /// It runs an all-gather or a barrier.
    Dissemination,
    /// It runs a gather, a scatter or an all-to-all.
    Pairwise,
}

impl fmt::Display for LinkAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OneShotAllReduce => "one-shot",
            Self::TwoShotAllReduce | Self::TwoShotReduce => "two-shot",
            Self::RecursiveDoubling => "recursive doubling",
            Self::DirectReduce | Self::DirectReduceScatter | Self::DirectBroadcast | Self::DirectAllGather => "direct",
            Self::BinomialTree => "binomial tree",
            Self::ScatterAllGather => "scatter and all-gather",
            Self::Dissemination => "dissemination",
            Self::Pairwise => "pairwise",
        })
    }
}

/// Everything about a call that one rank's ops depend on. It holds no buffers.
#[derive(Clone, Copy)]
pub struct RankCall<'a> {
    pub descriptor: &'a Descriptor,
    /// Only the variable-count collectives have a layout.
    pub layout: Option<&'a Layout>,
    pub topology: &'a Topology,
    pub rank: usize,
    /// True if the send and receive buffers overlap. That changes nothing that a peer sees.
    pub is_in_place: bool,
    /// True in an all-reduce whose ranks each stand for a subtree, and have its partial result as their input.
    pub has_partial_input: bool,
}

/// The rounds of each stripe. They are the same on every rank, though a rank may have nothing to do in some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounds {
    /// True if the ranks of each group first reduce among themselves.
    pub starts_within_hosts: bool,
    pub between_hosts: usize,
    /// True if leaders pass what they have got to their hosts in a last round.
    pub ends_within_hosts: bool,
}

impl Rounds {
    pub fn total(self) -> usize {
        usize::from(self.starts_within_hosts) + self.between_hosts + usize::from(self.ends_within_hosts)
    }
}

/// How one call runs over links.
#[derive(Clone, Copy, Debug)]
pub struct LinkSchedule {
    pub algorithm: LinkAlgorithm,
    pub grouping: Grouping,
    pub encodings: Encodings,
    pub rounds: Rounds,
    pub stripes: usize,
    /// How many elements of each block one stripe holds. In a call that only moves data, an element is a byte.
    pub stripe_elements: usize,
    /// A stripe is divided among hosts only at multiples of this many elements.
    pub alignment_elements: usize,
    /// How many stripes a round between hosts may have in flight.
    pub network_window: usize,
    /// How many stripes a round within hosts may have in flight.
    pub local_window: usize,
}

impl LinkSchedule {
    /// Whether all of the call's packets from one rank to another belong to one round of one stripe.
    pub fn uses_each_link_once(&self) -> bool {
        use LinkAlgorithm::*;
        self.stripes == 1 && !matches!(self.algorithm, TwoShotAllReduce | TwoShotReduce)
    }

    /// By how many stripes a round runs behind the first round. That is the sum of the windows of the rounds before it.
    pub(super) fn lag(&self, round: usize) -> usize {
        let local_rounds = usize::from(self.rounds.starts_within_hosts).min(round);
        local_rounds * self.local_window + (round - local_rounds) * self.network_window
    }
}
