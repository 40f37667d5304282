//! Making and ending communicators. Functions that make one store its handle in `output`, and 0 if they fail.

use super::calls::{self, When};
use super::control::Control;
use super::core::{Core, Task, Work};
use super::registry::Handle;
use super::split::{Offspring, Split};
use super::wait::drive;
use super::{Status, group, recovery};
use crate::bootstrap::{Join, Launch, UniqueId};
use crate::config::{Environment, Settings};
use crate::error::{Result, ensure, error};
use crate::sys::ViewMut;
use crate::transport::shm::Departure;
use crate::types::MAX_RANKS;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// Whether a new communicator's calls wait.
#[derive(Clone, Copy)]
pub enum Blocking {
    /// What the config says, unless the environment overrides it.
    Configured(bool),
    Always,
}

impl Blocking {
    fn resolve(self, settings: &Settings) -> bool {
        match self {
            Self::Configured(blocking) => settings.blocking.unwrap_or(blocking),
            Self::Always => true,
        }
    }
}

impl Offspring {
    /// `blocking` is the parent's if `None`.
    pub(super) fn of(parent: &Control, blocking: Option<Blocking>, output: ViewMut<'static>) -> Result<Self> {
        let settings = parent.child_settings()?;
        Ok(Self {
            blocking: blocking.map_or(parent.blocking, |blocking| blocking.resolve(&settings)),
            settings,
            output,
        })
    }
}

pub(super) fn check_size(ranks: i64) -> Result<usize> {
    ensure!(
        (1..=MAX_RANKS as i64).contains(&ranks),
        InvalidArgument,
        "{ranks} ranks are out of range: give 1 to {MAX_RANKS}"
    );
    Ok(ranks as usize)
}

/// Registers a communicator that has yet to join.
fn create(join: Join, blocking: bool, output: ViewMut) -> Result<Handle> {
    let handle = Handle::register(Core::joining_by(join, blocking))?;
    output.set_word(0, handle.0 as u64);
    Ok(handle)
}

/// Takes back a communicator whose init failed.
pub(super) fn discard(handle: Handle, output: ViewMut) {
    output.set_word(0, 0);
    let _ = abort(handle);
}

fn init(
    launch: &Launch,
    blocking: Blocking,
    settings: &Settings,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    start(Join::new(&launch.id, launch.rank, launch.ranks, settings.clone())?, blocking.resolve(settings), output, when)
}

pub(super) fn start(join: Join, blocking: bool, output: ViewMut<'static>, when: When) -> Result<Status> {
    let create = || create(join, blocking, output);
    if when.defers() {
        return group::defer_init(blocking, Some(output), create).map(|()| Status::Done);
    }
    let handle = create()?;
    calls::launch(handle.enter()?).inspect_err(|_| {
        if blocking {
            discard(handle, output);
        }
    })
}

pub fn init_rank(
    id: UniqueId,
    rank: i64,
    ranks: i64,
    blocking: Blocking,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    let last = check_size(ranks)? as i64 - 1;
    ensure!((0..=last).contains(&rank), InvalidArgument, "rank {rank} is out of range: the ranks are 0 to {last}");
    init(&Launch { id, rank: rank as usize, ranks: ranks as usize }, blocking, &Settings::from_process()?, output, when)
}

pub fn init_from_environment(blocking: Blocking, output: ViewMut<'static>, when: When) -> Result<Status> {
    let settings = Settings::from_process()?;
    init(&Launch::read(&Environment::PROCESS, &settings)?, blocking, &settings, output, when)
}

/// Makes every rank of a communicator in this process, at once, even inside a group.
pub fn init_all(ranks: i64, blocking: Blocking) -> Result<Vec<Handle>> {
    let (ranks, settings, id) = (check_size(ranks)?, Settings::from_process()?, UniqueId::fresh(None)?);
    let mut handles = Vec::new();
    let created = (0..ranks).map(|rank| {
        let handle = create(
            Join::new(&id, rank, ranks, settings.clone())?,
            blocking.resolve(&settings),
            ViewMut::of(&mut [0; 8]),
        )?;
        handles.push(handle);
        handle.enter().map(Some)
    });
    match created.collect::<Result<Vec<_>>>().and_then(|mut cores| drive(&mut cores)) {
        Ok(()) => Ok(handles),
        Err(failure) => {
            handles.into_iter().for_each(|handle| drop(abort(handle)));
            Err(failure)
        }
    }
}

/// `blocking` is the parent's if `None`.
pub fn split(
    parent: Handle,
    colour: i32,
    key: i32,
    blocking: Option<Blocking>,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    let control = parent.control()?;
    if colour < -1 {
        return Err(
            control.sign(error!(InvalidArgument, "color {colour} is negative; only GXCL_SPLIT_NOCOLOR (-1) may be"))
        );
    } else if control.is_revoked() {
        return recovery::split_revoked(&control, colour, key, blocking, output, when);
    }
    calls::submit(parent, when, |core| {
        core.check_open()?;
        let split = Split::new(&core.control, colour, key, Offspring::of(&core.control, blocking, output)?)?;
        Ok(Work::Task(Task::Split(Box::new(split))))
    })
}

pub fn finalize(handle: Handle, when: When) -> Result<Status> {
    calls::submit(handle, when, |core| {
        ensure!(!core.finalized, InvalidArgument, "the communicator has been finalized already");
        core.check_open()?;
        Ok(Work::Task(Task::Finalize))
    })
}

/// The outer error is for a bad handle; the inner one is the communicator's.
pub fn status(handle: Handle) -> Result<Result<Status>> {
    let control = handle.control()?;
    Ok(control.status().map_err(|failure| {
        // The peers must hear of it. If a call is under way, that tells them.
        if !control.has_departed.load(Acquire) {
            let _ = handle.enter().map(|mut core| (core.fail(failure.clone()), core.linger()));
        }
        control.sign(failure)
    }))
}

/// Refused while a call is under way. It waits for the network to take what was sent, never for a peer's call.
pub fn destroy(handle: Handle) -> Result<()> {
    // On a communicator that has failed, any call is on its way out.
    if handle.control()?.check().is_ok() {
        drop(handle.enter()?);
    }
    // Hurries a call that another thread has begun since, against the rules.
    handle.retire(Control::abort).map(drop)
}

/// Frees a call that is under way, and returns once that has let go of its buffers.
pub fn abort(handle: Handle) -> Result<()> {
    let mut core = handle.retire(Control::abort)?;
    core.control.fabric().inspect(|fabric| fabric.succession.is_aborted.store(true, Relaxed));
    core.seated.iter_mut().for_each(|seated| seated.depart(&Departure::Aborted));
    Ok(())
}
