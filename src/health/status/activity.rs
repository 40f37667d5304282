//! What a rank is doing, apart from its collective calls, which are in the flight recorder.
//!
//! Only the rank writes this. Others read it only when a call has stalled or a person asks, so keeping it costs a few
//! stores to lines that are in cache.

use super::ring::Ring;
use super::stall::Stall;
use crate::sys::clock;
use crate::types::Message;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

#[repr(C)]
pub struct Activity {
    /// Grows with each poll that makes progress. It is odd while a call is known to be under way.
    progress_count: AtomicU64,
    /// When the last call ended, in nanoseconds of [`clock::coarse`].
    last_call_end: AtomicU64,
    /// Over links, the number of collective calls whose data the rank may have sent. Fused calls start together, so
    /// this can be ahead of the flight recorder.
    pub collectives_sent: AtomicU64,
    /// Holds an encoded [`ShrinkState`].
    shrink_state: AtomicU64,
    /// The id of the latest shrink that the rank was ready to finish. It is set before the shrink state is cleared.
    prepared_shrink: AtomicU64,
    /// Names the thread that made the rank's latest call outside the fast path.
    calling_thread: AtomicU64,
    /// Holds the latest [`RecentTransfer`]s.
    transfers: Ring<4, 8>,
    stalls: Ring<{ Stall::WORDS }, 4>,
}

/// A send or a receive that the rank has called.
#[derive(Clone, Copy)]
pub struct RecentTransfer {
    pub message: Message,
    /// The number of collective calls that the rank had begun before it.
    pub collectives_before: u64,
}

/// Which shrink a rank takes part in. A shrink's id is a hash of its members, and 0 stands for none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ShrinkState {
    pub own: u32,
    /// A different shrink, in which the rank has seen one of the members of its own.
    pub conflicting: u32,
}

impl ShrinkState {
    /// Both ids share one word, so that a reader gets them from the same moment.
    pub(super) fn encode(self) -> u64 {
        u64::from(self.own) | u64::from(self.conflicting) << 32
    }

    pub(super) fn decode(word: u64) -> Self {
        Self { own: word as u32, conflicting: (word >> 32) as u32 }
    }
}

/// The lowest bit of a progress count. The bits above it count the polls.
const IN_CALL_BIT: u64 = 1;

/// Whether a rank with this progress count is known to have a call under way.
pub fn is_in_call(progress_count: u64) -> bool {
    progress_count & IN_CALL_BIT != 0
}

impl Activity {
    /// While this number stays the same, none of the rank's operations has moved.
    #[inline]
    pub fn progress_count(&self) -> u64 {
        self.progress_count.load(Acquire)
    }

    /// Counts a poll that has made progress. `is_done` means that no call is left.
    #[inline]
    pub fn note_progress(&self, is_done: bool) {
        let polls = (self.progress_count.load(Relaxed) >> 1) + 1;
        let in_call_bit = if is_done { 0 } else { IN_CALL_BIT };
        self.progress_count.store(polls << 1 | in_call_bit, Release);
        if is_done {
            self.note_call_ended();
        }
    }

    /// Records that a call has just ended.
    #[inline(always)]
    pub fn note_call_ended(&self) {
        self.last_call_end.store(clock::coarse().as_nanos() as u64, Relaxed);
    }

    #[inline]
    pub fn set_calling_thread(&self, thread: u64) {
        self.calling_thread.store(thread, Relaxed);
    }

    pub fn calling_thread(&self) -> u64 {
        self.calling_thread.load(Relaxed)
    }

    pub fn time_since_last_call(&self) -> Duration {
        clock::coarse().saturating_sub(Duration::from_nanos(self.last_call_end.load(Relaxed)))
    }

    #[inline]
    pub(super) fn note_transfer(&self, message: Message, collectives_before: u64) {
        let [head, bytes, tag] = message.words();
        self.transfers.push([head, bytes, tag, collectives_before]);
    }

    /// Returns the latest sends and receives, oldest first.
    pub fn recent_transfers(&self) -> Vec<RecentTransfer> {
        let mut transfers = Vec::new();
        for number in self.transfers.kept() {
            if let Some([head, bytes, tag, collectives_before]) = self.transfers.get(number)
                && let Some(message) = Message::from_words([head, bytes, tag])
            {
                transfers.push(RecentTransfer { message, collectives_before });
            }
        }
        transfers
    }

    pub fn publish_stall(&self, stall: &Stall) {
        self.stalls.push(stall.words());
    }

    /// Returns the stall that was published last. It is over if the progress count has changed since.
    pub fn latest_stall(&self) -> Option<Stall> {
        Stall::from_words(self.stalls.latest()?)
    }

    pub fn shrink_state(&self) -> ShrinkState {
        ShrinkState::decode(self.shrink_state.load(Acquire))
    }

    /// Publishes that the rank has entered a shrink. Returns false, and does nothing, if it is in one already.
    pub fn try_enter_shrink(&self, id: u32) -> bool {
        let state = ShrinkState { own: id, conflicting: 0 };
        let has_entered = self.shrink_state.compare_exchange(0, state.encode(), Relaxed, Relaxed).is_ok();
        if has_entered {
            self.set_prepared_shrink(0);
        }
        has_entered
    }

    pub fn set_shrink_state(&self, state: ShrinkState) {
        self.shrink_state.store(state.encode(), Release);
    }

    pub fn prepared_shrink(&self) -> u32 {
        self.prepared_shrink.load(Acquire) as u32
    }

    pub fn set_prepared_shrink(&self, id: u32) {
        self.prepared_shrink.store(id.into(), Relaxed);
    }
}
