//! A communicator as one state machine: a phase, a queue of operations, and the back end that carries them out.

use super::info::CommInfo;
use super::operators::CreatedOperators;
use crate::backend::wait::{StallCheckTimer, WaitStyle, Waitable, drive};
use crate::backend::{Backend, Collective, DeviceInit, FastPathOutcome, InitBackend, Queue, SharedState};
use crate::bootstrap::Join;
use crate::error::{Error, Result, ensure, error, panicked};
use crate::reduce::Kernels;
use crate::sys::socket::PollSet;
use crate::sys::{lock, wait_until};
use crate::transport::ExitReason;
use crate::types::Progress;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is joining its peers.
    Initializing,
    /// It takes calls.
    Ready,
    /// An overlapped exchange has begun, and its caller has yet to end it.
    InExchange,
    /// It takes no further calls, but still carries out those that it has.
    Finalized,
    /// It has told its peers, or is telling them. Every operation ends with the error in [`SharedState`].
    Failed,
}

/// All of a communicator that its lock protects.
pub struct State {
    pub info: Arc<CommInfo>,
    /// The same as `info.shared`. Having it here saves the fast path a load.
    pub shared: Arc<SharedState>,
    pub phase: Phase,
    /// It is dropped before the queue, whose buffers it may be using.
    pub backend: Box<dyn Backend>,
    pub queue: Queue,
    pub argument_context: ArgumentContext,
    /// How many calls this rank has issued that run in order: its init, its collectives, splits and exchanges, and so
    /// on.
    pub ordered_calls_issued: u64,
    /// Whether it needs polling, as of the last poll.
    has_work: bool,
    stall_timer: StallCheckTimer,
    poll_set: PollSet,
}

/// What the arguments of a call are checked against.
pub struct ArgumentContext {
    pub rank: usize,
    pub ranks: usize,
    pub kernels: &'static Kernels,
    pub operators: CreatedOperators,
}

impl State {
    /// The communicator does nothing until it is given a [`Call::Init`](crate::backend::Call::Init).
    pub fn new(info: CommInfo, backend: Box<dyn Backend>) -> Self {
        let shared = info.shared.clone();
        let SharedState { rank, ranks, .. } = *shared;
        Self {
            info: Arc::new(info),
            phase: Phase::Initializing,
            backend,
            queue: Queue::new(shared.clone()),
            argument_context: ArgumentContext {
                rank,
                ranks,
                kernels: Kernels::best(),
                operators: CreatedOperators::default(),
            },
            ordered_calls_issued: 0,
            has_work: false,
            stall_timer: StallCheckTimer::default(),
            poll_set: PollSet::with_capacity(16),
            shared,
        }
    }

    /// A communicator that meets its peers in this rendezvous.
    pub fn joining(join: Join, is_blocking: bool, device: DeviceInit, parent_is_oversubscribed: bool) -> Self {
        let mut shared = SharedState::new(join.rank(), join.ranks(), is_blocking, join.timeouts());
        shared.rank_in_parent = join.parent_rank();
        let info = CommInfo::new(Arc::new(shared), device.device());
        let backend = InitBackend::new(info.shared.clone(), join, device, parent_is_oversubscribed);
        Self::new(info, Box::new(backend))
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.has_work
    }

    /// True if the communicator is open and no collective is queued. Otherwise the call takes the queued path, where
    /// [`Self::check_open`] reports any error.
    #[inline(always)]
    pub fn may_take_fast_path(&self) -> bool {
        self.phase == Phase::Ready
            && !self.queue.has_collectives()
            && !self.shared.has_failed()
            && !self.info.is_suspended.load(Relaxed)
    }

