use super::boundary::groupable;
use super::types::*;
use crate::comm::calls::{self, When};
use crate::comm::request::{Counts, Request};
use crate::cuda::Stream;
use crate::error::Result;
use crate::types::Kind;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

#[inline(always)]
fn request(kind: Kind, send: *const c_void, recv: *mut c_void, count: usize, datatype: RawDataType) -> Result<Request> {
    Ok(Request::new(kind, send.cast(), recv.cast(), count, element(datatype)?))
}

/// The request's pointers must be as `Request::check` needs them.
#[inline(always)]
unsafe fn issue(
    name: &'static str,
    comm: gxclComm_t,
    stream: *mut c_void,
    request: impl FnOnce() -> Result<Request>,
) -> gxclResult_t {
    groupable(
        name,
        #[inline(always)]
        || {
            let request = convert(comm, request)?;
            // SAFETY: the conditions are ours.
            unsafe { calls::collective(handle(comm), request, Stream(stream as usize), When::GroupEnd) }
        },
    )
}

/// The pointers must be as `Request::check_variable` needs them.
unsafe fn issue_variable(
    name: &'static str,
    comm: gxclComm_t,
    stream: *mut c_void,
    counts: [Counts; 2],
    request: impl FnOnce() -> Result<Request>,
) -> gxclResult_t {
    groupable(name, || {
        let request = convert(comm, request)?;
        // SAFETY: the conditions are ours.
        unsafe { calls::variable_collective(handle(comm), request, counts, Stream(stream as usize), When::GroupEnd) }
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
    let request =
        || Ok(Request { reduction: reduction(op), ..request(Kind::AllReduce, sendbuff, recvbuff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("AllReduce", comm, stream, request) }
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
    let request = || Ok(Request { root, ..request(Kind::Broadcast, sendbuff, recvbuff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Broadcast", comm, stream, request) }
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
    let request = || Ok(Request { root, ..request(Kind::Broadcast, buff, buff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Bcast", comm, stream, request) }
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
    let request = || {
        Ok(Request { reduction: reduction(op), root, ..request(Kind::Reduce, sendbuff, recvbuff, count, datatype)? })
    };
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Reduce", comm, stream, request) }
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
    let request = || request(Kind::AllGather, sendbuff, recvbuff, sendcount, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("AllGather", comm, stream, request) }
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
    let request = || {
        Ok(Request {
            reduction: reduction(op),
            ..request(Kind::ReduceScatter, sendbuff, recvbuff, recvcount, datatype)?
        })
    };
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("ReduceScatter", comm, stream, request) }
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
    let request = || Ok(Request { root, ..request(Kind::Gather, sendbuff, recvbuff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Gather", comm, stream, request) }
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
    let request = || Ok(Request { root, ..request(Kind::Scatter, sendbuff, recvbuff, count, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Scatter", comm, stream, request) }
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
    let request = || request(Kind::AlltoAll, sendbuff, recvbuff, count, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("AlltoAll", comm, stream, request) }
}

/// Blocks until every rank has called it. On a device communicator it is the stream that waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclBarrier(comm: gxclComm_t, stream: *mut c_void) -> gxclResult_t {
    let request = || request(Kind::Barrier, null(), null_mut(), 0, gxclDataType_t::gxclUint8 as RawDataType);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("Barrier", comm, stream, request) }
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
    let counts =
        [Counts { counts: sendcounts, displacements: sdispls }, Counts { counts: recvcounts, displacements: rdispls }];
    let request = || request(Kind::AlltoAllv, sendbuff, recvbuff, 0, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue_variable("AlltoAllv", comm, stream, counts, request) }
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
    let counts = [Counts { counts, displacements: displs }; 2];
    let request = || request(Kind::AllGatherv, sendbuff, recvbuff, 0, datatype);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue_variable("AllGatherv", comm, stream, counts, request) }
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
    let counts = [Counts { counts, displacements: null() }; 2];
    let request =
        || Ok(Request { reduction: reduction(op), ..request(Kind::ReduceScatterv, sendbuff, recvbuff, 0, datatype)? });
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue_variable("ReduceScatterv", comm, stream, counts, request) }
}
