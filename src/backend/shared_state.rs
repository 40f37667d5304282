//! The part of a rank's state that any thread may use at any time, without the communicator's lock.

use super::call_timeline::CallTimeline;
use super::trace_recorder::TraceRecorder;
use crate::config::{Timeouts, TraceDestination};
use crate::counters::LiveCounters;
use crate::error::{Error, Result, error};
use crate::health::Fabric;
use crate::service::Membership;
use crate::sys::{Waker, clock, lock};
use crate::transport::ExitReason;
use crate::transport::connection::AddressTable;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub struct SharedState {
    pub rank: usize,
    pub ranks: usize,
    /// The rank's number in the communicator that it is shrinking. Messages use it until the shrink is complete.
    pub rank_in_parent: Option<usize>,
    /// Whether calls wait until they are complete.
    pub is_blocking: bool,
    /// Set once the communicator has a background thread, which sleeps on it.
    pub background_waker: OnceLock<Waker>,
    /// The GPU memory that the communicator takes, once its init is complete.
    pub device_bytes: AtomicUsize,
    /// How many threads have been waiting for a request on this communicator for more than a moment.
    pub request_waiters: AtomicUsize,
    id: OnceLock<[u8; 16]>,
    peers: OnceLock<Peers>,
    trace_recorder: OnceLock<TraceRecorder>,
    /// A rank in a relay session has no shared segment, and keeps its counters here.
    own_counters: OnceLock<Box<[AtomicU64]>>,
    timeline: OnceLock<CallTimeline>,
    /// A reading of [`clock::monotonic`].
    created_at: Duration,
    timeouts: Mutex<Timeouts>,
    /// The first failure, which every later call returns.
    failure: OnceLock<Failure>,
    is_aborted: AtomicBool,
    is_revoked: AtomicBool,
    /// The queue's operations whose dependencies have completed since it last asked.
    released: Mutex<Vec<usize>>,
    has_released: AtomicBool,
}

/// What the rendezvous has found out. A rank in a relay session never has it.
struct Peers {
    fabric: Arc<Fabric>,
    addresses: Arc<AddressTable>,
}

enum Failure {
    Revoked,
    Error(Error),
}

impl SharedState {
    pub fn new(rank: usize, ranks: usize, is_blocking: bool, timeouts: Timeouts) -> Self {
        Self {
            rank,
            ranks,
            rank_in_parent: None,
            is_blocking,
            background_waker: OnceLock::new(),
            device_bytes: AtomicUsize::new(0),
            request_waiters: AtomicUsize::new(0),
            id: OnceLock::new(),
            peers: OnceLock::new(),
            trace_recorder: OnceLock::new(),
            own_counters: OnceLock::new(),
            timeline: OnceLock::new(),
            created_at: clock::monotonic(),
            timeouts: Mutex::new(timeouts),
            failure: OnceLock::new(),
            is_aborted: AtomicBool::new(false),
            is_revoked: AtomicBool::new(false),
            released: Mutex::default(),
            has_released: AtomicBool::new(false),
        }
    }

    /// Publishes the outcome of the rendezvous.
    pub(super) fn set_membership(&self, membership: &Membership) {
        let fabric = membership.fabric.clone();
        self.peers.get_or_init(|| Peers { fabric, addresses: membership.address_table.clone() });
    }

    pub(super) fn start_own_counters(&self) {
        let zeros = || (0..LiveCounters::words_for(self.ranks)).map(|_| AtomicU64::new(0)).collect();
        LiveCounters::new(self.own_counters.get_or_init(zeros)).start();
    }

    /// Publishes the communicator's id, and opens the rank's trace and its timeline if those are wanted.
    pub(super) fn set_id(&self, id: [u8; 16], trace: Option<TraceDestination>, timeline: Option<&Path>) -> Result<()> {
        self.id.get_or_init(|| id);
        if let Some(destination) = trace {
            let recorder = TraceRecorder::open(destination, id, self.rank, self.ranks)?;
            self.trace_recorder.get_or_init(|| recorder);
        }
        if let Some(folder) = timeline {
            let init_start = self.fabric().map(|_| self.created_at);
            let timeline = CallTimeline::open(folder, id, self.rank, self.ranks, init_start)?;
            self.timeline.get_or_init(|| timeline);
        }
        Ok(())
    }

    /// The id that all ranks of the communicator share, once it is known.
    pub fn id(&self) -> Option<[u8; 16]> {
        self.id.get().copied()
    }

