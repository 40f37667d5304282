//! What the communicators of one CUDA context share: the kernels, and a pool of resources.
//!
//! Freeing device memory waits for every kernel on the device. So what an ended communicator had is kept for the next.

use super::context::Context;
use super::driver::DriverError;
use super::gpu_info::max_blocks;
use super::kernel::Kernels;
use super::resources::DeviceResources;
use super::scratch::{DeviceScratch, ScratchUsers};
use crate::backend::stream::Stream;
use crate::error::{Result, ensure};
use crate::sys::process::PerProcess;
use crate::sys::{self, lock};
use cudarc::driver::sys::CUdevice_attribute::*;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

static GPUS: PerProcess<Mutex<Vec<&'static Gpu>>> = PerProcess::new();

struct SpareScratch {
    scratch: DeviceScratch,
    /// Set if peers have opened it.
    users: Option<Arc<ScratchUsers>>,
}

/// There is one of these for each context that gxcl has used, and it lasts as long as the process.
pub struct Gpu {
    pub context: Context,
    context_id: u64,
    pub(super) uuid: [u8; 16],
    /// A random number that is the same for all GPUs of a process, and tells its ranks from those of other processes.
    pub(super) process_id: [u8; 16],
    pub(super) multiprocessors: usize,
    pub(super) kernels: Kernels,
    spare_resources: Mutex<Vec<DeviceResources>>,
    spare_scratch: Mutex<Vec<SpareScratch>>,
    /// True once scratch memory in this GPU has failed its test. It is not offered again.
    pub has_failed_peer_probe: AtomicBool,
}

impl Gpu {
    /// Returns the `Gpu` of a context. The first use of a context loads the kernels, which may wait for the device.
    pub fn of(context: Context) -> Result<&'static Self> {
        let _relaxed = context.enter_relaxed()?;
        let context_id = context.id()?;
        let mut gpus = lock(GPUS.get());
        if let Some(gpu) = gpus.iter().find(|gpu| gpu.context_id == context_id) {
            return Ok(gpu);
        }
        let major = context.device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        ensure!(
            major >= 7,
            Cuda,
            "GPU {} has compute capability {major}, and gxcl needs 7; set GXCL_DEVICE=host for host buffers",
            context.ordinal
        );
        let process_id = match gpus.first() {
            Some(first) => first.process_id,
            None => sys::random()?,
        };
        let multiprocessors = match context.green_multiprocessors() {
            Some(count) => count,
            None => context.device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        };
        let gpu = Box::leak(Box::new(Self {
            context,
            context_id,
            kernels: Kernels::load(context)?,
            uuid: context.device_uuid()?,
            process_id,
            multiprocessors,
            spare_resources: Mutex::default(),
            spare_scratch: Mutex::default(),
            has_failed_peer_probe: AtomicBool::new(false),
        }));
        gpus.push(gpu);
        Ok(gpu)
    }

    /// Returns spare resources, or else allocates some. The context must be current, in the relaxed capture mode.
    pub(super) fn take_resources(&self) -> Result<DeviceResources> {
        let mut idle = self.take_idle_resources();
        let spare = idle.pop();
        lock(&self.spare_resources).append(&mut idle);
        match spare {
            Some(resources) => Ok(resources),
            None => DeviceResources::new(self.context.driver),
        }
    }

    /// Returns spare scratch memory, or else allocates some, and clears it on `stream`. The context must be
    /// current, in the relaxed capture mode.
    pub(super) fn take_scratch(&self, stream: Stream) -> Result<DeviceScratch, DriverError> {
        let is_unused = |spare: &mut SpareScratch| spare.users.as_ref().is_none_or(|users| users.have_all_left());
        let spare = lock(&self.spare_scratch).extract_if(.., is_unused).next();
        let scratch = match spare {
            Some(spare) => spare.scratch,
            None => DeviceScratch::allocate(self.context.driver, max_blocks(self.multiprocessors, 1))?,
        };
        scratch.clear(self.context.driver, stream)?;
        Ok(scratch)
    }

    /// Keeps the resources of an ended communicator, whose last kernel may still be running. It makes no CUDA call.
    pub(super) fn return_resources(&self, resources: DeviceResources) {
        lock(&self.spare_resources).push(resources);
    }

    /// Keeps scratch memory for the time when its `users` have left. It makes no CUDA call.
    pub(super) fn return_scratch(&self, scratch: DeviceScratch, users: Option<Arc<ScratchUsers>>) {
        lock(&self.spare_scratch).push(SpareScratch { scratch, users });
    }

    /// Closes the peers' memory that no communicator needs any more.
    pub fn close_unused_scratch(context: Context) {
        let Ok(_relaxed) = context.enter_relaxed() else { return };
        let Ok(context_id) = context.id() else { return };
        let Some(gpu) = lock(GPUS.get()).iter().copied().find(|gpu| gpu.context_id == context_id) else { return };
        let mut idle = gpu.take_idle_resources();
        lock(&gpu.spare_resources).append(&mut idle);
        // The flags are a page of an ended communicator's shared segment, and keep all of that in memory.
        for spare in lock(&gpu.spare_scratch).iter_mut() {
            spare.users.take_if(|users| users.have_all_left());
        }
    }

    /// Removes from the pool the resources whose last kernel has ended, and closes the peers' memory that they had
    /// open.
    fn take_idle_resources(&self) -> Vec<DeviceResources> {
        let is_idle = |resources: &mut DeviceResources| resources.last_launch.is_complete().unwrap_or(false);
        let mut idle: Vec<_> = lock(&self.spare_resources).extract_if(.., is_idle).collect();
        for resources in &mut idle {
            // SAFETY: the communicator and its graphs are gone, and its last kernel has ended.
            unsafe { resources.detach() };
        }
        idle
    }
}
