use super::boundary::{Output, call};
use super::shim::wish;
use super::types::gxclResult_t;
use crate::config::{Environment, wants_cuda};
use crate::cuda::{self, Context};
use crate::transport::shm::arena;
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
        arena::allocate(size).map(|start| output.set(start.cast()))
    })
}

/// Frees memory from gxclHostAlloc, which no unfinished call may be using. It does not block. NULL is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclHostFree(ptr: *mut c_void) -> gxclResult_t {
    call("HostFree", || if ptr.is_null() { Ok(()) } else { arena::free(ptr as usize) })
}

/// Allocates device memory where an init by this thread would make a device communicator, and otherwise
/// gxclHostAlloc's. The caller owns *ptr, and frees it with gxclMemFree. It blocks for the allocation alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclMemAlloc(ptr: *mut *mut c_void, size: usize) -> gxclResult_t {
    call("MemAlloc", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("ptr", ptr) }?;
        output.set(std::ptr::null_mut());
        match Context::choose(wish(), wants_cuda(&Environment::PROCESS)?)? {
            Some(context) => context.allocate(size).map(|start| output.set(start as _)),
            None => arena::allocate(size).map(|start| output.set(start.cast())),
        }
    })
}

/// Frees memory from gxclMemAlloc, which no unfinished call may be using. For device memory it waits for the GPU, as
/// cudaFree does. NULL is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclMemFree(ptr: *mut c_void) -> gxclResult_t {
    let free = |address| cuda::memory::free(address).unwrap_or_else(|| arena::free(address));
    call("MemFree", || if ptr.is_null() { Ok(()) } else { free(ptr as usize) })
}
