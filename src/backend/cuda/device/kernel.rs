//! Loading and launching the two kernels of `kernels/main.cu`.

use super::context::Context;
use super::driver::{Driver, output_of};
use crate::backend::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::{CUfunction, CUmodule};
use std::ffi::CStr;
use std::ptr::null_mut;

const PTX: &str = concat!(include_str!("../kernels/kernels.ptx"), "\0");

/// A launch has a row of blocks for each communicator.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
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
    /// `arguments` must be a `KernelArguments` for this grid, up to the last word that is used. All memory that it names
    /// must stay allocated until the kernel has ended.
    pub unsafe fn launch(self, grid: Grid, arguments: &[u64], stream: Stream) -> Result<()> {
        const BUFFER_POINTER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        const END: usize = 0;
        let Grid { blocks, comms } = grid;
        let threads = if blocks == 1 { 256 } else { 512 };
        let function = self.function as CUfunction;
        // In this form the driver copies only the words that are used, which makes a small launch faster.
        let size = size_of_val(arguments);
        let mut extra = [BUFFER_POINTER, arguments.as_ptr() as usize, BUFFER_SIZE, &raw const size as usize, END];
        let extra = extra.as_mut_ptr().cast();
        // SAFETY: the driver copies the arguments, and the caller vouches for their contents.
        unsafe {
            self.driver.cuLaunchKernel(function, blocks, comms, 1, threads, 1, 1, 0, stream.raw(), null_mut(), extra)
        }?;
        Ok(())
    }
}

pub struct Kernels {
    pub run: Kernel,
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
        Ok(Self { run: find(c"gxcl_run")?, poison_outputs: find(c"gxcl_poison_outputs")? })
    }
}
