//! Loading and launching kernels.

use crate::context::current;
use crate::device::Work;
use crate::entry::*;
use crate::graph::check_safe;
use crate::ptx::{Kernel, Launch, parse};
use crate::settings::SETTINGS;
use crate::stream;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, Mutex};

/// With the module and the ordinal of its device.
type Function = (Handle, usize, Arc<Kernel>);

static FUNCTIONS: Mutex<BTreeMap<Handle, Function>> = Mutex::new(BTreeMap::new());

fn mutate(text: &str) -> String {
    let Some((old, new, first, last)) = SETTINGS.mutation.as_ref().filter(|_| text.contains("gxcl_serve")) else {
        return text.into();
    };
    assert!(text.matches(old).count() > *first, "the PTX has too few of {old}");
    let mut parts = text.split(old);
    let start = parts.next().unwrap_or_default().to_owned();
    parts
        .enumerate()
        .fold(start, |text, (index, part)| text + if (first..=last).contains(&&index) { new } else { old } + part)
}

exports! {
    fn cuModuleLoadData(module: *mut Handle, image: *const c_void) {
        check_safe()?;
        let (handle, device) = (new_handle(), current()?);
        device.drain_if_syncing()?;
        let kernels = parse(&mutate(&CStr::from_ptr(image.cast()).to_string_lossy()));
        for kernel in kernels.map_err(|cause| (eprintln!("test driver: {cause}"), INVALID_PTX).1)? {
            FUNCTIONS.lock().unwrap().insert(new_handle(), (handle, device.ordinal, Arc::new(kernel)));
        }
        store(module, handle)
    }

    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) {
        current()?.drain_if_syncing()?;
        let (name, functions) = (CStr::from_ptr(name).to_string_lossy(), FUNCTIONS.lock().unwrap());
        store(function, *functions.iter().find(|(_, it)| it.0 == module && it.2.name == name).ok_or(NOT_FOUND)?.0)
    }

    fn cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, threads: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        let (_, ordinal, kernel) = FUNCTIONS.lock().unwrap().get(&function).cloned().ok_or(INVALID_HANDLE)?;
        require(ordinal == current()?.ordinal, INVALID_HANDLE)?;
        require([grid_z, block_y, block_z] == [1; 3] && shared_bytes == 0 && extra.is_null(), INVALID_VALUE)?;
        require(grid_x * grid_y > 0 && (1..=kernel.most_threads).contains(&threads), INVALID_VALUE)?;
        let bytes = |(index, &len): (usize, &usize)| std::slice::from_raw_parts((*arguments.add(index)).cast::<u8>(), len);
        let arguments = kernel.parameters.iter().enumerate().flat_map(bytes).copied().collect();
        stream::enqueue(stream, Work::Kernel(Arc::new(Launch { kernel, grid: [grid_x, grid_y], threads, arguments })))
    }
}
