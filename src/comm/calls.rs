//! Issuing calls: at once, or at the end of the thread's group.
#![allow(unsafe_code)]

use super::control::Control;
use super::core::Core;
use super::registry::{Entered, Handle};
use super::request::{Counts, Request, TransferRequest};
use super::seated::Seated;
use super::task::{Task, Work};
use super::wait::drive;
use super::{Status, device, group, relayed, worker};
use crate::cuda::Stream;
use crate::engine::Collectives;
use crate::engine::board::Attempt;
use crate::error::{Result, error, panicked};

/// Whether a call may wait for the end of an open group. Borrowed buffers cannot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    GroupEnd,
}

impl When {
    #[inline(always)]
    pub(super) fn defers(self) -> bool {
        self == Self::GroupEnd && group::is_open()
    }
}

/// Inlined into each entry point, where the kind of call is a constant, so that a small call is straight-line code.
///
/// # Safety
/// As for [`Request::check`].
#[inline(always)]
pub unsafe fn collective(handle: Handle, request: Request, stream: Stream, when: When) -> Result<Status> {
    let mut entered = handle.enter()?;
    let core = &mut *entered;
    let mut attempt = Attempt::Declined;
    if core.runs_in_place && stream.is_default() && !when.defers() && core.is_plainly_open() {
        // SAFETY: the conditions are ours.
        let checked = unsafe { request.check(core) };
        if let (Ok(call), Some(Seated { collectives: Collectives::Board(engine, _), .. })) = (checked, &mut core.seated)
        {
            let fuse = PanicFuse(&core.control);
            attempt = engine.try_brief(&call, !core.crowded);
            std::mem::forget(fuse);
        }
    }
    if attempt == Attempt::Complete {
        return Ok(Status::Done);
    }
    // SAFETY: the conditions are ours.
    unsafe { go_on(entered, request, stream, when, attempt) }
}

/// It checks the request again, so that a brief call need not keep the result in memory.
#[inline(never)]
unsafe fn go_on(mut core: Entered, request: Request, stream: Stream, when: When, attempt: Attempt) -> Result<Status> {
    let is_posted = attempt == Attempt::Posted;
    let open = if is_posted { Ok(()) } else { core.check_open() };
    // SAFETY: the caller vouches for the buffers.
    let call = open.and_then(|()| unsafe { request.check(&core) }).map_err(|refusal| core.control.sign(refusal))?;
    if let (true, Some(Seated { collectives: Collectives::Board(engine, run), .. })) = (is_posted, &mut core.seated) {
        *run = Some(engine.resume(&call));
    }
    issue(core, Work::Task(Task::Collective(call, None)), Some(stream), when)
}

/// # Safety
/// As for [`Request::check_variable`].
pub unsafe fn variable_collective(
    handle: Handle,
    request: Request,
    counts: [Counts; 2],
    stream: Stream,
    when: When,
) -> Result<Status> {
    submit(handle, Some(stream), when, |core| {
        core.check_open()?;
        // SAFETY: the conditions are ours.
        unsafe { request.check_variable(counts, core) }.map(Work::Task)
    })
}

/// Ends the communicator if it is dropped by a panic, which would leave the rank out of step.
struct PanicFuse<'a>(&'a Control);

impl Drop for PanicFuse<'_> {
    fn drop(&mut self) {
        self.0.fail(panicked());
    }
}

/// # Safety
/// As for [`TransferRequest::check`].
pub unsafe fn transfer(handle: Handle, request: &TransferRequest, stream: Stream, when: When) -> Result<Status> {
    submit(handle, Some(stream), when, |core| {
        // SAFETY: the conditions are ours.
        core.check_open().and_then(|()| unsafe { request.check(core) }).map(Work::Transfer)
    })
}

pub(super) fn submit(
    handle: Handle,
    stream: Option<Stream>,
    when: When,
    check: impl FnOnce(&mut Core) -> Result<Work>,
) -> Result<Status> {
    let mut core = handle.enter()?;
    let work = check(&mut core).map_err(|refusal| core.control.sign(refusal))?;
    issue(core, work, stream, when)
}

#[inline(never)]
fn issue(mut core: Entered, work: Work, stream: Option<Stream>, when: When) -> Result<Status> {
    device::check_call(&core, &work, stream).map_err(|refusal| core.control.sign(refusal))?;
    if core.relay.is_some() {
        relayed::check(&work, core.control.ranks).map_err(|refusal| core.control.sign(refusal))?;
    }
    if when.defers() {
        return group::defer(&core, work, stream).map(|()| Status::Done);
    }
    core.queue_on(work, stream);
    core.serve_self().map_err(|refusal| core.control.sign(refusal))?;
    if core.front.is_none() {
        return launch(core);
    }
    let mut cores = [Some(core)];
    device::launch(&mut cores)?;
    cores[0].take().map_or(Ok(Status::Done), launch)
}

/// Runs what is queued.
pub(super) fn launch(core: Entered) -> Result<Status> {
    if core.control.blocking { drive(&mut [Some(core)]).map(|()| Status::Done) } else { worker::hand_off(core) }
}

/// Records a caller's event on the stream, ahead of a call's launch.
pub fn record_event(handle: Handle, event: usize, stream: Stream) -> Result<()> {
    let gpu = handle
        .control()?
        .gpu
        .ok_or_else(|| error!(InvalidArgument, "a host communicator records no CUDA event; pass NULL"));
    gpu?.0.context.record(event, stream)
}