    pub fn fabric(&self) -> Option<&Arc<Fabric>> {
        self.peers.get().map(|peers| &peers.fabric)
    }

    pub fn address_table(&self) -> Option<&Arc<AddressTable>> {
        self.peers.get().map(|peers| &peers.addresses)
    }

    #[inline]
    pub fn trace_recorder(&self) -> Option<&TraceRecorder> {
        self.trace_recorder.get()
    }

    /// They are `None` until the ranks have met.
    #[inline]
    pub fn counters(&self) -> Option<LiveCounters<'_>> {
        match self.fabric() {
            Some(fabric) => Some(fabric.segment.counters()),
            None => self.own_counters.get().map(|words| LiveCounters::new(words)),
        }
    }

    #[inline]
    pub fn timeline(&self) -> Option<&CallTimeline> {
        self.timeline.get()
    }

    pub fn timeouts(&self) -> Timeouts {
        *lock(&self.timeouts)
    }

    /// The change also applies to a call that is under way.
    pub fn change_timeouts(&self, change: impl FnOnce(&mut Timeouts)) {
        change(&mut lock(&self.timeouts));
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Returns the error that has ended the communicator, if there is one.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match self.failure.get() {
            None => Ok(()),
            Some(failure) => Err(self.error_for(failure)),
        }
    }

    /// After a revoke, calls report the revoke, even if the communicator had failed before it.
    #[cold]
    fn error_for(&self, failure: &Failure) -> Error {
        match failure {
            Failure::Error(error) if !self.is_revoked() => error.clone(),
            _ => error!(InvalidUsage, "the communicator has been revoked; shrink, split or destroy it"),
        }
    }

    /// Records a failure, unless there has been one already. Returns the error that calls report from here on.
    pub fn fail(&self, error: Error) -> Error {
        self.error_for(self.failure.get_or_init(|| Failure::Error(error)))
    }

    /// [`Self::fail`], for a thread other than the one that polls the communicator, which may be asleep.
    pub fn fail_and_wake(&self, error: Error) -> Error {
        let error = self.fail(error);
        self.wake();
        error
    }

    /// Makes every operation fail, for a communicator that is about to be freed.
    pub fn abort(&self) {
        self.is_aborted.store(true, Ordering::Release);
        self.fail_and_wake(error!(
            InvalidUsage,
            "the communicator was aborted by another thread, or while a request was outstanding"
        ));
    }

    /// Makes every operation fail, for a communicator that can still be shrunk or split.
    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Release);
        self.failure.get_or_init(|| Failure::Revoked);
        self.wake();
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::Acquire)
    }

    /// What to tell the peers, once the communicator has failed.
    pub fn exit_reason(&self) -> ExitReason {
        if self.is_aborted.load(Ordering::Acquire) {
            return ExitReason::Aborted;
        }
        match self.failure.get() {
            Some(Failure::Error(error)) => ExitReason::Failed(error.clone()),
            Some(Failure::Revoked) | None => ExitReason::Revoked,
        }
    }

    /// Wakes whichever thread sleeps on the communicator's behalf.
    fn wake(&self) {
        if let Some(fabric) = self.fabric() {
            fabric.segment.wake_rank(fabric.segment.rank);
        }
        self.wake_background_thread();
    }

    pub fn wake_background_thread(&self) {
        if let Some(waker) = self.background_waker.get() {
            waker.wake();
        }
    }

    /// Tells the queue that a blocked operation may run, because its last dependency has completed, on the communicator
    /// `by`.
    pub(super) fn release(&self, operation: usize, by: &Self) {
        lock(&self.released).push(operation);
        self.has_released.store(true, Ordering::Release);
        // The thread that polls `by` is awake.
        if !std::ptr::eq(self, by) {
            self.wake();
        }
    }

    /// Moves the released operations to `into`.
    #[inline]
    pub(super) fn take_released(&self, into: &mut impl Extend<usize>) {
        if self.has_released.load(Ordering::Acquire) && self.has_released.swap(false, Ordering::AcqRel) {
            into.extend(lock(&self.released).drain(..));
        }
    }

    /// Prefixes the error with this rank, and adds the hosts of the remote ranks that it names.
    #[cold]
    pub fn with_rank_context(&self, error: Error) -> Error {
        match self.fabric() {
            Some(fabric) => fabric.host_names.annotate(error).with_context(format_args!("on rank {}", self.rank)),
            None => error.with_context(format_args!("on rank {}", self.rank_in_parent.unwrap_or(self.rank))),
        }
    }
}
