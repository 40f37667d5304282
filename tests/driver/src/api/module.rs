//! The entry points that load and launch kernels.

use super::entry::{exports, store};
use crate::device::Device;
use crate::handle::{Handle, new_handle};
use crate::job::Work;
use crate::ptx::{Kernel, Launch, parse};
use crate::settings::SETTINGS;
use crate::status::*;
use crate::streams::{check_allowed_by_captures, enqueue};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, Mutex};

static FUNCTIONS: Mutex<BTreeMap<Handle, Function>> = Mutex::new(BTreeMap::new());

/// A kernel that has been loaded on a device.
#[derive(Clone)]
struct Function {
    module: Handle,
    ordinal: usize,
    kernel: Arc<Kernel>,
}

/// Parses a module. If it is gxcl's, the mutation that the settings ask for is made first.
fn parse_module(ptx: &str) -> Outcome<Vec<Kernel>> {
    let kernels = match &SETTINGS.mutation {
        Some(mutation) if ptx.contains("gxcl_run_commands") => parse(&mutation.apply(ptx)),
        _ => parse(ptx),
    };
    kernels.map_err(|cause| {
        eprintln!("test driver: {cause}");
        INVALID_PTX
    })
}

exports! {
    fn cuModuleLoadData(module: *mut Handle, image: *const c_void) {
        check_allowed_by_captures()?;
        let device = Device::current()?;
        device.synchronize_if_hostile()?;
        let handle = new_handle();
        for kernel in parse_module(&CStr::from_ptr(image.cast()).to_string_lossy())? {
            let function = Function { module: handle, ordinal: device.ordinal, kernel: Arc::new(kernel) };
            FUNCTIONS.lock().unwrap().insert(new_handle(), function);
        }
        store(module, handle)
    }

    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) {
        Device::current()?.synchronize_if_hostile()?;
        let name = CStr::from_ptr(name).to_string_lossy();
        for (&handle, candidate) in FUNCTIONS.lock().unwrap().iter() {
            if candidate.module == module && candidate.kernel.name == name {
                return store(function, handle);
            }
        }
        Err(NOT_FOUND)
    }

    fn cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, threads: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        let Function { ordinal, kernel, .. } = FUNCTIONS.lock().unwrap().get(&function).cloned().ok_or(INVALID_HANDLE)?;
        require(ordinal == Device::current()?.ordinal, INVALID_HANDLE)?;
        require([grid_z, block_y, block_z] == [1; 3] && shared_bytes == 0 && extra.is_null(), INVALID_VALUE)?;
        require(grid_x * grid_y > 0 && (1..=kernel.max_threads).contains(&threads), INVALID_VALUE)?;
        let mut bytes = Vec::new();
        for (index, &len) in kernel.parameter_sizes.iter().enumerate() {
            let argument = arguments.add(index).read();
            bytes.extend_from_slice(std::slice::from_raw_parts(argument.cast::<u8>(), len));
        }
        enqueue(stream, Work::Kernel(Arc::new(Launch { kernel, grid_x, grid_y, threads, arguments: bytes })))
    }
}
