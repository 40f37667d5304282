//! The thread that finishes a non-blocking communicator's calls, and exchanges. It starts with the first call that has to wait.

use super::Status;
use super::control::Control;
use super::core::Core;
use super::registry::{Entered, Handle};
use super::wait::drive;
use crate::error::{Result, panicked};
use crate::sys::thread::{Attendant, Letterbox};
use crate::types::Progress;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

/// A small call whose peers are there completes within this many polls, with no hand-off.
const POLLS_IN_PLACE: usize = 8;

/// It must be dropped after its handle has been retired, and not from inside the communicator.
pub struct Worker {
    thread: Option<Attendant>,
    control: Arc<Control>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.thread = None;
        self.control.gate.come_to_rest(|| ());
    }
}

pub fn hire(core: &mut Core) -> Result<()> {
    if core.worker.is_none() {
        let (handle, control, theirs) = (core.handle, core.control.clone(), core.control.clone());
        let thread = Some(Attendant::spawn(c"gxcl-worker", move |bell| work(handle, &theirs, bell))?);
        core.worker = Some(Worker { thread, control });
    }
    Ok(())
}

/// Starts the queued calls, and leaves what remains to the worker.
pub fn hand_off(mut core: Entered) -> Result<Status> {
    let control = core.control.clone();
    for _ in 0..POLLS_IN_PLACE {
        let polled = catch_unwind(AssertUnwindSafe(|| core.poll())).unwrap_or_else(|_| Err(core.fail(panicked())));
        if polled.map_err(|failure| control.sign(failure))? == Progress::Done {
            control.has_started.store(true, Release);
            return Ok(Status::Done);
        }
    }
    hire(&mut core).map_err(|failure| control.sign(core.fail(failure)))?;
    let bell = core.worker.as_ref().and_then(|worker| Some(worker.thread.as_ref()?.bell.clone()));
    control.in_progress.store(true, Release);
    drop(core);
    bell.inspect(|bell| bell.put(()));
    Ok(Status::InProgress)
}

fn work(handle: Handle, control: &Control, bell: &Letterbox<()>) {
    while handle.control().is_ok() {
        if control.in_progress.load(Acquire) {
            // A failure is sticky, so the caller finds it with the status.
            let _ = drive(&mut [handle.enter_for_work()]);
            control.gate.come_to_rest(|| control.in_progress.store(false, Release));
            control.has_started.store(true, Release);
        } else {
            bell.take(Duration::MAX);
        }
    }
}
