//! What the communicators of one CUDA context share: the kernels, and a pool of resources.
//!
//! Freeing device memory waits for every kernel on the device. So what an ended communicator had is kept for the next.

use super::context::Context;
use super::driver::DriverError;
use super::gpu_info::max_blocks;
use super::kernel::Kernels;
use super::resources::DeviceResources;
use super::scratch::{DeviceScratch, OpenScratch, ScratchUsers};
use crate::backend::stream::Stream;
use crate::error::{Result, ensure};
use crate::sys::process::PerProcess;
use crate::sys::{self, lock};
use cudarc::driver::sys::CUdevice_attribute::*;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
    /// The peers' memory that ended communicators have left open.
    unused_peer_memory: Mutex<Vec<OpenScratch>>,
    /// True once a test of scratch memory in this GPU has run out of time.
    has_had_late_peer_probe: AtomicBool,
    /// Once this is true, scratch memory in this GPU is not offered again.
    pub(super) has_failed_peer_probe: AtomicBool,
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
            unused_peer_memory: Mutex::default(),
            has_had_late_peer_probe: AtomicBool::new(false),
            has_failed_peer_probe: AtomicBool::new(false),
        }));
        gpus.push(gpu);
        Ok(gpu)
    }

    /// Returns the `Gpu` of the context, if gxcl has used that. The context must be current.
    pub(super) fn if_used(context: Context) -> Option<&'static Self> {
        let context_id = context.id().ok()?;
        lock(GPUS.get()).iter().copied().find(|gpu| gpu.context_id == context_id)
    }

    /// Stops offering scratch memory in this GPU, because its test has failed. The first test that only `is_late` is
    /// forgiven, since a slow peer may have been the cause.
    pub fn note_failed_peer_probe(&self, is_late: bool) {
        if is_late {
            let was_late_before = self.has_had_late_peer_probe.swap(true, Relaxed);
            if !was_late_before {
                return;
            }
        }
        self.has_failed_peer_probe.store(true, Relaxed);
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

    /// Lets go of the peers' memory that no communicator needs any more. Closing it waits for every kernel on the GPU, so
    /// that is put off unless the caller `may_wait`. The context must be current, in the relaxed capture mode.
    pub(super) fn release_peer_memory(&self, may_wait: bool) {
        let mut idle = self.take_idle_resources();
        lock(&self.spare_resources).append(&mut idle);
        // The flags are a page of an ended communicator's shared segment, and keep all of that in memory.
        for spare in lock(&self.spare_scratch).iter_mut() {
            spare.users.take_if(|users| users.have_all_left());
        }
        if !may_wait {
            return;
        }
        let unused = std::mem::take(&mut *lock(&self.unused_peer_memory));
        for scratch in unused {
            // SAFETY: it was opened in this context, and the last kernel that knew of it has ended.
            unsafe { scratch.close(self.context.driver) };
        }
    }

    /// Removes from the pool the resources whose last kernel has ended, and detaches them from their peers.
    fn take_idle_resources(&self) -> Vec<DeviceResources> {
        let is_idle = |resources: &mut DeviceResources| resources.last_launch.is_complete().unwrap_or(false);
        let mut idle: Vec<_> = lock(&self.spare_resources).extract_if(.., is_idle).collect();
        for resources in &mut idle {
            // SAFETY: the communicator and its graphs are gone, and its last kernel has ended.
            let open_scratch = unsafe { resources.detach() };
            lock(&self.unused_peer_memory).extend(open_scratch);
        }
        idle
    }
}
