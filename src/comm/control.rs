//! The part of a communicator that any thread may use at any time.

use super::Status;
use super::exchange::Gate;
use super::hints::Registrations;
use super::recorder::Recorder;
use crate::bootstrap::{Invitation, Roster};
use crate::config::{Limits, Settings, TracePlace};
use crate::cuda::Gpu;
use crate::error::{Error, Result, ensure, error};
use crate::health;
use crate::relay::SessionId;
use crate::sys::lock;
use crate::transport::Fabric;
use crate::transport::shm::Departure;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock, Weak};

pub struct Control {
    pub rank: usize,
    pub ranks: usize,
    pub blocking: bool,
    /// For a device communicator, with the bytes that it takes there.
    pub gpu: Option<(&'static Gpu, usize)>,
    /// For a communicator in a relay session, which never has a place.
    pub session: Option<SessionId>,
    /// Set when the rendezvous is over.
    pub place: OnceLock<(Arc<Fabric>, Arc<Roster>)>,
    /// The worker has calls to finish.
    pub in_progress: AtomicBool,
    /// The first run of a non-blocking communicator, its init, is over.
    pub has_started: AtomicBool,
    /// The peers have been told of the failure.
    pub has_departed: AtomicBool,
    pub is_suspended: AtomicBool,
    pub registrations: Registrations,
    /// Made here, and not yet used.
    pub invitation: Mutex<Option<Invitation>>,
    /// The latest child that a non-blocking shrink has begun.
    pub successor: Mutex<Weak<Control>>,
    /// In the parent, for messages until a shrink is complete.
    pub alias: Option<usize>,
    pub gate: Gate,
    /// Set at the end of the rendezvous, under `GXCL_TRACE`.
    pub recorder: OnceLock<Recorder>,
    limits: Mutex<Limits>,
    aborted: AtomicBool,
    revoked: AtomicBool,
    failure: OnceLock<Error>,
}

fn revocation() -> Error {
    error!(InvalidUsage, "the communicator has been revoked; shrink, split or destroy it")
}

impl Control {
    pub fn new(rank: usize, ranks: usize, blocking: bool, limits: Limits) -> Self {
        Self {
            rank,
            ranks,
            blocking,
            gpu: None,
            session: None,
            place: OnceLock::new(),
            in_progress: AtomicBool::new(false),
            has_started: AtomicBool::new(false),
            has_departed: AtomicBool::new(false),
            is_suspended: AtomicBool::new(false),
            registrations: Registrations::default(),
            invitation: Mutex::default(),
            successor: Mutex::default(),
            alias: None,
            gate: Gate::default(),
            recorder: OnceLock::new(),
            limits: Mutex::new(limits),
            aborted: AtomicBool::new(false),
            revoked: AtomicBool::new(false),
            failure: OnceLock::new(),
        }
    }

    pub fn fabric(&self) -> Option<&Arc<Fabric>> {
        self.place.get().map(|place| &place.0)
    }

    /// The CUDA device, or -1.
    pub fn ordinal(&self) -> i32 {
        self.gpu.map_or(-1, |gpu| gpu.0.context.ordinal)
    }

    pub fn limits(&self) -> Limits {
        *lock(&self.limits)
    }

    /// It applies to a call that is under way too.
    pub fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        change(&mut lock(&self.limits));
    }

    pub fn check_is_direct(&self) -> Result<()> {
        ensure!(
            self.session.is_none(),
            InvalidUsage,
            "a relay session cannot be split, revoked, shrunk or grown; start another"
        );
        Ok(())
    }

    /// For a communicator that is made from this one.
    pub fn child_settings(&self) -> Result<Settings> {
        self.check_is_direct()?;
        let trace = self.recorder.get().map(Recorder::place_of_child);
        Ok(Settings { limits: self.limits(), trace, ..Settings::from_process()? })
    }

    pub fn start_trace(&self, place: Option<TracePlace>, id: [u8; 16]) -> Result<()> {
        let recorder = place.map(|place| Recorder::open(place, id, self.rank, self.ranks)).transpose()?;
        recorder.map(|recorder| self.recorder.get_or_init(|| recorder));
        Ok(())
    }

    /// The first failure, which every later call returns too, until a revoke.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(self.in_force(failure)))
    }

    #[cold]
    fn in_force(&self, failure: &Error) -> Error {
        if self.is_revoked() { revocation() } else { failure.clone() }
    }

    pub fn fail(&self, failure: Error) -> Error {
        self.in_force(self.failure.get_or_init(|| failure))
    }

    /// Makes a call that is under way return.
    pub fn abort(&self) {
        self.aborted.store(true, Release);
        self.interrupt(error!(InvalidUsage, "the communicator was aborted by another thread"));
    }

    /// The same, for a communicator that stays.
    pub fn revoke(&self) {
        self.revoked.store(true, Release);
        self.interrupt(revocation());
    }

    /// Fails the communicator from outside a call.
    pub fn interrupt(&self, failure: Error) -> Error {
        let failure = self.fail(failure);
        self.fabric().inspect(|fabric| fabric.board.ring(fabric.board.rank));
        failure
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Acquire)
    }

    /// What the peers are to be told, once the communicator has failed.
    pub fn departure(&self) -> Departure {
        match self.failure.get() {
            _ if self.aborted.load(Acquire) => Departure::Aborted,
            Some(failure) if failure.message() != revocation().message() => Departure::Failed(failure.clone()),
            _ => Departure::Revoked,
        }
    }

    /// Also looks for a mismatch that the calls so far had no occasion to see.
    pub fn status(&self) -> Result<Status> {
        let is_joining = |child: Arc<Self>| !child.has_started.load(Acquire) && child.failure.get().is_none();
        if (self.in_progress.load(Acquire) && !self.gate.is_open())
            || lock(&self.successor).upgrade().is_some_and(is_joining)
        {
            return Ok(Status::InProgress);
        } else if self.is_revoked() {
            return Ok(if self.has_departed.load(Acquire) { Status::Done } else { Status::InProgress });
        }
        self.check()?;
        let Some(fabric) = self.fabric() else {
            return Ok(if self.session.is_some() && self.has_started.load(Acquire) {
                Status::Done
            } else {
                Status::InProgress
            });
        };
        if fabric.network.is_some() {
            health::canvass(fabric).for_each(drop);
        }
        health::audit(fabric).map(|()| Status::Done).map_err(|mismatch| self.interrupt(mismatch))
    }

    /// Says which rank an error was returned to.
    #[cold]
    pub fn sign(&self, error: Error) -> Error {
        error.within(format_args!("on rank {}", self.alias.filter(|_| self.place.get().is_none()).unwrap_or(self.rank)))
    }
}
