//! The caller's side of a device communicator.

use super::batch::{Batch, Plans};
use super::runner::Runner;
use crate::comm::control::Control;
use crate::comm::core::Core;
use crate::comm::task::Task;
use crate::cuda::{Capture, Context, Lease, Part, Sibling, Stream};
use crate::engine::Transfer;
use crate::error::{Error, Result, ensure};
use crate::sys::thread::Thread;
use crate::sys::{View, ViewMut, clock, lock};
use crate::transport::shm::Board;
use crate::types::Progress;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

/// A launch gets a block for this much data, up to its most.
const BYTES_A_LANE: usize = 32 << 10;
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
const NAP: Duration = Duration::from_micros(50);

pub struct Front {
    runner: Arc<Runner>,
    siblings: Arc<[Sibling]>,
    most_lanes: usize,
    /// Of the calls that are queued.
    pub streams: Vec<Stream>,
    pub copies: Vec<(ViewMut<'static>, View<'static>)>,
    /// The launch that the caller waits for.
    awaited: u64,
    /// The last poll's error has left the communicator sound.
    pub had_setback: bool,
}

/// A batch that has been checked, and not yet launched.
pub struct Prepared {
    batch: Batch,
    pub part: Part,
    pub streams: Vec<Stream>,
    pub capture: Option<Capture>,
}

impl Prepared {
    pub fn finalizes(&self) -> bool {
        self.batch.tasks.iter().any(|task| matches!(task, Task::Finalize))
    }
}

impl Front {
    /// Starts the thread, which takes over the core that has the engines.
    pub fn new(
        core: Box<Core>,
        board: Arc<Board>,
        lease: Arc<Lease>,
        siblings: Arc<[Sibling]>,
        most_lanes: usize,
    ) -> Result<Self> {
        let runner = Arc::new(Runner::new(core, board, Plans::new(lease)));
        let theirs = runner.clone();
        Thread::spawn(c"gxcl-stream", move || theirs.run())?.detach();
        Ok(Self {
            runner,
            siblings,
            most_lanes,
            streams: Vec::new(),
            copies: Vec::new(),
            awaited: 0,
            had_setback: false,
        })
    }

    fn lease(&self) -> &Arc<Lease> {
        &self.runner.plans.lease
    }

    fn control(&self) -> &Control {
        &self.runner.control
    }

    pub fn context(&self) -> Context {
        self.lease().gpu.context
    }

    /// A refusal here has no effect.
    pub fn prepare(&mut self, tasks: Vec<Task>, transfers: Vec<Transfer>) -> Result<Prepared> {
        let (mut streams, copies) = (std::mem::take(&mut self.streams), std::mem::take(&mut self.copies));
        streams.sort_unstable_by_key(|stream| stream.0);
        streams.dedup();
        let (context, _current) = (self.context(), self.context().enter()?);
        let mut captures = streams.iter().map(|&stream| Capture::of(context, stream));
        let capture = captures.next().transpose()?.flatten();
        captures.try_for_each(|other| check_same_capture(capture, other?))?;
        let mut batch = Batch { tasks, transfers, copies, is_captured: capture.is_some(), ..Batch::default() };
        let outputs = batch.survey(context)?;
        let lanes = (batch.on_device.iter().map(Range::len).sum::<usize>() / BYTES_A_LANE).clamp(1, self.most_lanes);
        // A split's kernel ends at once, so it can do without its siblings where the caller must not wait for them.
        let meets = self.control().blocking || !streams.is_empty();
        let (lease, collectives) = (self.lease().clone(), batch.collectives());
        let siblings = if meets { self.siblings.clone() } else { Arc::default() };
        Ok(Prepared { part: Part { lease, plan: 0, lanes, outputs, collectives, siblings }, batch, streams, capture })
    }

    /// The launch must follow, or the communicator fail.
    pub fn file(&mut self, prepared: Prepared) -> Result<Part> {
        if prepared.finalizes() && prepared.part.collectives == 0 {
            self.lease().leave();
        }
        let Prepared { batch, part, capture, .. } = prepared;
        let (runner, is_awaited) = (&self.runner, batch.is_awaited);
        let plan = runner.plans.file(batch);
        if let Some(capture) = capture {
            let _current = self.context().enter()?;
            capture.keep(self.context(), runner.plans.hold(plan))?;
        } else {
            part.lease.unmet_launches.fetch_add((part.collectives == 0).into(), Relaxed);
            let launched = runner.launched.fetch_add(1, SeqCst) + 1;
            self.awaited = if is_awaited { launched } else { 0 };
        }
        runner.wake();
        Ok(Part { plan, ..part })
    }

    /// Done once the last call may return.
    pub fn poll(&mut self) -> Result<Progress> {
        if self.runner.finished.load(Acquire) < self.awaited {
            return Ok(Progress::Idle);
        }
        let setback = (std::mem::take(&mut self.awaited) > 0).then(|| lock(&self.runner.setback).take()).flatten();
        self.had_setback = setback.is_some();
        setback.map_or(Ok(Progress::Done), Err)
    }

    /// An error of the context, after which no kernel starts.
    pub fn obstacle(&self) -> Option<Error> {
        self.lease().is_drained().err()
    }

    /// Waits for the calls that are on streams, unless they fail. Later replays fail.
    pub fn finish(&self) {
        let is_idle = || {
            Ok::<_, Error>(
                self.lease().is_drained()? && self.runner.finished.load(Acquire) >= self.runner.launched.load(Relaxed),
            )
        };
        while self.control().check().is_ok()
            && !is_idle().map_err(|failure| self.control().interrupt(failure)).unwrap_or(true)
        {
            clock::sleep(NAP);
        }
        self.stop();
    }

    /// Returns once the thread has let go of the callers' buffers: at once after a failure, or else after its batch.
    pub fn stop(&self) {
        self.runner.wants_stop.store(true, SeqCst);
        self.runner.board.ring(self.runner.board.rank);
        while !self.runner.has_stopped.load(Acquire) {
            clock::sleep(NAP);
        }
    }

    /// After a failure: gives the streams a moment to reach the calls that are on them, which then mark their outputs.
    pub fn let_streams_drain(&self) {
        let deadline = clock::now() + DRAIN_LIMIT;
        while self.lease().is_drained().is_ok_and(|is_drained| !is_drained) && clock::now() < deadline {
            clock::sleep(NAP);
        }
    }

    /// Gives `action` the core that has the engines, unless a batch keeps that for longer than a moment.
    pub fn with_engines(&self, action: impl FnOnce(&mut Core)) {
        let taken = (0..1000).find_map(|_| self.runner.core.try_lock().or_else(|| (clock::sleep(NAP), None).1));
        taken.and_then(|mut core| core.as_deref_mut().map(action));
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.stop();
        drop(self.runner.core.lock().take());
    }
}

pub fn check_same_capture(one: Option<Capture>, other: Option<Capture>) -> Result<()> {
    ensure!(
        one == other,
        InvalidUsage,
        "the streams of a group on one GPU must all be captured into one graph, or none be"
    );
    Ok(())
}
