//! What a rank knows and holds of its GPU before it joins a communicator.

use super::device::{Context, DevicePreference, Driver, Gpu, ResourceGuard};
use crate::backend::host_memory::{DevicePointers, HostMemoryCheck};
use crate::backend::stream::Stream;
use crate::bootstrap::Join;
use crate::config::Settings;
use crate::error::{Result, panicked};
use crate::sys::View;
use crate::sys::thread::Thread;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

impl DevicePointers for Driver {
    fn is_device_memory(&self, buffer: View) -> bool {
        Driver::is_device_memory(self, buffer)
    }
}

/// The default is a host rank that never looks at its pointers.
#[derive(Default)]
pub struct DeviceInit {
    device: Option<Device>,
    /// They are allocated before the rendezvous, since allocating can wait for the GPU.
    resources: Arc<OnceLock<Result<Arc<ResourceGuard>>>>,
    pub host_memory: HostMemoryCheck,
}

impl DeviceInit {
    /// Unless the caller `may_block`, the GPU is set up on another thread.
    pub fn choose(preference: DevicePreference, ranks: usize, settings: &Settings, may_block: bool) -> Result<Self> {
        match Context::choose(preference, settings.wants_cuda)? {
            Some(context) => Device { context }.prepare_init(ranks, settings, may_block),
            None if preference == DevicePreference::Host => Ok(Self::default()),
            None => Ok(Self::on_host()),
        }
    }

    /// A host rank that refuses device pointers, if the process has loaded CUDA.
    pub fn on_host() -> Self {
        let driver = Driver::if_loaded().map(|driver| driver as &dyn DevicePointers);
        Self { host_memory: HostMemoryCheck(driver), ..Self::default() }
    }

    pub fn device(&self) -> Option<Device> {
        self.device
    }

    /// Returns the resources of a device communicator, once [`Self::describe_to_peers`] has returned true.
    pub(super) fn resources(&self) -> Option<Arc<ResourceGuard>> {
        self.resources.get()?.clone().ok()
    }

    /// Returns false while the GPU is still being set up.
    pub(in crate::backend) fn describe_to_peers(&self, join: &mut Join) -> Result<bool> {
        if self.device.is_none() || !join.gpu.is_empty() {
            return Ok(true);
        }
        let Some(resources) = self.resources.get() else { return Ok(false) };
        join.gpu = resources.clone()?.gpu_info().encode();
        Ok(true)
    }
}

/// The GPU of a device communicator.
#[derive(Clone, Copy)]
pub struct Device {
    context: Context,
}

impl Device {
    pub fn ordinal(self) -> i32 {
        self.context.ordinal
    }

    /// Prepares a communicator of at most `ranks` ranks on this GPU. Unless the caller `may_block`, another thread does.
    pub fn prepare_init(self, ranks: usize, settings: &Settings, may_block: bool) -> Result<DeviceInit> {
        let init = DeviceInit { device: Some(self), ..DeviceInit::default() };
        let settings = settings.clone();
        let allocate = move || ResourceGuard::new(Gpu::of(self.context)?, ranks, &settings);
        if may_block {
            let _ = init.resources.set(Ok(allocate()?));
            return Ok(init);
        }
        let resources = init.resources.clone();
        let thread = Thread::spawn(c"gxcl-gpu-init", move || {
            let _ = resources.set(catch_unwind(AssertUnwindSafe(allocate)).unwrap_or_else(|_| Err(panicked())));
        })?;
        thread.detach();
        Ok(init)
    }

    /// Records a caller's `cudaEvent_t` on a stream.
    pub fn record_event(self, event: usize, stream: Stream) -> Result<()> {
        self.context.record_event(event, stream)
    }

    /// Returns the address of fresh device memory.
    pub fn allocate(self, bytes: usize) -> Result<usize> {
        self.context.allocate(bytes)
    }

    /// Copies to device memory on the default stream, and waits for that.
    ///
    /// # Safety
    /// `to` must be device memory with room for the bytes.
    #[allow(unsafe_code)]
    pub unsafe fn upload(self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller has checked the destination.
        unsafe { self.context.upload(to, bytes) }
    }

    /// Copies from device memory on the default stream, and waits for that.
    pub fn download(self, bytes: &mut [u8], from: usize) -> Result<()> {
        self.context.download(bytes, from)
    }

    pub fn synchronize(self, stream: Stream) -> Result<()> {
        self.context.synchronize(stream)
    }

    /// Unmaps the scratch memory of peers that no communicator needs any more.
    pub fn release_unused_memory(self) {
        ResourceGuard::release_peer_memory(self.context);
    }
}
