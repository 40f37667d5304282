//! The send and receive buffers, in each kind of memory.
#![allow(unsafe_code)]

use super::c_result::check;
use super::case::Placement;
use super::options::Memory;
use anyhow::{Result, ensure};
use gxcl::capi::{gxclHostAlloc, gxclHostFree};
use gxcl::device::{self, Gpu};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;

pub struct Buffers {
    pub send: Buffer,
    pub recv: Buffer,
}

impl Buffers {
    pub fn new(memory: Memory, len: usize, gpu: Option<&Gpu>) -> Result<Self> {
        Ok(Self { send: Buffer::new(memory, len, gpu)?, recv: Buffer::new(memory, len, gpu)? })
    }

    /// The buffer that a call writes its output to.
    pub fn output(&mut self, placement: Placement) -> &mut Buffer {
        match placement {
            Placement::OutOfPlace => &mut self.recv,
            Placement::InPlace => &mut self.send,
        }
    }
}

/// Host memory, or device memory with a copy on the host through which it is filled and checked.
pub struct Buffer {
    memory: Memory,
    host: *mut c_void,
    device: Option<device::Memory>,
    len: usize,
}

impl Buffer {
    fn new(memory: Memory, len: usize, gpu: Option<&Gpu>) -> Result<Self> {
        let mut host = null_mut();
        match memory {
            // SAFETY: calloc has no precondition.
            Memory::Malloc | Memory::Device => host = unsafe { libc::calloc(len.max(1), 1) },
            // SAFETY: the pointer is to a local.
            Memory::HostAlloc => check(unsafe { gxclHostAlloc(&mut host, len) })?,
        }
        ensure!(!host.is_null(), "cannot allocate {len} bytes; lower -e");
        let mut buffer = Self { memory, host, device: None, len };
        if let Some(gpu) = gpu {
            buffer.device = Some(gpu.allocate(len)?);
        }
        Ok(buffer)
    }

    pub fn host_bytes(&mut self) -> &mut [u8] {
        // SAFETY: the buffer owns these `len` bytes, which both allocators have zeroed, and it is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.host.cast(), self.len) }
    }

    /// The address to give to a call that uses this range of the buffer.
    pub fn address_of(&mut self, range: &Range<usize>) -> *mut c_void {
        assert!(range.end <= self.len);
        let start = match &self.device {
            Some(device) => device.address() as *mut c_void,
            None => self.host,
        };
        start.wrapping_byte_add(range.start)
    }

    /// Copies the first `len` bytes from the host to the GPU, if the buffer is on one.
    pub fn upload(&mut self, len: usize) -> Result<()> {
        let Some(device) = &mut self.device else { return Ok(()) };
        // SAFETY: the buffer owns these initialised bytes, and they are apart from the device memory.
        let host = unsafe { std::slice::from_raw_parts(self.host.cast(), self.len) };
        Ok(device.upload(&host[..len])?)
    }

    /// Copies the first `len` bytes from the GPU to the host, if the buffer is on one.
    pub fn download(&mut self, len: usize) -> Result<()> {
        let Some(device) = &self.device else { return Ok(()) };
        // SAFETY: the buffer owns these initialised bytes, and it is borrowed exclusively.
        let host = unsafe { std::slice::from_raw_parts_mut(self.host.cast(), self.len) };
        Ok(device.download(&mut host[..len])?)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match self.memory {
            // SAFETY: the memory came from calloc, and nothing uses it after this.
            Memory::Malloc | Memory::Device => unsafe { libc::free(self.host) },
            // SAFETY: the memory came from gxclHostAlloc, and nothing uses it after this.
            Memory::HostAlloc => _ = unsafe { gxclHostFree(self.host) },
        }
    }
}
