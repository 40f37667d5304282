use super::boundary::groupable;
use super::types::*;
use crate::comm::calls::{self, When};
use crate::comm::request::{Direction, TransferRequest};
use crate::cuda::Stream;
use std::ffi::{c_int, c_void};

/// The peer of gxclRecvTagged that matches every sender.
pub const GXCL_ANY_SOURCE: c_int = -1;

/// A buffer, its count and its type.
type Message = (*const c_void, usize, RawDataType);

/// The pointers must be NULL, or valid until the call is complete.
unsafe fn issue(
    name: &'static str,
    direction: Direction,
    message: Message,
    tag: u64,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let (buffer, count, datatype) = message;
    groupable(name, || {
        let element = convert(comm, || element(datatype))?;
        let request = TransferRequest { direction, buffer: buffer.cast(), count, element, tag };
        // SAFETY: the conditions are ours.
        unsafe { calls::transfer(handle(comm), &request, Stream(stream as usize), When::GroupEnd) }
    })
}

/// Sends count elements to peer, whose receive must name the same number of bytes. It may block until that receive; but
/// one unreceived send of up to 64 KiB to each peer never does. Sends and receives that depend on each other belong in
/// a group, as does a send to oneself. It borrows the buffer until it is complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclSend(
    sendbuff: *const c_void,
    count: usize,
    datatype: RawDataType,
    peer: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    unsafe { issue("Send", Direction::To(peer), (sendbuff, count, datatype), 0, comm, stream) }
}

/// Blocks until it has received the next message with tag 0 from peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclRecv(
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    peer: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let direction = Direction::From(Some(peer), std::ptr::null_mut());
    // SAFETY: the caller's pointer is NULL or valid.
    unsafe { issue("Recv", direction, (recvbuff, count, datatype), 0, comm, stream) }
}

/// gxclSend with a tag; its own is 0. Messages with one tag, from one rank to another, keep their order. It borrows the
/// buffer, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclSendTagged(
    sendbuff: *const c_void,
    count: usize,
    datatype: RawDataType,
    peer: c_int,
    tag: u64,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    unsafe { issue("SendTagged", Direction::To(peer), (sendbuff, count, datatype), tag, comm, stream) }
}

/// Blocks until it has received the next message with this tag from peer, which may be GXCL_ANY_SOURCE. Unless source
/// is NULL, it holds the sender's rank when the call is complete, and must be host memory that stays valid until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclRecvTagged(
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    peer: c_int,
    tag: u64,
    source: *mut c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
) -> gxclResult_t {
    let direction = Direction::From((peer != GXCL_ANY_SOURCE).then_some(peer), source);
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { issue("RecvTagged", direction, (recvbuff, count, datatype), tag, comm, stream) }
}
