//! The proxy thread of a device communicator. It runs each batch when its kernel announces it, and in between it looks
//! now and then at the direct launches.
//!
//! A CUDA call can block behind the very kernel that waits for this thread. So it makes none, except for the init of a
//! split's child, which no kernel waits for.

use super::batch::Batch;
use super::batch_table::BatchTable;
use super::commands::LaunchAnnouncement;
use super::executor::Executor;
use super::staging;
use crate::backend::host::HostBackend;
use crate::backend::interface::Backend;
use crate::backend::shared_state::SharedState;
use crate::error::{Error, Result, error, panicked};
use crate::log;
use crate::sys::socket::PollSet;
use crate::sys::thread::Thread;
use crate::sys::{TryLock, Waker, clock, cpu, lock, wait_until};
use crate::transport::shm::Segment;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long the thread stays awake after a batch, if another is due or a graph may replay one.
const AWAKE_WHEN_EXPECTING: Duration = Duration::from_millis(20);
const AWAKE_OTHERWISE: Duration = Duration::from_micros(200);
/// A kernel cannot wake a thread, so one that expects a batch checks at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// No direct launch waits for the thread, so it looks at those only this often.
const WATCH_INTERVAL: Duration = Duration::from_millis(4);
/// The thread goes on looking for this long after the last direct launch, so that a program that keeps calling never
/// has to wake it.
const WATCH_AFTER_LAUNCH: Duration = Duration::from_millis(200);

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
    /// The caller wakes the thread with this. The segment's doorbell would not do, because a shrink of the communicator
    /// drains it.
    waker: Waker,
    is_asleep: AtomicBool,
    is_asleep_without_limit: AtomicBool,
    wants_stop: AtomicBool,
    /// True once the thread will touch neither the executor nor a caller's buffer again.
    has_stopped: AtomicBool,
}

/// When the proxy thread has last seen a count change.
struct LastChange {
    count: u64,
    at: Instant,
}

