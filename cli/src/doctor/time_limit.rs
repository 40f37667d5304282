//! Puts a time limit on blocking calls. Requests have limits of their own, but their overhead would count as latency.

use gxcl::Communicator;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

#[derive(Debug)]
pub enum Interruption {
    /// The limit has passed, and the communicator has been aborted.
    TimedOut(Duration),
    Failed(gxcl::Error),
}

impl std::fmt::Display for Interruption {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::TimedOut(limit) => write!(f, "no answer came within {} s", limit.as_secs()),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Interruption {}

/// Runs `calls`, while another thread stands by to abort the communicator at the limit.
pub fn within<T>(
    limit: Duration,
    comm: &Communicator,
    calls: impl FnOnce() -> gxcl::Result<T>,
) -> Result<T, Interruption> {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let watchdog = scope.spawn(move || {
            let has_timed_out = ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
            if has_timed_out {
                comm.abort();
            }
            has_timed_out
        });
        let result = calls();
        drop(running);
        match watchdog.join() {
            Ok(true) => Err(Interruption::TimedOut(limit)),
            _ => result.map_err(Interruption::Failed),
        }
    })
}
