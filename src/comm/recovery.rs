//! Carrying on after a failure: revoke, find the lost ranks, shrink, and grow again.

use super::calls::{self, When};
use super::control::Control;
use super::core::Core;
use super::device::Outfit;
use super::lifecycle::{self, Blocking};
use super::registry::Handle;
use super::split::{Offspring, Split};
use super::task::{Task, Work};
use super::{Status, group};
use crate::bootstrap::{Invitation, Join, UniqueId};
use crate::config::Settings;
use crate::error::{Error, Result, ensure, error};
use crate::health;
use crate::sys::{ViewMut, clock, lock};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

fn unfinished() -> Error {
    error!(InvalidUsage, "init is not complete; wait for it, or abort the communicator")
}

/// Frees a call that is under way, and returns once that has let go of its buffers.
pub fn revoke(handle: Handle) -> Result<()> {
    let control = handle.control()?;
    control.check_is_direct().and_then(|()| control.fabric().ok_or_else(unfinished)).map_err(|it| control.sign(it))?;
    control.revoke();
    // Or this thread's next call could still find the worker in the communicator.
    while control.in_progress.load(Acquire) && handle.control().is_ok() {
        clock::sleep(Duration::from_micros(50));
    }
    if let (Some(mut core), Err(revocation)) = (handle.enter_for_work(), control.check()) {
        core.fail(revocation);
        core.linger();
        core.front.iter().for_each(|front| front.let_streams_drain());
    }
    Ok(())
}

/// In ascending order.
pub fn failed_ranks(handle: Handle) -> Result<Vec<usize>> {
    let control = handle.control()?;
    let fabric = control.fabric().inspect(|fabric| health::call_roll(fabric));
    Ok(fabric.map(|fabric| health::lost_ranks(fabric).into_iter().collect()).unwrap_or_default())
}

fn survivors(parent: &Control, excluded: &[i32]) -> Result<Vec<usize>> {
    ensure!(!excluded.is_empty(), InvalidArgument, "the list of ranks to exclude is empty; name at least one");
    let (mut survives, last) = (vec![true; parent.ranks], parent.ranks - 1);
    for &rank in excluded {
        let place = usize::try_from(rank).ok().and_then(|rank| survives.get_mut(rank));
        let place =
            place.ok_or_else(|| error!(InvalidArgument, "rank {rank} is out of range: the ranks are 0 to {last}"))?;
        ensure!(std::mem::take(place), InvalidArgument, "rank {rank} is excluded twice; list it once");
    }
    ensure!(
        survives[parent.rank],
        InvalidArgument,
        "this rank is among the excluded ones, which do not make the call; if the others found it silent, it must end"
    );
    Ok((0..parent.ranks).filter(|&rank| survives[rank]).collect())
}

fn regroup(parent: &Control, members: &[usize], settings: Settings) -> Result<Join> {
    let (fabric, roster) = parent.place.get().ok_or_else(unfinished)?;
    Ok(Join::regroup(fabric.clone(), roster, members, settings))
}

/// It makes no call on the parent, which may therefore have failed, or be in a call on another thread.
pub fn shrink(
    parent: Handle,
    excluded: &[i32],
    revokes: bool,
    blocking: Option<Blocking>,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    let control = parent.control()?;
    let members = survivors(&control, excluded).map_err(|refusal| control.sign(refusal))?;
    let prepare = || {
        let child = Offspring::of(&control, members.len(), blocking, output)?;
        Ok((regroup(&control, &members, child.settings.clone())?, child))
    };
    // Before the child's memory is allocated, which may wait for the parent's kernels.
    if revokes {
        revoke(parent)?;
    }
    let (join, Offspring { blocking, outfit, .. }) = prepare().map_err(|refusal| control.sign(refusal))?;
    lifecycle::start(join, blocking, outfit, output, when).inspect(|_| {
        // NCCL's callers wait for a non-blocking shrink by polling the parent.
        if let (Ok(child), false) = (Handle(output.word(0) as usize).control(), blocking) {
            *lock(&control.successor) = Arc::downgrade(&child);
        }
    })
}

/// A revoked communicator has no collectives, so all its ranks first meet in a new one, and split that.
pub(super) fn split_revoked(
    parent: &Control,
    colour: i32,
    key: i32,
    blocking: Option<Blocking>,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    let create = || {
        let child = Offspring::of(parent, if colour < 0 { 0 } else { parent.ranks }, blocking, output)?;
        let untraced = Settings { trace: None, ..child.settings.clone() };
        let mut interim =
            Core::joining_by(regroup(parent, &Vec::from_iter(0..parent.ranks), untraced)?, true, Outfit::default());
        interim.queue(Work::Task(Task::Split(Box::new(Split::new(parent, colour, key, child)?))));
        Handle::register(interim)
    };
    if when.defers() {
        return group::defer_init(true, None, create).map(|()| Status::Done).map_err(|refusal| parent.sign(refusal));
    }
    let interim = create().map_err(|refusal| parent.sign(refusal))?;
    let outcome = interim.enter().and_then(calls::launch);
    lifecycle::destroy(interim).and(outcome)
}

/// An id for [`grow`]. A communicator has one at a time.
pub fn unique_id(handle: Handle) -> Result<UniqueId> {
    let control = handle.control()?;
    let make = || {
        let pending = &mut *lock(&control.invitation);
        ensure!(pending.is_none(), InvalidUsage, "the last unique id has not been used; pass it to gxclCommGrow first");
        Ok(pending.insert(Invitation(UniqueId::fresh(Some(&control.child_settings()?))?)).0)
    };
    make().map_err(|refusal| control.sign(refusal))
}

/// For the ranks that are there already. Newcomers join the id as in any init.
pub fn grow(
    parent: Handle,
    ranks: i64,
    id: Option<UniqueId>,
    blocking: Option<Blocking>,
    output: ViewMut<'static>,
    when: When,
) -> Result<Status> {
    calls::submit(parent, None, when, |core| {
        core.check_open()?;
        let (control, ranks) = (&core.control, lifecycle::check_size(ranks)?);
        let present = control.ranks;
        ensure!(
            ranks > present,
            InvalidArgument,
            "{ranks} ranks are no more than the {present} there are; give the new total"
        );
        id.map_or(Ok(()), |id| id.check())?;
        let grow = Split::grow(control, ranks - present, id, Offspring::of(control, ranks, blocking, output)?)?;
        Ok(Work::Task(Task::Split(Box::new(grow))))
    })
}
