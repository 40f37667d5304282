//! The collectives.

use super::boundary::groupable;
use super::types::*;
use crate::error::Result;
use crate::raw::{CollectiveArgs, CollectiveKind, Counts, Stream};
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

/// The arguments that every collective has.
#[inline(always)]
fn common_args(
    kind: CollectiveKind,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    datatype: RawDataType,
) -> Result<CollectiveArgs> {
    Ok(CollectiveArgs::new(kind, send.cast(), recv.cast(), count, element(datatype)?))
}

/// Makes the call, or adds it to the open group. The pointers must be as `CommHandle::collective` needs them.
#[inline(always)]
unsafe fn issue(
    name: &'static str,
    comm: gxclComm_t,
    stream: *mut c_void,
    args: impl FnOnce() -> Result<CollectiveArgs>,
) -> gxclResult_t {
    groupable(
        name,
        #[inline(always)]
        |group| {
            let args = check_arguments(comm, args)?;
            // SAFETY: this function's caller guarantees the same.
            unsafe { handle(comm).collective(args, Stream(stream as usize), group) }
        },
    )
}

/// The pointers must be as `CommHandle::variable_collective` needs them.
unsafe fn issue_variable(
    name: &'static str,
    comm: gxclComm_t,
    stream: *mut c_void,
    send_counts: Counts,
    recv_counts: Counts,
    args: impl FnOnce() -> Result<CollectiveArgs>,
) -> gxclResult_t {
    groupable(name, |group| {
        let args = check_arguments(comm, args)?;
        // SAFETY: this function's caller guarantees the same.
        unsafe { handle(comm).variable_collective(args, send_counts, recv_counts, Stream(stream as usize), group) }
    })
}

/// Reduces every rank's count elements into every rank's recvbuff. In place: sendbuff == recvbuff. It borrows the
/// buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAllReduce(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    op: RawRedOp,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args = || {
        Ok(CollectiveArgs {
            reduction: Some(reduction(op)),
            ..common_args(CollectiveKind::AllReduce, sendbuff, recvbuff, count, datatype)?
        })
    };
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("AllReduce", comm, stream, args) }
}

/// Copies count elements from root's sendbuff to every rank's recvbuff. Off the root, sendbuff is ignored. In place:
/// sendbuff == recvbuff. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclBroadcast(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args =
        || Ok(CollectiveArgs { root, ..common_args(CollectiveKind::Broadcast, sendbuff, recvbuff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Broadcast", comm, stream, args) }
}

/// gxclBroadcast in place. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclBcast(
    buff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args = || Ok(CollectiveArgs { root, ..common_args(CollectiveKind::Broadcast, buff, buff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Bcast", comm, stream, args) }
}

/// Reduces every rank's count elements into root's recvbuff. Off the root, recvbuff is ignored. In place: sendbuff ==
/// recvbuff. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclReduce(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    op: RawRedOp,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args = || {
        Ok(CollectiveArgs {
            reduction: Some(reduction(op)),
            root,
            ..common_args(CollectiveKind::Reduce, sendbuff, recvbuff, count, datatype)?
        })
    };
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Reduce", comm, stream, args) }
}

/// Puts rank r's sendcount elements at r * sendcount of every rank's recvbuff. In place: sendbuff == recvbuff + rank *
/// sendcount. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAllGather(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    sendcount: usize,
    datatype: RawDataType,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args = || common_args(CollectiveKind::AllGather, sendbuff, recvbuff, sendcount, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("AllGather", comm, stream, args) }
}

/// Reduces every rank's nranks * recvcount elements, and gives rank r those from r * recvcount. In place: recvbuff ==
/// sendbuff + rank * recvcount. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclReduceScatter(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    recvcount: usize,
    datatype: RawDataType,
    op: RawRedOp,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args = || {
        Ok(CollectiveArgs {
            reduction: Some(reduction(op)),
            ..common_args(CollectiveKind::ReduceScatter, sendbuff, recvbuff, recvcount, datatype)?
        })
    };
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("ReduceScatter", comm, stream, args) }
}

/// Puts rank r's count elements at r * count of root's recvbuff. Off the root, recvbuff is ignored. In place: sendbuff
/// == recvbuff + root * count. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGather(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args =
        || Ok(CollectiveArgs { root, ..common_args(CollectiveKind::Gather, sendbuff, recvbuff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Gather", comm, stream, args) }
}

/// Gives rank r the count elements at r * count of root's sendbuff. Off the root, sendbuff is ignored. In place:
/// recvbuff == sendbuff + root * count. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclScatter(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args =
        || Ok(CollectiveArgs { root, ..common_args(CollectiveKind::Scatter, sendbuff, recvbuff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Scatter", comm, stream, args) }
}

/// Puts the count elements at j * count of rank i's sendbuff at i * count of rank j's recvbuff. In place: sendbuff ==
/// recvbuff. It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAlltoAll(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let args = || common_args(CollectiveKind::AlltoAll, sendbuff, recvbuff, count, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("AlltoAll", comm, stream, args) }
}

/// Blocks until every rank has called it. On a device communicator it is the stream that waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclBarrier(comm: gxclComm_t, stream: *mut c_void) -> gxclResult_t {
    let args = || common_args(CollectiveKind::Barrier, null(), null_mut(), 0, gxclDataType_t::gxclUint8 as RawDataType);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Barrier", comm, stream, args) }
}

/// Sends rank r the sendcounts[r] elements at sdispls[r], and receives its recvcounts[r] elements at rdispls[r]. Each
/// array has a value for every rank, in elements, and is not kept. NULL displacements pack the blocks in rank order. In
/// place: the two blocks for a peer start at the same address. It borrows the buffers, and blocks as all calls that
/// communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAlltoAllv(
    sendbuff: *const c_void,
    sendcounts: *const usize,
    sdispls: *const usize,
    recvbuff: *mut c_void,
    recvcounts: *const usize,
    rdispls: *const usize,
    datatype: RawDataType,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let send_counts = Counts { counts: sendcounts, displacements: sdispls };
    let recv_counts = Counts { counts: recvcounts, displacements: rdispls };
    let args = || common_args(CollectiveKind::AlltoAllv, sendbuff, recvbuff, 0, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue_variable("AlltoAllv", comm, stream, send_counts, recv_counts, args) }
}

/// Puts rank r's counts[r] elements at displs[r] of every rank's recvbuff. All ranks give the same counts. The arrays
/// are as in gxclAlltoAllv. In place: sendbuff == recvbuff + displs[rank]. It borrows the buffers, and blocks as all
/// calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAllGatherv(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    counts: *const usize,
    displs: *const usize,
    datatype: RawDataType,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let counts = Counts { counts, displacements: displs };
    let args = || common_args(CollectiveKind::AllGatherv, sendbuff, recvbuff, 0, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue_variable("AllGatherv", comm, stream, counts, counts, args) }
}

/// Reduces every rank's sendbuff, which holds a block of counts[r] elements for each rank r in turn, and gives rank r
/// its block. All ranks give the same counts, which are not kept. In place: recvbuff is this rank's block of sendbuff.
/// It borrows the buffers, and blocks as all calls that communicate do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclReduceScatterv(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    counts: *const usize,
    datatype: RawDataType,
    op: RawRedOp,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let counts = Counts { counts, displacements: null() };
    let args = || {
        Ok(CollectiveArgs {
            reduction: Some(reduction(op)),
            ..common_args(CollectiveKind::ReduceScatterv, sendbuff, recvbuff, 0, datatype)?
        })
    };
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue_variable("ReduceScatterv", comm, stream, counts, counts, args) }
}
