//! Which GPU a rank uses, if any.

use super::Driver;
use super::driver::fetch;
use crate::error::{Result, ensure};
use crate::log;
use cudarc::driver::sys::{CUcontext, CUdevice_attribute, CUstreamCaptureMode};
use std::ffi::CStr;

/// What kind of communicator an init asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    /// A host communicator, whatever `GXCL_DEVICE` says.
    Host,
    /// On the calling thread's context, if it has one.
    Current,
    /// The same, or else on the first GPU, if there is one.
    AnyGpu,
    /// On this GPU, if there is any.
    Listed(i32),
    /// The same, going round the GPUs.
    Nth(usize),
}

#[derive(Clone, Copy)]
pub struct Context {
    pub driver: &'static Driver,
    pub(super) handle: usize,
    pub ordinal: i32,
}

/// While it lives, the context is the thread's current one.
pub struct Current(Option<&'static Driver>);

/// While it lives, another thread's capture does not forbid this one's calls, nor is it spoilt by them.
pub struct Relaxed(&'static Driver, CUstreamCaptureMode);

fn current(driver: &Driver) -> Option<CUcontext> {
    // SAFETY: the result is a local.
    fetch(|context| unsafe { driver.cuCtxGetCurrent(context) }).ok().filter(|context| !context.is_null())
}

impl Context {
    /// `None` is a host communicator. `wants_cuda` is `GXCL_DEVICE`. CUDA is loaded only where a GPU would be used.
    pub fn choose(wish: Wish, wants_cuda: Option<bool>) -> Result<Option<Self>> {
        if wish == Wish::Host || wants_cuda == Some(false) {
            return Ok(None);
        }
        let in_use = Driver::if_loaded().filter(|_| matches!(wish, Wish::Current | Wish::AnyGpu));
        if let Some((driver, context)) = in_use.and_then(|driver| Some((driver, current(driver)?))) {
            driver.check_age()?;
            // SAFETY: the result is a local.
            let ordinal = fetch(|device| unsafe { driver.cuCtxGetDevice(device) })?;
            return Ok(Some(Self { driver, handle: context as usize, ordinal }));
        } else if wish == Wish::Current && wants_cuda.is_none() {
            return Ok(None);
        }
        let (driver, count) = match Driver::load() {
            Ok(loaded) => loaded,
            Err(absence) if wants_cuda.is_some() => return Err(absence.within("GXCL_DEVICE=cuda cannot be met")),
            Err(absence) => {
                log::info(format_args!("using host memory: {absence}"));
                return Ok(None);
            }
        };
        let ordinal = match wish {
            Wish::Listed(ordinal) => ordinal,
            Wish::Nth(index) => (index % count) as i32,
            _ => 0,
        };
        ensure!(
            (0..count as i32).contains(&ordinal),
            InvalidArgument,
            "device {ordinal} is out of range: CUDA sees {count}"
        );
        driver.check_age()?;
        // SAFETY: the results are locals. The context is retained for good, as gxcl's memory in it is.
        let context = unsafe {
            let device = fetch(|device| driver.cuDeviceGet(device, ordinal))?;
            fetch(|context| driver.cuDevicePrimaryCtxRetain(context, device))?
        };
        Ok(Some(Self { driver, handle: context as usize, ordinal }))
    }

    pub(super) fn raw(self) -> CUcontext {
        self.handle as _
    }

    pub fn enter(self) -> Result<Current> {
        if current(self.driver) == Some(self.raw()) {
            return Ok(Current(None));
        }
        // SAFETY: the context came from the driver.
        unsafe { self.driver.cuCtxPushCurrent_v2(self.raw()) }?;
        Ok(Current(Some(self.driver)))
    }

    /// For calls that allocate, free or query.
    pub(super) fn enter_relaxed(self) -> Result<(Current, Relaxed)> {
        let (current, mut mode) = (self.enter()?, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the mode is a local.
        unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        Ok((current, Relaxed(self.driver, mode)))
    }

    pub(super) fn attribute(self, attribute: CUdevice_attribute) -> Result<usize> {
        // SAFETY: the result is a local.
        Ok(fetch(|value| unsafe { self.driver.cuDeviceGetAttribute(value, attribute, self.ordinal) })? as usize)
    }
}

impl Driver {
    /// A GPU's name, and its memory in bytes. It makes no context.
    pub fn describe(&self, ordinal: usize) -> Result<(String, usize)> {
        let mut name = [0u8; 256];
        // SAFETY: the results are locals, and the name keeps its last NUL.
        let bytes = unsafe {
            let device = fetch(|device| self.cuDeviceGet(device, ordinal as i32))?;
            self.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device)?;
            fetch(|bytes| self.cuDeviceTotalMem_v2(bytes, device))?
        };
        Ok((CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(), bytes))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: the result is a local.
        self.0.map(|driver| fetch(|popped| unsafe { driver.cuCtxPopCurrent_v2(popped) }));
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the mode is ours.
        let _ = unsafe { self.0.cuThreadExchangeStreamCaptureMode(&mut self.1) };
    }
}