impl LastChange {
    fn time_since(&mut self, count: u64, now: Instant) -> Duration {
        if count != self.count {
            *self = Self { count, at: now };
        }
        now - self.at
    }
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
            waker: Waker::new()?,
            is_asleep: AtomicBool::new(false),
            is_asleep_without_limit: AtomicBool::new(false),
            wants_stop: AtomicBool::new(false),
            has_stopped: AtomicBool::new(false),
        });
        *proxy.executor.lock() = Some(Executor::new(shared, host));
        let for_thread = proxy.clone();
        Thread::spawn(c"gxcl-proxy", move || for_thread.run())?.detach();
        Ok(proxy)
    }

    /// Counts a batch that is launched outside a graph, and returns the count.
    pub fn note_launched_batch(&self) -> u64 {
        self.launched.fetch_add(1, SeqCst) + 1
    }

    /// Whether so many batches outside graphs have ended.
    pub fn has_finished(&self, batches: u64) -> bool {
        self.finished.load(Acquire) >= batches
    }

    pub fn has_finished_all(&self) -> bool {
        self.has_finished(self.launched.load(SeqCst))
    }

    pub fn take_recoverable_error(&self) -> Option<Error> {
        lock(&self.recoverable_error).take()
    }

    /// Must follow the launch or the capture of a batch.
    pub fn wake(&self) {
        if self.is_asleep.load(SeqCst) {
            self.waker.wake();
        }
    }

    /// Must follow a direct launch, or the capture of one.
    pub fn start_watching(&self) {
        if self.is_asleep_without_limit.load(SeqCst) {
            self.waker.wake();
        }
    }

    /// Returns once the thread has let go of the callers' buffers: at once after a failure, or else after its batch.
    pub fn stop(&self) {
        self.wants_stop.store(true, SeqCst);
        self.waker.wake();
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
        // On the caller's only CPU, this thread would compete with a `cudaStreamSynchronize` that spins until it has run.
        cpu::leave_single_cpu();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.serve())).unwrap_or_else(|_| Err(panicked()));
        // The failure is on record before the stream drains, so whoever sees poisoned output finds the cause.
        let failure = outcome.err().map(|failure| self.shared.fail(failure));
        let resources = &self.batches.resources;
        let has_failed_launch = resources.has_unfinished_launches() || !self.has_finished_all();
        resources.area().abort();
        resources.stop_launching();

        let rank = self.shared.rank;
        let cause = failure.as_ref().map_or("the communicator was destroyed".into(), Error::to_string);
        let report_poisoned_output = || {
            log::alert(format_args!(
                "on rank {rank}: a call on a stream has failed, and its output is 0xFF bytes: {cause}"
            ));
        };
        if has_failed_launch {
            report_poisoned_output();
        }
        if let (Some(failure), Some(executor)) = (failure, &mut *self.executor.lock()) {
            let _ = catch_unwind(AssertUnwindSafe(|| executor.fail(&failure)));
        }
        self.batches.abandon_all();
        self.has_stopped.store(true, Release);

        // A graph can outlive its communicator, and a replay has no other way to say that it has failed.
        let batches = self.batches.clone();
        drop(self);
        while !has_failed_launch && batches.has_captured_launches() {
            clock::sleep(5 * LONGEST_SLEEP);
            if batches.resources.area().has_poisoned_outputs() {
                return report_poisoned_output();
            }
        }
    }

    /// Runs batches until it is told to stop, or the communicator fails.
    fn serve(&self) -> Result<()> {
        let mut last = LaunchAnnouncement::default();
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
    fn await_announcement(
        &self,
        last: LaunchAnnouncement,
        poll_set: &mut PollSet,
    ) -> Result<Option<LaunchAnnouncement>> {
        let resources = &self.batches.resources;
        let area = resources.area();
        let start = clock::now();
        let mut last_batch = LastChange { count: self.launched.load(Relaxed), at: start };
        let mut last_launch = LastChange { count: resources.eager_launches(), at: start };
        let mut last_watch = start;
        loop {
            self.shared.check()?;
            if area.has_overlapped() {
                return Err(staging::launches_overlapped());
            } else if area.announcement() != last {
                return Ok(Some(area.announcement()));
            } else if self.wants_stop.load(SeqCst) {
                // The peers may need the last calls in the flight recorder to finalize.
                self.watch()?;
                return Ok(None);
            }
            let now = clock::now();
            let idle_for = last_batch.time_since(self.launched.load(Relaxed), now);
            let awake_time = if self.expects_batch() { AWAKE_WHEN_EXPECTING } else { AWAKE_OTHERWISE };
            let stays_awake = idle_for < awake_time;
            if stays_awake && now < last_watch + WATCH_INTERVAL {
                std::thread::yield_now();
                continue;
            }
            last_watch = now;
            // A kernel may end just after the watch, which must then be repeated.
            let was_running = resources.has_unfinished_launches();
            let has_pending_output = self.watch()?;
            if !stays_awake {
                self.sleep(poll_set, || {
                    if has_pending_output || self.expects_batch() {
                        return Some((idle_for / 64).min(LONGEST_SLEEP));
                    }
                    let has_launched_lately =
                        last_launch.time_since(resources.eager_launches(), now) < WATCH_AFTER_LAUNCH;
                    let may_run = resources.has_unfinished_launches() || self.batches.has_captured_launches();
                    (has_launched_lately || was_running || may_run).then_some(WATCH_INTERVAL)
                });
            }
        }
    }

    fn expects_batch(&self) -> bool {
        !self.has_finished_all() || self.batches.has_captured_batches()
    }

    /// Returns whether the host back end has something left to send.
    fn watch(&self) -> Result<bool> {
        let Some(executor) = &mut *self.executor.lock() else { return Ok(false) };
        executor.watch()?;
        Ok(executor.host.has_pending_output())
    }

    /// `limit` is asked only after the sleep has been announced, so a launch either shows there or wakes the thread.
    fn sleep(&self, poll_set: &mut PollSet, limit: impl FnOnce() -> Option<Duration>) {
        self.is_asleep.store(true, SeqCst);
        self.is_asleep_without_limit.store(true, SeqCst);
        self.waker.reset();
        self.segment.doorbell.drain();
        let limit = limit();
        self.is_asleep_without_limit.store(limit.is_none(), SeqCst);
        if !self.shared.has_failed() && !self.wants_stop.load(SeqCst) {
            poll_set.clear();
            poll_set.add_descriptor(self.waker.as_fd());
            poll_set.add(&self.segment.doorbell, false);
            poll_set.wait(limit);
        }
        self.is_asleep_without_limit.store(false, Relaxed);
        self.is_asleep.store(false, Relaxed);
    }

    fn run_batch(&self, batch: Batch, copy_channels: usize, poll_set: &mut PollSet) -> Result<()> {
        let Some(executor) = &mut *self.executor.lock() else { return Ok(()) };
        let is_captured = batch.is_captured;
        let recoverable_error = executor.run(batch, copy_channels, poll_set)?;
        *lock(&self.recoverable_error) = recoverable_error;
        if !is_captured {
            self.finished.fetch_add(1, Release);
        }
        Ok(())
    }
}
