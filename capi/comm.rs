use super::boundary::{Output, call, groupable};
use super::config::{gxclConfig_t, read_blocking};
use super::shim::wish;
use super::types::*;
use crate::bootstrap::UniqueId;
use crate::comm::calls::When;
use crate::comm::lifecycle::{self, Blocking};
use crate::cuda::Wish;
use crate::error::{Result, ensure, error};
use crate::sys::ViewMut;
use std::ffi::c_int;
use std::ptr::null_mut;

/// The color of a rank that joins no communicator in gxclCommSplit.
pub const GXCL_SPLIT_NOCOLOR: c_int = -1;

/// Clears the place for a new handle, which must stay valid until the call is complete.
pub(super) unsafe fn handle_output(name: &str, place: *mut gxclComm_t) -> Result<ViewMut<'static>> {
    // SAFETY: the caller's pointer is valid once it is known not to be NULL.
    unsafe {
        Output::new(name, place)?.set(null_mut());
        Ok(ViewMut::from_raw(place.cast(), size_of::<gxclComm_t>()))
    }
}

/// Makes an id for one new communicator; hand its bytes to every rank. This process must live until they have all
/// joined. If GXCL_COMM_ID is set, every rank may call this instead, and gets the same id. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGetUniqueId(uniqueId: *mut gxclUniqueId) -> gxclResult_t {
    call("GetUniqueId", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("uniqueId", uniqueId) }?;
        UniqueId::new().map(|id| output.set(id.into()))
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
    groupable("CommInitRank", || {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, blocking) = unsafe { (handle_output("comm", comm)?, read_blocking(config)?) };
        let (id, blocking) = (UniqueId::from(&commId), Blocking::Configured(blocking.unwrap_or(true)));
        lifecycle::init_rank(id, rank.into(), nranks.into(), blocking, wish(), output, When::GroupEnd)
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
    groupable("CommInitRankScalable", || {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, blocking, id) =
            unsafe { (handle_output("newcomm", newcomm)?, read_blocking(config)?, commIds.as_ref()) };
        ensure!(
            (1..=nranks).contains(&nId),
            InvalidArgument,
            "{nId} ids are out of range for {nranks} ranks: give 1 to as many"
        );
        let id = id.ok_or_else(|| error!(InvalidArgument, "the argument `commIds` is NULL"))?;
        let blocking = Blocking::Configured(blocking.unwrap_or(true));
        lifecycle::init_rank(id.into(), myrank.into(), nranks.into(), blocking, wish(), output, When::GroupEnd)
    })
}

/// gxclCommInitRank with the rank, the world size and the meeting place taken from the environment, as `gxcl run`,
/// mpirun, srun and torchrun set it. Without a launcher the process is the only rank. It blocks as that does, and the
/// caller owns the communicator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitFromEnv(comm: *mut gxclComm_t) -> gxclResult_t {
    groupable("CommInitFromEnv", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { handle_output("comm", comm) }?;
        lifecycle::init_from_environment(Blocking::Configured(true), wish(), output, When::GroupEnd)
    })
}

/// Makes all ndev ranks of a communicator in this process, and stores them in comms, which the caller then owns. Drive
/// them from a thread each, or from one thread in groups. If there is a GPU, rank r is on device devlist[r]; with a
/// NULL devlist the ranks go round the GPUs. Without a GPU, devlist is ignored. It blocks until all are ready, even
/// inside a group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitAll(comms: *mut gxclComm_t, ndev: c_int, devlist: *const c_int) -> gxclResult_t {
    // SAFETY: the caller's arrays are NULL or have `ndev` elements.
    call("CommInitAll", || unsafe {
        Output::new("comms", comms)?;
        let wish_of =
            |rank| if devlist.is_null() { Wish::Nth(rank) } else { Wish::Listed(devlist.add(rank).read_unaligned()) };
        for (rank, made) in
            lifecycle::init_all(ndev.into(), Blocking::Configured(true), wish_of)?.into_iter().enumerate()
        {
            Output::new("comms", comms.add(rank))?.set(made.0 as gxclComm_t);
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
    groupable("CommSplit", || {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, blocking) =
            convert(comm, || unsafe { Ok((handle_output("newcomm", newcomm)?, read_blocking(config)?)) })?;
        lifecycle::split(handle(comm), color, key, blocking.map(Blocking::Configured), output, When::GroupEnd)
    })
}

/// Reports any mismatch in the calls so far; it first blocks until the peers that it checks have made them. No call but
/// destroy, abort and the queries may follow. It is optional. NULL is accepted.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommFinalize(comm: gxclComm_t) -> gxclResult_t {
    if comm.is_null() {
        gxclResult_t::gxclSuccess
    } else {
        groupable("CommFinalize", || lifecycle::finalize(handle(comm), When::GroupEnd))
    }
}

/// Frees the communicator. It blocks until its calls on streams have ended, and until what it has sent is safe with the
/// peers' hosts, at most GXCL_LIVENESS_MS; never for a peer's own destroy. It is refused while a call is under way. A
/// graph with its calls may outlive it, and then fails in each replay. NULL is accepted.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommDestroy(comm: gxclComm_t) -> gxclResult_t {
    call("CommDestroy", || if comm.is_null() { Ok(()) } else { lifecycle::destroy(handle(comm)) })
}

/// Frees the communicator, from any thread, without waiting for peers. A call that is under way returns an error, and
/// has let go of its buffers when this returns. Calls on streams fill their outputs with 0xFF bytes when the streams
/// get there; it waits for that for up to 1 s. NULL is accepted.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommAbort(comm: gxclComm_t) -> gxclResult_t {
    call("CommAbort", || if comm.is_null() { Ok(()) } else { lifecycle::abort(handle(comm)) })
}

/// Stores gxclSuccess, gxclInProgress or the error that has ended the communicator. Like the other queries, it is
/// safe from any thread. It blocks only when it first finds a failure, for at most 250 ms, to tell the peers on TCP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommGetAsyncError(comm: gxclComm_t, asyncError: *mut gxclResult_t) -> gxclResult_t {
    const NAME: &str = "CommGetAsyncError";
    call(NAME, || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = convert(comm, || unsafe { Output::new("asyncError", asyncError) })?;
        let status = lifecycle::status(handle(comm))?;
        output.set(call(NAME, || status));
        Ok(())
    })
}

/// Stores the number of ranks. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommCount(comm: gxclComm_t, count: *mut c_int) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    call("CommCount", || unsafe { answer("count", count, handle(comm).control()?.ranks as c_int) })
}

/// Stores this rank's number. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommUserRank(comm: gxclComm_t, rank: *mut c_int) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    call("CommUserRank", || unsafe { answer("rank", rank, handle(comm).control()?.rank as c_int) })
}

/// Stores the rank's CUDA device, which is -1 for a host communicator. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommCuDevice(comm: gxclComm_t, device: *mut c_int) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    call("CommCuDevice", || unsafe { answer("device", device, handle(comm).control()?.ordinal()) })
}

unsafe fn answer(name: &str, place: *mut c_int, value: c_int) -> Result<()> {
    // SAFETY: the caller's pointer is NULL or valid.
    unsafe { Output::new(name, place) }.map(|output| output.set(value))
}
