//! The proxy thread of a device communicator, which runs each batch when its kernel announces it.
//!
//! It makes no CUDA call, since any of those can block behind the very kernel that waits for it.

use super::batch::Batch;
use super::batch_table::BatchTable;
use super::commands::Announcement;
use super::staging::{self, StagedPath};
use crate::backend::host::HostBackend;
use crate::backend::interface::Backend;
use crate::backend::queue::Queue;
use crate::backend::shared_state::SharedState;
use crate::backend::wait::{WaitStyle, Waitable, drive};
use crate::error::{Error, Result, error, panicked};
use crate::log;
use crate::sys::socket::PollSet;
use crate::sys::thread::Thread;
use crate::sys::{TryLock, clock, lock, wait_until};
use crate::transport::shm::Segment;
use crate::types::Progress;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long the thread stays awake after a batch, if a launch is due or a graph may be replayed.
const AWAKE_WHEN_EXPECTING: Duration = Duration::from_millis(20);
const AWAKE_OTHERWISE: Duration = Duration::from_micros(200);
/// A kernel cannot wake a thread, so one that expects a kernel checks at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// What the caller's thread and the proxy thread share.
pub struct Proxy {
    shared: Arc<SharedState>,
    segment: Arc<Segment>,
    pub batches: Arc<BatchTable>,
    /// The proxy thread holds this during a batch.
    executor: TryLock<Option<Executor>>,
    /// The counts of batches that have been launched outside graphs, and of those that have ended.
    launched: AtomicU64,
    finished: AtomicU64,
    /// The error of the last batch, if that has left the communicator usable.
    recoverable_error: Mutex<Option<Error>>,
    is_asleep: AtomicBool,
    wants_stop: AtomicBool,
    /// True once the thread will touch neither the executor nor a caller's buffer again.
    has_stopped: AtomicBool,
}

/// The host back end that runs the batches, with its own queue.
struct Executor {
    shared: Arc<SharedState>,
    host: HostBackend,
    queue: Queue,
    /// The latest batch has ended well, and so has its kernel.
    has_completed_batch: bool,
}

impl Proxy {
    pub fn spawn(shared: Arc<SharedState>, host: HostBackend, batches: BatchTable) -> Result<Arc<Self>> {
        let proxy = Arc::new(Self {
            shared: shared.clone(),
            segment: host.fabric().segment.clone(),
            batches: Arc::new(batches),
            executor: TryLock::default(),
            launched: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            recoverable_error: Mutex::default(),
            is_asleep: AtomicBool::new(false),
            wants_stop: AtomicBool::new(false),
            has_stopped: AtomicBool::new(false),
        });
        let queue = Queue::untraced(shared.clone());
        *proxy.executor.lock() = Some(Executor { shared, host, queue, has_completed_batch: false });
        let for_thread = proxy.clone();
        Thread::spawn(c"gxcl-proxy", move || for_thread.run())?.detach();
        Ok(proxy)
    }

    /// Counts a launch outside a graph, and returns the count.
    pub fn note_launch(&self) -> u64 {
        self.launched.fetch_add(1, SeqCst) + 1
    }

    /// Whether so many launches outside graphs have ended.
    pub fn has_finished(&self, launches: u64) -> bool {
        self.finished.load(Acquire) >= launches
    }

    pub fn has_finished_all(&self) -> bool {
        self.has_finished(self.launched.load(SeqCst))
    }

    pub fn take_recoverable_error(&self) -> Option<Error> {
        lock(&self.recoverable_error).take()
    }

    /// Must follow a new launch or capture, since the thread may be sleeping without a limit.
    pub fn wake(&self) {
        if self.is_asleep.load(SeqCst) {
            self.segment.wake_rank(self.segment.rank);
        }
    }

    /// Returns once the thread has let go of the callers' buffers: at once after a failure, or else after its batch.
    pub fn stop(&self) {
        self.wants_stop.store(true, SeqCst);
        self.segment.wake_rank(self.segment.rank);
        wait_until(None, || self.has_stopped.load(Acquire));
    }

