//! Where each rank's block lies in the buffers of a variable-count collective.

/// A range of a buffer, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub offset: usize,
    pub len: usize,
}

/// Each rank's block in the two buffers of a variable-count collective, indexed by rank.
#[derive(Clone, Default)]
pub struct Layout {
    pub send: Vec<Span>,
    pub recv: Vec<Span>,
    /// Scratch space for the check that blocks do not overlap.
    pub by_address: Vec<usize>,
}

impl Layout {
    /// The length of the longest block in either buffer.
    pub(super) fn largest_block_bytes(&self) -> usize {
        self.send.iter().chain(&self.recv).map(|span| span.len).max().unwrap_or(0)
    }
}

/// The index of `peer` in the list of all ranks but `rank`.
#[inline(always)]
pub fn peer_index(rank: usize, peer: usize) -> usize {
    peer - usize::from(peer > rank)
}
