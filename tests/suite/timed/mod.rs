//! What must happen within a stated time. These run in a tier of their own, since the other tests starve them of CPU.

macro_rules! timed_tests {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "timed tier"]
        $(#[$attribute])*
        fn $name() $body
    )*};
}

mod clocks;
mod disagreements;
mod kills;

use crate::support::{Duration, now};

const SECOND: Duration = Duration::from_secs(1);

/// The call returns no sooner than `least`, and within a second of that.
#[track_caller]
fn taking<T>(least: Duration, call: impl FnOnce() -> T) -> T {
    let (start, result, end) = (now(), call(), now());
    assert!((least..least + SECOND).contains(&(end - start)), "{:?} for {least:?}", end - start);
    result
}
