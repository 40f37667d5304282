//! The timeouts of a rank in a relay session.
//!
//! A rank talks only to the coordinator, so it cannot ask its peers where they are. It only knows whether the coordinator
//! answers, and whether any of its own operations makes progress.

use super::connection::Activity;
use super::session::{MIN_LIVENESS_TIMEOUT, Session};
use crate::config::Timeouts;
use crate::error::{Result, error};
use crate::sys::Deadline;
use std::time::Duration;

pub struct SessionTimeouts {
    init_timeout: Option<Duration>,
    /// It is `None` while the rank does not wait for the coordinator, so that a wait inherits no time from before it.
    wait: Option<WaitDeadlines>,
    /// The session's counters when they were last seen.
    last_activity: Activity,
}

/// The deadlines of one wait for the coordinator. All start when the wait does.
struct WaitDeadlines {
    init: Deadline,
    /// Restarts with any sign of life from the coordinator, heartbeats included.
    liveness: Deadline,
    /// Restarts whenever data of a request or of a reply moves.
    arrival: Deadline,
}

impl SessionTimeouts {
    pub fn new(init_timeout: Option<Duration>) -> Self {
        Self { init_timeout, wait: None, last_activity: Activity::default() }
    }

    /// Stops all timeouts. The next [`Self::check`] starts them from zero.
    pub fn end_wait(&mut self) {
        self.wait = None;
    }

    /// Restarts the timeouts that the activity since the last call satisfies. Returns whether any data has moved.
    pub fn note_activity(&mut self, activity: Activity) -> bool {
        let is_coordinator_alive = activity.signs_of_life != self.last_activity.signs_of_life;
        let has_data_moved = activity.data_bytes != self.last_activity.data_bytes;
        self.last_activity = activity;
        if let Some(wait) = &mut self.wait {
            if is_coordinator_alive {
                wait.liveness.restart();
            }
            if has_data_moved {
                wait.arrival.restart();
            }
        }
        has_data_moved
    }

    /// Fails if a timeout has expired. `describe_call` names the call that the rank waits in.
    pub fn check(&mut self, session: &Session, limits: Timeouts, describe_call: impl FnOnce() -> String) -> Result<()> {
        let wait = self.wait.get_or_insert_with(|| WaitDeadlines {
            init: Deadline::after(self.init_timeout),
            liveness: Deadline::after(None),
            arrival: Deadline::after(None),
        });
        if !session.has_joined() {
            let Some(millis) = expired_millis(&mut wait.init) else { return Ok(()) };
            let cause = session.describe_join();
            return Err(error!(
                Timeout,
                "after {millis} ms, {cause}; start what is missing, or raise GXCL_INIT_TIMEOUT_MS"
            ));
        }
        // The program may change the limits during a wait.
        wait.liveness.set_limit(limits.liveness.map(|limit| limit.max(MIN_LIVENESS_TIMEOUT)));
        wait.arrival.set_limit(limits.arrival);
        if let Some(millis) = expired_millis(&mut wait.liveness) {
            let address = session.coordinator_address();
            return Err(error!(
                Timeout,
                "the coordinator at {address} has been silent for {millis} ms; see its host and the network"
            ));
        }
        if let Some(millis) = expired_millis(&mut wait.arrival) {
            let call = describe_call();
            return Err(error!(
                Timeout,
                "{call} has waited {millis} ms; check the peers' control flow, or raise GXCL_TIMEOUT_MS"
            ));
        }
        Ok(())
    }
}

/// Returns the deadline's limit in milliseconds, if it has passed.
fn expired_millis(deadline: &mut Deadline) -> Option<u128> {
    if !deadline.has_passed() {
        return None;
    }
    deadline.limit().map(|limit| limit.as_millis())
}
