//! Assertions on how long a call takes.

use crate::support::{Duration, now};

/// A call may take this much longer than it has to.
pub const TOLERANCE: Duration = Duration::from_secs(1);

/// Asserts that the call returns no sooner than `least`, and within [`TOLERANCE`] of that.
#[track_caller]
pub fn taking<T>(least: Duration, call: impl FnOnce() -> T) -> T {
    let start = now();
    let result = call();
    let elapsed = now() - start;
    assert!((least..least + TOLERANCE).contains(&elapsed), "the call took {elapsed:?} instead of {least:?}");
    result
}

/// Asserts that the call returns within [`TOLERANCE`].
#[track_caller]
pub fn promptly<T>(call: impl FnOnce() -> T) -> T {
    taking(Duration::ZERO, call)
}
