use super::boundary::{Output, call};
use super::types::*;
use crate::comm::hints::{self, Registered};
use crate::error::ensure;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

/// For gxclCommSuspend.
pub const GXCL_SUSPEND_MEM: c_int = 1;

pub struct gxclWindow;

/// A registered window. It is a number that gxcl checks, not a pointer to follow.
pub type gxclWindow_t = *mut gxclWindow;

/// Lets RDMA send from a buffer without a copy. It must stay mapped until gxclCommDeregister or the communicator's end.
/// *handle is NULL for an empty buffer. It does not block: the pages are locked at the first such send.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommRegister(
    comm: gxclComm_t,
    buff: *mut c_void,
    size: usize,
    handle: *mut *mut c_void,
) -> gxclResult_t {
    call("CommRegister", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let (output, comm) = (convert(comm, || unsafe { Output::new("handle", handle) })?, super::types::handle(comm));
        output.set(null_mut());
        if buff.is_null() || size == 0 {
            return comm.control().map(drop);
        }
        hints::register(comm, Registered::Buffer, buff as usize, size).map(|token| output.set(token as _))
    })
}

/// Ends a registration, also on a communicator that has failed. A NULL handle is accepted. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommDeregister(comm: gxclComm_t, handle: *mut c_void) -> gxclResult_t {
    call("CommDeregister", || hints::deregister(super::types::handle(comm), Registered::Buffer, handle as usize))
}

/// As gxclCommRegister, for a buffer that is not empty. The flags are ignored, and it does not wait for other ranks.
/// The buffer stays the caller's. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommWindowRegister(
    comm: gxclComm_t,
    buff: *mut c_void,
    size: usize,
    win: *mut gxclWindow_t,
    winFlags: c_int,
) -> gxclResult_t {
    let _ = winFlags;
    call("CommWindowRegister", || {
        let output = convert(comm, || {
            // SAFETY: the caller's pointer is NULL or valid.
            let output = unsafe { Output::new("win", win) }?;
            output.set(null_mut());
            ensure!(!buff.is_null() && size > 0, InvalidArgument, "the window's buffer is NULL or empty");
            Ok(output)
        })?;
        hints::register(handle(comm), Registered::Window, buff as usize, size).map(|token| output.set(token as _))
    })
}

/// As gxclCommDeregister, for a window. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommWindowDeregister(comm: gxclComm_t, win: gxclWindow_t) -> gxclResult_t {
    call("CommWindowDeregister", || hints::deregister(handle(comm), Registered::Window, win as usize))
}

/// Stores the address of a window's buffer. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclWinGetUserPtr(
    comm: gxclComm_t,
    win: gxclWindow_t,
    outUserPtr: *mut *mut c_void,
) -> gxclResult_t {
    call("WinGetUserPtr", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = convert(comm, || unsafe { Output::new("outUserPtr", outUserPtr) })?;
        hints::address_of_window(handle(comm), win as usize).map(|address| output.set(address as _))
    })
}

/// With GXCL_SUSPEND_MEM among the flags, makes this rank refuse calls that communicate, until gxclCommResume. NCCL
/// frees GPU memory here; gxcl holds little, and keeps it. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommSuspend(comm: gxclComm_t, flags: c_int) -> gxclResult_t {
    call("CommSuspend", || match flags & GXCL_SUSPEND_MEM {
        0 => handle(comm).control().map(drop),
        _ => hints::set_suspended(handle(comm), true),
    })
}

/// Ends a suspension. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommResume(comm: gxclComm_t) -> gxclResult_t {
    call("CommResume", || hints::set_suspended(handle(comm), false))
}
