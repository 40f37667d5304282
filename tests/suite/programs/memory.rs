//! The memory on which a program runs, and the model's copy of it.

use crate::support::message;
use std::ops::Range;

/// The initial contents are taken from a longer run of pseudo-random bytes, at one of this many offsets.
const OFFSETS: usize = 4093;

/// Both copies have the buffers of all ranks. A process uses only the part of `real` that belongs to its own ranks.
pub struct Memory {
    pub real: Vec<u8>,
    pub model: Vec<u8>,
    random_bytes: Vec<u8>,
}

impl Memory {
    pub fn new(len: usize) -> Self {
        Self { real: vec![0; len], model: vec![0; len], random_bytes: message(12_345, len + OFFSETS) }
    }

    /// Fills both copies with the same bytes, which depend only on the seed.
    pub fn reset(&mut self, seed: usize) {
        let contents = &self.random_bytes[seed % OFFSETS..][..self.real.len()];
        self.real.copy_from_slice(contents);
        self.model.copy_from_slice(contents);
    }

    /// Returns the first offset in `range` at which the real memory differs from the model.
    pub fn first_difference(&self, range: Range<usize>) -> Option<usize> {
        if self.real[range.clone()] == self.model[range.clone()] {
            return None;
        }
        range.into_iter().find(|&offset| self.real[offset] != self.model[offset])
    }
}
