//! The entry points that allocate, describe, copy and share memory.

use super::entry::{exports, store};
use crate::device::{Device, MEMORY_BYTES};
use crate::handle::Handle;
use crate::job::Work;
use crate::regions::{MemoryKind, Region, backing_of};
use crate::settings::SETTINGS;
use crate::status::*;
use crate::streams::{check_allowed_by_captures, enqueue, synchronize};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;

/// No allocation lies this near behind another, so an overrun is always caught.
const GUARD_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;
const LEGACY_STREAM: Handle = 0;

const ATTRIBUTE_MEMORY_TYPE: u32 = 2;
const ATTRIBUTE_DEVICE_POINTER: u32 = 3;
const ATTRIBUTE_IS_MANAGED: u32 = 8;
const MEMORY_TYPE_HOST: u32 = 1;
const MEMORY_TYPE_DEVICE: u32 = 2;

/// The model's `CUipcMemHandle`. It names the allocation's file, which another process opens through /proc.
#[repr(C)]
pub struct IpcHandle {
    process: u64,
    fd: u64,
    len: u64,
    unused: [u64; 5],
}

fn map(len: usize, protection: c_int, flags: c_int, fd: c_int) -> Outcome<usize> {
    // SAFETY: the kernel chooses the address, so no existing mapping changes.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len + GUARD_BYTES, protection, flags, fd, 0) };
    require(start != libc::MAP_FAILED, OUT_OF_MEMORY)?;
    Ok(start as usize)
}

fn map_file(file: &File, len: usize) -> Outcome<usize> {
    map(len, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd())
}

/// Reserves addresses at which any access of the CPU faults.
fn reserve_addresses(len: usize) -> Outcome<u64> {
    let start = map(len, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)?;
    Ok(start as u64)
}

fn allocate(len: usize, kind: MemoryKind) -> Outcome<u64> {
    check_allowed_by_captures()?;
    require(len > 0, INVALID_VALUE)?;
    require(len <= MEMORY_BYTES, OUT_OF_MEMORY)?;
    Device::current()?.synchronize_if_hostile()?;
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"test-cuda".as_ptr(), libc::MFD_CLOEXEC) };
    require(fd >= 0, OUT_OF_MEMORY)?;
    // SAFETY: the descriptor is open, and has no other owner.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len as u64).map_err(|_| OUT_OF_MEMORY)?;
    let backing = map_file(&file, len)?;
    // CUDA does not clear memory, so the start of it is filled with rubbish.
    // SAFETY: the mapping has `len` bytes.
    unsafe { (backing as *mut u8).write_bytes(0xcd, len.min(256 << 10)) };
    let start = if matches!(kind, MemoryKind::Device { .. }) { reserve_addresses(len)? } else { backing as u64 };
    Ok(Region { start, len, backing, kind, file: Some(Arc::new(file)) }.insert())
}

/// Returns the region that starts exactly at an address.
fn region_starting_at(start: u64) -> Outcome<Region> {
    Region::at(start).filter(|region| region.start == start).ok_or(INVALID_VALUE)
}

/// Waits for the device, and then forgets a region and unmaps its file.
fn release(region: Region) -> Outcome {
    check_allowed_by_captures()?;
    Device::current()?.synchronize_exclusively()?;
    Region::remove(region.start);
    if region.file.is_some() {
        // SAFETY: `map_file` made this mapping, and neither the table nor a job refers to it any more.
        unsafe { libc::munmap(region.backing as *mut c_void, region.len + GUARD_BYTES) };
    }
    Ok(())
}

fn enqueue_copy(to: u64, from: u64, len: usize, stream: Handle) -> Outcome {
    backing_of(to, len)?;
    backing_of(from, len)?;
    enqueue(stream, Work::Copy { to, from, len })
}

fn copy_and_wait(to: u64, from: u64, len: usize) -> Outcome {
    enqueue_copy(to, from, len, LEGACY_STREAM)?;
    synchronize(LEGACY_STREAM)
}

/// All fields are zero for an address that the driver does not know.
#[derive(Default)]
struct PointerAttributes {
    memory_type: u32,
    is_managed: bool,
    /// This is 0 if the current context cannot reach the memory.
    device_pointer: u64,
}

impl PointerAttributes {
    fn of(address: u64) -> Self {
        let Some(region) = Region::at(address) else { return Self::default() };
        let in_host_memory = |device_pointer| Self { memory_type: MEMORY_TYPE_HOST, is_managed: false, device_pointer };
        match region.kind {
            MemoryKind::Registered { device_address } => in_host_memory(device_address + (address - region.start)),
            MemoryKind::Pinned | MemoryKind::RegisteredAlias => in_host_memory(address),
            MemoryKind::Device { .. } | MemoryKind::Imported | MemoryKind::Managed => {
                let is_reachable = Device::current().is_ok_and(|device| device.address_space.can_access(&region));
                Self {
                    memory_type: MEMORY_TYPE_DEVICE,
                    is_managed: region.kind == MemoryKind::Managed,
                    device_pointer: if is_reachable { address } else { 0 },
                }
            }
        }
    }
}

