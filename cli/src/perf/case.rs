//! One call to measure, and where its input and output lie in the buffers.

use super::collective::{Blocks, Collective};
use super::options::{Memory, Variant};
use gxcl::{ElementType, Operator};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    OutOfPlace,
    /// The output lies in the send buffer too.
    InPlace,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub collective: Collective,
    pub element: ElementType,
    pub operator: Option<Operator>,
    pub memory: Memory,
    pub placement: Placement,
    pub ranks: usize,
    /// The elements in one block, which is the `count` argument of the call.
    pub count: usize,
}

impl Case {
    /// Makes the largest case in which neither buffer exceeds `size` bytes.
    pub fn new(collective: Collective, variant: Variant, placement: Placement, size: usize, ranks: usize) -> Self {
        let Variant { element, operator, memory } = variant;
        let blocks = collective.blocks(ranks);
        let count = size / (blocks.send.max(blocks.recv) * element.bytes());
        // Send and receive have no in-place form, and are measured out of place twice.
        let placement = if collective == Collective::Sendrecv { Placement::OutOfPlace } else { placement };
        Self { collective, element, operator, memory, placement, ranks, count }
    }

    pub fn blocks(&self) -> Blocks {
        self.collective.blocks(self.ranks)
    }

    pub fn block_bytes(&self) -> usize {
        self.count * self.element.bytes()
    }

    /// The size of the larger of input and output, which is the size that nccl-tests report.
    pub fn bytes(&self) -> usize {
        let blocks = self.blocks();
        blocks.send.max(blocks.recv) * self.block_bytes()
    }

    /// The bytes of its buffer that hold the input of `rank`.
    pub fn input_range(&self, rank: usize) -> Range<usize> {
        self.range_of(self.blocks().send, rank)
    }

    /// The bytes of its buffer that hold the output of `rank`.
    pub fn output_range(&self, rank: usize) -> Range<usize> {
        self.range_of(self.blocks().recv, rank)
    }

    /// In place, the smaller of input and output is the rank's own block of the larger.
    fn range_of(&self, blocks: usize, rank: usize) -> Range<usize> {
        let len = blocks * self.block_bytes();
        let is_own_block = self.placement == Placement::InPlace && len < self.bytes();
        let start = if is_own_block { rank * self.block_bytes() } else { 0 };
        start..start + len
    }
}
