//! Allocations. One that only a GPU may touch is an inaccessible range of addresses, and a file mapped elsewhere.

use crate::context::current;
use crate::device::{Device, Work};
use crate::entry::*;
use crate::graph::check_safe;
use crate::stream;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock};

pub const CAPACITY: usize = 8 << 30;
/// Nothing lies this near behind an allocation.
const GUARD: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device(usize),
    Imported,
    Managed,
    Pinned,
    /// By the CPU's address, with the GPU's, which differs.
    Registered(u64),
    /// By the GPU's.
    Alias,
}

#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub len: usize,
    pub backing: usize,
    pub kind: Kind,
    file: Option<Arc<File>>,
}

static REGIONS: RwLock<BTreeMap<u64, Region>> = RwLock::new(BTreeMap::new());

pub fn region_at(address: u64) -> Option<Region> {
    let regions = REGIONS.read().unwrap();
    regions.range(..=address).next_back().map(|it| it.1.clone()).filter(|it| address < it.start + it.len as u64)
}

impl Region {
    pub fn is_visible_to(&self, device: &Device) -> bool {
        match self.kind {
            Kind::Device(owner) => owner == device.ordinal || device.peers.load(SeqCst) >> owner & 1 == 1,
            kind => !matches!(kind, Kind::Registered(_)),
        }
    }

    pub fn is_a_peers(&self, device: &Device) -> bool {
        self.kind == Kind::Imported || matches!(self.kind, Kind::Device(owner) if owner != device.ordinal)
    }
}

/// Where the bytes of a copy really are.
pub fn backing(address: u64, len: usize) -> Outcome<*mut u8> {
    let Some(region) = region_at(address) else { return Ok(address as _) };
    let offset = (address - region.start) as usize;
    require(offset + len <= region.len, INVALID_VALUE).map(|()| (region.backing + offset) as _)
}

fn map(len: usize, file: Option<&File>) -> Outcome<usize> {
    let (access, flags, fd) = match file {
        Some(file) => (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd()),
        None => (libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1),
    };
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len + GUARD, access, flags, fd, 0) };
    require(start != libc::MAP_FAILED, OUT_OF_MEMORY).map(|()| start as usize)
}

fn add(start: usize, len: usize, backing: usize, kind: Kind, file: Option<File>) -> u64 {
    REGIONS
        .write()
        .unwrap()
        .insert(start as u64, Region { start: start as u64, len, backing, kind, file: file.map(Arc::new) });
    start as u64
}

fn allocate(len: usize, kind: Kind) -> Outcome<u64> {
    check_safe().and(require(len > 0, INVALID_VALUE)).and(require(len <= CAPACITY, OUT_OF_MEMORY))?;
    current()?.drain_if_syncing()?;
    let fd = unsafe { libc::memfd_create(c"test-cuda".as_ptr(), libc::MFD_CLOEXEC) };
    require(fd >= 0, OUT_OF_MEMORY)?;
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len as u64).map_err(|_| OUT_OF_MEMORY)?;
    let backing = map(len, Some(&file))?;
    // New memory is not clear.
    unsafe { (backing as *mut u8).write_bytes(0xcd, len.min(256 << 10)) };
    let start = if matches!(kind, Kind::Device(_)) { map(len, None)? } else { backing };
    Ok(add(start, len, backing, kind, Some(file)))
}

fn release(start: u64, is_right: impl Fn(Kind) -> bool) -> Outcome<Region> {
    let region = region_at(start).filter(|it| it.start == start && is_right(it.kind)).ok_or(INVALID_VALUE)?;
    check_safe()?;
    current()?.drain_exclusively()?;
    REGIONS.write().unwrap().remove(&start);
    if region.file.is_some() {
        unsafe { libc::munmap(region.backing as _, region.len + GUARD) };
    }
    Ok(region)
}

fn copy(to: u64, from: u64, len: usize) -> Outcome<Work> {
    backing(to, len).and(backing(from, len)).map(|_| Work::Copy { to, from, len })
}

fn copy_and_wait(to: u64, from: u64, len: usize) -> Outcome {
    stream::enqueue(0, copy(to, from, len)?).and_then(|()| stream::synchronize(0))
}

#[repr(C)]
pub struct IpcHandle([u64; 8]);

