//! What a rank is doing, beside its journal. Only the rank writes it, and others read it only when a call has stalled
//! or a person asks, so it costs a few stores to lines that are in cache.

use super::order::Ring;
use crate::sys::clock;
use crate::transport::report::Stall;
use crate::types::Message;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

#[repr(C)]
pub struct Activity {
    /// Grows with each poll that gets anywhere, and is odd while a call is known to be under way.
    epoch: AtomicU64,
    /// When the last call ended, in nanoseconds of [`clock::coarse`].
    touched: AtomicU64,
    /// See [`Report::reach`](crate::transport::report::Report::reach).
    pub reach: AtomicU64,
    /// Names the shrink that the rank is in, or 0.
    pub regrouping: AtomicU64,
    /// Names the latest shrink that it was ready to finish. Set before `regrouping` is cleared.
    pub prepared: AtomicU64,
    /// Each with the count of collective calls before it.
    messages: Ring<4, 8>,
    stalls: Ring<{ Stall::WORDS }, 4>,
}

impl Activity {
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Acquire)
    }

    #[inline]
    pub fn note_progress(&self, is_done: bool) {
        self.epoch.store((self.epoch.load(Relaxed) | 1) + 2 - u64::from(is_done), Release);
        if is_done {
            self.touch();
        }
    }

    #[inline(always)]
    pub fn touch(&self) {
        self.touched.store(clock::coarse().as_nanos() as u64, Relaxed);
    }

    pub fn since_last_call(&self) -> Duration {
        clock::coarse().saturating_sub(Duration::from_nanos(self.touched.load(Relaxed)))
    }

    #[inline]
    pub fn note_message(&self, message: Message, calls: u64) {
        let [head, bytes, tag] = message.words();
        self.messages.push([head, bytes, tag, calls]);
    }

    pub fn messages(&self) -> Vec<(u64, Message)> {
        let records = self.messages.kept().filter_map(|number| self.messages.get(number));
        records
            .filter_map(|[head, bytes, tag, calls]| Some((calls, Message::from_words([head, bytes, tag])?)))
            .collect()
    }

    pub fn note_stall(&self, stall: &Stall) {
        self.stalls.push(stall.words());
    }

    /// The latest, which is over if the epoch has moved on.
    pub fn stall(&self) -> Option<Stall> {
        Stall::from_words(self.stalls.latest()?)
    }
}

/// How peers on the board learn that a rank's process runs: they raise `pings`, and its service thread copies that.
#[repr(C)]
pub struct Pulse {
    pub(super) pings: AtomicU64,
    pub(super) echoes: AtomicU64,
    /// Of the service thread.
    pub(super) doorbell: AtomicU64,
}