    /// Fails unless the communicator takes a new call.
    #[inline]
    pub fn check_open(&mut self) -> Result<()> {
        if let Err(failure) = self.shared.check().and_then(|()| self.backend.check_for_mismatch()) {
            return Err(self.fail_and_tell_peers(failure));
        }
        match self.phase {
            Phase::Ready | Phase::Failed => {}
            Phase::Initializing => {
                return Err(error!(InvalidUsage, "init is not complete; end its group before using the communicator"));
            }
            Phase::InExchange => return Err(exchange_is_open()),
            Phase::Finalized => {
                return Err(error!(InvalidUsage, "the communicator has been finalized; only destroy it now"));
            }
        }
        ensure!(!self.info.is_suspended.load(Relaxed), InvalidUsage, "the communicator is suspended; resume it first");
        Ok(())
    }

    /// Makes what progress it can without waiting, and returns whether anything moved. A failure shows in the results of
    /// the operations.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let moved = if self.phase == Phase::Failed {
            self.fail_operations()
        } else {
            // After a panic the operations must not stay queued, or a later call would run them on buffers that are gone.
            match catch_unwind(AssertUnwindSafe(|| self.poll_backend())) {
                Ok(Ok(moved)) => moved,
                Ok(Err(failure)) => self.fail_in_poll(failure),
                Err(_) => self.fail_in_poll(panicked()),
            }
        };
        self.note_remaining_work();
        moved
    }

    #[inline]
    fn poll_backend(&mut self) -> Result<bool> {
        self.shared.check()?;
        let moved = self.backend.poll(&mut self.queue)?;
        if self.phase == Phase::Initializing && self.queue.has_completed_init() {
            if let Some(successor) = self.backend.take_successor() {
                self.backend = successor;
            }
            self.phase = Phase::Ready;
            self.info.is_initialized.store(true, Release);
        }
        Ok(moved)
    }

    #[inline]
    fn note_remaining_work(&mut self) {
        self.has_work = !self.queue.is_empty() || (self.phase != Phase::Failed && self.backend.has_pending_output());
        if !self.shared.is_blocking && !self.queue.has_current_call() {
            self.info.has_call_in_progress.store(false, Release);
        }
    }

    /// Always returns true, since a failure is progress.
    #[cold]
    fn fail_in_poll(&mut self, failure: Error) -> bool {
        self.fail(failure);
        self.fail_operations();
        true
    }

    /// Ends this rank's part for good, and starts to tell the peers. Returns the error that calls report from here on.
    #[cold]
    pub fn fail(&mut self, failure: Error) -> Error {
        let failure = self.shared.fail(failure);
        if self.phase != Phase::Failed {
            self.phase = Phase::Failed;
            self.backend.exit(&self.shared.exit_reason());
            lock(&self.info.grow_id).take();
            self.info.has_announced_failure.store(true, Release);
        }
        failure
    }

    /// A blocking call cannot be left half done, so its interruption ends the communicator.
    #[cold]
    pub fn fail_as_interrupted(&mut self) {
        self.fail(error!(Remote, "a call of rank {} was interrupted, as by Ctrl-C", self.shared.rank));
    }

    /// Completes the operations with the error, once the peers have heard of it. A caller that had it sooner might exit,
    /// and be blamed in place of the cause.
    #[cold]
    fn fail_operations(&mut self) -> bool {
        let Err(failure) = self.shared.check() else { return false };
        if self.queue.is_empty() || !self.backend.peers_know_of_exit() {
            return false;
        }
        self.queue.fail_all(&failure);
        true
    }

    /// [`Self::fail`], which also waits until the peers have heard, and the operations have ended.
    #[cold]
    pub fn fail_and_tell_peers(&mut self, failure: Error) -> Error {
        let failure = self.fail(failure);
        wait_until(None, || self.backend.peers_know_of_exit());
        self.fail_operations();
        self.note_remaining_work();
        failure
    }

    /// Ends the rank's part and all its operations, for a communicator that is about to be freed. It waits for no peer.
    pub fn shut_down(&mut self, reason: &ExitReason, error: Error) {
        self.backend.exit(reason);
        self.phase = Phase::Failed;
        self.queue.fail_all(&self.shared.fail(error));
        self.queue.completed_exchange = None;
        self.note_remaining_work();
    }

    /// Polls, and sleeps between polls, until `is_done`.
    #[inline]
    pub fn drive_until(&mut self, is_done: impl FnMut(&Self) -> bool) {
        let mut poll_set = std::mem::take(&mut self.poll_set);
        drive(&mut Until { state: self, is_done }, &mut poll_set);
        self.poll_set = poll_set;
    }

    pub fn wait_style(&self) -> WaitStyle {
        contain_panic(&self.shared, || self.backend.wait_style(&self.queue)).unwrap_or(WaitStyle::Yield)
    }

    pub fn check_stall(&mut self) {
        if self.phase != Phase::Failed {
            contain_panic(&self.shared, || self.backend.check_stall(&mut self.queue));
        }
    }

    /// Makes a stall check if work remains and the timer is due. It is for threads that poll without ever sleeping.
    pub fn check_stall_if_due(&mut self) {
        if self.stall_timer.is_due() && self.has_work() {
            self.check_stall();
        }
    }

    pub fn announce_sleep(&mut self) {
        contain_panic(&self.shared, || self.backend.announce_sleep(&self.queue));
    }

    pub fn add_to_poll_set(&self, set: &mut PollSet) -> bool {
        contain_panic(&self.shared, || self.backend.add_to_poll_set(&self.queue, set)).unwrap_or(false)
    }
}

