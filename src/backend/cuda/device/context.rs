//! CUDA contexts: which one a rank uses, if any, and making it current.

use super::driver::{Driver, output_of};
use crate::error::{Result, ensure};
use crate::log;
use cudarc::driver::sys::{CUcontext, CUdevice_attribute, CUresult, CUstreamCaptureMode};

/// Which GPU an init asks for. Where there is no GPU, the communicator is a host communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DevicePreference {
    /// No GPU, whatever `GXCL_DEVICE` says.
    Host,
    /// The calling thread's context, if it has one.
    Current,
    /// The calling thread's context, or else the first GPU.
    AnyGpu,
    /// The GPU with this ordinal.
    Ordinal(i32),
    /// The GPU whose ordinal is this number modulo the number of GPUs.
    RoundRobin(usize),
}

#[derive(Clone, Copy)]
pub struct Context {
    pub driver: &'static Driver,
    /// A `CUcontext` that came from the driver.
    handle: usize,
    /// The number of the context's GPU.
    pub ordinal: i32,
}

/// Keeps a context current on this thread, and puts back the one before when it is dropped.
pub struct ContextGuard {
    driver: &'static Driver,
    /// False if the context was current already.
    has_pushed: bool,
}

/// Keeps a context current, and this thread in CUDA's relaxed capture mode. In that mode another thread's graph capture
/// does not forbid this thread's calls, and is not invalidated by them.
pub(super) struct RelaxedGuard {
    current: ContextGuard,
    previous_mode: CUstreamCaptureMode,
}

fn current_handle(driver: &Driver) -> Option<CUcontext> {
    // SAFETY: the only pointer is to the output.
    let handle = unsafe { output_of(|handle| driver.cuCtxGetCurrent(handle)) };
    handle.ok().filter(|handle| !handle.is_null())
}

impl Context {
    /// Returns the context for a communicator, or `None` for a host communicator. `wants_cuda` is the value of
    /// `GXCL_DEVICE`, if that is set. CUDA is loaded only where a GPU would be used.
    pub fn choose(preference: DevicePreference, wants_cuda: Option<bool>) -> Result<Option<Self>> {
        if preference == DevicePreference::Host || wants_cuda == Some(false) {
            return Ok(None);
        }
        if matches!(preference, DevicePreference::Current | DevicePreference::AnyGpu)
            && let Some(context) = Self::of_this_thread()?
        {
            return Ok(Some(context));
        }
        let requires_cuda = wants_cuda == Some(true);
        if preference == DevicePreference::Current && !requires_cuda {
            return Ok(None);
        }
        let (driver, count) = match Driver::load() {
            Ok(loaded) => loaded,
            Err(cause) if requires_cuda => return Err(cause.with_context("GXCL_DEVICE=cuda cannot be met")),
            Err(cause) => {
                log::info(format_args!("using host memory: {cause}"));
                return Ok(None);
            }
        };
        let ordinal = match preference {
            DevicePreference::Ordinal(ordinal) => ordinal,
            DevicePreference::RoundRobin(index) => (index % count) as i32,
            _ => 0,
        };
        ensure!(
            (0..count as i32).contains(&ordinal),
            InvalidArgument,
            "device {ordinal} is out of range: CUDA sees {count}"
        );
        Self::primary(driver, ordinal).map(Some)
    }

    /// Returns the calling thread's current context, without loading CUDA.
    fn of_this_thread() -> Result<Option<Self>> {
        let Some(driver) = Driver::if_loaded() else { return Ok(None) };
        let Some(handle) = current_handle(driver) else { return Ok(None) };
        driver.check_supported()?;
        // SAFETY: the handle came from the driver, and the other pointer is to the output.
        let id = unsafe { output_of(|id| driver.cuCtxGetId(handle, id)) };
        if id.is_err_and(|failure| failure.is(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED))
            && let Some(context) = Self::revive_primary(driver, handle)
        {
            return Ok(Some(context));
        }
        // SAFETY: the only pointer is to the output.
        let ordinal = unsafe { output_of(|device| driver.cuCtxGetDevice(device)) }?;
        Ok(Some(Self { driver, handle: handle as usize, ordinal }))
    }

