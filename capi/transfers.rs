//! Sends and receives.

use super::boundary::groupable;
use super::types::*;
use crate::raw::{ReceiveArgs, SendArgs, Stream};
use std::ffi::{c_int, c_void};

/// The peer of gxclRecvTagged that matches every sender.
pub const GXCL_ANY_SOURCE: c_int = -1;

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
    groupable("Send", |group| {
        let element = check_arguments(comm, || element(datatype))?;
        let args = SendArgs { buffer: sendbuff.cast(), count, element, to: peer, tag: 0 };
        // SAFETY: the caller's pointer is NULL or valid.
        unsafe { handle(comm).send(args, Stream(stream as usize), group) }
    })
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
    groupable("Recv", |group| {
        let element = check_arguments(comm, || element(datatype))?;
        let args = ReceiveArgs {
            buffer: recvbuff.cast(),
            count,
            element,
            from: Some(peer),
            tag: 0,
            source: std::ptr::null_mut(),
        };
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe { handle(comm).receive(args, Stream(stream as usize), group) }
    })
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
    groupable("SendTagged", |group| {
        let element = check_arguments(comm, || element(datatype))?;
        let args = SendArgs { buffer: sendbuff.cast(), count, element, to: peer, tag };
        // SAFETY: the caller's pointer is NULL or valid.
        unsafe { handle(comm).send(args, Stream(stream as usize), group) }
    })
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
    let from = (peer != GXCL_ANY_SOURCE).then_some(peer);
    groupable("RecvTagged", |group| {
        let element = check_arguments(comm, || element(datatype))?;
        let args = ReceiveArgs { buffer: recvbuff.cast(), count, element, from, tag, source };
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe { handle(comm).receive(args, Stream(stream as usize), group) }
    })
}
