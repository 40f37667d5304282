//! The device memory that a rank's peers write during collectives over peer memory.
//!
//! Only this memory is exported, and never a caller's buffer. So any allocator works, and a capture needs no
//! registration.

use super::driver::{Driver, DriverError, output_of};
use crate::backend::cuda::commands::{MAX_CHANNELS, MAX_PEER_RANKS, PEER_REGION_BYTES};
use crate::backend::stream::Stream;
use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle};

/// A `CUipcMemHandle`, with which another process opens an allocation.
pub type IpcHandle = [u8; 64];

/// The kernel's `PeerScratch`. It is never freed.
pub struct PeerScratch {
    address: u64,
    ipc_handle: IpcHandle,
}

impl PeerScratch {
    const FLAG_BYTES: usize = MAX_CHANNELS * MAX_PEER_RANKS * 128;
    /// The size is rounded up to 2 MiB, since the driver exports a smaller block together with its neighbours.
    pub const BYTES: usize = (Self::FLAG_BYTES + MAX_CHANNELS * 2 * PEER_REGION_BYTES).next_multiple_of(2 << 20);

    /// Allocates in the current context.
    pub fn allocate(driver: &Driver) -> Result<Self, DriverError> {
        // SAFETY: the only pointer is to the output.
        let address = unsafe { output_of(|address| driver.cuMemAlloc_v2(address, Self::BYTES)) }?;
        // SAFETY: the address is an allocation's, and the pointer is to the output.
        let ipc_handle = match unsafe { output_of(|handle| driver.cuIpcGetMemHandle(handle, address)) } {
            Ok(handle) => handle.reserved.map(|byte| byte as u8),
            // Ranks of this process need no handle, and the others find out when they try to open this one.
            Err(_) => [0; 64],
        };
        Ok(Self { address, ipc_handle })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn ipc_handle(&self) -> IpcHandle {
        self.ipc_handle
    }

    /// Enqueues the zeroing of the flags, which readies the memory for a communicator.
    pub fn clear_flags(&self, driver: &Driver, stream: Stream) -> Result<(), DriverError> {
        // SAFETY: the allocation is never freed, and starts with the flags.
        unsafe { driver.cuMemsetD8Async(self.address, 0, Self::FLAG_BYTES, stream.raw()) }
    }
}

/// The scratch memory of a rank in another process, mapped into this one. Dropping it makes no CUDA call, and leaves
/// the memory mapped.
pub struct ImportedScratch {
    address: u64,
}

impl ImportedScratch {
    /// Maps the memory into the current context.
    pub fn open(driver: &Driver, handle: IpcHandle) -> Result<Self, DriverError> {
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver checks the handle, and the only pointer is to the output.
        let address = unsafe { output_of(|address| driver.cuIpcOpenMemHandle_v2(address, handle, flags)) }?;
        Ok(Self { address })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// # Safety
    /// The context that opened the memory must be current, and no kernel may use the memory again.
    pub unsafe fn close(self, driver: &Driver) {
        // SAFETY: the address came from `open`, and the caller vouches that it is not in use.
        let _ = unsafe { driver.cuIpcCloseMemHandle(self.address) };
    }
}
