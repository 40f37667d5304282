//! A counter in shared memory, with which processes order their steps without using the library.

use super::process::TIME_LIMIT_SECONDS;
use super::time::sleep_ms;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// A number that starts at 0 and is shared with every child that is forked after it was made.
#[derive(Clone, Copy)]
pub struct Counter(&'static AtomicU64);

impl Counter {
    pub fn new() -> Self {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        let address = unsafe { libc::mmap(std::ptr::null_mut(), size_of::<AtomicU64>(), access, flags, -1, 0) };
        assert_ne!(address, libc::MAP_FAILED);
        // SAFETY: The mapping is aligned, filled with zeros, and never unmapped.
        Self(unsafe { &*address.cast() })
    }

    pub fn add(self, amount: u64) {
        self.0.fetch_add(amount, SeqCst);
    }

    pub fn get(self) -> u64 {
        self.0.load(SeqCst)
    }

    /// Stores a clock reading instead of a count, for [`Self::time`] to read in another process.
    pub fn set_time(self, time: Duration) {
        self.0.store(time.as_nanos() as u64, SeqCst);
    }

    pub fn time(self) -> Duration {
        Duration::from_nanos(self.get())
    }

    /// Waits until the counter is at least `value`.
    #[track_caller]
    pub fn wait_for(self, value: u64) {
        for _ in 0..TIME_LIMIT_SECONDS * 1000 {
            if self.get() >= value {
                return;
            }
            sleep_ms(1);
        }
        panic!("the count stayed at {}", self.get());
    }

    /// Adds one, and waits until the counter is at least `total`. This is a barrier among processes.
    #[track_caller]
    pub fn arrive_and_wait_for(self, total: u64) {
        self.add(1);
        self.wait_for(total);
    }
}
