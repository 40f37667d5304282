//! Making, querying and ending communicators.

use super::boundary::{Output, call, check_not_null, groupable, null_argument};
use super::config::{gxclConfig_t, read_blocking};
use super::shim::preference;
use super::types::*;
use crate::UniqueId;
use crate::error::{Result, ensure};
use crate::raw::{Blocking, CommHandle, DevicePreference, HandleOutput, InitOptions};
use std::ffi::c_int;
use std::ptr::null_mut;

/// The color of a rank that joins no communicator in gxclCommSplit.
pub const GXCL_SPLIT_NOCOLOR: c_int = -1;

/// Clears the place for a new handle, which must stay valid until the call is complete.
pub(super) unsafe fn handle_output(name: &str, place: *mut gxclComm_t) -> Result<HandleOutput> {
    check_not_null(name, place)?;
    // SAFETY: the caller's pointer is valid, since it is not NULL.
    Ok(unsafe { HandleOutput::new(place.cast()) })
}

/// The options of an init. `blocking` is the config's, if there is one.
pub(super) fn init_options(blocking: Option<bool>) -> InitOptions {
    InitOptions { blocking: Blocking::Configured(blocking.unwrap_or(true)), device: preference(), timeout: None }
}

/// Makes an id for one new communicator; hand its bytes to every rank. This process must live until they have all
/// joined. If GXCL_COMM_ID is set, every rank may call this instead, and gets the same id. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGetUniqueId(uniqueId: *mut gxclUniqueId) -> gxclResult_t {
    call("GetUniqueId", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("uniqueId", uniqueId) }?;
        output.set(UniqueId::new()?.into());
        Ok(())
    })
}

/// Joins the communicator that commId names, as one of nranks (1 to 4096), and blocks until all have joined. The
/// caller owns *comm, and ends it with gxclCommDestroy or gxclCommAbort; after a failure it is NULL. One thread can
/// make several ranks in a group; comm must then stay valid until the group ends. If the thread has a current CUDA
/// context, the rank is on that GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitRank(
    comm: *mut gxclComm_t,
    nranks: c_int,
    commId: gxclUniqueId,
    rank: c_int,
) -> gxclResult_t {
    // SAFETY: the conditions are the same.
    unsafe { gxclCommInitRankConfig(comm, nranks, commId, rank, null_mut()) }
}

/// gxclCommInitRank with options; config may be NULL, and is not kept. With blocking = 0 it stores the handle and may
/// return gxclInProgress: poll gxclCommGetAsyncError, and end the communicator even if that reports a failure.
/// Otherwise it blocks. The caller owns the communicator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitRankConfig(
    comm: *mut gxclComm_t,
    nranks: c_int,
    commId: gxclUniqueId,
    rank: c_int,
    config: *mut gxclConfig_t,
) -> gxclResult_t {
    groupable("CommInitRank", |group| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, blocking) = unsafe { (handle_output("comm", comm)?, read_blocking(config)?) };
        let id = UniqueId::from(&commId);
        CommHandle::init_rank(id, rank.into(), nranks.into(), init_options(blocking), output, group)
    })
}

/// gxclCommInitRankConfig with 1 to nranks ids, the same on every rank. The ranks meet at the first. It blocks as that
/// does, and the caller owns the communicator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitRankScalable(
    newcomm: *mut gxclComm_t,
    nranks: c_int,
    myrank: c_int,
    nId: c_int,
    commIds: *mut gxclUniqueId,
    config: *mut gxclConfig_t,
) -> gxclResult_t {
    groupable("CommInitRankScalable", |group| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, blocking) = unsafe { (handle_output("newcomm", newcomm)?, read_blocking(config)?) };
        ensure!(
            (1..=nranks).contains(&nId),
            InvalidArgument,
            "{nId} ids are out of range for {nranks} ranks: give 1 to as many"
        );
        // SAFETY: the caller's pointer is NULL or valid.
        let first_id = unsafe { commIds.as_ref() };
        let id = first_id.ok_or_else(|| null_argument("commIds"))?;
        CommHandle::init_rank(id.into(), myrank.into(), nranks.into(), init_options(blocking), output, group)
    })
}

/// gxclCommInitRank with the rank, the world size and the meeting place taken from the environment, as `gxcl run`,
/// mpirun, srun and torchrun set it. Without a launcher the process is the only rank. It blocks as that does, and the
/// caller owns the communicator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitFromEnv(comm: *mut gxclComm_t) -> gxclResult_t {
    // SAFETY: the conditions are the same.
    unsafe { gxclCommInitFromEnvConfig(comm, null_mut()) }
}

/// gxclCommInitFromEnv with options, as gxclCommInitRankConfig takes them. With blocking = 0 it stores the handle and
/// does not block, so that the program can give up on the init with gxclCommAbort, for example on Ctrl-C. The caller
/// owns the communicator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitFromEnvConfig(comm: *mut gxclComm_t, config: *mut gxclConfig_t) -> gxclResult_t {
    groupable("CommInitFromEnv", |group| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, blocking) = unsafe { (handle_output("comm", comm)?, read_blocking(config)?) };
        CommHandle::init_from_environment(init_options(blocking), output, group)
    })
}

