//! Memory that the library allocates for the program.
#![allow(unsafe_code)]

use crate::backend::DevicePreference;
use crate::backend::cuda::device::{Context, memory};
use crate::config::{Environment, wants_cuda};
use crate::error::Result;
use crate::transport::shm::arena;

/// Allocates zeroed, page-aligned memory that the ranks of this host can map, so that large collectives read it in place.
pub fn host_alloc(bytes: usize) -> Result<*mut u8> {
    arena::allocate(bytes)
}

/// Frees memory from [`host_alloc`]. Any other pointer is refused.
///
/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn host_free(start: *mut u8) -> Result<()> {
    arena::free(start as usize)
}

/// Allocates device memory where an init with this preference would make a device communicator, and else [`host_alloc`]'s.
pub fn device_or_host_alloc(bytes: usize, preference: DevicePreference) -> Result<*mut u8> {
    match Context::choose(preference, wants_cuda(&Environment::of_process())?)? {
        Some(context) => Ok(context.allocate(bytes)? as *mut u8),
        None => host_alloc(bytes),
    }
}

/// Frees memory from [`device_or_host_alloc`]. For device memory it waits for the GPU, as `cudaFree` does.
///
/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn device_or_host_free(start: *mut u8) -> Result<()> {
    memory::free(start as usize).unwrap_or_else(|| arena::free(start as usize))
}
