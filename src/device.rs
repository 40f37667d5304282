//! The GPUs of this host, for the tool. Using them loads CUDA.
#![allow(unsafe_code)]

use crate::backend::Stream;
use crate::backend::cuda::device::{self as cuda, Context, DevicePreference, Driver};
use crate::bootstrap::InitArguments;
use crate::config::Environment;
use crate::error::{Result, ensure, error};
use crate::log;

/// The name of each, and its memory in bytes. The error says why there is none.
pub fn gpus() -> Result<Vec<(String, usize)>> {
    let (driver, count) = Driver::load()?;
    (0..count).map(|ordinal| driver.describe(ordinal)).collect()
}

/// While it lives, a GPU's context is the thread's current one.
pub struct Gpu {
    context: Context,
    _current: cuda::ContextGuard,
}

impl Gpu {
    /// The ranks of a launcher's job go round the GPUs.
    pub fn of_this_rank() -> Result<Self> {
        let index = InitArguments::read(&Environment::of_process(), &log::read_settings()?)?.rank;
        Driver::load()?;
        let context = Context::choose(DevicePreference::RoundRobin(index), Some(true))?
            .ok_or_else(|| error!(Cuda, "CUDA sees no GPU"))?;
        Ok(Self { context, _current: context.enter()? })
    }

    pub fn allocate(&self, len: usize) -> Result<Memory> {
        self.context.allocate(len).map(|address| Memory { context: self.context, address, len })
    }

    /// Waits for the default stream.
    pub fn synchronize(&self) -> Result<()> {
        self.context.synchronize(Stream::default())
    }
}

/// Its copies are on the default stream, and wait.
pub struct Memory {
    context: Context,
    address: usize,
    len: usize,
}

impl Memory {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() <= self.len, InvalidArgument, "{} bytes do not fit in {}", bytes.len(), self.len);
        // SAFETY: the memory is ours, and has room.
        unsafe { self.context.upload(self.address, bytes) }
    }

    pub fn download(&self, bytes: &mut [u8]) -> Result<()> {
        ensure!(bytes.len() <= self.len, InvalidArgument, "{} bytes are more than {}", bytes.len(), self.len);
        self.context.download(bytes, self.address)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        cuda::memory::free(self.address);
    }
}
