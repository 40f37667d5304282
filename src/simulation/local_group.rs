//! One rank's part in a group: its calls, the memory that they work on, and what they must leave there.

use crate::types::CollectiveKind;
use std::ops::Range;

/// All data is 32-bit words, which sums wrap. Each range is a buffer, as indices into the group's memory.
pub enum LocalCall {
    Collective { kind: CollectiveKind, count: usize, root: usize, send: Range<usize>, recv: Range<usize> },
    Send { to: usize, tag: u64, buffer: Range<usize> },
    Receive { from: Option<usize>, tag: u64, buffer: Range<usize> },
}

pub struct LocalGroup {
    pub calls: Vec<LocalCall>,
    /// The memory when the group starts.
    pub initial: Vec<u32>,
    /// The memory when the group has succeeded.
    pub expected: Vec<u32>,
    /// The part of the memory that may hold anything after a failure.
    pub writable: Range<usize>,
}

/// The value of memory that holds no data.
pub const UNUSED: u32 = 0xa5a5_a5a5;

/// Returns a word of test data. It is linear in `factor`, so a sum of such words is the word of the summed factors.
/// Different values of `salt` give different series of words.
pub fn test_word(factor: u32, salt: usize, index: usize) -> u32 {
    let odd_number = ((index + 77 * salt) as u32).wrapping_mul(0x9e37_79b9) | 1;
    factor.wrapping_mul(odd_number)
}