/// Turns a panic into a failure of the communicator, which the next poll acts on. If it unwound further, the caller would
/// get its buffers back while its operations were still queued.
fn contain_panic<T>(shared: &SharedState, action: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(action));
    if outcome.is_err() {
        shared.fail(panicked());
    }
    outcome.ok()
}

/// Tries to complete a collective without the queue. [`State::may_take_fast_path`] must be true.
///
/// It takes the fields one by one, since `call` borrows from the state's [`ArgumentContext`].
#[inline(always)]
pub fn try_fast_path(backend: &mut dyn Backend, shared: &SharedState, call: &Collective) -> FastPathOutcome {
    /// Fails the communicator if a panic drops it, since the rank would be left out of step with its peers.
    struct FailOnPanic<'a>(&'a SharedState);

    impl Drop for FailOnPanic<'_> {
        fn drop(&mut self) {
            self.0.fail(panicked());
        }
    }

    let Some(fast_path) = backend.fast_path() else { return FastPathOutcome::Declined };
    let on_panic = FailOnPanic(shared);
    let outcome = fast_path.try_collective(call);
    std::mem::forget(on_panic);
    outcome
}

pub fn exchange_is_open() -> Error {
    error!(InvalidUsage, "an exchange is open on this communicator; call gxclExchangeEnd first")
}

struct Until<'a, IsDone> {
    state: &'a mut State,
    is_done: IsDone,
}

impl<IsDone: FnMut(&State) -> bool> Waitable for Until<'_, IsDone> {
    #[inline]
    fn poll(&mut self) -> Progress {
        let moved = self.state.poll();
        if (self.is_done)(self.state) { Progress::Done } else { Progress::moved_if(moved) }
    }

    fn wait_style(&self) -> WaitStyle {
        self.state.wait_style()
    }

    fn check_stall_beside_progress(&mut self) {
        if self.state.queue.has_requests() {
            self.state.check_stall_if_due();
        }
    }

    fn check_stall(&mut self) {
        self.state.check_stall();
    }

    fn announce_sleep(&mut self) {
        self.state.announce_sleep();
    }

    fn add_to_poll_set(&self, set: &mut PollSet) -> bool {
        self.state.add_to_poll_set(set)
    }

    fn end_sleep(&mut self) {
        self.state.backend.end_sleep();
    }

    fn interrupt(&mut self) {
        self.state.fail_as_interrupted();
    }
}
