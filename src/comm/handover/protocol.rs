//! A communicator's lock, and the hand-over of its outstanding operations between threads.
//!
//! Three kinds of thread poll a communicator, in this order of precedence:
//!
//! 1. A *caller* holds the lock from the start of a call until it returns, also while it sleeps.
//! 2. A *waiter* is waiting for a request. It takes the lock for one poll at a time.
//! 3. The *background thread* does the same, but only while there is no waiter.
//!
//! The rule is that outstanding operations are never left without a thread. So a caller or a waiter that leaves some
//! behind calls [`Handover::leave_work`], and wakes the background thread if that says so.
//!
//! A wake-up costs more than a small collective. So for as long as other threads keep leaving work, the background
//! thread stands by: it wakes by itself every millisecond, and asks for no wake-up.

use super::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::*, fence};

const FREE: u8 = 0;

/// Who has the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A thread that is in a call, which can last for any time.
    Caller = 1,
    /// A thread that will let go in a moment, such as a waiter or the background thread.
    Poller = 2,
}

/// How the background thread is to spend its next round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// Only urgent work wakes it, so it must not sleep for long.
    StandBy,
    /// It will be woken if another thread leaves work.
    TakeOver,
}

#[derive(Default)]
pub struct Handover {
    /// [`FREE`] or a [`Holder`].
    holder: AtomicU8,
    /// How many threads have requested priority. Waiters and the background thread leave the lock alone until it is 0.
    priority_requests: AtomicUsize,
    waiters: AtomicUsize,
    /// Another thread has left work since the background thread began its round.
    work_was_left: AtomicBool,
    /// The work that was left should not wait for a millisecond.
    is_urgent: AtomicBool,
    wants_wakeup: AtomicBool,
}

impl Handover {
    /// Returns the present holder if there is one. This and [`Self::unlock`] are all that a plain call pays.
    #[inline(always)]
    pub fn try_lock(&self, holder: Holder) -> Result<(), Holder> {
        match self.holder.compare_exchange(FREE, holder as u8, Acquire, Relaxed) {
            Ok(_) => Ok(()),
            Err(present) if present == Holder::Caller as u8 => Err(Holder::Caller),
            Err(_) => Err(Holder::Poller),
        }
    }

    #[inline(always)]
    pub fn unlock(&self) {
        self.holder.store(FREE, Release);
    }

    /// Keeps the pollers from taking the lock again. A thread that releases its priority without getting the lock may
    /// have turned the background thread away, and so must call [`Self::leave_work`].
    pub fn request_priority(&self) {
        self.priority_requests.fetch_add(1, Relaxed);
    }

    pub fn release_priority(&self) {
        self.priority_requests.fetch_sub(1, Relaxed);
    }

    pub fn add_waiter(&self) {
        self.waiters.fetch_add(1, Relaxed);
    }

    /// [`Self::leave_work`] must follow.
    pub fn remove_waiter(&self) {
        self.waiters.fetch_sub(1, Relaxed);
    }

    pub fn try_lock_for_waiter(&self) -> bool {
        self.priority_requests.load(Relaxed) == 0 && self.try_lock(Holder::Poller).is_ok()
    }

    pub fn try_lock_for_background(&self) -> bool {
        self.waiters.load(Relaxed) == 0 && self.try_lock_for_waiter()
    }

    /// Says that this thread has stopped polling, and may have left operations behind. Returns whether it must wake the
    /// background thread.
    pub fn leave_work(&self, is_urgent: bool) -> bool {
        self.work_was_left.store(true, Relaxed);
        if is_urgent {
            self.is_urgent.store(true, Relaxed);
        }
        // Pairs with the fence in `begin_round`. Either this thread sees `wants_wakeup`, or the background thread sees
        // that this one no longer holds the lock or counts as a waiter.
        fence(SeqCst);
        let was_wanted = self.wants_wakeup.swap(false, Relaxed);
        was_wanted || is_urgent
    }

    /// The background thread calls this each time that it wakes, before it tries the lock.
    pub fn begin_round(&self) -> Round {
        let work_was_left = self.work_was_left.swap(false, Relaxed);
        let is_urgent = self.is_urgent.swap(false, Relaxed);
        if work_was_left && !is_urgent {
            return Round::StandBy;
        }
        self.wants_wakeup.swap(true, Relaxed);
        fence(SeqCst);
        Round::TakeOver
    }
}
