//! Making and ending communicators. Functions that make one store its handle in `output`, and 0 if they fail.

use super::calls::{self, When};
use super::control::Control;
use super::core::Core;
use super::device::Outfit;
use super::registry::{Handle, Retired};
use super::split::{Offspring, Split};
use super::task::{Task, Work};
use super::wait::drive;
use super::{Status, exchange, group, recovery};
use crate::bootstrap::{Join, Launch, UniqueId};
use crate::config::{Environment, Settings};
use crate::cuda::Wish;
use crate::error::{Result, ensure, error};
use crate::sys::ViewMut;
use crate::sys::thread::Thread;
use crate::transport::shm::Departure;
use crate::types::MAX_RANKS;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// Whether a new communicator's calls wait.
#[derive(Clone, Copy)]
pub enum Blocking {
    /// What the config says, unless the environment overrides it.
    Configured(bool),
    Always,
}

impl Blocking {
    pub(super) fn resolve(self, settings: &Settings) -> bool {
        match self {
            Self::Configured(blocking) => settings.blocking.unwrap_or(blocking),
            Self::Always => true,
        }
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

pub(super) fn check_place(rank: i64, ranks: i64) -> Result<[usize; 2]> {
    let last = check_size(ranks)? as i64 - 1;
    ensure!((0..=last).contains(&rank), InvalidArgument, "rank {rank} is out of range: the ranks are 0 to {last}");
    Ok([rank as usize, ranks as usize])
}

/// Takes back a communicator whose init failed.
pub(super) fn discard(handle: Handle, output: ViewMut) {
    output.set_word(0, 0);
    let _ = abort(handle);
}

fn init(
    launch: &Launch,
    blocking: Blocking,
    wish: Wish,
    settings: &Settings,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    let join = Join::new(&launch.id, launch.rank, launch.ranks, settings.clone())?;
    start(join, blocking.resolve(settings), Outfit::choose(wish, launch.ranks, settings)?, output, when)
}

pub(super) fn start(
    join: Join,
    blocking: bool,
    outfit: Outfit,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    start_core(Core::joining_by(join, blocking, outfit), output, when)
}

/// Registers a communicator that has yet to join, and runs its init.
pub(super) fn start_core(core: Core, output: ViewMut<'static>, when: When) -> Result<Status> {
    let blocking = core.control.blocking;
    let create = || Handle::register(core).inspect(|handle| output.set_word(0, handle.0 as u64));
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
    wish: Wish,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    let [rank, ranks] = check_place(rank, ranks)?;
    init(&Launch { id, rank, ranks }, blocking, wish, &Settings::from_process()?, output, when)
}

pub fn init_from_environment(blocking: Blocking, wish: Wish, output: ViewMut<'static>, when: When) -> Result<Status> {
    let settings = Settings::from_process()?;
    init(&Launch::read(&Environment::PROCESS, &settings)?, blocking, wish, &settings, output, when)
}

/// Makes every rank of a communicator in this process, at once, even inside a group.
pub fn init_all(ranks: i64, blocking: Blocking, wish_of: impl Fn(usize) -> Wish) -> Result<Vec<Handle>> {
    let (ranks, settings, id) = (check_size(ranks)?, Settings::from_process()?, UniqueId::fresh(None)?);
    let mut handles = Vec::new();
    let created = (0..ranks).map(|rank| {
        let (join, outfit) =
            (Join::new(&id, rank, ranks, settings.clone())?, Outfit::choose(wish_of(rank), ranks, &settings)?);
        let handle = Handle::register(Core::joining_by(join, blocking.resolve(&settings), outfit))?;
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
    calls::submit(parent, None, when, |core| {
        core.check_open()?;
        let child = Offspring::of(&core.control, if colour < 0 { 0 } else { core.control.ranks }, blocking, output)?;
        let split = Split::new(&core.control, colour, key, child)?;
        Ok(Work::Task(Task::Split(Box::new(split))))
    })
}

pub fn finalize(handle: Handle, when: When) -> Result<Status> {
    calls::submit(handle, None, when, |core| {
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

/// Refused while a call is under way. It waits for the calls that are on streams, and for the network to take what was
/// sent.
pub fn destroy(handle: Handle) -> Result<()> {
    let control = handle.control()?;
    // On a communicator that has failed, any call is on its way out.
    if control.check().is_ok() {
        handle.enter()?.front.iter().for_each(|front| front.finish());
        if control.gate.is_open() {
            return Err(control.sign(exchange::in_the_way()));
        }
    }
    // Hurries a call that another thread has begun since, against the rules.
    drop(handle.retire(Control::abort)?.finish());
    control.gpu.inspect(|gpu| gpu.0.tidy());
    Ok(())
}

/// Frees a call that is under way, and returns once that has let go of its buffers.
pub fn abort(handle: Handle) -> Result<()> {
    let (has_gpu, retired) = (handle.control()?.gpu.is_some(), handle.retire(Control::abort)?);
    let wind_up = move |retired: Retired| {
        let mut core = retired.finish();
        core.control.fabric().inspect(|fabric| fabric.succession.is_aborted.store(true, Relaxed));
        core.front.iter().for_each(|front| (front.stop(), front.let_streams_drain()).1);
        core.with_seated(|seated| seated.depart(&Departure::Aborted));
        core.leave_session();
    };
    // A call can be stuck in the driver, behind a kernel that only the program's next abort would free.
    if has_gpu && !retired.is_left_within(Duration::from_secs(1)) {
        return Thread::spawn(c"gxcl-abort", move || wind_up(retired)).map(Thread::detach);
    }
    wind_up(retired);
    Ok(())
}
