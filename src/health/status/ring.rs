//! A lock-free ring of records, with one writer and any number of readers.

use super::atomic::{AtomicU64, Ordering::*, fence};
use std::ops::Range;

/// Keeps the latest `DEPTH - 1` records of one writer, who never waits for a reader.
///
/// It works like a sequence lock: a reader copies a record and then checks that the writer has not reached its place
/// again. So a reader gets a whole record or none.
#[repr(C)]
pub struct Ring<const WORDS: usize, const DEPTH: usize> {
    records: [[AtomicU64; WORDS]; DEPTH],
    /// This field comes last so that no record straddles cache lines, which would cost a small call a tenth of its
    /// time.
    count: AtomicU64,
}

impl<const WORDS: usize, const DEPTH: usize> Default for Ring<WORDS, DEPTH> {
    fn default() -> Self {
        let record = |_| std::array::from_fn(|_| AtomicU64::default());
        Self { count: AtomicU64::default(), records: std::array::from_fn(record) }
    }
}

impl<const WORDS: usize, const DEPTH: usize> Ring<WORDS, DEPTH> {
    /// Returns the number of records that have ever been pushed.
    #[inline(always)]
    pub fn count(&self) -> u64 {
        self.count.load(Acquire)
    }

    /// Returns the numbers of the records that can be read. The oldest is left out, as it may be half overwritten.
    pub fn kept(&self) -> Range<u64> {
        let count = self.count();
        count.saturating_sub(DEPTH as u64 - 1)..count
    }

    #[inline(always)]
    pub fn push(&self, words: [u64; WORDS]) {
        let number = self.count.load(Relaxed);
        // A reader that sees any new word also sees a count that rules the old record out.
        fence(Release);
        let record = &self.records[number as usize % DEPTH];
        for index in 0..WORDS {
            record[index].store(words[index], Relaxed);
        }
        self.count.store(number + 1, Release);
    }

    /// Returns a record by its number, which counts from 0, if it is among those kept.
    pub fn get(&self, number: u64) -> Option<[u64; WORDS]> {
        let was_written = number < self.count();
        let words = self.records[number as usize % DEPTH].each_ref().map(|cell| cell.load(Relaxed));
        fence(Acquire);
        (was_written && self.kept().contains(&number)).then_some(words)
    }

    pub fn latest(&self) -> Option<[u64; WORDS]> {
        self.get(self.count().checked_sub(1)?)
    }
}
