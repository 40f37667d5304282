//! What a rank knows and holds of its GPU before it joins a communicator.

use super::device::{Context, DevicePreference, Driver, Gpu, ResourceGuard};
use crate::backend::host_memory::{DevicePointers, HostMemoryCheck};
use crate::backend::stream::Stream;
use crate::bootstrap::Join;
use crate::config::Settings;
use crate::error::Result;
use crate::sys::View;
use std::sync::Arc;

impl DevicePointers for Driver {
    fn is_device_memory(&self, buffer: View) -> bool {
        Driver::is_device_memory(self, buffer)
    }
}

/// The default is a host rank that never looks at its pointers.
#[derive(Default)]
pub struct DeviceInit {
    /// Set for a device communicator. It is allocated before the rendezvous, since allocating can wait for the GPU.
    pub(super) resources: Option<Arc<ResourceGuard>>,
    pub host_memory: HostMemoryCheck,
}

impl DeviceInit {
    pub fn choose(preference: DevicePreference, ranks: usize, settings: &Settings) -> Result<Self> {
        match Context::choose(preference, settings.wants_cuda)? {
            Some(context) => Self::on(context, ranks, settings),
            None if preference == DevicePreference::Host => Ok(Self::default()),
            None => Ok(Self::on_host()),
        }
    }

    /// A host rank that refuses device pointers, if the process has loaded CUDA.
    pub fn on_host() -> Self {
        let driver = Driver::if_loaded().map(|driver| driver as &dyn DevicePointers);
        Self { resources: None, host_memory: HostMemoryCheck(driver) }
    }

    fn on(context: Context, ranks: usize, settings: &Settings) -> Result<Self> {
        let resources = ResourceGuard::new(Gpu::of(context)?, ranks, settings)?;
        Ok(Self { resources: Some(resources), host_memory: HostMemoryCheck::default() })
    }

    pub fn device(&self) -> Option<Device> {
        self.resources.as_ref().map(|resources| Device { gpu: resources.gpu, bytes: resources.device_bytes() })
    }

    pub(in crate::backend) fn describe_to_peers(&self, join: &mut Join) {
        if let Some(resources) = &self.resources {
            join.gpu = resources.gpu_info().encode();
        }
    }
}

/// The GPU of a device communicator.
#[derive(Clone, Copy)]
pub struct Device {
    gpu: &'static Gpu,
    /// The GPU memory that the communicator takes.
    pub bytes: usize,
}

impl Device {
    pub fn ordinal(self) -> i32 {
        self.gpu.context.ordinal
    }

    /// Prepares a communicator of at most `ranks` ranks on the same GPU.
    pub fn init_child(self, ranks: usize, settings: &Settings) -> Result<DeviceInit> {
        DeviceInit::on(self.gpu.context, ranks, settings)
    }

    /// Records a caller's `cudaEvent_t` on a stream.
    pub fn record_event(self, event: usize, stream: Stream) -> Result<()> {
        self.gpu.context.record_event(event, stream)
    }

    /// Returns the address of fresh device memory.
    pub fn allocate(self, bytes: usize) -> Result<usize> {
        self.gpu.context.allocate(bytes)
    }

    /// Copies to device memory on the default stream, and waits for that.
    ///
    /// # Safety
    /// `to` must be device memory with room for the bytes.
    #[allow(unsafe_code)]
    pub unsafe fn upload(self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller has checked the destination.
        unsafe { self.gpu.context.upload(to, bytes) }
    }

    /// Copies from device memory on the default stream, and waits for that.
    pub fn download(self, bytes: &mut [u8], from: usize) -> Result<()> {
        self.gpu.context.download(bytes, from)
    }

    pub fn synchronize(self, stream: Stream) -> Result<()> {
        self.gpu.context.synchronize(stream)
    }

    /// Unmaps the memory of peers that no communicator needs any more.
    pub fn release_unused_memory(self) {
        self.gpu.close_unused_imports();
    }
}
