use super::boundary::{Output, call};
use super::types::gxclResult_t;
use crate::transport::shm::arena;
use std::ffi::c_void;

/// Allocates zeroed, page-aligned host memory that the ranks of this host can map read-only, so that large
/// collectives read it in place instead of copying it. It serves any communicator, and ranks may mix it with other
/// memory. A forked child shares it rather than getting a copy. The caller owns *ptr, and frees it with gxclHostFree.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclHostAlloc(ptr: *mut *mut c_void, size: usize) -> gxclResult_t {
    call("HostAlloc", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("ptr", ptr) }?;
        output.set(std::ptr::null_mut());
        arena::allocate(size).map(|start| output.set(start.cast()))
    })
}

/// Frees memory from gxclHostAlloc, which no unfinished call may be using. It does not block. NULL is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclHostFree(ptr: *mut c_void) -> gxclResult_t {
    call("HostFree", || if ptr.is_null() { Ok(()) } else { arena::free(ptr as usize) })
}

/// NCCL's name for memory that suits its collectives. Without a GPU that is gxclHostAlloc's. The caller owns *ptr, and
/// frees it with gxclMemFree. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclMemAlloc(ptr: *mut *mut c_void, size: usize) -> gxclResult_t {
    // SAFETY: the conditions are the same.
    unsafe { gxclHostAlloc(ptr, size) }
}

/// Frees memory from gxclMemAlloc, which no unfinished call may be using. It does not block. NULL is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclMemFree(ptr: *mut c_void) -> gxclResult_t {
    // SAFETY: the conditions are the same.
    unsafe { gxclHostFree(ptr) }
}
