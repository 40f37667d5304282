//! Timeouts, and carrying on after a failure.

use super::boundary::{Output, call, check_not_null, groupable};
use super::comm::{handle_output, init_options};
use super::config::{gxclConfig_t, read_blocking};
use super::types::*;
use crate::UniqueId;
use crate::error::{Result, ensure, error};
use crate::raw::{Blocking, CommHandle};
use crate::types::MAX_RANKS;
use std::ffi::c_int;
use std::time::Duration;

/// The only flag of gxclCommRevoke.
pub const GXCL_REVOKE_DEFAULT: c_int = 0;
/// For gxclCommShrink: the parent is left as it is.
pub const GXCL_SHRINK_DEFAULT: c_int = 0;
/// For gxclCommShrink: the parent is revoked first.
pub const GXCL_SHRINK_ABORT: c_int = 1;

/// Converts a caller's milliseconds, of which 0 means no limit.
fn timeout(milliseconds: i64) -> Result<Option<Duration>> {
    let Ok(milliseconds) = u32::try_from(milliseconds) else {
        return Err(error!(InvalidArgument, "{milliseconds} ms are out of range: give 0 to 2^32 - 1"));
    };
    Ok((milliseconds > 0).then(|| Duration::from_millis(milliseconds.into())))
}

/// Sets how long this rank's calls wait for a live peer to make its own, as GXCL_TIMEOUT_MS does; 0 is for ever. It is
/// safe from any thread, and applies to a call that is under way. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommSetTimeout(comm: gxclComm_t, milliseconds: i64) -> gxclResult_t {
    call("CommSetTimeout", || {
        let limit = check_arguments(comm, || timeout(milliseconds))?;
        handle(comm).set_timeout(limit)
    })
}

/// Like gxclCommSetTimeout, for the time that each hop of a call may take once the peers are in it, as
/// GXCL_HOP_BUDGET_MS sets it. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommSetHopBudget(comm: gxclComm_t, milliseconds: i64) -> gxclResult_t {
    call("CommSetHopBudget", || {
        let budget = check_arguments(comm, || timeout(milliseconds))?;
        handle(comm).set_hop_budget(budget)
    })
}

/// Ends this rank's calls on the communicator, from any thread, without freeing it. A call that is under way returns
/// gxclInvalidUsage, as later ones do, and has let go of its buffers when this returns; peers that wait for this rank
/// get gxclRemoteError. gxclCommGetAsyncError then reports success. Shrink, split, grow, destroy and abort remain. It
/// blocks for that, and briefly to tell the peers. The caller still owns comm.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommRevoke(comm: gxclComm_t, revokeFlags: c_int) -> gxclResult_t {
    call("CommRevoke", || {
        check_arguments(comm, || {
            ensure!(revokeFlags == GXCL_REVOKE_DEFAULT, InvalidArgument, "flags {revokeFlags} are unknown; give 0");
            Ok(())
        })?;
        handle(comm).revoke()
    })
}

/// Stores in *count how many ranks this one knows to be gone or silent, and in ranks the first `capacity` of them, in
/// ascending order. Ranks that failed only because of those are not listed; this one is, if others found it silent.
/// ranks may be NULL if capacity is 0. It is safe from any thread and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommGetFailedRanks(
    comm: gxclComm_t,
    ranks: *mut c_int,
    capacity: c_int,
    count: *mut c_int,
) -> gxclResult_t {
    call("CommGetFailedRanks", || {
        let count = check_arguments(comm, || {
            ensure!(capacity >= 0, InvalidArgument, "the capacity {capacity} is negative");
            if capacity != 0 {
                check_not_null("ranks", ranks)?;
            }
            // SAFETY: the caller's pointer is NULL or valid.
            unsafe { Output::new("count", count) }
        })?;
        let failed = handle(comm).failed_ranks()?;
        for (index, &rank) in failed.iter().enumerate().take(capacity as usize) {
            // SAFETY: the caller's array has room for `capacity` values.
            unsafe { ranks.add(index).write_unaligned(rank as c_int) };
        }
        count.set(failed.len() as c_int);
        Ok(())
    })
}

