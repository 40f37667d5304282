//! Reads monotonic time and sleeps. In the library's unit tests, both use the simulation's virtual time.

use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;
#[cfg(not(test))]
use std::time::Instant;

#[cfg(test)]
pub use crate::simulation::world::{now, sleep};
#[cfg(not(test))]
pub use std::thread::sleep;

#[cfg(not(test))]
#[inline]
pub fn now() -> Instant {
    Instant::now()
}

/// Returns the real time since some fixed moment. It is good to a few milliseconds, and cheap enough for every call.
#[inline(always)]
pub fn coarse() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Returns the real time since the moment that [`coarse`] counts from. All processes in a time namespace agree on it.
pub fn monotonic() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
