//! The part of a communicator that any thread may use at any time.

use crate::error::{Error, Result, error};
use crate::health;
use crate::transport::Fabric;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, OnceLock};

pub struct Control {
    pub rank: usize,
    pub ranks: usize,
    pub blocking: bool,
    /// Set when init is complete.
    pub fabric: OnceLock<Arc<Fabric>>,
    /// The worker has calls to finish.
    pub in_progress: AtomicBool,
    aborted: AtomicBool,
    failure: OnceLock<Error>,
}

impl Control {
    pub fn new(rank: usize, ranks: usize, blocking: bool) -> Self {
        let (in_progress, aborted) = Default::default();
        Self { rank, ranks, blocking, fabric: OnceLock::new(), in_progress, aborted, failure: OnceLock::new() }
    }

    /// The first failure, which every later call returns too.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub fn fail(&self, failure: Error) -> Error {
        self.failure.get_or_init(|| failure).clone()
    }

    /// Makes a call that is under way return.
    pub fn abort(&self) {
        self.aborted.store(true, Release);
        self.interrupt(error!(InvalidUsage, "the communicator was aborted by another thread"));
    }

    /// Fails the communicator from outside a call.
    pub fn interrupt(&self, failure: Error) -> Error {
        let failure = self.fail(failure);
        self.fabric.get().inspect(|fabric| fabric.board.ring(fabric.board.rank));
        failure
    }

    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Acquire)
    }

    /// Also looks for a mismatch that the calls so far had no occasion to see.
    pub fn status(&self) -> Result<super::Status> {
        if self.in_progress.load(Acquire) {
            return Ok(super::Status::InProgress);
        }
        self.check()?;
        let Some(fabric) = self.fabric.get() else { return Ok(super::Status::InProgress) };
        health::audit(&fabric.board).map(|()| super::Status::Done).map_err(|mismatch| self.interrupt(mismatch))
    }

    /// Says which rank an error was returned to.
    #[cold]
    pub fn sign(&self, error: Error) -> Error {
        error.within(format_args!("on rank {}", self.rank))
    }
}
