//! Memory that gxcl allocates for the program.

use super::boundary::{Output, call};
use super::shim::preference;
use super::types::gxclResult_t;
use crate::raw;
use std::ffi::c_void;

/// Allocates zeroed, page-aligned host memory that the ranks of this host can map read-only, so that large collectives
/// read it in place instead of copying it. It serves any communicator, and ranks may mix it with other memory. A forked
/// child shares it rather than getting a copy. The caller owns *ptr, and frees it with gxclHostFree. It blocks for the
/// allocation alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclHostAlloc(ptr: *mut *mut c_void, size: usize) -> gxclResult_t {
    call("HostAlloc", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("ptr", ptr) }?;
        output.set(std::ptr::null_mut());
        let start = raw::host_alloc(size)?;
        output.set(start.cast());
        Ok(())
    })
}

/// Frees memory from gxclHostAlloc, which no unfinished call may be using. It does not block. NULL is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclHostFree(ptr: *mut c_void) -> gxclResult_t {
    // SAFETY: the caller has done with the memory.
    call("HostFree", || if ptr.is_null() { Ok(()) } else { unsafe { raw::host_free(ptr.cast()) } })
}

/// Allocates device memory where an init by this thread would make a device communicator, and otherwise
/// gxclHostAlloc's. The caller owns *ptr, and frees it with gxclMemFree. It blocks for the allocation alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclMemAlloc(ptr: *mut *mut c_void, size: usize) -> gxclResult_t {
    call("MemAlloc", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("ptr", ptr) }?;
        output.set(std::ptr::null_mut());
        let start = raw::device_or_host_alloc(size, preference())?;
        output.set(start.cast());
        Ok(())
    })
}

/// Frees memory from gxclMemAlloc, which no unfinished call may be using. For device memory it waits for the GPU, as
/// cudaFree does. NULL is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclMemFree(ptr: *mut c_void) -> gxclResult_t {
    // SAFETY: the caller has done with the memory.
    call("MemFree", || if ptr.is_null() { Ok(()) } else { unsafe { raw::device_or_host_free(ptr.cast()) } })
}
