//! The memory that a rank's peers write when the kernels work together. This is the `Scratch` of `kernels/layout.cuh`.
//!
//! Only this memory is shared, and never a caller's buffer. So any allocator works, and a capture needs no registration.
//! It is in the rank's own GPU where the peers can write there, and otherwise in the host's shared segment.

use super::driver::{Driver, DriverError, output_of};
use crate::backend::cuda::commands::TRANSFER_BUFFER_BYTES;
use crate::backend::stream::Stream;
use crate::schedule::cost_model::TILE_BUFFER_BYTES;
use crate::sys::Mapping;
use crate::transport::shm::GPU_SCRATCH_BYTES;
use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CUipcMem_flags, CUipcMemHandle};
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The headers and the lines come first, and must start as zeros.
const CLEARED_BYTES: usize = 2_689_024;
const BYTES_PER_CHANNEL: usize = 3 * TILE_BUFFER_BYTES;

/// The most channels that fit in host memory. A few blocks are enough to fill PCIe.
pub const MAX_HOST_SCRATCH_CHANNELS: usize =
    (GPU_SCRATCH_BYTES - CLEARED_BYTES - TRANSFER_BUFFER_BYTES) / BYTES_PER_CHANNEL;

/// A `CUipcMemHandle`, with which another process opens an allocation.
pub type IpcHandle = [u8; 64];

/// Scratch memory in this rank's GPU. It is never freed.
pub struct DeviceScratch {
    pub address: u64,
    pub ipc_handle: IpcHandle,
    pub bytes: usize,
}

impl DeviceScratch {
    /// Allocates in the current context.
    pub fn allocate(driver: &Driver, channels: usize) -> Result<Self, DriverError> {
        // The size is rounded up to 2 MiB, since the driver exports a smaller block together with its neighbours.
        let bytes = (CLEARED_BYTES + TRANSFER_BUFFER_BYTES + channels * BYTES_PER_CHANNEL).next_multiple_of(2 << 20);
        // SAFETY: the only pointer is to the output.
        let address = unsafe { output_of(|address| driver.cuMemAlloc_v2(address, bytes)) }?;
        // SAFETY: the address is an allocation's, and the pointer is to the output.
        let ipc_handle = match unsafe { output_of(|handle| driver.cuIpcGetMemHandle(handle, address)) } {
            Ok(handle) => handle.reserved.map(|byte| byte as u8),
            // Ranks of this process need no handle, and the others find out when they try to open this one.
            Err(_) => [0; 64],
        };
        Ok(Self { address, ipc_handle, bytes })
    }

    /// Enqueues the zeroing that readies the memory for a communicator.
    pub fn clear(&self, driver: &Driver, stream: Stream) -> Result<(), DriverError> {
        // SAFETY: the allocation is never freed, and is longer than this.
        unsafe { driver.cuMemsetD8Async(self.address, 0, CLEARED_BYTES, stream.raw()) }
    }
}

/// Says which members of a group may still write to the scratch memory of the others.
///
/// A kernel writes to its peers without asking whether they are still there. So a rank's scratch memory can go to another
/// communicator only when every member has said that its last kernel has ended.
pub struct ScratchUsers {
    /// A page of the shared segment, with a byte for each local rank.
    flags: Mapping,
    local_ranks: Range<usize>,
    own_local_rank: usize,
}

impl ScratchUsers {
    pub fn new(flags: Mapping, local_ranks: Range<usize>, own_local_rank: usize) -> Self {
        Self { flags, local_ranks, own_local_rank }
    }

    fn has_left(&self, local_rank: usize) -> &AtomicU8 {
        // SAFETY: the byte lies in the mapping, and all ranks access it atomically.
        unsafe { AtomicU8::from_ptr(self.flags.view_mut().slice(local_rank, 1).as_mut_ptr()) }
    }

    pub fn leave(&self) {
        self.has_left(self.own_local_rank).store(1, Release);
    }

    pub fn have_all_left(&self) -> bool {
        self.local_ranks.clone().all(|local_rank| self.has_left(local_rank).load(Acquire) != 0)
    }
}

/// Scratch memory of peers that this context can reach. Dropping it makes no CUDA call, and leaves the memory mapped.
pub struct OpenScratch {
    /// The GPU's address for it.
    pub address: u64,
    /// Set if it is host memory. Otherwise it is the GPU memory of another process.
    registered: Option<std::mem::ManuallyDrop<Mapping>>,
}

impl OpenScratch {
    /// Maps the scratch memory of a rank in another process into the current context.
    pub fn import(driver: &Driver, handle: IpcHandle) -> Result<Self, DriverError> {
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver checks the handle, and the only pointer is to the output.
        let address = unsafe { output_of(|address| driver.cuIpcOpenMemHandle_v2(address, handle, flags)) }?;
        Ok(Self { address, registered: None })
    }

    /// Pins host memory, and maps it into the current context.
    pub fn register(driver: &Driver, memory: Mapping) -> Result<Self, DriverError> {
        let start = memory.view_mut().as_mut_ptr().cast();
        // SAFETY: the memory stays mapped until `close` has unregistered it.
        unsafe { driver.cuMemHostRegister_v2(start, memory.view().len(), CU_MEMHOSTREGISTER_DEVICEMAP) }?;
        let mut scratch = Self { address: 0, registered: Some(std::mem::ManuallyDrop::new(memory)) };
        // SAFETY: the memory has just been registered, and the other pointer is to the output.
        match unsafe { output_of(|address| driver.cuMemHostGetDevicePointer_v2(address, start, 0)) } {
            Ok(address) => scratch.address = address,
            Err(failure) => {
                // SAFETY: it was registered in this context, and no kernel knows of it.
                unsafe { scratch.close(driver) };
                return Err(failure);
            }
        }
        Ok(scratch)
    }

    /// # Safety
    /// The context that opened the memory must be current, and no kernel may use the memory again.
    pub unsafe fn close(self, driver: &Driver) {
        let Some(memory) = self.registered else {
            // SAFETY: the address came from `import`, and the caller vouches that it is not in use.
            let _ = unsafe { driver.cuIpcCloseMemHandle(self.address) };
            return;
        };
        // SAFETY: the memory is registered, and the caller vouches that it is not in use.
        if unsafe { driver.cuMemHostUnregister(memory.view_mut().as_mut_ptr().cast()) }.is_ok() {
            drop(std::mem::ManuallyDrop::into_inner(memory));
        }
    }
}
