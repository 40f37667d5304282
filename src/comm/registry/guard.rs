//! A locked communicator, and what becomes of its operations when it is unlocked.
#![allow(unsafe_code)]

use super::table::{CommHandle, Slot, hand_over_slot};
use crate::backend::{Backend, Queue, Submitter};
use crate::comm::state::State;
use std::ops::{Deref, DerefMut};

/// Exclusive use of a communicator. If it leaves operations behind, dropping it hands them to the background thread.
pub struct Guard {
    slot: &'static Slot,
    handle: CommHandle,
    pub on_unlock: OnUnlock,
}

/// What a [`Guard`] does about the operations that it leaves behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnUnlock {
    /// The background thread takes them over within a millisecond.
    HandOver,
    /// It is woken for them at once.
    HandOverNow,
    /// This thread goes on polling, or hands them over itself.
    Nothing,
}

impl Guard {
    pub fn handle(&self) -> CommHandle {
        self.handle
    }

    #[cold]
    fn unlock_and_hand_over(&self) {
        let shared = self.shared.clone();
        self.slot.handover.unlock();
        if self.slot.handover.leave_work(self.on_unlock == OnUnlock::HandOverNow) {
            shared.wake_background_thread();
        }
    }
}

impl Deref for Guard {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.slot.state.get() }.as_ref().expect("a live slot has a communicator")
    }
}

impl DerefMut for Guard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.slot.state.get() }.as_mut().expect("a live slot has a communicator")
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_work() && self.on_unlock != OnUnlock::Nothing {
            self.unlock_and_hand_over();
        } else {
            self.slot.handover.unlock();
        }
    }
}

impl Submitter for Guard {
    fn backend_and_queue(&mut self) -> (&mut dyn Backend, &mut Queue) {
        let State { backend, queue, .. } = &mut **self;
        (&mut **backend, queue)
    }
}

impl CommHandle {
    /// Makes a guard of a lock that this thread has just taken, unless the communicator has gone meanwhile.
    #[inline(always)]
    pub(super) fn guard(self, slot: &'static Slot, on_unlock: OnUnlock) -> Option<Guard> {
        if self.owns(slot) {
            return Some(Guard { slot, handle: self, on_unlock });
        }
        unlock_for_stale_handle(slot);
        None
    }
}

/// Unlocks a slot that was locked through a stale handle. Its new owner's background thread may have found it locked and
/// gone to sleep, so that is woken.
#[cold]
fn unlock_for_stale_handle(slot: &Slot) {
    slot.handover.unlock();
    hand_over_slot(slot, false);
}