    /// Runs `action` on the host back end. It skips `action` if a running batch does not release the lock within 50 ms.
    pub fn with_host(&self, action: impl FnOnce(&mut HostBackend)) {
        let mut guard = None;
        wait_until(Some(Duration::from_millis(50)), || {
            guard = self.executor.try_lock();
            guard.is_some()
        });
        if let Some(Some(executor)) = guard.as_deref_mut() {
            action(&mut executor.host);
        }
    }

    /// Frees the host back end. The thread must have stopped.
    pub fn drop_host(&self) {
        let executor = self.executor.lock().take();
        drop(executor);
    }

    fn run(self: Arc<Self>) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.serve())).unwrap_or_else(|_| Err(panicked()));
        // The failure is on record before the stream drains, so whoever sees poisoned output finds the cause.
        let failure = outcome.err().map(|failure| self.shared.fail(failure));
        let resources = &self.batches.resources;
        resources.area().abort();
        resources.stop_launching();

        let rank = self.shared.rank;
        let cause = failure.as_ref().map_or("the communicator was destroyed".into(), Error::to_string);
        let report_poisoned_output = || {
            log::alert(format_args!(
                "on rank {rank}: a call on a stream has failed, and its output is 0xFF bytes: {cause}"
            ));
        };
        let has_failed_launch = resources.is_running.load(Relaxed) || !self.has_finished_all();
        if has_failed_launch {
            report_poisoned_output();
        }
        if let (Some(failure), Some(executor)) = (failure, &mut *self.executor.lock()) {
            if executor.staged_path().is_open_to_peers() {
                resources.forbid_scratch_reuse();
            }
            let _ = catch_unwind(AssertUnwindSafe(|| executor.fail(&failure)));
        }
        self.batches.abandon_all();
        self.has_stopped.store(true, Release);

        // A graph can outlive its communicator, and a replay has no other way to say that it has failed.
        let batches = self.batches.clone();
        drop(self);
        while !has_failed_launch && batches.has_captured_batches() {
            clock::sleep(5 * LONGEST_SLEEP);
            if batches.resources.area().has_poisoned_outputs() {
                return report_poisoned_output();
            }
        }
    }

    /// Runs batches until it is told to stop, or the communicator fails.
    fn serve(&self) -> Result<()> {
        let mut last = Announcement::default();
        let mut poll_set = PollSet::with_capacity(16);
        while let Some(next) = self.await_announcement(last, &mut poll_set)? {
            let batch = self.batches.take(next.batch_number());
            let batch = batch.ok_or_else(|| error!(Internal, "a kernel announced calls that are gone"))?;
            self.run_batch(batch, next.channels(), &mut poll_set)?;
            last = next;
        }
        Ok(())
    }

    /// Returns `None` if the thread is told to stop.
    fn await_announcement(&self, last: Announcement, poll_set: &mut PollSet) -> Result<Option<Announcement>> {
        let area = self.batches.resources.area();
        let mut launches_seen = self.launched.load(Relaxed);
        let mut idle_since = clock::now();
        loop {
            self.shared.check()?;
            if area.has_overlapped() {
                return Err(staging::launches_overlapped());
            } else if area.announcement() != last {
                return Ok(Some(area.announcement()));
            } else if self.wants_stop.load(SeqCst) {
                return Ok(None);
            }
            let launches = self.launched.load(Relaxed);
            if launches != launches_seen {
                launches_seen = launches;
                idle_since = clock::now();
            }
            let idle_for = clock::now() - idle_since;
            if idle_for < if self.expects_kernel() { AWAKE_WHEN_EXPECTING } else { AWAKE_OTHERWISE } {
                std::thread::yield_now();
            } else {
                self.sleep(idle_for, poll_set)?;
            }
        }
    }

    fn expects_kernel(&self) -> bool {
        !self.has_finished_all() || self.batches.has_captured_batches()
    }

    fn sleep(&self, idle_for: Duration, poll_set: &mut PollSet) -> Result<()> {
        let has_pending_output = match &mut *self.executor.lock() {
            Some(executor) => executor.flush()?,
            None => false,
        };
        self.is_asleep.store(true, SeqCst);
        self.segment.doorbell.drain();
        if !self.shared.has_failed() && !self.wants_stop.load(SeqCst) {
            let must_check_soon = has_pending_output || self.expects_kernel();
            poll_set.clear();
            poll_set.add(&self.segment.doorbell, false);
            poll_set.wait(must_check_soon.then(|| (idle_for / 64).min(LONGEST_SLEEP)));
        }
        self.is_asleep.store(false, Relaxed);
        Ok(())
    }

    fn run_batch(&self, batch: Batch, channels: usize, poll_set: &mut PollSet) -> Result<()> {
        let resources = &self.batches.resources;
        let Some(executor) = &mut *self.executor.lock() else { return Ok(()) };
        let is_captured = batch.is_captured;
        resources.is_running.store(true, Relaxed);
        if !is_captured && batch.collectives() == 0 {
            resources.unstarted_transfer_launches.fetch_sub(1, Relaxed);
        }
        executor.host.check_for_mismatch()?;
        executor.start(batch, channels);
        drive(executor, poll_set);
        if !executor.has_completed_batch {
            self.shared.check()?;
        }
        *lock(&self.recoverable_error) = executor.queue.take_call_result().err();
        resources.is_running.store(false, Relaxed);
        if !is_captured {
            self.finished.fetch_add(1, Release);
        }
        Ok(())
    }
}

