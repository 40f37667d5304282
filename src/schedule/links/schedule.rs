//! A call as one rank sees it, and the schedule that is chosen for it.

use super::topology::Topology;
use crate::schedule::layout::Layout;
use crate::types::Descriptor;

/// Each algorithm is a function of its name in `reductions.rs` or `data_movement.rs`, which says what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkAlgorithm {
    /// Small all-reduce.
    RecursiveDoubling,
    /// Large all-reduce and reduce.
    TwoPhase,
    /// Small reduce.
    DirectReduce,
    /// Reduce-scatter of any size.
    DirectReduceScatter,
    /// Small broadcast.
    BinomialTree,
    /// Large broadcast.
    Chain,
    /// Small all-gather, and barrier.
    Dissemination,
    /// Large all-gather.
    Ring,
    /// Gather, scatter and all-to-all.
    Direct,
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
}

/// How one call runs over links.
#[derive(Clone, Copy, Debug)]
pub struct LinkSchedule {
    pub algorithm: LinkAlgorithm,
    pub stripes: usize,
    /// How many elements of each block one stripe holds. In a call that only moves data, an element is a byte.
    pub stripe_elements: usize,
    /// A stripe is divided among ranks only at multiples of this many elements.
    pub alignment_elements: usize,
    /// True if inputs are widened, and multiplied by their scalar, before they are sent.
    pub widens_inputs: bool,
}

impl LinkSchedule {
    /// Whether all of the call's packets from one rank to another belong to one pipeline step.
    pub fn uses_each_link_once(&self) -> bool {
        self.stripes == 1 && !matches!(self.algorithm, LinkAlgorithm::TwoPhase | LinkAlgorithm::Ring)
    }

    /// Whether a stripe starts while those before it are still in their later rounds.
    pub(super) fn overlaps_stripes(&self) -> bool {
        matches!(self.algorithm, LinkAlgorithm::TwoPhase | LinkAlgorithm::Chain | LinkAlgorithm::BinomialTree)
    }
}
