//! Timeouts that leave out the time in which the process was stopped.

use super::clock;
use std::time::{Duration, Instant};

/// Measures how long a thread has been waiting.
///
/// A waiting thread reads the stopwatch at least every 20 ms. A longer gap between two readings means that the process
/// was stopped or had other work, so at most 50 ms of any gap counts.
#[derive(Clone, Debug, Default)]
pub struct Stopwatch {
    last_read: Option<Instant>,
    elapsed: Duration,
}

impl Stopwatch {
    const LONGEST_GAP: Duration = Duration::from_millis(50);

    /// Returns the time that has counted between the first reading and `now`.
    pub fn read(&mut self, now: Instant) -> Duration {
        if let Some(last_read) = self.last_read {
            let gap = now.saturating_duration_since(last_read);
            self.elapsed += gap.min(Self::LONGEST_GAP);
        }
        self.last_read = Some(now);
        self.elapsed
    }
}

/// A time limit on a wait.
///
/// Time counts as it does for a [`Stopwatch`], so the waiter must check the deadline at least every 50 ms. A waiter that
/// sleeps longer between checks makes the limit last longer.
#[derive(Clone, Debug)]
pub struct Deadline {
    stopwatch: Stopwatch,
    limit: Option<Duration>,
}

impl Deadline {
    /// Starts counting at once. A limit of `None` never passes, and a limit of zero has passed already.
    pub fn after(limit: Option<Duration>) -> Self {
        let mut stopwatch = Stopwatch::default();
        stopwatch.read(clock::now());
        Self { stopwatch, limit }
    }

    pub fn has_passed(&mut self) -> bool {
        let elapsed = self.elapsed();
        self.limit.is_some_and(|limit| elapsed >= limit)
    }

    /// Returns the time that has counted since the deadline was made or restarted.
    pub fn elapsed(&mut self) -> Duration {
        self.stopwatch.read(clock::now())
    }

    /// Counts from zero again, with the same limit.
    pub fn restart(&mut self) {
        *self = Self::after(self.limit);
    }

    /// Changes the limit, and keeps the time that has counted so far.
    pub fn set_limit(&mut self, limit: Option<Duration>) {
        self.limit = limit;
    }

    pub fn limit(&self) -> Option<Duration> {
        self.limit
    }
}

/// Sleeps in short steps until `condition` holds, and returns false if `limit` passes first.
pub fn wait_until(limit: Option<Duration>, mut condition: impl FnMut() -> bool) -> bool {
    const CHECK_INTERVAL: Duration = Duration::from_micros(50);
    let mut deadline = Deadline::after(limit);
    while !condition() {
        if deadline.has_passed() {
            return false;
        }
        clock::sleep(CHECK_INTERVAL);
    }
    true
}
