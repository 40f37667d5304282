//! What an algorithm uses to write one rank's ops for one stripe.

use super::ops::{BufferKind, BufferRange, Op, OpList, Work};
use super::partition::Partition;
use super::schedule::{LinkSchedule, RankCall};
use crate::schedule::layout::Span;
use crate::types::CollectiveKind;
use std::ops::Range;

pub(super) struct StripeBuilder<'a> {
    pub ops: &'a mut OpList,
    pub call: &'a RankCall<'a>,
    pub schedule: &'a LinkSchedule,
    /// The number of the stripe within the call.
    pub stripe: usize,
    pub rank: usize,
    pub ranks: usize,
    pub hosts: &'a Partition,
    /// The number of this rank's host.
    pub host: usize,
}

impl<'a> StripeBuilder<'a> {
    /// Empties `ops`, to fill it with the ops of stripe number `stripe`.
    pub fn new(ops: &'a mut OpList, call: &'a RankCall<'a>, schedule: &'a LinkSchedule, stripe: usize) -> Self {
        ops.clear();
        let rank = call.rank;
        let hosts = call.topology.hosts();
        Self { ops, call, schedule, stripe, rank, ranks: call.topology.ranks(), hosts, host: hosts.group_of(rank) }
    }

    /// Adds work that comes before the round's packets.
    pub fn before(&mut self, work: Work) {
        self.ops.push(Op::Before(work));
    }

    /// Adds work that comes after the round's packets.
    pub fn after(&mut self, work: Work) {
        self.ops.push(Op::After(work));
    }

    /// Adds a send, unless it is empty. The peer leaves out the matching receive in the same way.
    pub fn send(&mut self, peer: usize, from: BufferRange) {
        if from.len > 0 || self.sends_empty_packets() {
            self.ops.push(Op::Send { peer, from });
        }
    }

    /// Adds a receive, unless it is empty.
    pub fn recv(&mut self, peer: usize, to: BufferRange) {
        if to.len > 0 || self.sends_empty_packets() {
            self.ops.push(Op::Recv { peer, to });
        }
    }

    /// A barrier has nothing but empty packets. An AlltoAllv's counts are not in its descriptor, and a first packet, even
    /// an empty one, lets each pair of ranks compare them.
    fn sends_empty_packets(&self) -> bool {
        matches!(self.call.descriptor.kind, CollectiveKind::Barrier | CollectiveKind::AlltoAllv) && self.stripe == 0
    }

    pub fn end_round(&mut self) {
        self.ops.end_round();
    }

    pub fn root(&self) -> usize {
        self.call.descriptor.root as usize
    }

    /// The rank through which this stripe enters and leaves a host. On the root's host, the root has the first turn.
    pub fn leader(&self, host: usize) -> usize {
        let root = self.root();
        let first_turn = if self.hosts.group_of(root) == host { self.hosts.index_in_group(root) } else { 0 };
        let members = self.hosts.members(host);
        members[(first_turn + self.stripe) % members.len()]
    }

    pub fn is_leader(&self) -> bool {
        self.leader(self.host) == self.rank
    }

    pub fn other_hosts(&self) -> impl Iterator<Item = usize> + use<> {
        self.hosts.groups_after(self.host)
    }

    /// Adds the last round, in which `source` passes `data` to the rest of its group. `skipped` names a rank that has it
    /// already. There is no such round if every group is a single rank.
    pub fn pass_on(&mut self, groups: &Partition, source: usize, data: BufferRange, skipped: Option<usize>) {
        if !self.schedule.rounds.ends_within_hosts {
            return;
        }
        if self.rank == source {
            for peer in groups.peers_of(source).filter(|&peer| Some(peer) != skipped) {
                self.send(peer, data);
            }
        } else if Some(self.rank) != skipped {
            self.recv(source, data);
        }
        self.end_round();
    }

    /// The size of an element of the caller's buffers. A call that only moves data is cut as if it had bytes.
    pub fn element_bytes(&self) -> usize {
        let descriptor = self.call.descriptor;
        if descriptor.operator.is_some() { descriptor.element.bytes() } else { 1 }
    }

    /// Divides `elements` into `shares` runs of about one length, and returns the one at `index`. The last may be empty.
    pub fn share(&self, elements: usize, shares: usize, index: usize) -> Range<usize> {
        let len = elements.div_ceil(shares).next_multiple_of(self.schedule.alignment_elements);
        elements.min(index * len)..elements.min((index + 1) * len)
    }

    /// This stripe's part of a send buffer that holds a single block of the call's count.
    pub fn input(&self) -> BufferRange {
        self.stripe_of_single_block(BufferKind::Send, self.call.descriptor.bytes())
    }

    /// This stripe's part of a receive buffer that holds a single block of the call's count.
    pub fn output(&self) -> BufferRange {
        self.stripe_of_single_block(BufferKind::Recv, self.call.descriptor.bytes())
    }

    /// This stripe's part of a buffer that holds a single block of `len` bytes.
    pub fn stripe_of_single_block(&self, buffer: BufferKind, len: usize) -> BufferRange {
        self.stripe_of(BufferRange { buffer, offset: 0, len })
    }

    /// This stripe's part of the block for `rank`, in a buffer that has a block for each rank.
    pub fn stripe_of_block(&self, buffer: BufferKind, rank: usize) -> BufferRange {
        self.stripe_of(self.whole_block(buffer, rank))
    }

    /// The whole block for `rank`, in a buffer that has a block for each rank.
    pub fn whole_block(&self, buffer: BufferKind, rank: usize) -> BufferRange {
        let Span { offset, len } = match self.call.layout {
            Some(layout) if buffer == BufferKind::Send => layout.send[rank],
            Some(layout) => layout.recv[rank],
            None => {
                let len = self.call.descriptor.bytes();
                Span { offset: rank * len, len }
            }
        };
        BufferRange { buffer, offset, len }
    }

    fn stripe_of(&self, block: BufferRange) -> BufferRange {
        let stripe_bytes = self.schedule.stripe_elements * self.element_bytes();
        block.clip(self.stripe * stripe_bytes, stripe_bytes)
    }
}

/// The powers of two that are less than `limit`, from 1 up.
pub(super) fn powers_of_two_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|exponent| 1 << exponent)
}