impl Executor {
    fn staged_path(&mut self) -> &mut StagedPath {
        let staging: &mut dyn Any = self.host.staging().expect("a device rank stages its data");
        staging.downcast_mut().expect("there is one kind of staging")
    }

    /// The batch's kernel is running, with so many blocks.
    fn start(&mut self, batch: Batch, channels: usize) {
        self.has_completed_batch = false;
        self.staged_path().begin_launch(batch.on_device, channels);
        if !batch.stream_waits {
            self.staged_path().end_launch();
        }
        for operation in batch.operations {
            self.queue.push(operation);
        }
    }

    /// Sends what the last batch could not, such as a credit. Returns whether some of it is still left.
    fn flush(&mut self) -> Result<bool> {
        if self.host.has_pending_output() {
            self.host.poll(&mut self.queue)?;
        }
        Ok(self.host.has_pending_output())
    }

    fn fail(&mut self, failure: &Error) {
        self.host.exit(&self.shared.exit_reason());
        self.queue.fail_all(failure);
        wait_until(None, || self.host.peers_know_of_exit());
    }
}

/// The wait ends when the batch and its kernel are done, or when the communicator has failed.
impl Waitable for Executor {
    fn poll(&mut self) -> Progress {
        if self.shared.has_failed() {
            return Progress::Done;
        }
        match self.host.poll(&mut self.queue) {
            Ok(moved) => {
                self.has_completed_batch = self.queue.is_empty() && self.staged_path().end_launch();
                if self.has_completed_batch { Progress::Done } else { Progress::moved_if(moved) }
            }
            Err(failure) => {
                self.shared.fail(failure);
                Progress::Done
            }
        }
    }

    fn wait_style(&self) -> WaitStyle {
        self.host.wait_style(&self.queue)
    }

    fn check_stall(&mut self) {
        self.host.check_stall(&mut self.queue);
    }

    fn announce_sleep(&mut self) {
        self.host.announce_sleep(&self.queue);
    }

    fn add_to_poll_set(&self, set: &mut PollSet) -> bool {
        self.host.add_to_poll_set(&self.queue, set)
    }

    fn end_sleep(&mut self) {
        self.host.end_sleep();
    }
}