exports! {
    fn cuMemAlloc_v2(address: *mut u64, len: usize) {
        store(address, allocate(len, Kind::Device(current()?.ordinal))?)
    }

    fn cuMemAllocManaged(address: *mut u64, len: usize, _flags: u32) {
        store(address, allocate(len, Kind::Managed)?)
    }

    fn cuMemAllocHost_v2(address: *mut *mut c_void, len: usize) {
        store(address, allocate(len, Kind::Pinned)? as _)
    }

    fn cuMemFree_v2(address: u64) {
        release(address, |kind| matches!(kind, Kind::Device(_) | Kind::Managed)).map(drop)
    }

    fn cuMemHostRegister_v2(start: *mut c_void, len: usize, _flags: u32) {
        check_safe().and(require(region_at(start as u64).is_none(), INVALID_VALUE))?;
        current()?.drain_if_syncing()?;
        let alias = add(map(len + 4096, None)? + start as usize % 4096, len, start as usize, Kind::Alias, None);
        add(start as usize, len, start as usize, Kind::Registered(alias), None);
        Ok(())
    }

    fn cuMemHostUnregister(start: *mut c_void) {
        if let Kind::Registered(alias) = release(start as u64, |kind| matches!(kind, Kind::Registered(_)))?.kind {
            REGIONS.write().unwrap().remove(&alias);
        }
        Ok(())
    }

    fn cuMemHostGetDevicePointer_v2(address: *mut u64, start: *mut c_void, _flags: u32) {
        match region_at(start as u64).ok_or(INVALID_VALUE)? {
            Region { kind: Kind::Registered(alias), start: first, .. } => store(address, alias + (start as u64 - first)),
            region => require(region.kind == Kind::Pinned, INVALID_VALUE).and_then(|()| store(address, start as u64)),
        }
    }

    fn cuPointerGetAttributes(count: u32, names: *mut u32, places: *mut *mut c_void, address: u64) {
        let (memory_type, is_managed, on_gpu) = match region_at(address) {
            None => (0, false, 0),
            Some(Region { kind: Kind::Registered(alias), start, .. }) => (1, false, alias + (address - start)),
            Some(Region { kind: Kind::Pinned | Kind::Alias, .. }) => (1, false, address),
            Some(it) => (2, it.kind == Kind::Managed, if current().is_ok_and(|own| it.is_visible_to(own)) { address } else { 0 }),
        };
        (0..count as usize).try_for_each(|index| match (*names.add(index), *places.add(index)) {
            (2, place) => store::<u32>(place.cast(), memory_type),
            (3, place) => store::<u64>(place.cast(), on_gpu),
            (8, place) => store::<u32>(place.cast(), is_managed.into()),
            _ => Err(INVALID_VALUE),
        })
    }

    fn cuMemcpyHtoD_v2(to: u64, from: *const c_void, len: usize) {
        copy_and_wait(to, from as u64, len)
    }

    fn cuMemcpyDtoH_v2(to: *mut c_void, from: u64, len: usize) {
        copy_and_wait(to as u64, from, len)
    }

    fn cuMemcpyAsync(to: u64, from: u64, len: usize, stream: Handle) {
        stream::enqueue(stream, copy(to, from, len)?)?;
        if region_at(to).and(region_at(from)).is_none() { stream::synchronize(stream) } else { Ok(()) }
    }

    fn cuMemsetD8Async(to: u64, value: u8, len: usize, stream: Handle) {
        require(region_at(to).is_some(), INVALID_VALUE).and(backing(to, len))?;
        stream::enqueue(stream, Work::Fill { to, value, len })
    }

    fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64) {
        let region = region_at(address).filter(|it| it.start == address && matches!(it.kind, Kind::Device(_)));
        let (len, file) = region.and_then(|it| Some((it.len, it.file?))).ok_or(INVALID_VALUE)?;
        store(handle, IpcHandle([std::process::id().into(), file.as_raw_fd() as u64, len as u64, 0, 0, 0, 0, 0]))
    }

    fn cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, _flags: u32) {
        let IpcHandle([process, fd, len, ..]) = handle;
        check_safe().and(require(process != u64::from(std::process::id()), INVALID_CONTEXT))?;
        current()?.drain_if_syncing()?;
        let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{fd}")).map_err(|_| INVALID_HANDLE)?;
        store(address, add(map(len as usize, None)?, len as usize, map(len as usize, Some(&file))?, Kind::Imported, Some(file)))
    }

    fn cuIpcCloseMemHandle(address: u64) {
        release(address, |kind| kind == Kind::Imported).map(drop)
    }
}
