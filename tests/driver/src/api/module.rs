//! The entry points that load and launch kernels.

use super::entry::{exports, store};
use crate::device::{Device, MULTIPROCESSORS};
use crate::handle::{Handle, new_handle};
use crate::job::Work;
use crate::ptx::{Kernel, Launch, parse};
use crate::settings::SETTINGS;
use crate::status::*;
use crate::streams::{Streams, check_allowed_by_captures, enqueue};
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

/// Parses a module. If it is gxcl's, the mutations that the settings ask for are made first.
fn parse_module(ptx: &str) -> Outcome<Vec<Kernel>> {
    let mut ptx = ptx.to_owned();
    if ptx.contains("gxcl_run") {
        for mutation in &SETTINGS.mutations {
            ptx = mutation.apply(&ptx);
        }
    }
    parse(&ptx).map_err(|cause| {
        eprintln!("test driver: {cause}");
        INVALID_PTX
    })
}

/// Copies the arguments of a launch, from an array of pointers or else from a buffer, which may be cut short.
unsafe fn copy_arguments(kernel: &Kernel, pointers: *mut *mut c_void, extra: *mut *mut c_void) -> Outcome<Vec<u8>> {
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    require(pointers.is_null() != extra.is_null(), INVALID_VALUE)?;
    // SAFETY: the program vouches for the pointers.
    unsafe {
        if pointers.is_null() {
            let [BUFFER_POINTER, start, BUFFER_SIZE, size, 0] = extra.cast::<[usize; 5]>().read() else {
                return Err(INVALID_VALUE);
            };
            let len = (size as *const usize).read();
            require(len <= kernel.parameter_sizes.iter().sum(), INVALID_VALUE)?;
            return Ok(std::slice::from_raw_parts(start as *const u8, len).to_vec());
        }
        let mut bytes = Vec::new();
        for (index, &len) in kernel.parameter_sizes.iter().enumerate() {
            bytes.extend_from_slice(std::slice::from_raw_parts(pointers.add(index).read().cast::<u8>(), len));
        }
        Ok(bytes)
    }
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
        Device::current()?.check_handle(function)?;
        require([grid_z, block_y, block_z] == [1; 3] && shared_bytes == 0, INVALID_VALUE)?;
        require(grid_x * grid_y > 0 && (1..=kernel.max_threads).contains(&threads), INVALID_VALUE)?;
        let arguments = copy_arguments(&kernel, arguments, extra)?;
        let multiprocessors = Streams::lock().find(stream)?.green_multiprocessors.unwrap_or(MULTIPROCESSORS);
        enqueue(stream, Work::Kernel(Arc::new(Launch { kernel, grid_x, grid_y, threads, arguments, multiprocessors })))
    }
}
