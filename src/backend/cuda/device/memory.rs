//! What kind of memory a caller's buffer is, and device memory that gxcl allocates for callers.

use super::context::Context;
use super::driver::{Driver, output_of};
use crate::backend::stream::Stream;
use crate::error::{Result, ensure};
use crate::sys::process::PerProcess;
use crate::sys::{self, View, lock};
use crate::types::FastMap;
use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::CUpointer_attribute::*;
use std::sync::Mutex;

/// The context of each allocation that [`Context::allocate`] has made, by its address.
static ALLOCATIONS: PerProcess<Mutex<FastMap<usize, Context>>> = PerProcess::new();

/// The kind of memory that a buffer is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    /// Device memory or managed memory, which only the kernel may touch.
    Device,
    /// Pinned host memory. The number is the GPU's address for the buffer, or 0 if the GPU cannot reach it.
    Pinned(usize),
    /// Ordinary host memory.
    Pageable,
}

/// What the driver knows of an address. All fields are zero for an address that it does not know.
#[derive(Default)]
struct PointerAttributes {
    memory_type: u32,
    is_managed: u32,
    device_address: u64,
}

impl PointerAttributes {
    fn of(driver: &Driver, address: usize) -> Result<Self> {
        let mut attributes = Self::default();
        let mut names =
            [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_POINTER];
        let mut outputs = [
            (&raw mut attributes.memory_type).cast(),
            (&raw mut attributes.is_managed).cast(),
            (&raw mut attributes.device_address).cast(),
        ];
        // SAFETY: the driver takes any address, and each output has the size of its attribute.
        unsafe { driver.cuPointerGetAttributes(3, names.as_mut_ptr(), outputs.as_mut_ptr(), address as u64) }?;
        Ok(attributes)
    }

    fn is_device_only(&self) -> bool {
        self.memory_type == CU_MEMORYTYPE_DEVICE as u32 && self.is_managed == 0
    }

    fn is_pinned(&self) -> bool {
        self.memory_type == CU_MEMORYTYPE_HOST as u32 && self.is_managed == 0
    }

    fn is_unknown(&self) -> bool {
        self.memory_type == 0
    }
}

impl Driver {
    /// Returns whether the buffer is in device memory, which the CPU cannot touch.
    pub fn is_device_memory(&self, buffer: View) -> bool {
        !buffer.is_empty()
            && PointerAttributes::of(self, buffer.address()).is_ok_and(|attributes| attributes.is_device_only())
    }
}

impl Context {
    /// Returns the kind of memory that a buffer is in, and fails if neither the CPU nor this GPU can reach it. The
    /// context must be current.
    pub fn memory_kind(self, buffer: View, is_captured: bool) -> Result<MemoryKind> {
        let address = buffer.address();
        let attributes = PointerAttributes::of(self.driver, address)?;
        if attributes.is_pinned() {
            return Ok(MemoryKind::Pinned(attributes.device_address as usize));
        }
        if attributes.is_unknown() && sys::is_readable(address) {
            return Ok(MemoryKind::Pageable);
        }
        // Memory that a graph allocates exists only while the graph runs, so in a capture the driver may not know it.
        ensure!(
            attributes.device_address != 0 || is_captured,
            InvalidArgument,
            "the buffer at {address:#x} is neither host memory nor memory that GPU {} can reach; check its device, and \
             that it has not been freed",
            self.ordinal
        );
        Ok(MemoryKind::Device)
    }

    /// Allocates device memory, and returns its address, which [`free`] takes.
    pub fn allocate(self, bytes: usize) -> Result<usize> {
        let _relaxed = self.enter_relaxed()?;
        // SAFETY: the only pointer is to the output.
        let address = unsafe { output_of(|address| self.driver.cuMemAlloc_v2(address, bytes.max(1))) }? as usize;
        lock(ALLOCATIONS.get()).insert(address, self);
        Ok(address)
    }

    /// Copies bytes to the GPU on the default stream, and waits until they are there.
    ///
    /// # Safety
    /// `to` must be device memory with room for the bytes.
    pub unsafe fn upload(self, to: usize, bytes: &[u8]) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the source is a slice, and the caller vouches for the destination.
        unsafe { self.driver.cuMemcpyHtoD_v2(to as u64, bytes.as_ptr().cast(), bytes.len()) }?;
        self.synchronize(Stream::default())
    }

    /// Fills `bytes` from device memory on the default stream, and waits until they are here.
    pub fn download(self, bytes: &mut [u8], from: usize) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the destination is a slice, and the driver checks the source, which is only read.
        Ok(unsafe { self.driver.cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), from as u64, bytes.len()) }?)
    }

    /// # Safety
    /// `address` must be an allocation in this context that has not been freed.
    unsafe fn deallocate(self, address: usize) -> Result<()> {
        let _relaxed = self.enter_relaxed()?;
        // SAFETY: the caller vouches for the address.
        Ok(unsafe { self.driver.cuMemFree_v2(address as u64) }?)
    }
}

/// Frees memory from [`Context::allocate`], which waits for the device. Returns `None` for any other address.
pub fn free(address: usize) -> Option<Result<()>> {
    let context = lock(ALLOCATIONS.get()).remove(&address)?;
    // SAFETY: the table holds only live allocations, each with its context.
    Some(unsafe { context.deallocate(address) })
}
