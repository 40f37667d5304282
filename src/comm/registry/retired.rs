//! Taking a communicator out of the table: first its handle goes stale, and then the calls that are in it leave.

use super::table::{CommHandle, Slot, vacate};
use crate::comm::handover::Holder;
use crate::comm::state::State;
use crate::error::Result;
use crate::sys::{lock, wait_until};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

/// A communicator whose handle is stale. A call may still be on its way out of it.
#[must_use]
pub struct Retired {
    slot: &'static Slot,
    handle: CommHandle,
}

impl CommHandle {
    /// Makes the handle stale, and makes any call that is under way return. Of several threads that try, one succeeds.
    pub(in crate::comm) fn retire(self) -> Result<Retired> {
        let slot = self.live_slot().ok_or_else(|| self.unknown())?;
        slot.handle.compare_exchange(self.0, !self.0, AcqRel, Acquire).map_err(|_| self.unknown())?;
        let info = lock(&slot.info).take().expect("a live slot has a communicator");
        info.shared.abort();
        info.registrations.clear();
        Ok(Retired { slot, handle: self })
    }
}

impl Retired {
    /// Whether every call has left within the limit.
    pub fn is_free_within(&self, limit: Duration) -> bool {
        let is_free = wait_until(Some(limit), || self.slot.handover.try_lock(Holder::Poller).is_ok());
        if is_free {
            self.slot.handover.unlock();
        }
        is_free
    }

    /// Waits for the calls to leave, lets `release_buffers` end the operations, and vacates the slot.
    pub fn take_state(self, release_buffers: impl FnOnce(&mut State)) -> Box<State> {
        let mut state = self.slot.with_state(Option::take).expect("a live slot has a communicator");
        release_buffers(&mut state);
        vacate(self.slot, self.handle);
        state
    }
}
