//! The ops that algorithms over links are written in. They name ranges of buffers, and hold no pointers.

use crate::schedule::layout::peer_index;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BufferKind {
    /// The caller's send buffer.
    Send,
    /// The caller's receive buffer.
    Recv,
    /// The scratch memory of the stripe that the op belongs to.
    Scratch,
}

/// A range of one of a call's buffers, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferRange {
    pub buffer: BufferKind,
    pub offset: usize,
    pub len: usize,
}

impl BufferRange {
    /// The `len` bytes at `offset` within this range, as far as they lie inside it.
    pub fn clip(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { buffer: self.buffer, offset: self.offset + offset, len: len.min(self.len - offset) }
    }
}

/// Reduces `inputs` ranges of equal length to one, in the order of the reduction tree.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    pub inputs: usize,
    /// This rank's input.
    pub own: BufferRange,
    /// The position of this rank's input among all inputs.
    pub own_index: usize,
    /// The peers' inputs, side by side in scratch memory.
    pub others: BufferRange,
    pub output: BufferRange,
    /// True if the result covers all ranks. Only then is it divided for an average, and rounded.
    pub is_final: bool,
}

impl Reduction {
    pub fn input(&self, index: usize) -> BufferRange {
        if index == self.own_index {
            return self.own;
        }
        self.others.clip(peer_index(self.own_index, index) * self.own.len, self.own.len)
    }
}

/// One piece of work in a round. Whatever their order in the list, `Copy` and `Widen` run first; then all sends and
/// receives advance together; and when those are complete, `Reduce` and `CopyReceived` run.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Copy {
        from: BufferRange,
        to: BufferRange,
    },
    /// Converts inputs to the wide type in which they are reduced, and multiplies them by the call's scalar, if any.
    Widen {
        from: BufferRange,
        to: BufferRange,
    },
    Send {
        peer: usize,
        from: BufferRange,
    },
    Recv {
        peer: usize,
        to: BufferRange,
    },
    Reduce(Reduction),
    /// Copies what the round has received into scratch memory to its place.
    CopyReceived {
        from: BufferRange,
        to: BufferRange,
    },
}

/// One rank's ops for one stripe, grouped into rounds.
#[derive(Default)]
pub struct OpList {
    ops: Vec<Op>,
    /// For each round, the index in `ops` after its last op.
    round_ends: Vec<usize>,
    scratch_bytes: usize,
}

impl OpList {
    /// Empties the list and keeps its memory.
    pub fn clear(&mut self) {
        self.ops.clear();
        self.round_ends.clear();
        self.scratch_bytes = 0;
    }

    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    pub fn end_round(&mut self) {
        self.round_ends.push(self.ops.len());
    }

    /// Sets `len` bytes of scratch memory aside, starting on a cache line.
    pub fn allocate_scratch(&mut self, len: usize) -> BufferRange {
        let offset = self.scratch_bytes.next_multiple_of(crate::sys::cache::LINE_BYTES);
        self.scratch_bytes = offset + len;
        BufferRange { buffer: BufferKind::Scratch, offset, len }
    }

    /// How much scratch memory the ops use.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    pub fn rounds(&self) -> usize {
        self.round_ends.len()
    }

    pub fn round(&self, round: usize) -> &[Op] {
        &self.ops[self.round_indices(round)]
    }

    /// The positions of a round's ops in the whole list.
    pub fn round_indices(&self, round: usize) -> Range<usize> {
        let start = if round == 0 { 0 } else { self.round_ends[round - 1] };
        start..self.round_ends[round]
    }
}
