//! How a collective runs over links between pairs of ranks.
//!
//! A message is cut into *stripes*. For each, a rank has a *program*: a few rounds of sends, receives and local work.
//! A [`Pipeline`] overlaps the rounds of neighbouring stripes.

mod deadlines;
mod moves;
mod pipeline;
mod program;
mod reductions;
#[cfg(test)]
mod tests;
mod topology;

pub use deadlines::Deadline;
pub use pipeline::Pipeline;
pub use program::{Area, Op, Place};
pub use topology::Topology;

use super::Layout;
use crate::types::{Descriptor, Kind, Operator};

/// Sizes in bytes. Tests shrink them, to reach every algorithm with few elements.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// Up to this, latency matters more than the bytes moved.
    pub small: usize,
    /// The most that one packet holds: it is still in cache when it is checksummed, copied or folded.
    pub packet: usize,
    /// What a rank sends in one round.
    pub round: usize,
    /// Pieces are multiples of this many elements.
    pub grain: usize,
}

impl Tuning {
    pub const DEFAULT: Self = Self { small: 32 << 10, packet: 512 << 10, round: 1 << 20, grain: 16 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Doubling,
    TwoPhase,
    FoldAtRoot,
    FoldShares,
    Binomial,
    Chain,
    Dissemination,
    Ring,
    Direct,
}

/// One rank's view of a call.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub descriptor: &'a Descriptor,
    pub layout: Option<&'a Layout>,
    pub topology: &'a Topology,
    pub rank: usize,
    /// The send and receive buffers overlap. That changes nothing that a peer sees.
    pub in_place: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub algorithm: Algorithm,
    pub stripes: usize,
    /// The elements of a block that one stripe holds; bytes, for calls that only move data.
    piece: usize,
    grain: usize,
    /// Inputs are widened and scaled before they are sent, because ranks will fold each other's partial results, or
    /// lack each other's scalars.
    pub lifted: bool,
}

impl Plan {
    pub fn choose(call: &Call, tuning: &Tuning) -> Self {
        use Algorithm::*;
        let (descriptor, ranks) = (call.descriptor, call.topology.ranks());
        let bytes = descriptor.bytes();
        let small = bytes <= tuning.small;
        let algorithm = match descriptor.kind {
            Kind::AllReduce if small || ranks == 2 => Doubling,
            Kind::Reduce if small || ranks == 2 => FoldAtRoot,
            Kind::AllReduce | Kind::Reduce => TwoPhase,
            Kind::ReduceScatter | Kind::ReduceScatterv => FoldShares,
            Kind::Broadcast if bytes <= ranks * tuning.small => Binomial,
            Kind::Broadcast => Chain,
            Kind::AllGather | Kind::Split | Kind::Barrier if bytes * ranks <= 4 * tuning.small => Dissemination,
            Kind::AllGather | Kind::Split | Kind::Barrier | Kind::AllGatherv => Ring,
            Kind::Gather | Kind::Scatter | Kind::AlltoAll | Kind::AlltoAllv | Kind::Exchange | Kind::GatherParts => {
                Direct
            }
        };
        let has_partials =
            (algorithm == Doubling && ranks > 2) || (algorithm == TwoPhase && call.topology.subtree() > 1);
        let (element, operator) = (descriptor.element, descriptor.operator);
        let lifted = operator == Some(Operator::PreMulSum) || (has_partials && element.widened() != element);
        let (count, width) = match operator {
            None if descriptor.kind == Kind::AlltoAllv => (call.largest_block().max(1), 1),
            None => (bytes, 1),
            Some(_) => (descriptor.count, if lifted { element.widened().bytes() } else { element.bytes() }),
        };
        let per_peer = tuning.packet.min(tuning.round / ranks);
        let largest = match algorithm {
            Doubling | Binomial | Chain | Ring | Dissemination => tuning.packet,
            TwoPhase => tuning.round.min(tuning.packet * call.topology.first_radix()),
            FoldAtRoot | FoldShares | Direct => per_peer,
        };
        let piece = (largest / width / tuning.grain).max(1) * tuning.grain;
        let stripes = if descriptor.kind == Kind::Barrier { 1 } else { count.div_ceil(piece) };
        Self { algorithm, stripes, piece, grain: tuning.grain, lifted }
    }

    /// Whether all of the call's packets from one rank to another are in one tick.
    pub fn uses_links_once(&self) -> bool {
        self.stripes == 1 && !matches!(self.algorithm, Algorithm::TwoPhase | Algorithm::Ring)
    }
}

impl Call<'_> {
    fn largest_block(&self) -> usize {
        self.layout
            .iter()
            .flat_map(|layout| layout.send.iter().chain(&layout.recv))
            .map(|span| span.len)
            .max()
            .unwrap_or(0)
    }
}
