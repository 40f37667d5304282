//! Memory that processes share: anonymous memory files, and mappings of them.
//!
//! A memory file has no name in any file system, so it never outlives the processes that use it.

use super::process::PrivateFd;
use super::view::{View, ViewMut};
use crate::error::{OrSystem, Result};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

/// This is a multiple of the page size on every supported system.
pub const PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

/// A file that lives only in memory (a memfd).
#[derive(Debug)]
pub struct MemoryFile(PrivateFd);

impl From<OwnedFd> for MemoryFile {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl MemoryFile {
    /// Creates an empty file. The label shows in `/proc`, and need not be unique.
    pub fn create(label: &str) -> Result<Self> {
        fs::memfd_create(label, MemfdFlags::CLOEXEC).map(Self::from).or_system("create shared memory")
    }

    /// Returns the process id, descriptor and inode by which [`Self::open_located`] finds this file from another process.
    pub fn location(&self) -> Result<[u64; 3]> {
        let inode = fs::fstat(&self.0).or_system("inspect shared memory")?.st_ino;
        Ok([std::process::id().into(), self.as_fd().as_raw_fd() as u64, inode])
    }

    /// Opens another process's memory file for reading, given its [`location`](Self::location).
    ///
    /// An inode is unique only within a file system. All memory files share one, which `any_memory_file` identifies.
    pub fn open_located(location: [u64; 3], any_memory_file: &Self) -> Result<Self> {
        Self::open_through_proc(location, any_memory_file).or_system("open a peer's gxclHostAlloc memory")
    }

    fn open_through_proc([pid, fd, inode]: [u64; 3], any_memory_file: &Self) -> rustix::io::Result<Self> {
        let device = fs::fstat(any_memory_file)?.st_dev;
        let is_wanted_file = |stat: fs::Stat| stat.st_dev == device && stat.st_ino == inode;
        // From another PID namespace the path may lead to any file, so it is checked before it is opened, and again after.
        let path = format!("/proc/{pid}/fd/{fd}");
        if !is_wanted_file(fs::stat(&path)?) {
            return Err(Errno::STALE);
        }
        let file = retry_on_intr(|| fs::open(&path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()))?;
        if !is_wanted_file(fs::fstat(&file)?) {
            return Err(Errno::STALE);
        }
        Ok(Self::from(file))
    }

    pub fn len(&self) -> Result<u64> {
        Ok(fs::fstat(&self.0).or_system("inspect shared memory")?.st_size as u64)
    }

    /// Sets the length. Pages cost nothing until they are committed or touched.
    pub fn set_len(&self, len: u64) -> Result<()> {
        // The limit on file size is checked here, because the kernel would answer a breach with SIGXFSZ.
        let is_allowed = getrlimit(Resource::Fsize).current.is_none_or(|limit| len <= limit);
        let result = if is_allowed { retry_on_intr(|| fs::ftruncate(&self.0, len)) } else { Err(Errno::FBIG) };
        result.or_system(format_args!("grow shared memory to {len} bytes"))
    }

    /// Allocates pages now, so that a shortage is an error here and not a SIGBUS later.
    pub fn commit(&self, offset: u64, len: usize) -> Result<()> {
        // A signal undoes a whole `fallocate`, so under a profiler's periodic signals a long one would never finish.
        const BYTES_PER_CALL: usize = 256 << 10;
        for done in (0..len).step_by(BYTES_PER_CALL) {
            let start = offset + done as u64;
            let bytes = BYTES_PER_CALL.min(len - done) as u64;
            retry_on_intr(|| fs::fallocate(&self.0, FallocateFlags::empty(), start, bytes))
                .or_system(format_args!("allocate {len} bytes of shared memory"))?;
        }
        Ok(())
    }

    /// Frees pages. They then read as zero in every process that maps them.
    pub fn discard(&self, offset: u64, len: usize) {
        let punch_hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = retry_on_intr(|| fs::fallocate(&self.0, punch_hole, offset, len as u64));
    }

    pub fn map(&self, offset: u64, len: usize, access: Access) -> Result<Mapping> {
        let protection = if access == Access::Read { ProtFlags::READ } else { ProtFlags::READ | ProtFlags::WRITE };
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED, &self.0, offset) }
            .or_system(format_args!("map {len} bytes of shared memory"))?;
        Ok(Mapping { start: start.cast(), len, access })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    ReadWrite,
}

/// A range of a file that is mapped into this process until the drop.
#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    len: usize,
    access: Access,
}

// SAFETY: a mapping belongs to the process, so any thread may use it or unmap it.
unsafe impl Send for Mapping {}
// SAFETY: a shared mapping gives safe code only views, which make no promise that the bytes stay the same.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps all of a file for reading. The file must not be empty.
    pub fn of_file(file: &std::fs::File) -> std::io::Result<Self> {
        let len = file.metadata()?.len() as usize;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.cast(), len, access: Access::Read })
    }

    /// Maps `len` bytes of a file for writing. The file may be shorter, but nothing beyond its end may be touched.
    pub fn for_writing(file: &std::fs::File, len: usize) -> std::io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.cast(), len, access: Access::ReadWrite })
    }

    /// Returns a read-only mapping as a slice.
    ///
    /// # Safety
    /// Nothing may change the mapped bytes while they are borrowed.
    pub unsafe fn unchanging_bytes(&self) -> &[u8] {
        assert!(self.access == Access::Read);
        // SAFETY: the range stays mapped while `self` is borrowed, and the caller guarantees that it does not change.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: the range stays mapped while `self` is borrowed.
        unsafe { View::from_raw(self.start, self.len) }
    }

    /// Returns a view for writing. It panics if the mapping is read-only.
    #[inline]
    pub fn view_mut(&self) -> ViewMut<'_> {
        assert!(self.access == Access::ReadWrite);
        // SAFETY: the range stays mapped, and writable, while `self` is borrowed.
        unsafe { ViewMut::from_raw(self.start, self.len) }
    }

    /// Leaves the mapping out of forked children, so that they do not keep the memory alive.
    pub fn hide_from_children(self) -> Self {
        // SAFETY: a child never uses its parent's communicators, so it never touches the missing range.
        let _ = unsafe { mm::madvise(self.start.cast(), self.len, Advice::LinuxDontFork) };
        self
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and no view is left because each borrowed it.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

/// Whether the CPU can read at an address. The kernel makes the attempt, so a bad address causes no fault.
pub fn is_readable(address: usize) -> bool {
    const WAIT: i32 = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    const UNLIKELY_VALUE: u32 = 0x6778_636c;
    let word_address = address - address % align_of::<u32>();
    let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel only compares the word at the address with the value, and does not wait even if they are equal.
    let status = unsafe { libc::syscall(libc::SYS_futex, word_address, WAIT, UNLIKELY_VALUE, &raw const no_wait) };
    status == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

/// Returns the host's memory plus its swap space, in bytes.
pub fn total_memory() -> usize {
    let info = rustix::system::sysinfo();
    let units = (info.totalram + info.totalswap) as usize;
    units.saturating_mul(info.mem_unit as usize)
}
