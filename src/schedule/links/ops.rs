//! The ops that algorithms over links are written in. They name ranges of buffers, and hold no pointers.

use crate::reduce::Encoding;
use crate::sys::cache::LINE_BYTES;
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

    pub fn is_scratch(self) -> bool {
        self.buffer == BufferKind::Scratch
    }
}

/// Values of a reduction, and the form in which they are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub range: BufferRange,
    pub encoding: Encoding,
}

/// What a rank does by itself.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    Copy {
        from: BufferRange,
        to: BufferRange,
    },
    Convert {
        from: Operand,
        to: Operand,
    },
    /// Multiplies this rank's input by the scalar of a pre-multiplied sum, after widening it if it is a narrow float.
    Scale {
        from: BufferRange,
        to: BufferRange,
    },
    /// Reduces `inputs` entries of [`OpList::operands`] in the order of the tree. They have the encoding of the output.
    Reduce {
        first_input: usize,
        inputs: usize,
        output: Operand,
        /// True if the result covers all ranks. Only then is it divided for an average.
        is_final: bool,
    },
}

/// One entry of a round. Ops of one variant run in the order of the list.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// It runs when the round starts.
    Before(Work),
    Send {
        peer: usize,
        from: BufferRange,
    },
    Recv {
        peer: usize,
        to: BufferRange,
    },
    /// It runs when all packets of the round have left and arrived.
    After(Work),
}

/// One rank's ops for one stripe, grouped into rounds. Its memory is reused, so that steady state allocates nothing.
#[derive(Default)]
pub struct OpList {
    ops: Vec<Op>,
    /// The inputs of all reductions.
    pub operands: Vec<Operand>,
    /// A reduce-scatter keeps its partial results here from one round to the next, each with the rank that it is for.
    pub(super) partials: Vec<(usize, Operand)>,
    /// For each round, the index in `ops` after its last op.
    round_ends: Vec<usize>,
    scratch_bytes: usize,
    /// The last round that uses scratch memory.
    last_scratch_round: usize,
}

impl OpList {
    pub(super) fn clear(&mut self) {
        self.ops.clear();
        self.operands.clear();
        self.partials.clear();
        self.round_ends.clear();
        self.scratch_bytes = 0;
        self.last_scratch_round = 0;
    }

    pub(super) fn push(&mut self, op: Op) {
        let may_use_scratch = match op {
            Op::Send { from: range, .. } | Op::Recv { to: range, .. } => range.is_scratch(),
            Op::Before(_) | Op::After(_) => true,
        };
        if may_use_scratch {
            self.last_scratch_round = self.round_ends.len();
        }
        self.ops.push(op);
    }

    pub(super) fn end_round(&mut self) {
        self.round_ends.push(self.ops.len());
    }

    /// Sets `len` bytes of scratch memory aside, starting on a cache line.
    pub(super) fn allocate_scratch(&mut self, len: usize) -> BufferRange {
        let offset = self.scratch_bytes.next_multiple_of(LINE_BYTES);
        self.scratch_bytes = offset + len;
        BufferRange { buffer: BufferKind::Scratch, offset, len }
    }

    /// How much scratch memory the ops use.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    pub fn needs_scratch_after(&self, round: usize) -> bool {
        round < self.last_scratch_round
    }

    pub fn rounds(&self) -> usize {
        self.round_ends.len()
    }

    pub fn round(&self, round: usize) -> &[Op] {
        &self.ops[self.round_indices(round)]
    }

    fn round_indices(&self, round: usize) -> Range<usize> {
        let start = if round == 0 { 0 } else { self.round_ends[round - 1] };
        start..self.round_ends[round]
    }
}