/// Makes a communicator of the ranks that are not in the list, numbered in their old order. Those alone call it, all
/// with the same ranks in the list, at least one; comm may have failed, and the excluded ranks may be dead. It blocks, and stores
/// *newcomm, as gxclCommInitRankConfig does. If it fails because another rank is lost, exclude that too and call it
/// again, as gxclCommShrinkToSurvivors does. The caller still ends comm, afterwards. A NULL config inherits comm's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommShrink(
    comm: gxclComm_t,
    excludeRanksList: *mut c_int,
    excludeRanksCount: c_int,
    newcomm: *mut gxclComm_t,
    config: *mut gxclConfig_t,
    shrinkFlags: c_int,
) -> gxclResult_t {
    groupable("CommShrink", |group| {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { handle_output("newcomm", newcomm) })?;
        let excluded = check_arguments(comm, || {
            let flags = GXCL_SHRINK_DEFAULT..=GXCL_SHRINK_ABORT;
            ensure!(flags.contains(&shrinkFlags), InvalidArgument, "flags {shrinkFlags} are unknown; give 0 or 1");
            // SAFETY: the caller's list is NULL, or has that many ranks.
            unsafe { read_excluded_ranks(excludeRanksList, excludeRanksCount) }
        })?;
        // SAFETY: the caller's pointer is NULL or valid.
        let blocking = check_arguments(comm, || unsafe { read_blocking(config) })?.map(Blocking::Configured);
        handle(comm).shrink(&excluded, shrinkFlags == GXCL_SHRINK_ABORT, blocking, output, group)
    })
}

/// Revokes comm, agrees with the other ranks on which have failed, and makes a communicator of the rest, numbered in their
/// old order. Every rank that can calls it. Ranks that are lost meanwhile are left out too, and if none has failed, all
/// stay. It fails on a rank that learns that the others have found it silent. If the network has split, it succeeds on each
/// side, so check the new size where two jobs would do harm. It blocks, whatever the config says of the new communicator, and
/// cannot be part of a group. The caller still ends comm, afterwards. A NULL config inherits comm's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommShrinkToSurvivors(
    comm: gxclComm_t,
    newcomm: *mut gxclComm_t,
    config: *mut gxclConfig_t,
) -> gxclResult_t {
    groupable("CommShrinkToSurvivors", |group| {
        let (output, blocking) = check_arguments(comm, || {
            // SAFETY: the caller's pointers are NULL or valid.
            let arguments = unsafe { (handle_output("newcomm", newcomm)?, read_blocking(config)?) };
            ensure!(
                group.is_none(),
                InvalidUsage,
                "this call cannot be part of a group; make it after the group's end"
            );
            Ok(arguments)
        })?;
        handle(comm).shrink_to_survivors(blocking.map(Blocking::Configured), output).map(Into::into)
    })
}

/// The list must be NULL, or have `count` ranks.
unsafe fn read_excluded_ranks(list: *const c_int, count: c_int) -> Result<Vec<c_int>> {
    ensure!((0..MAX_RANKS as c_int).contains(&count), InvalidArgument, "{count} ranks cannot be excluded");
    ensure!(count == 0 || !list.is_null(), InvalidArgument, "the list of ranks to exclude is NULL");
    // SAFETY: this function's caller guarantees the same.
    Ok((0..count as usize).map(|index| unsafe { list.add(index).read_unaligned() }).collect())
}

/// Makes the id for one gxclCommGrow. One rank of comm calls it, and hands the id to the newcomers; it gets no further
/// id before it has used this one. The id is a plain value. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommGetUniqueId(comm: gxclComm_t, uniqueId: *mut gxclUniqueId) -> gxclResult_t {
    call("CommGetUniqueId", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { Output::new("uniqueId", uniqueId) })?;
        let id = handle(comm).unique_id()?;
        output.set(id.into());
        Ok(())
    })
}

/// Makes a communicator of nRanks ranks: those of comm, which keep their numbers, and newcomers. All ranks of comm call
/// it, as they would gxclCommSplit, with rank -1; uniqueId may be NULL. Newcomers give a NULL comm, the id, and their
/// rank, from comm's size up. A NULL config inherits comm's. It blocks as an init does, and the caller owns the new
/// communicator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommGrow(
    comm: gxclComm_t,
    nRanks: c_int,
    uniqueId: *const gxclUniqueId,
    rank: c_int,
    newcomm: *mut gxclComm_t,
    config: *mut gxclConfig_t,
) -> gxclResult_t {
    groupable("CommGrow", |group| {
        // SAFETY: the caller's pointers are NULL or valid.
        let read_arguments = || unsafe {
            let id = uniqueId.as_ref().map(UniqueId::from);
            Result::<_>::Ok((handle_output("newcomm", newcomm)?, read_blocking(config)?, id))
        };
        if comm.is_null() {
            let (output, blocking, id) = read_arguments()?;
            let id = id.ok_or_else(|| error!(InvalidArgument, "a newcomer needs the id of gxclCommGetUniqueId"))?;
            return CommHandle::init_rank(id, rank.into(), nRanks.into(), init_options(blocking), output, group);
        }
        let (output, blocking, id) = check_arguments(comm, || {
            let arguments = read_arguments()?;
            ensure!(rank == -1, InvalidArgument, "a rank of the communicator keeps its number; give -1, not {rank}");
            Ok(arguments)
        })?;
        handle(comm).grow(nRanks.into(), id, blocking.map(Blocking::Configured), output, group)
    })
}
