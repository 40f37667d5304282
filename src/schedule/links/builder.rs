//! What an algorithm uses to write one rank's ops for one stripe.

use super::ops::{BufferKind, BufferRange, Op, OpList};
use super::schedule::{LinkSchedule, RankCall};
use crate::schedule::layout::Span;

pub(super) struct StripeBuilder<'a> {
    ops: &'a mut OpList,
    pub call: &'a RankCall<'a>,
    pub schedule: &'a LinkSchedule,
    /// The number of the stripe within the call.
    pub stripe: usize,
    pub rank: usize,
    pub ranks: usize,
}

impl<'a> StripeBuilder<'a> {
    /// Empties `ops`, to fill it with the ops of stripe number `stripe`.
    pub fn new(ops: &'a mut OpList, call: &'a RankCall<'a>, schedule: &'a LinkSchedule, stripe: usize) -> Self {
        ops.clear();
        Self { ops, call, schedule, stripe, rank: call.rank, ranks: call.topology.ranks() }
    }

    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Adds a send, unless it is empty. The peer leaves out the matching receive in the same way.
    pub fn send(&mut self, peer: usize, from: BufferRange) {
        if from.len > 0 {
            self.push(Op::Send { peer, from });
        }
    }

    /// Adds a receive, unless it is empty.
    pub fn recv(&mut self, peer: usize, to: BufferRange) {
        if to.len > 0 {
            self.push(Op::Recv { peer, to });
        }
    }

    pub fn end_round(&mut self) {
        self.ops.end_round();
    }

    pub fn allocate_scratch(&mut self, len: usize) -> BufferRange {
        self.ops.allocate_scratch(len)
    }

    pub fn root(&self) -> usize {
        self.call.descriptor.root as usize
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
        let descriptor = self.call.descriptor;
        let element_bytes = if descriptor.operator.is_some() { descriptor.element.bytes() } else { 1 };
        let stripe_bytes = self.schedule.stripe_elements * element_bytes;
        block.clip(self.stripe * stripe_bytes, stripe_bytes)
    }
}

/// The powers of two that are less than `limit`, from 1 up.
pub(super) fn powers_of_two_below(limit: usize) -> impl Iterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|exponent| 1 << exponent)
}