    /// `cudaDeviceReset` destroys a primary context, but leaves its handle current. Retaining it starts it afresh, as
    /// the runtime's next call would. Returns `None` if the handle is no GPU's primary context.
    fn revive_primary(driver: &'static Driver, handle: CUcontext) -> Option<Self> {
        // SAFETY: the only pointer is to the output.
        let known_ordinal = unsafe { output_of(|device| driver.cuCtxGetDevice(device)) };
        for ordinal in known_ordinal.into_iter().chain(0..driver.count_gpus().ok()?) {
            let Ok(context) = Self::primary(driver, ordinal) else { continue };
            if context.raw() == handle {
                return Some(context);
            }
            // SAFETY: this undoes the retain that has just been made.
            let _ = unsafe { driver.cuDevicePrimaryCtxRelease_v2(ordinal) };
        }
        None
    }

    /// Returns the GPU of another context.
    pub(super) fn ordinal_of(self, other: CUcontext) -> Result<i32> {
        let _current = Self { handle: other as usize, ..self }.enter()?;
        // SAFETY: the only pointer is to the output.
        Ok(unsafe { output_of(|device| self.driver.cuCtxGetDevice(device)) }?)
    }

    /// Returns a GPU's primary context. It is never released, since gxcl keeps its memory there for later
    /// communicators.
    fn primary(driver: &'static Driver, ordinal: i32) -> Result<Self> {
        driver.check_supported()?;
        // SAFETY: the driver checks the ordinal, and the only pointers are to the outputs.
        let handle = unsafe {
            let device = output_of(|device| driver.cuDeviceGet(device, ordinal))?;
            output_of(|handle| driver.cuDevicePrimaryCtxRetain(handle, device))?
        };
        Ok(Self { driver, handle: handle as usize, ordinal })
    }

    pub(super) fn raw(self) -> CUcontext {
        self.handle as CUcontext
    }

    /// Returns the context's id. Unlike its handle, that is never used again for another context.
    pub(super) fn id(self) -> Result<u64> {
        // SAFETY: the handle came from the driver, and the other pointer is to the output.
        Ok(unsafe { output_of(|id| self.driver.cuCtxGetId(self.raw(), id)) }?)
    }

    pub(super) fn device_uuid(self) -> Result<[u8; 16]> {
        // SAFETY: the only pointer is to the output.
        let uuid = unsafe { output_of(|uuid| self.driver.cuDeviceGetUuid_v2(uuid, self.ordinal)) }?;
        Ok(uuid.bytes.map(|byte| byte as u8))
    }

    pub(super) fn device_attribute(self, attribute: CUdevice_attribute) -> Result<usize> {
        // SAFETY: the only pointer is to the output.
        let value = unsafe { output_of(|value| self.driver.cuDeviceGetAttribute(value, attribute, self.ordinal)) }?;
        Ok(value as usize)
    }

    /// Makes the context current for as long as the result lives.
    pub fn enter(self) -> Result<ContextGuard> {
        let must_push = current_handle(self.driver) != Some(self.raw());
        if must_push {
            // SAFETY: the handle came from the driver.
            unsafe { self.driver.cuCtxPushCurrent_v2(self.raw()) }?;
        }
        Ok(ContextGuard { driver: self.driver, has_pushed: must_push })
    }

    /// Makes the context current for calls that allocate, free or query, which a capture would otherwise forbid.
    pub(super) fn enter_relaxed(self) -> Result<RelaxedGuard> {
        let current = self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local, in which the driver stores the mode that the thread had.
        unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        Ok(RelaxedGuard { current, previous_mode: mode })
    }
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        if self.has_pushed {
            // SAFETY: the only pointer is to the output.
            let _ = unsafe { output_of(|popped| self.driver.cuCtxPopCurrent_v2(popped)) };
        }
    }
}

impl Drop for RelaxedGuard {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a field of this guard.
        let _ = unsafe { self.current.driver.cuThreadExchangeStreamCaptureMode(&mut self.previous_mode) };
    }
}
