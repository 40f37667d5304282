//! Hands a value to a thread that may be asleep.
//!
//! It is built from crossbeam's queue and parker, which allocate only when they are made. A wait on one of crossbeam's
//! channels allocates, and aborts the process if that is refused, as `tests/plumbing.rs` shows.

use crate::sys::lock::lock;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::sync::{Parker, Unparker};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// A channel that holds at most one value. Any thread may put a value in, and one thread at a time may wait for it.
pub struct Channel<T> {
    value: ArrayQueue<T>,
    /// Threads cannot share a parker, so the one that waits holds this mutex.
    parker: Mutex<Parker>,
    unparker: Unparker,
}

impl<T> Default for Channel<T> {
    fn default() -> Self {
        let parker = Parker::new();
        let unparker = parker.unparker().clone();
        Self { value: ArrayQueue::new(1), parker: Mutex::new(parker), unparker }
    }
}

impl<T> Channel<T> {
    /// Stores `value` in place of any that has not been taken, and wakes the waiting thread.
    pub fn put(&self, value: T) {
        self.value.force_push(value);
        self.unparker.unpark();
    }

    /// Waits for a value, and returns `None` if none comes within `limit`.
    pub fn take(&self, limit: Duration) -> Option<T> {
        let start = Instant::now();
        loop {
            if let Some(value) = self.value.pop() {
                return Some(value);
            }
            let time_left = limit.saturating_sub(start.elapsed());
            if time_left.is_zero() {
                return None;
            }
            lock(&self.parker).park_timeout(time_left);
        }
    }
}
