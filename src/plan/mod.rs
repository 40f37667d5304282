//! Algorithm choice. Everything here is a pure function of what all ranks agree on.

pub mod board;
pub mod links;

/// Bytes of a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub offset: usize,
    pub len: usize,
}

/// Each rank's block in the two buffers of a variable-count collective.
#[derive(Clone, Default)]
pub struct Layout {
    pub send: Vec<Span>,
    pub recv: Vec<Span>,
    /// Scratch space for the check that blocks do not overlap.
    pub by_address: Vec<usize>,
}
