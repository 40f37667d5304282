//! Where a caller's buffer lives, and device memory for callers.

use super::driver::fetch;
use super::{Context, Driver, Stream};
use crate::error::{Result, ensure};
use crate::sys::process::PerProcess;
use crate::sys::{self, View, lock};
use cudarc::driver::sys::CUmemorytype::*;
use cudarc::driver::sys::CUpointer_attribute::*;
use std::collections::BTreeMap;
use std::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residence {
    /// Managed memory too.
    Device,
    /// With the GPU's address for it, or 0.
    Pinned(usize),
    Pageable,
}

/// What the driver knows of an address. It gives zeros for one that it does not know.
#[derive(Default)]
struct Attributes {
    memory_type: u32,
    is_managed: u32,
    device_address: u64,
}

impl Attributes {
    fn of(driver: &Driver, address: usize) -> Result<Self> {
        let mut it = Self::default();
        let mut names =
            [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_POINTER];
        let mut places =
            [(&raw mut it.memory_type).cast(), (&raw mut it.is_managed).cast(), (&raw mut it.device_address).cast()];
        // SAFETY: each place has the size of its attribute.
        unsafe { driver.cuPointerGetAttributes(3, names.as_mut_ptr(), places.as_mut_ptr(), address as u64) }?;
        Ok(it)
    }
}

impl Driver {
    /// Whether the CPU cannot touch the buffer.
    pub fn owns(&self, buffer: View) -> bool {
        let is_device = |it: Attributes| it.memory_type == CU_MEMORYTYPE_DEVICE as u32 && it.is_managed == 0;
        !buffer.is_empty() && Attributes::of(self, buffer.address()).is_ok_and(is_device)
    }
}

static ALLOCATIONS: PerProcess<Mutex<BTreeMap<usize, Context>>> = PerProcess::new();

impl Context {
    /// The context must be current.
    pub fn locate(self, buffer: View, is_captured: bool) -> Result<Residence> {
        let (address, ordinal) = (buffer.address(), self.ordinal);
        let Attributes { memory_type, is_managed, device_address } = Attributes::of(self.driver, address)?;
        if memory_type == CU_MEMORYTYPE_HOST as u32 && is_managed == 0 {
            return Ok(Residence::Pinned(device_address as usize));
        } else if memory_type == 0 && sys::is_readable(address) {
            return Ok(Residence::Pageable);
        }
        // What a graph allocates exists only while that runs.
        ensure!(
            device_address != 0 || is_captured,
            InvalidArgument,
            "the buffer at {address:#x} is neither host memory nor memory that GPU {ordinal} can reach; check its device, and \
             that it has not been freed"
        );
        Ok(Residence::Device)
    }

    pub fn allocate(self, bytes: usize) -> Result<usize> {
        let _entered = self.enter_relaxed()?;
        // SAFETY: the result is a local.
        let address = fetch(|address| unsafe { self.driver.cuMemAlloc_v2(address, bytes.max(1)) })? as usize;
        lock(ALLOCATIONS.get()).insert(address, self);
        Ok(address)
    }

    /// # Safety
    /// `to` must be device memory with room for the bytes.
    pub unsafe fn upload(self, to: usize, bytes: &[u8]) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the conditions are ours.
        unsafe { self.driver.cuMemcpyHtoD_v2(to as u64, bytes.as_ptr().cast(), bytes.len()) }?;
        self.synchronize(Stream(0))
    }

    pub fn download(self, bytes: &mut [u8], from: usize) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the slice has room, and the driver checks the other side.
        Ok(unsafe { self.driver.cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), from as u64, bytes.len()) }?)
    }

    pub fn synchronize(self, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is the caller's.
        Ok(unsafe { self.driver.cuStreamSynchronize(stream.raw()) }?)
    }
}

/// `None` unless the address is from [`Context::allocate`]. It waits for the device.
pub fn free(address: usize) -> Option<Result<()>> {
    let context = lock(ALLOCATIONS.get()).remove(&address)?;
    // SAFETY: the memory was allocated in this context.
    Some(context.enter_relaxed().and_then(|_entered| Ok(unsafe { context.driver.cuMemFree_v2(address as u64) }?)))
}
