//! How a thread that waits for a request takes the polling over from the background threads.

use super::guard::{Guard, OnUnlock};
use super::table::{CommHandle, Slot, hand_over_slot};

/// A thread that polls communicators while it waits for a request. Their background threads stand back meanwhile.
pub struct Waiter<'a> {
    handles: &'a [usize],
    /// Those that had ended before the wait. Their slots may belong to other communicators, which must not stand back.
    stale_handles: Vec<usize>,
    /// Whether the background threads are woken at once when this thread stops polling.
    pub hands_over_now: bool,
}

impl<'a> Waiter<'a> {
    pub fn new(handles: &'a [usize]) -> Self {
        let stale_handles = handles.iter().copied().filter(|&handle| !CommHandle(handle).is_live()).collect();
        let waiter = Self { handles, stale_handles, hands_over_now: false };
        for (_, slot) in waiter.slots() {
            slot.handover.add_waiter();
        }
        waiter
    }

    fn slots(&self) -> impl Iterator<Item = (CommHandle, &'static Slot)> {
        let awaited = self.handles.iter().filter(|handle| !self.stale_handles.contains(handle));
        awaited.filter_map(|&handle| Some((CommHandle(handle), CommHandle(handle).any_slot()?)))
    }

    /// Locks each communicator in turn, if no other thread has it.
    pub fn lock_each(&self) -> impl Iterator<Item = Guard> {
        self.slots().filter_map(|(handle, slot)| {
            let has_lock = handle.owns(slot) && slot.handover.try_lock_for_waiter();
            if has_lock { handle.guard(slot, OnUnlock::Nothing) } else { None }
        })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        for (_, slot) in self.slots() {
            slot.handover.remove_waiter();
            hand_over_slot(slot, self.hands_over_now);
        }
    }
}
