use crate::transport::report::Flow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A link's [`Flow`], written by the rank and read by the service thread.
#[derive(Default)]
pub struct Gauge {
    sent: AtomicU64,
    received: AtomicU64,
    /// One more than the rank's epoch when it last waited for input.
    reading_in: AtomicU64,
}

impl Gauge {
    pub fn count_sent(&self, bytes: usize) {
        self.sent.store(self.sent.load(Relaxed) + bytes as u64, Relaxed);
    }

    pub fn count_received(&self, bytes: usize) {
        self.received.store(self.received.load(Relaxed) + bytes as u64, Relaxed);
    }

    pub fn set_reading(&self, epoch: u64, is_reading: bool) {
        self.reading_in.store(if is_reading { epoch + 1 } else { 0 }, Relaxed);
    }

    pub fn flow(&self, epoch: u64) -> Flow {
        let is_reading = self.reading_in.load(Relaxed) == epoch + 1;
        Flow { sent: self.sent.load(Relaxed), received: self.received.load(Relaxed), is_reading }
    }
}
