//! The ranks whose kernels share scratch memory, and the calls that those kernels carry.
//!
//! Whether the kernels carry a call depends only on what all its ranks agree on, and never on where a buffer is.

use crate::backend::cuda::commands::MAX_GROUP_RANKS;
use crate::backend::operation::Call;
use crate::schedule::cost_model::reduces_on_gpus_first;
use crate::types::{Descriptor, ElementType};
use std::ops::Range;

/// Consecutive ranks of one host. Within the group they are numbered from 0, and called *members*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuGroup {
    pub first_rank: usize,
    pub size: usize,
    /// This rank's number in the group.
    pub member: usize,
    /// True if the group is the whole communicator. Otherwise it is a subtree of the reduction tree.
    pub is_whole: bool,
    /// It is the same on all members.
    pub max_channels: usize,
}

impl GpuGroup {
    /// Divides a communicator whose ranks all have GPUs into groups of one size, if it can be. `hosts` has a label for
    /// each rank, which is the same for ranks on the same host.
    pub fn of(rank: usize, hosts: &[usize]) -> Option<Self> {
        let is_one_host = |ranks: &[usize]| ranks.iter().all(|&host| host == ranks[0]);
        let is_whole = is_one_host(hosts);
        let size = if is_whole {
            Some(hosts.len()).filter(|ranks| (2..=MAX_GROUP_RANKS).contains(ranks))?
        } else {
            [8, 4, 2]
                .into_iter()
                .find(|&size| hosts.len().is_multiple_of(size) && hosts.chunks(size).all(is_one_host))?
        };
        Some(Self { first_rank: rank / size * size, size, member: rank % size, is_whole, max_channels: 1 })
    }

    /// Returns a member's rank in the communicator.
    pub fn rank_of(self, member: usize) -> usize {
        self.first_rank + member
    }

    pub fn own_rank(self) -> usize {
        self.rank_of(self.member)
    }

    /// Lists the members other than this rank.
    pub fn peers(self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(move |&member| member != self.member)
    }

    pub fn ranks(self) -> Range<usize> {
        self.first_rank..self.first_rank + self.size
    }

    /// Whether the kernels carry all of an operation. Tags other than 0 can match out of order, which they cannot do.
    pub fn carries(self, call: &Call) -> bool {
        match call {
            Call::Collective(call) => self.carries_collective(&call.get().descriptor),
            Call::Send(send) => self.is_whole && send.tag == 0,
            Call::Receive(receive) => self.is_whole && receive.tag == 0,
            _ => false,
        }
    }

    /// Whether the kernels carry all of an operation, or its part within the group.
    pub fn takes_part_in(self, call: &Call) -> bool {
        self.carries(call) || matches!(call, Call::Collective(call) if self.reduces_subtree_of(&call.get().descriptor))
    }

    pub fn carries_collective(self, call: &Descriptor) -> bool {
        self.is_whole && has_arithmetic_for(call)
    }

    /// Whether the kernels reduce the group's inputs to a call, which then goes on between the hosts.
    pub fn reduces_subtree_of(self, call: &Descriptor) -> bool {
        !self.is_whole && reduces_on_gpus_first(call) && has_arithmetic_for(call)
    }
}

/// The kernel has every type and operator of NCCL's, and most of gxcl's own.
fn has_arithmetic_for(call: &Descriptor) -> bool {
    let lacks_type = matches!(call.element, ElementType::Bool | ElementType::F8E4M3Fnuz | ElementType::F8E5M2Fnuz);
    call.operator.is_none_or(|operator| !operator.is_compressed() && !lacks_type)
}

#[test]
fn groups_are_whole_hosts_or_else_equal_subtrees() {
    let size_of = |hosts: &[usize]| GpuGroup::of(hosts.len() - 1, hosts).map(|group| group.size);
    assert_eq!(size_of(&[0]), None);
    assert_eq!(size_of(&[0; 5]), Some(5));
    assert_eq!(size_of(&[0; 9]), None);
    assert_eq!(size_of(&[[0; 8], [8; 8]].concat()), Some(8));
    assert_eq!(size_of(&[[0; 6], [6; 6]].concat()), Some(2));
    assert_eq!(size_of(&[0, 0, 0, 3, 3, 3]), None);
    assert_eq!(size_of(&[0, 1, 0, 1]), None);
}
