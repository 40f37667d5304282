//! Devices, and their primary contexts, which are the only ones.

use crate::device::{self, Device};
use crate::entry::*;
use crate::settings::SETTINGS;
use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::atomic::Ordering::SeqCst;

const FIRST_CONTEXT: Handle = 0xc0_0000_0000;
/// Each runs one block at a time.
pub const PROCESSORS: usize = 16;

thread_local! {
    static STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

fn numbered(ordinal: i32) -> Outcome<&'static Device> {
    device::all().get(ordinal as usize).ok_or(INVALID_DEVICE)
}

fn of(context: Handle) -> Outcome<&'static Device> {
    device::all().get(context.wrapping_sub(FIRST_CONTEXT)).ok_or(INVALID_CONTEXT)
}

/// The current context's, unless a kernel has faulted there.
pub fn current() -> Outcome<&'static Device> {
    let device = of(STACK.with_borrow(|stack| stack.last().copied()).ok_or(INVALID_CONTEXT)?)?;
    device.check().map(|()| device)
}

exports! {
    fn cuDeviceGetCount(count: *mut i32) {
        store(count, SETTINGS.devices as i32)
    }

    fn cuDeviceGet(device: *mut i32, ordinal: i32) {
        numbered(ordinal).and_then(|_| store(device, ordinal))
    }

    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) {
        numbered(device)?;
        match attribute {
            16 => store(value, PROCESSORS as i32),
            75 => store(value, 7),
            _ => Err(INVALID_VALUE),
        }
    }

    fn cuDeviceGetName(name: *mut c_char, len: i32, device: i32) {
        numbered(device).and(require(len >= 16, INVALID_VALUE))?;
        store(name.cast(), *b"Test driver\0")
    }

    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32) {
        numbered(device).and_then(|_| store(uuid, [device as u8 + 1; 16]))
    }

    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32) {
        numbered(device).and_then(|_| store(bytes, crate::memory::CAPACITY))
    }

    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) {
        store(context, FIRST_CONTEXT + numbered(device)?.ordinal)
    }

    fn cuCtxGetCurrent(context: *mut Handle) {
        store(context, STACK.with_borrow(|stack| stack.last().copied().unwrap_or(0)))
    }

    fn cuCtxSetCurrent(context: Handle) {
        require(context == 0 || of(context).is_ok(), INVALID_CONTEXT)?;
        STACK.with_borrow_mut(|stack| (stack.pop(), stack.extend((context != 0).then_some(context))));
        Ok(())
    }

    fn cuCtxPushCurrent_v2(context: Handle) {
        of(context).map(|_| STACK.with_borrow_mut(|stack| stack.push(context)))
    }

    fn cuCtxPopCurrent_v2(context: *mut Handle) {
        store(context, STACK.with_borrow_mut(Vec::pop).ok_or(INVALID_CONTEXT)?)
    }

    fn cuCtxGetDevice(device: *mut i32) {
        store(device, current()?.ordinal as i32)
    }

    fn cuCtxGetId(context: Handle, id: *mut u64) {
        store(id, of(context)?.ordinal as u64 + 1)
    }

    fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) {
        let (own, bit) = (current()?, 1 << of(peer)?.ordinal);
        require(flags == 0 && bit != 1 << own.ordinal, INVALID_DEVICE)?;
        require(own.peers.fetch_or(bit, SeqCst) & bit == 0, PEER_ACCESS_ALREADY_ENABLED)
    }

    fn cuCtxSynchronize() {
        crate::graph::check_safe()?;
        current()?.drain()
    }
}
