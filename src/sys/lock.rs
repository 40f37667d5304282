//! Locks that keep no global state and never allocate, so that they work after a fork and without memory.
//!
//! The mutex is the standard library's, which is one futex word. `parking_lot`'s has neither property, as
//! `tests/plumbing.rs` shows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Locks a mutex, even if a thread has panicked while holding it. The contents must stay valid through a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock for the fast path, meant to be taken with `try_lock`. It has no queue of waiters to wake, so releasing it is a
/// plain store.
///
/// Its `lock` polls, and so suits only a wait for a holder that is about to leave.
pub type TryLock<T> = lock_api::Mutex<RawTryLock, T>;

/// The flag inside a [`TryLock`].
pub struct RawTryLock {
    is_taken: AtomicBool,
}

// SAFETY: the swap lets only one thread at a time see the flag clear, and its acquire pairs with the unlock's release.
unsafe impl lock_api::RawMutex for RawTryLock {
    const INIT: Self = Self { is_taken: AtomicBool::new(false) };

    type GuardMarker = lock_api::GuardSend;

    #[inline(always)]
    fn try_lock(&self) -> bool {
        !self.is_taken.swap(true, Ordering::Acquire)
    }

    fn lock(&self) {
        const RETRY_INTERVAL: Duration = Duration::from_micros(20);
        while !self.try_lock() {
            std::thread::sleep(RETRY_INTERVAL);
        }
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.is_taken.store(false, Ordering::Release);
    }

    fn is_locked(&self) -> bool {
        self.is_taken.load(Ordering::Relaxed)
    }
}
