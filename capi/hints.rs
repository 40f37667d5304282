//! Registering buffers, and suspending a communicator.

use super::boundary::{Output, call};
use super::types::*;
use crate::error::{Result, ensure};
use crate::raw::Registration;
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
        let output = check_arguments(comm, || unsafe { Output::new("handle", handle) })?;
        let comm = super::types::handle(comm);
        output.set(null_mut());
        if buff.is_null() || size == 0 {
            return comm.rank().map(drop);
        }
        // SAFETY: the caller keeps the buffer mapped while it is registered.
        let token = unsafe { comm.register_memory(Registration::Buffer, buff as usize, size) }?;
        output.set(token as _);
        Ok(())
    })
}

/// Ends a registration, also on a communicator that has failed. A NULL handle is accepted. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommDeregister(comm: gxclComm_t, handle: *mut c_void) -> gxclResult_t {
    call("CommDeregister", || super::types::handle(comm).deregister_memory(Registration::Buffer, handle as usize))
}

/// A program that gets a window on a GPU goes on to one-sided and device-side calls, which gxcl lacks.
fn has_windows(comm: gxclComm_t) -> Result<bool> {
    Ok(handle(comm).cuda_device()?.is_none())
}

/// As gxclCommRegister, for a buffer that is not empty. The flags are ignored, and it does not wait for other ranks.
/// The buffer stays the caller's. On a device communicator it registers nothing and stores NULL, as NCCL does where it
/// has no symmetric memory. It does not block.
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
        let output = check_arguments(comm, || {
            // SAFETY: the caller's pointer is NULL or valid.
            let output = unsafe { Output::new("win", win) }?;
            output.set(null_mut());
            ensure!(!buff.is_null() && size > 0, InvalidArgument, "the window's buffer is NULL or empty");
            Ok(output)
        })?;
        if !has_windows(comm)? {
            return Ok(());
        }
        // SAFETY: the caller keeps the buffer mapped while it is registered.
        let token = unsafe { handle(comm).register_memory(Registration::Window, buff as usize, size) }?;
        output.set(token as _);
        Ok(())
    })
}

/// As gxclCommDeregister, for a window. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommWindowDeregister(comm: gxclComm_t, win: gxclWindow_t) -> gxclResult_t {
    call("CommWindowDeregister", || handle(comm).deregister_memory(Registration::Window, win as usize))
}

/// Stores the address of a window's buffer, or NULL on a device communicator. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclWinGetUserPtr(
    comm: gxclComm_t,
    win: gxclWindow_t,
    outUserPtr: *mut *mut c_void,
) -> gxclResult_t {
    call("WinGetUserPtr", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { Output::new("outUserPtr", outUserPtr) })?;
        let address = if has_windows(comm)? { handle(comm).address_of_window(win as usize)? } else { 0 };
        output.set(address as _);
        Ok(())
    })
}

/// With GXCL_SUSPEND_MEM among the flags, makes this rank refuse calls that communicate, until gxclCommResume. NCCL
/// frees GPU memory here; gxcl holds little, and keeps it. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommSuspend(comm: gxclComm_t, flags: c_int) -> gxclResult_t {
    call("CommSuspend", || match flags & GXCL_SUSPEND_MEM {
        0 => handle(comm).rank().map(drop),
        _ => handle(comm).set_suspended(true),
    })
}

/// Ends a suspension. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommResume(comm: gxclComm_t) -> gxclResult_t {
    call("CommResume", || handle(comm).set_suspended(false))
}
