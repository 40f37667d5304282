//! Green contexts, whose streams run on only some of a GPU's multiprocessors.
//!
//! Here a green context has one stream, and the same handle.

use super::entry::{exports, store};
use crate::device::Device;
use crate::handle::{Handle, new_handle};
use crate::status::*;
use crate::streams::{Stream, Streams};

const RESOURCE_TYPE_MULTIPROCESSORS: u32 = 1;

/// The model's `CUdevResource`.
#[repr(C)]
pub struct DeviceResource {
    kind: u32,
    internal: [u8; 92],
    multiprocessors: u32,
    unused: [u8; 44],
}

/// Stands for the five calls that split a GPU, make a green context of one part, and make a stream in that.
#[unsafe(no_mangle)]
pub extern "C" fn testCudaCreateGreenStream(multiprocessors: usize) -> Handle {
    let device = Device::current().expect("a context is current");
    let key = new_handle();
    let stream =
        Stream { is_blocking: false, green_multiprocessors: Some(multiprocessors), ..Stream::blocking(device) };
    Streams::lock().streams.insert(key, stream);
    key
}

exports! {
    fn cuStreamGetGreenCtx(stream: Handle, green_context: *mut Handle) {
        let is_green = Streams::lock().find(stream)?.green_multiprocessors.is_some();
        store(green_context, if is_green { stream } else { 0 })
    }

    fn cuCtxFromGreenCtx(context: *mut Handle, green_context: Handle) {
        store(context, Streams::lock().find(green_context)?.device.context())
    }

    fn cuGreenCtxGetDevResource(green_context: Handle, resource: *mut DeviceResource, kind: u32) {
        require(kind == RESOURCE_TYPE_MULTIPROCESSORS, INVALID_VALUE)?;
        let multiprocessors = Streams::lock().find(green_context)?.green_multiprocessors.ok_or(INVALID_HANDLE)? as u32;
        store(resource, DeviceResource { kind, internal: [0; _], multiprocessors, unused: [0; _] })
    }
}
