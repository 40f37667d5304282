//! The entry points for devices and contexts.

use super::entry::{exports, store};
use crate::device::{CONTEXT_STACK, Device, MEMORY_BYTES, MULTIPROCESSORS};
use crate::handle::Handle;
use crate::settings::SETTINGS;
use crate::status::*;
use crate::streams::check_allowed_by_captures;
use std::ffi::c_char;

const ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
const ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;

exports! {
    fn cuDeviceGetCount(count: *mut i32) {
        store(count, SETTINGS.devices as i32)
    }

    fn cuDeviceGet(device: *mut i32, ordinal: i32) {
        Device::with_ordinal(ordinal)?;
        store(device, ordinal)
    }

    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) {
        Device::with_ordinal(device)?;
        match attribute {
            ATTRIBUTE_MULTIPROCESSOR_COUNT => store(value, MULTIPROCESSORS as i32),
            ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => store(value, 7),
            _ => Err(INVALID_VALUE),
        }
    }

    fn cuDeviceGetName(name: *mut c_char, len: i32, device: i32) {
        Device::with_ordinal(device)?;
        require(len >= 16, INVALID_VALUE)?;
        store(name.cast(), *b"Test driver\0")
    }

    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32) {
        Device::with_ordinal(device)?;
        store(uuid, [device as u8 + 1; 16])
    }

    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32) {
        Device::with_ordinal(device)?;
        store(bytes, MEMORY_BYTES)
    }

    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) {
        store(context, Device::with_ordinal(device)?.retain_context())
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        Device::with_ordinal(device).map(drop)
    }

    fn cuDevicePrimaryCtxReset_v2(device: i32) {
        Device::with_ordinal(device)?.reset()
    }

    fn cuCtxGetCurrent(context: *mut Handle) {
        let current = CONTEXT_STACK.with_borrow(|stack| stack.last().copied());
        store(context, current.unwrap_or(0))
    }

    fn cuCtxSetCurrent(context: Handle) {
        if context != 0 {
            Device::of_context(context)?;
        }
        CONTEXT_STACK.with_borrow_mut(|stack| {
            stack.pop();
            if context != 0 {
                stack.push(context);
            }
        });
        Ok(())
    }

    fn cuCtxPushCurrent_v2(context: Handle) {
        Device::of_context(context)?;
        CONTEXT_STACK.with_borrow_mut(|stack| stack.push(context));
        Ok(())
    }

    fn cuCtxPopCurrent_v2(context: *mut Handle) {
        let popped = CONTEXT_STACK.with_borrow_mut(Vec::pop).ok_or(INVALID_CONTEXT)?;
        store(context, popped)
    }

    fn cuCtxGetDevice(device: *mut i32) {
        store(device, Device::current()?.ordinal as i32)
    }

    fn cuCtxGetId(context: Handle, id: *mut u64) {
        store(id, Device::of_context(context)?.context_id()?)
    }

    fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) {
        let own = Device::current()?;
        let peer = Device::of_context(peer)?;
        require(flags == 0 && peer.ordinal != own.ordinal, INVALID_DEVICE)?;
        require(!SETTINGS.lacks_peer_access, PEER_ACCESS_UNSUPPORTED)?;
        own.address_space.enable_peer_access(peer.ordinal)
    }

    fn cuCtxSynchronize() {
        check_allowed_by_captures()?;
        Device::current()?.synchronize()
    }
}
