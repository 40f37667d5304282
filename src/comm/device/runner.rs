//! The thread that runs a device communicator's batches as their kernels announce them.

use super::batch::{Batch, Plans};
use crate::comm::control::Control;
use crate::comm::core::Core;
use crate::comm::wait::drive;
use crate::engine::staging;
use crate::error::{Error, Result, error, panicked};
use crate::log;
use crate::sys::socket::PollSet;
use crate::sys::{TryLock, clock, lock};
use crate::transport::gpu::Announcement;
use crate::transport::shm::Board;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long the thread stays awake after a batch: if a launch is due or a graph may be replayed, and otherwise.
const AWAKE: [Duration; 2] = [Duration::from_millis(20), Duration::from_micros(200)];
/// A kernel cannot ring a bell, so a thread that expects one looks up at least this often.
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// What the two threads share.
pub struct Runner {
    pub control: Arc<Control>,
    pub board: Arc<Board>,
    pub plans: Arc<Plans>,
    /// The one with the engines. The thread holds it during a batch.
    pub core: TryLock<Option<Box<Core>>>,
    /// Batches outside graphs.
    pub launched: AtomicU64,
    pub finished: AtomicU64,
    /// The error of the last batch, if that has left the communicator sound.
    pub setback: Mutex<Option<Error>>,
    pub is_asleep: AtomicBool,
    pub wants_stop: AtomicBool,
    /// It touches neither the core nor a caller's buffer again.
    pub has_stopped: AtomicBool,
}

impl Runner {
    pub fn new(core: Box<Core>, board: Arc<Board>, plans: Plans) -> Self {
        let (launched, finished, setback, is_asleep, wants_stop, has_stopped) = Default::default();
        let (control, plans, slot) = (core.control.clone(), Arc::new(plans), TryLock::default());
        *slot.lock() = Some(core);
        Self { control, board, plans, core: slot, launched, finished, setback, is_asleep, wants_stop, has_stopped }
    }

    /// After a change to what the thread sleeps on.
    pub fn wake(&self) {
        if self.is_asleep.load(SeqCst) {
            self.board.ring(self.board.rank);
        }
    }

    pub fn run(self: Arc<Self>) {
        let (lease, rank) = (&self.plans.lease, self.control.rank);
        let outcome = catch_unwind(AssertUnwindSafe(|| self.serve())).unwrap_or_else(|_| Err(panicked()));
        // The failure is on record before the stream drains, so whoever sees marked output finds the cause.
        let failure = outcome.err().map(|failure| self.control.fail(failure));
        lease.area().abort();
        lease.leave();
        let cause = failure.as_ref().map_or("the communicator was destroyed".into(), Error::to_string);
        let mut is_reported = lease.is_running.load(Relaxed) || self.is_due();
        let report = || {
            log::alert(format_args!(
                "on rank {rank}: a call on a stream has failed, and its output is 0xFF bytes: {cause}"
            ))
        };
        if is_reported {
            report();
        }
        if let (Some(failure), Some(core)) = (failure, &mut *self.core.lock()) {
            if core.seated.iter().flat_map(|seated| &seated.staging).any(|staging| staging.is_open_to_peers()) {
                lease.taint();
            }
            let _ = catch_unwind(AssertUnwindSafe(|| (core.fail(failure), core.linger())));
        }
        self.plans.drop_eager();
        self.has_stopped.store(true, Release);

        // A graph can outlive its communicator, and a replay has no other way to say that it has failed.
        let plans = self.plans.clone();
        drop(self);
        while !is_reported && plans.are_in_graphs() {
            clock::sleep(5 * LONGEST_NAP);
            is_reported = plans.lease.area().has_marked();
            is_reported.then(report);
        }
    }

    fn is_due(&self) -> bool {
        self.launched.load(SeqCst) > self.finished.load(Relaxed)
    }

    fn serve(&self) -> Result<()> {
        let (mut last, mut bell) = (Announcement::default(), PollSet::with_capacity(1));
        bell.add(&self.board.doorbell, false);
        while let Some(next) = self.await_launch(last, &mut bell)? {
            let batch = self.plans.take(next.plan());
            self.run_batch(
                batch.ok_or_else(|| error!(Internal, "a kernel announced calls that are gone"))?,
                next.lanes(),
            )?;
            last = next;
        }
        Ok(())
    }

    /// `None` if it is told to stop.
    fn await_launch(&self, last: Announcement, bell: &mut PollSet) -> Result<Option<Announcement>> {
        let area = self.plans.lease.area();
        let (mut launched, mut since) = (self.launched.load(Relaxed), clock::now());
        loop {
            self.control.check()?;
            if area.has_overlapped() {
                return Err(staging::overlap());
            } else if area.announcement() != last {
                return Ok(Some(area.announcement()));
            } else if self.wants_stop.load(SeqCst) {
                return Ok(None);
            }
            let now = clock::now();
            if std::mem::replace(&mut launched, self.launched.load(Relaxed)) != launched {
                since = now;
            }
            let is_expecting = || self.is_due() || self.plans.are_in_graphs();
            if now - since < AWAKE[usize::from(!is_expecting())] {
                std::thread::yield_now();
                continue;
            }
            self.is_asleep.store(true, SeqCst);
            self.board.doorbell.silence();
            if self.control.check().is_ok() && !self.wants_stop.load(SeqCst) {
                bell.wait(is_expecting().then(|| ((now - since) / 64).min(LONGEST_NAP)));
            }
            self.is_asleep.store(false, Relaxed);
        }
    }

    fn run_batch(&self, batch: Batch, lanes: usize) -> Result<()> {
        let (lease, is_eager) = (&self.plans.lease, !batch.is_captured);
        let mut core = self.core.lock();
        let Some(core) = core.as_deref_mut() else { return Ok(()) };
        lease.is_running.store(true, Relaxed);
        if is_eager && batch.collectives() == 0 {
            lease.unmet_launches.fetch_sub(1, Relaxed);
        }
        if self.board.alarm_is_raised() {
            core.audit()?;
        }
        batch.begin(core, lanes);
        if drive(&mut [Some(&mut *core)]).is_err() {
            self.control.check()?;
            *lock(&self.setback) = core.setback.take();
            drive(&mut [Some(core)]).or_else(|_| self.control.check())?;
        }
        lease.is_running.store(false, Relaxed);
        self.finished.fetch_add(is_eager.into(), Release);
        Ok(())
    }
}
