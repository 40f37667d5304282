//! Loading and launching the two kernels of `kernel.cu`.

use super::context::Context;
use super::driver::{Driver, output_of};
use crate::backend::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::{CUfunction, CUmodule};
use std::ffi::CStr;
use std::ops::Range;
use std::ptr::null_mut;

const PTX: &str = concat!(include_str!("kernel.ptx"), "\0");

/// The most communicators that one launch serves.
pub const MAX_LAUNCH_COMMS: usize = 32;
/// The most outputs that fit in the arguments of one kernel.
const MAX_LAUNCH_OUTPUTS: usize = 32;

/// What the blocks of one communicator are given. The addresses are the GPU's.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CommArguments {
    pub control_block: u64,
    pub device_state: u64,
    pub batch_number: u64,
}

/// A buffer that the kernel poisons if its communicator's launch fails.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Output {
    start: u64,
    len_and_comm: u64,
}

impl Output {
    /// `comm` is the communicator's index in [`KernelArguments::comms`].
    pub fn encode(addresses: &Range<usize>, comm: usize) -> Self {
        Self { start: addresses.start as u64, len_and_comm: (addresses.len() << 8 | comm) as u64 }
    }
}

/// The struct of the same name in `kernel.cu`, which both kernels take.
#[derive(Default)]
#[repr(C)]
pub struct KernelArguments {
    output_count: u64,
    pub comms: [CommArguments; MAX_LAUNCH_COMMS],
    outputs: [Output; MAX_LAUNCH_OUTPUTS],
}

impl KernelArguments {
    /// Replaces the outputs with as many of `outputs` as fit, and leaves the rest in the iterator.
    pub fn take_outputs(&mut self, outputs: &mut impl Iterator<Item = Output>) {
        self.output_count = 0;
        for (place, output) in self.outputs.iter_mut().zip(outputs) {
            *place = output;
            self.output_count += 1;
        }
    }
}

/// A launch has a block for each channel of each communicator.
#[derive(Clone, Copy)]
pub struct Grid {
    pub channels: u32,
    pub comms: u32,
}

/// A kernel that has been loaded. Its module is never unloaded.
#[derive(Clone, Copy)]
pub struct Kernel {
    driver: &'static Driver,
    function: usize,
}

impl Kernel {
    /// The kernel's context must be current.
    ///
    /// # Safety
    /// The first `grid.comms` entries of the arguments must hold a communicator's control block and device state. Those
    /// and the outputs must stay allocated until the kernel has ended.
    pub unsafe fn launch(self, grid: Grid, arguments: &mut KernelArguments, stream: Stream) -> Result<()> {
        let Grid { channels, comms } = grid;
        let threads = if channels == 1 { 256 } else { 512 };
        let function = self.function as CUfunction;
        let mut list = [std::ptr::from_mut(arguments).cast()];
        let list = list.as_mut_ptr();
        // SAFETY: both kernels take one `KernelArguments`, which the driver copies. The caller vouches for its
        // contents.
        unsafe {
            self.driver.cuLaunchKernel(function, channels, comms, 1, threads, 1, 1, 0, stream.raw(), list, null_mut())
        }?;
        Ok(())
    }
}

pub struct Kernels {
    pub run_commands: Kernel,
    pub poison_outputs: Kernel,
}

impl Kernels {
    /// Loads the PTX into a context, which must be current. It may wait for the device.
    pub fn load(context: Context) -> Result<Self> {
        let driver = context.driver;
        // SAFETY: the text ends in NUL, and the other pointer is to the output.
        let module: CUmodule = unsafe { output_of(|module| driver.cuModuleLoadData(module, PTX.as_ptr().cast())) }?;
        let find = |name: &CStr| -> Result<Kernel> {
            // SAFETY: the module has just been loaded, and the name is a C string.
            let function =
                unsafe { output_of(|function| driver.cuModuleGetFunction(function, module, name.as_ptr())) }?;
            Ok(Kernel { driver, function: function as usize })
        };
        Ok(Self { run_commands: find(c"gxcl_run_commands")?, poison_outputs: find(c"gxcl_poison_outputs")? })
    }
}
