//! Times a rank's waits for its counters, and puts each down to the peers that it was for.
//!
//! It reads the clock only when a poll has found nothing to do, and at the progress that follows.

use crate::health::AwaitedPeer;
use crate::sys::clock;
use crate::transport::shm::Segment;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A wait is timed only after this many idle polls. Ranks that keep pace on one host have a few in every step, and
/// timing those would slow them down.
const UNTIMED_SPINS: u32 = 16;
/// A peer that is awaited for this long counts as late.
const LATE: Duration = Duration::from_micros(100);

pub struct WaitMeter {
    /// It holds the counters.
    segment: Arc<Segment>,
    may_spin: bool,
    /// The polls since the last one that made progress.
    idle_polls: u32,
    /// While a call is being timed, its time has been counted up to this moment.
    counted_until: Option<Instant>,
    wait: Option<Wait>,
    awaited: Vec<AwaitedPeer>,
    /// For each peer, the [`Wait::call`] in which it was last late.
    late_in_call: Vec<Option<u64>>,
}

#[derive(Clone, Copy)]
struct Wait {
    started_at: Instant,
    /// A number that is the same for all waits of one call.
    call: u64,
}

impl WaitMeter {
    /// `may_spin` says whether idle polls follow each other at once, with no yield and no sleep.
    pub fn new(segment: Arc<Segment>, ranks: usize, may_spin: bool) -> Self {
        Self {
            segment,
            may_spin,
            idle_polls: 0,
            counted_until: None,
            wait: None,
            awaited: Vec::with_capacity(ranks),
            late_in_call: vec![None; ranks],
        }
    }

    /// Follows a poll that has found nothing to do. `list_awaited` adds the peers that the call waits for.
    #[inline]
    pub fn note_idle(
        &mut self,
        call: u64,
        polls_again_at_once: bool,
        list_awaited: impl FnOnce(&mut Vec<AwaitedPeer>),
    ) {
        if self.wait.is_none() {
            self.idle_polls += 1;
            if self.may_spin && polls_again_at_once && self.idle_polls <= UNTIMED_SPINS {
                return;
            }
            self.wait = Some(Wait { started_at: self.count_time(), call });
        }
        self.awaited.clear();
        list_awaited(&mut self.awaited);
        self.segment.counters().set_awaited_peer(self.awaited.first().map(|awaited| awaited.peer));
    }

    /// Follows any other poll. `is_in_call` says whether the program still waits for something.
    #[inline]
    pub fn note_progress(&mut self, is_in_call: bool) {
        self.idle_polls = 0;
        if self.wait.is_some() || (self.counted_until.is_some() && !is_in_call) {
            self.end_wait(is_in_call);
        }
    }

    /// Counts a wait so far, so that a long one shows before it ends.
    pub fn count_ongoing_wait(&mut self) {
        if self.wait.is_some() {
            self.count_time();
        }
    }

    fn end_wait(&mut self, is_in_call: bool) {
        let now = self.count_time();
        if let Some(wait) = self.wait.take() {
            self.segment.counters().set_awaited_peer(None);
            if now - wait.started_at >= LATE {
                self.count_late_peers(wait.call);
            }
        }
        if !is_in_call {
            self.counted_until = None;
        }
    }

    fn count_late_peers(&mut self, call: u64) {
        for awaited in self.awaited.iter().filter(|awaited| !awaited.has_arrived) {
            if self.late_in_call[awaited.peer].replace(call) != Some(call) {
                self.segment.counters().count_late_call(awaited.peer);
            }
        }
    }

    /// Counts the time since the last reading of the clock, and returns the new reading.
    fn count_time(&mut self) -> Instant {
        let now = clock::now();
        let Some(last_reading) = self.counted_until.replace(now) else { return now };
        let time = now - last_reading;
        self.segment.counters().add_time_in_calls(time, self.wait.is_some());
        if self.wait.is_some() {
            for awaited in &self.awaited {
                self.segment.counters().add_wait_for(awaited.peer, time, awaited.has_arrived);
            }
        }
        now
    }
}
