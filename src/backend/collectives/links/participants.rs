//! Which ranks take part in a call over links: all of them, or those of one rail.
//!
//! Where groups of GPUs have reduced among themselves, each member holds a share of its group's partial result. The
//! members that have the same place in their groups form a *rail*, and finish that share among themselves.

use crate::backend::collective::{Collective, Origin};
use crate::health::Fabric;
use crate::schedule::links::{RankCall, Topology};

/// Every `stride`th rank of a communicator. A schedule numbers them from 0.
pub(super) struct Participants {
    topology: Topology,
    /// This is a power of two.
    stride: usize,
    own_rank: usize,
}

impl Participants {
    pub fn new(fabric: &Fabric, stride: usize) -> Self {
        let hosts: Vec<_> = fabric.segment_owners.iter().copied().skip(fabric.rank % stride).step_by(stride).collect();
        Self { topology: Topology::new(&hosts), stride, own_rank: fabric.rank }
    }

    /// Describes a call without its buffers, for `crate::schedule`.
    #[inline]
    pub fn rank_call<'a>(&'a self, call: &'a Collective) -> RankCall<'a> {
        RankCall {
            descriptor: &call.descriptor,
            layout: call.layout,
            topology: &self.topology,
            rank: self.index_of(self.own_rank),
            is_in_place: call.send.overlaps(*call.recv),
            has_partial_input: matches!(call.origin, Origin::RailStep),
        }
    }

    /// Converts a rank of the communicator to a schedule's number for it.
    #[inline]
    pub fn index_of(&self, rank: usize) -> usize {
        rank >> self.stride.trailing_zeros()
    }

    #[inline]
    pub fn rank_at(&self, index: usize) -> usize {
        index * self.stride + (self.own_rank & (self.stride - 1))
    }
}

/// The participants of each kind of call.
pub(super) struct ParticipantSets {
    pub all: Participants,
    pub rail: Option<Participants>,
}

impl ParticipantSets {
    #[inline]
    pub fn of(&self, call: &Collective) -> &Participants {
        match call.origin {
            Origin::RailStep => self.rail.as_ref().expect("the rail is set at init"),
            _ => &self.all,
        }
    }
}