/// Makes all ndev ranks of a communicator in this process, and stores them in comms, which the caller then owns. Drive
/// them from a thread each, or from one thread in groups. If there is a GPU, rank r is on device devlist[r]; with a
/// NULL devlist the ranks go round the GPUs. Without a GPU, devlist is ignored. It blocks until all are ready, even
/// inside a group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitAll(comms: *mut gxclComm_t, ndev: c_int, devlist: *const c_int) -> gxclResult_t {
    call("CommInitAll", || {
        check_not_null("comms", comms)?;
        let device_of = |rank| {
            if devlist.is_null() {
                return DevicePreference::RoundRobin(rank);
            }
            // SAFETY: the caller's list has `ndev` elements.
            DevicePreference::Ordinal(unsafe { devlist.add(rank).read_unaligned() })
        };
        let handles = CommHandle::init_all(ndev.into(), Blocking::Configured(true), device_of)?;
        for (rank, handle) in handles.into_iter().enumerate() {
            // SAFETY: the caller's array has `ndev` elements.
            unsafe { comms.add(rank).write_unaligned(handle.0 as gxclComm_t) };
        }
        Ok(())
    })
}

/// Makes a communicator of the ranks that give the same color, ordered by key and then by their rank in comm. All
/// ranks of comm call it, and it blocks as their collectives do. The caller owns *newcomm, which is NULL until the call
/// is complete, and for GXCL_SPLIT_NOCOLOR. A NULL config inherits comm's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommSplit(
    comm: gxclComm_t,
    color: c_int,
    key: c_int,
    newcomm: *mut gxclComm_t,
    config: *mut gxclConfig_t,
) -> gxclResult_t {
    groupable("CommSplit", |group| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, blocking) =
            check_arguments(comm, || unsafe { Ok((handle_output("newcomm", newcomm)?, read_blocking(config)?)) })?;
        handle(comm).split(color, key, blocking.map(Blocking::Configured), output, group)
    })
}

/// Reports any mismatch in the calls so far; it first blocks until the peers that it checks have made them. No call but
/// destroy, abort and the queries may follow. It is optional. NULL is accepted.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommFinalize(comm: gxclComm_t) -> gxclResult_t {
    if comm.is_null() {
        gxclResult_t::gxclSuccess
    } else {
        groupable("CommFinalize", |group| handle(comm).finalize(group))
    }
}

/// Frees the communicator. It blocks until its calls on streams have ended, and until what it has sent is safe with the
/// peers' hosts, at most GXCL_LIVENESS_MS; never for a peer's own destroy. Of its outstanding requests, it fails the
/// receives that no message has matched, and waits for the rest at most that long too. It is refused while a call is
/// under way. A graph with its calls may outlive it, and then fails in each replay. NULL is accepted.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommDestroy(comm: gxclComm_t) -> gxclResult_t {
    call("CommDestroy", || if comm.is_null() { Ok(()) } else { handle(comm).destroy() })
}

/// Frees the communicator, from any thread, without waiting for peers. Calls and requests that are under way end with
/// an error, and have let go of their buffers when this returns. Calls on streams fill their outputs with 0xFF bytes
/// when the streams get there; it waits for that for up to 1 s. NULL is accepted.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommAbort(comm: gxclComm_t) -> gxclResult_t {
    call("CommAbort", || if comm.is_null() { Ok(()) } else { handle(comm).abort() })
}

/// Stores gxclSuccess, gxclInProgress or the error that has ended the communicator. Like the other queries, it is
/// safe from any thread. It blocks only when it first finds a failure, for at most 250 ms, to tell the peers on TCP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommGetAsyncError(comm: gxclComm_t, asyncError: *mut gxclResult_t) -> gxclResult_t {
    const NAME: &str = "CommGetAsyncError";
    call(NAME, || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { Output::new("asyncError", asyncError) })?;
        let status = handle(comm).status()?;
        output.set(call(NAME, || status));
        Ok(())
    })
}

/// Stores the number of ranks. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommCount(comm: gxclComm_t, count: *mut c_int) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    call("CommCount", || unsafe { store("count", count, handle(comm).ranks()? as c_int) })
}

/// Stores this rank's number. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommUserRank(comm: gxclComm_t, rank: *mut c_int) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    call("CommUserRank", || unsafe { store("rank", rank, handle(comm).rank()? as c_int) })
}

/// Stores the rank's CUDA device, which is -1 for a host communicator. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommCuDevice(comm: gxclComm_t, device: *mut c_int) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    call("CommCuDevice", || unsafe { store("device", device, handle(comm).cuda_device()?.unwrap_or(-1)) })
}

unsafe fn store(name: &str, place: *mut c_int, value: c_int) -> Result<()> {
    // SAFETY: the caller's pointer is NULL or valid.
    unsafe { Output::new(name, place) }.map(|output| output.set(value))
}