exports! {
    fn cuMemAlloc_v2(address: *mut u64, len: usize) {
        let owner = Device::current()?.ordinal;
        store(address, allocate(len, MemoryKind::Device { owner })?)
    }

    fn cuMemAllocManaged(address: *mut u64, len: usize, _flags: u32) {
        store(address, allocate(len, MemoryKind::Managed)?)
    }

    fn cuMemAllocHost_v2(address: *mut *mut c_void, len: usize) {
        store(address, allocate(len, MemoryKind::Pinned)? as *mut c_void)
    }

    fn cuMemFree_v2(address: u64) {
        let region = region_starting_at(address)?;
        require(matches!(region.kind, MemoryKind::Device { .. } | MemoryKind::Managed), INVALID_VALUE)?;
        release(region)
    }

    fn cuMemHostRegister_v2(start: *mut c_void, len: usize, _flags: u32) {
        check_allowed_by_captures()?;
        require(Region::at(start as u64).is_none(), INVALID_VALUE)?;
        Device::current()?.synchronize_if_hostile()?;
        let backing = start as usize;
        let device_address = reserve_addresses(len + PAGE_BYTES)? + (backing % PAGE_BYTES) as u64;
        Region { start: device_address, len, backing, kind: MemoryKind::RegisteredAlias, file: None }.insert();
        let kind = MemoryKind::Registered { device_address };
        Region { start: start as u64, len, backing, kind, file: None }.insert();
        Ok(())
    }

    fn cuMemHostUnregister(start: *mut c_void) {
        let region = region_starting_at(start as u64)?;
        let MemoryKind::Registered { device_address } = region.kind else { return Err(INVALID_VALUE) };
        release(region)?;
        Region::remove(device_address);
        Ok(())
    }

    fn cuMemHostGetDevicePointer_v2(address: *mut u64, start: *mut c_void, _flags: u32) {
        let region = Region::at(start as u64).ok_or(INVALID_VALUE)?;
        require(matches!(region.kind, MemoryKind::Registered { .. } | MemoryKind::Pinned), INVALID_VALUE)?;
        store(address, PointerAttributes::of(start as u64).device_pointer)
    }

    fn cuPointerGetAttributes(count: u32, names: *mut u32, outputs: *mut *mut c_void, address: u64) {
        let attributes = PointerAttributes::of(address);
        for index in 0..count as usize {
            let output = outputs.add(index).read();
            match names.add(index).read() {
                ATTRIBUTE_MEMORY_TYPE => store::<u32>(output.cast(), attributes.memory_type)?,
                ATTRIBUTE_DEVICE_POINTER => store::<u64>(output.cast(), attributes.device_pointer)?,
                ATTRIBUTE_IS_MANAGED => store::<u32>(output.cast(), attributes.is_managed.into())?,
                _ => return Err(INVALID_VALUE),
            }
        }
        Ok(())
    }

    fn cuMemcpyHtoD_v2(to: u64, from: *const c_void, len: usize) {
        copy_and_wait(to, from as u64, len)
    }

    fn cuMemcpyDtoH_v2(to: *mut c_void, from: u64, len: usize) {
        copy_and_wait(to as u64, from, len)
    }

    fn cuMemcpyAsync(to: u64, from: u64, len: usize, stream: Handle) {
        enqueue_copy(to, from, len, stream)?;
        let uses_pageable_memory = Region::at(to).is_none() || Region::at(from).is_none();
        if uses_pageable_memory { synchronize(stream) } else { Ok(()) }
    }

    fn cuMemsetD8Async(to: u64, value: u8, len: usize, stream: Handle) {
        require(Region::at(to).is_some(), INVALID_VALUE)?;
        backing_of(to, len)?;
        enqueue(stream, Work::Fill { to, value, len })
    }

    fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64) {
        let region = region_starting_at(address)?;
        require(matches!(region.kind, MemoryKind::Device { .. }), INVALID_VALUE)?;
        let fd = region.file.ok_or(INVALID_VALUE)?.as_raw_fd() as u64;
        store(handle, IpcHandle { process: std::process::id().into(), fd, len: region.len as u64, unused: [0; 5] })
    }

    fn cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, _flags: u32) {
        check_allowed_by_captures()?;
        require(handle.process != u64::from(std::process::id()), INVALID_CONTEXT)?;
        require(!SETTINGS.lacks_peer_access, PEER_ACCESS_UNSUPPORTED)?;
        Device::current()?.synchronize_if_hostile()?;
        let path = format!("/proc/{}/fd/{}", handle.process, handle.fd);
        let file = File::options().read(true).write(true).open(path).map_err(|_| INVALID_HANDLE)?;
        let len = handle.len as usize;
        let start = reserve_addresses(len)?;
        let backing = map_file(&file, len)?;
        Region { start, len, backing, kind: MemoryKind::Imported, file: Some(Arc::new(file)) }.insert();
        store(address, start)
    }

    fn cuIpcCloseMemHandle(address: u64) {
        let region = region_starting_at(address)?;
        require(region.kind == MemoryKind::Imported, INVALID_VALUE)?;
        release(region)
    }
}
