//! The ways to lock a communicator. They differ in whom they wait for.

use super::guard::{Guard, OnUnlock};
use super::table::{CommHandle, Slot, hand_over_slot};
use crate::comm::handover::Holder;
use crate::comm::state::exchange_is_open;
use crate::error::{Error, Result, error};
use crate::sys::wait_until;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

/// Why a communicator cannot take a new call.
#[derive(PartialEq, Eq)]
enum Busy {
    LockHeld,
    UnfinishedCall,
}

impl CommHandle {
    /// Locks the communicator for a new call. Fails if another thread is in a call, or an earlier one is not complete.
    #[inline(always)]
    pub(in crate::comm) fn lock_for_call(self) -> Result<Guard> {
        let guard = self.lock_as_caller()?;
        if guard.queue.has_current_call() {
            return Err(self.busy_error(Busy::UnfinishedCall));
        }
        Ok(guard)
    }

    /// Locks the communicator even if a non-blocking call is in progress. Fails if another thread is in a call.
    #[inline(always)]
    pub(in crate::comm) fn lock_as_caller(self) -> Result<Guard> {
        let slot = self.live_slot().ok_or_else(|| self.unknown())?;
        if slot.handover.try_lock(Holder::Caller).is_err() && !self.lock_with_priority(slot, Holder::Caller) {
            return Err(self.busy_error(Busy::LockHeld));
        }
        self.guard(slot, OnUnlock::HandOver).ok_or_else(|| self.unknown())
    }

    /// [`Self::lock_for_call`] for a process that is exiting. It waits only briefly for a poller, since that may be this
    /// very thread, if the exit comes from a signal handler.
    pub(in crate::comm) fn lock_at_exit(self) -> Option<Guard> {
        let slot = self.live_slot()?;
        let mut attempt = Err(Holder::Poller);
        slot.handover.request_priority();
        wait_until(Some(Duration::from_millis(100)), || {
            attempt = slot.handover.try_lock(Holder::Caller);
            attempt != Err(Holder::Poller)
        });
        slot.handover.release_priority();
        attempt.ok()?;
        self.guard(slot, OnUnlock::Nothing)
    }

    /// Locks the communicator as soon as it is free. Returns `None` once it is being ended.
    pub(in crate::comm) fn lock_when_free(self) -> Option<Guard> {
        let slot = self.live_slot()?;
        if !self.lock_with_priority(slot, Holder::Poller) {
            return None;
        }
        self.guard(slot, OnUnlock::HandOver)
    }

    /// Takes the lock ahead of all pollers, and returns whether it has. A caller does not wait for another caller.
    #[cold]
    fn lock_with_priority(self, slot: &'static Slot, holder: Holder) -> bool {
        slot.handover.request_priority();
        let has_lock = loop {
            match slot.handover.try_lock(holder) {
                Ok(()) => break true,
                Err(Holder::Caller) if holder == Holder::Caller => break false,
                // The slot may pass to another communicator, whose calls must not be waited for.
                Err(_) if !self.owns(slot) => break false,
                Err(_) => std::thread::yield_now(),
            }
        };
        slot.handover.release_priority();
        if !has_lock {
            hand_over_slot(slot, false);
        }
        has_lock
    }

    #[cold]
    fn busy_error(self, busy: Busy) -> Error {
        let info = match self.info() {
            Ok(info) => info,
            Err(unknown) => return unknown,
        };
        let refusal = if info.exchange.open_chunks().is_some() {
            exchange_is_open()
        } else if busy == Busy::UnfinishedCall || info.has_call_in_progress.load(Acquire) {
            error!(
                InvalidArgument,
                "a non-blocking call is still in progress; poll gxclCommGetAsyncError until it reports success"
            )
        } else if let Err(failure) = info.shared.check() {
            // The other thread may be a query that is telling the peers of the failure.
            failure
        } else {
            error!(InvalidUsage, "another thread is in a call on this communicator; take turns")
        };
        info.shared.with_rank_context(refusal)
    }

    pub(in crate::comm) fn try_lock_for_background(self) -> Option<Guard> {
        let slot = self.live_slot()?;
        if !slot.handover.try_lock_for_background() {
            return None;
        }
        self.guard(slot, OnUnlock::Nothing)
    }
}
