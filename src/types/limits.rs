//! The limits that every layer must respect.

/// A communicator has at most this many ranks.
pub const MAX_RANKS: usize = 4096;
