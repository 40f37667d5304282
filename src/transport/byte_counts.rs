//! Counts of the bytes on a network link, which show whether data is in flight between two ranks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The bytes that one end of a network link has written and read. A shared-memory link has nothing in flight, so its
/// counts stay zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteCounts {
    pub sent: u64,
    pub received: u64,
    /// True if this end waits for input.
    pub is_reading: bool,
}

impl ByteCounts {
    /// Whether this end waits for bytes that the other end has already sent.
    pub fn awaits_bytes_of(self, other: Self) -> bool {
        self.is_reading && self.received < other.sent
    }
}

/// A link's [`ByteCounts`], which the rank writes and the service thread reads. With one writer, a load and a store do the
/// work of a costlier atomic addition.
#[derive(Default)]
pub struct ByteCounters {
    sent: AtomicU64,
    received: AtomicU64,
    /// One more than the rank's progress count when it waited for input, or 0 if it does not wait. So the value goes
    /// stale, and needs no reset, when the rank makes progress.
    reading_at: AtomicU64,
}

impl ByteCounters {
    pub fn count_sent(&self, bytes: usize) {
        self.sent.store(self.sent.load(Relaxed) + bytes as u64, Relaxed);
    }

    pub fn count_received(&self, bytes: usize) {
        self.received.store(self.received() + bytes as u64, Relaxed);
    }

    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    pub fn set_reading(&self, progress_count: u64, is_reading: bool) {
        self.reading_at.store(if is_reading { progress_count + 1 } else { 0 }, Relaxed);
    }

    /// Returns the counts, for a rank whose progress count is now as given.
    pub fn byte_counts(&self, progress_count: u64) -> ByteCounts {
        let is_reading = self.reading_at.load(Relaxed) == progress_count + 1;
        ByteCounts { sent: self.sent.load(Relaxed), received: self.received(), is_reading }
    }
}
