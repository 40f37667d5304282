//! Lets the runtime of another language end a wait, as Python must on Ctrl-C. gxcl itself handles no signal.

use super::clock;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// A check may have to wait for a lock of the runtime's, so a wait that is shorter than this makes none.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Has every thread that waits in gxcl call `check` about every 50 ms. Only the first `check` of a process counts.
///
/// If it returns true in a blocking call, that call's communicators fail, since the peers cannot finish it any more.
/// They are locked during the check, so it must not abort or revoke one. If it returns true in
/// [`Request::wait_timeout`](crate::Request::wait_timeout), only that wait ends.
pub fn set_interrupt_check(check: fn() -> bool) {
    CHECK.get_or_init(|| check);
}

/// Shortens a sleep, if need be, so that the next check is not late.
pub fn limit_sleep(limit: Duration) -> Duration {
    if CHECK.get().is_some() { limit.min(CHECK_INTERVAL) } else { limit }
}

/// Makes the checks of one wait.
#[derive(Default)]
pub struct InterruptChecks {
    next: Option<Instant>,
}

impl InterruptChecks {
    /// Makes a check if one is due. The time counts from the first call.
    #[inline]
    pub fn is_interrupted(&mut self) -> bool {
        let Some(check) = CHECK.get() else { return false };
        let now = clock::now();
        if now < *self.next.get_or_insert(now + CHECK_INTERVAL) {
            return false;
        }
        self.next = Some(now + CHECK_INTERVAL);
        check()
    }
}
