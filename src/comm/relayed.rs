//! Communicators in a relay session. Their core has a [`Relay`] in place of engines.

use super::Status;
use super::calls::{self, When};
use super::control::Control;
use super::core::Core;
use super::device::Outfit;
use super::lifecycle::{self, Blocking};
use super::registry::Handle;
use super::task::{Task, Work};
use crate::config::Settings;
use crate::cuda::Driver;
use crate::engine::Collective;
use crate::error::{Result, ensure};
use crate::relay::{self, Relay, SessionId};
use crate::sys::{View, ViewMut};
use crate::types::{Descriptor, ElementType, Kind, Progress};
use std::collections::VecDeque;
use std::sync::Arc;

pub fn init(
    address: &str,
    id: SessionId,
    rank: i64,
    ranks: i64,
    blocking: Blocking,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    let (place, settings) = (lifecycle::check_place(rank, ranks)?, Settings::from_process()?);
    let mut control = Control::new(place[0], place[1], blocking.resolve(&settings), settings.limits);
    control.session = Some(id);
    control.start_trace(settings.trace.clone(), id.0)?;
    let mut core = Core::new(control, Outfit::default());
    let control = Arc::downgrade(&core.control);
    let on_end = move |ending| drop(control.upgrade().map(|control| control.fail(ending)));
    (core.relay, core.driver) =
        (Some(Box::new(Relay::new(address, id, place, &settings, on_end)?)), Driver::if_loaded());
    lifecycle::start_core(core, output, when)
}

/// A collective call.
pub fn set_timeout(handle: Handle, milliseconds: u64, when: When) -> Result<Status> {
    calls::submit(handle, None, when, |core| {
        core.check_open()?;
        ensure!(core.relay.is_some(), InvalidUsage, "the communicator is in no relay session; use gxclCommSetTimeout");
        let descriptor = Descriptor {
            kind: Kind::Barrier,
            element: ElementType::U8,
            operator: None,
            root: 0,
            count: 0,
            layout: milliseconds,
        };
        let (send, recv) = (View::EMPTY, ViewMut::EMPTY);
        Ok(Work::Task(Task::Collective(
            Collective { descriptor, send, recv, kernel: None, scalar: None, layout: None, whole: None },
            None,
        )))
    })
}

/// Refuses what a session cannot express.
pub fn check(work: &Work, ranks: usize) -> Result<()> {
    match work {
        Work::Task(task) => task.collective().map_or(Ok(()), |call| relay::check_collective(&call, ranks)),
        Work::Transfer(transfer) => relay::check_transfer(transfer),
    }
}

/// Takes a task off the queue when it is complete.
pub fn advance(relay: &mut Relay, tasks: &mut VecDeque<Task>, control: &Control) -> Result<Progress> {
    let call = tasks.front().and_then(Task::collective);
    let (progress, is_complete) = relay.advance(call.as_ref(), control.limits())?;
    if is_complete || call.is_none() {
        tasks.pop_front();
    }
    Ok(if progress == Progress::Done && !tasks.is_empty() { Progress::Moved } else { progress })
}
