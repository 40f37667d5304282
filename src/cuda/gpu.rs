//! What the communicators of one context share.

use super::driver::fetch;
use super::meeting::Meeting;
use super::peer::Scratch;
use super::rig::Rig;
use super::{Context, Lease};
use crate::error::{Result, ensure};
use crate::sys::process::PerProcess;
use crate::sys::{self, lock};
use cudarc::driver::sys::CUdevice_attribute::*;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, Weak};

const PTX: &str = concat!(include_str!("kernel.ptx"), "\0");

static GPUS: PerProcess<Mutex<Vec<&'static Gpu>>> = PerProcess::new();

pub struct Gpu {
    pub context: Context,
    /// Unlike its handle, a context's id is not used again.
    id: u64,
    pub(super) uuid: [u8; 16],
    /// Random, and the same for all GPUs of a process.
    pub(super) process: [u8; 16],
    pub(super) processors: usize,
    pub(super) serve: usize,
    pub(super) mark: usize,
    /// Memory is kept for the next communicator, since freeing it would wait for every kernel on the device.
    pub(super) spare_rigs: Mutex<Vec<Rig>>,
    pub(super) spare_scratch: Mutex<Vec<Scratch>>,
    pub(super) leases: Mutex<Vec<Weak<Lease>>>,
    pub(super) meeting: Meeting,
    /// A test of peer memory has failed here. Another would cost as much time and memory.
    pub doubts_peer_memory: AtomicBool,
}

impl Gpu {
    /// The first use of a context loads the kernels, which may wait for the device.
    pub fn of(context: Context) -> Result<&'static Self> {
        let (driver, _entered) = (context.driver, context.enter_relaxed()?);
        // SAFETY: the context came from the driver, and the result is a local.
        let id = fetch(|id| unsafe { driver.cuCtxGetId(context.raw(), id) })?;
        let mut gpus = lock(GPUS.get());
        if let Some(gpu) = gpus.iter().find(|gpu| gpu.id == id) {
            return Ok(gpu);
        }
        let (major, ordinal) = (context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?, context.ordinal);
        ensure!(
            major >= 7,
            Cuda,
            "GPU {ordinal} has compute capability {major}, and gxcl needs 7; set GXCL_DEVICE=host for host buffers"
        );
        // SAFETY: the text and the names end in NUL, and the results are locals.
        let (uuid, serve, mark) = unsafe {
            let module = fetch(|module| driver.cuModuleLoadData(module, PTX.as_ptr().cast()))?;
            let function = |name: &std::ffi::CStr| fetch(|it| driver.cuModuleGetFunction(it, module, name.as_ptr()));
            (fetch(|uuid| driver.cuDeviceGetUuid_v2(uuid, ordinal))?, function(c"gxcl_serve")?, function(c"gxcl_mark")?)
        };
        let gpu = Box::leak(Box::new(Self {
            context,
            id,
            uuid: uuid.bytes.map(|byte| byte as u8),
            process: gpus.first().map_or_else(sys::random, |first| Ok(first.process))?,
            processors: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            serve: serve as usize,
            mark: mark as usize,
            spare_rigs: Mutex::default(),
            spare_scratch: Mutex::default(),
            leases: Mutex::default(),
            meeting: Meeting::default(),
            doubts_peer_memory: AtomicBool::new(false),
        }));
        gpus.push(gpu);
        Ok(gpu)
    }
}
