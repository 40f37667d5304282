//! Anonymous memory files and their mappings. Neither has a name, so nothing outlives the processes.

use super::process::PrivateFd;
use super::{View, ViewMut};
use crate::error::{OrSystem, Result};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

/// A multiple of the page size on every supported system.
pub const PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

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
    pub fn create(label: &str) -> Result<Self> {
        fs::memfd_create(label, MemfdFlags::CLOEXEC).map(Self::from).or_system("create shared memory")
    }

    /// The process, descriptor and inode by which [`Self::open_located`] finds this file.
    pub fn location(&self) -> Result<[u64; 3]> {
        let inode = fs::fstat(&self.0).or_system("inspect shared memory")?.st_ino;
        Ok([std::process::id().into(), self.as_fd().as_raw_fd() as u64, inode])
    }

    /// Opens another process's memory file for reading. `sibling` is any memory file.
    pub fn open_located([pid, fd, inode]: [u64; 3], sibling: &Self) -> Result<Self> {
        let open = || {
            let device = fs::fstat(&sibling.0)?.st_dev;
            let check =
                |stat: fs::Stat| (stat.st_dev == device && stat.st_ino == inode).then_some(()).ok_or(Errno::STALE);
            // Seen from another PID namespace the path may be anything, so look before opening.
            let path = format!("/proc/{pid}/fd/{fd}");
            check(fs::stat(&path)?)?;
            let file = retry_on_intr(|| fs::open(&path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()))?;
            check(fs::fstat(&file)?).map(|()| Self::from(file))
        };
        open().or_system("open a peer's gxclHostAlloc memory")
    }

    pub fn len(&self) -> Result<u64> {
        Ok(fs::fstat(&self.0).or_system("inspect shared memory")?.st_size as u64)
    }

    /// Sets the length. Pages cost nothing until they are committed or touched.
    pub fn set_len(&self, len: u64) -> Result<()> {
        // Past the limit the kernel would send SIGXFSZ.
        let allowed = getrlimit(Resource::Fsize).current.is_none_or(|limit| len <= limit);
        let result = if allowed { retry_on_intr(|| fs::ftruncate(&self.0, len)) } else { Err(Errno::FBIG) };
        result.or_system(format_args!("grow shared memory to {len} bytes"))
    }

    /// Allocates pages now, so that a shortage is an error here and not a SIGBUS later.
    pub fn commit(&self, offset: u64, len: usize) -> Result<()> {
        // A signal undoes a whole call, so each must be shorter than a profiler's tick.
        const STRIDE: usize = 256 << 10;
        (0..len)
            .step_by(STRIDE)
            .try_for_each(|done| {
                let (at, part) = (offset + done as u64, STRIDE.min(len - done) as u64);
                retry_on_intr(|| fs::fallocate(&self.0, FallocateFlags::empty(), at, part))
            })
            .or_system(format_args!("allocate {len} bytes of shared memory"))
    }

    /// Gives pages back, in every process that maps them.
    pub fn discard(&self, offset: u64, len: usize) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = retry_on_intr(|| fs::fallocate(&self.0, punch, offset, len as u64));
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

#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    len: usize,
    access: Access,
}

// SAFETY: a mapping belongs to the process, and hands out only raw views.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// All of a file that is not empty, for reading.
    pub fn of_file(file: &std::fs::File) -> std::io::Result<Self> {
        let len = file.metadata()?.len() as usize;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.cast(), len, access: Access::Read })
    }

    /// # Safety
    /// Nothing may change the mapped bytes while they are borrowed.
    pub unsafe fn unchanging_bytes(&self) -> &[u8] {
        assert!(self.access == Access::Read);
        // SAFETY: the range stays mapped while `self` is borrowed, and nothing writes the file.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: the range stays mapped while `self` is borrowed.
        unsafe { View::from_raw(self.start, self.len) }
    }

    #[inline]
    pub fn view_mut(&self) -> ViewMut<'_> {
        assert!(self.access == Access::ReadWrite);
        // SAFETY: the range stays mapped, and writable, while `self` is borrowed.
        unsafe { ViewMut::from_raw(self.start, self.len) }
    }

    /// Keeps a forked child from holding the memory.
    pub fn hide_from_children(self) -> Self {
        // SAFETY: a child never uses its parent's communicators; see `process::PerProcess`.
        let _ = unsafe { mm::madvise(self.start.cast(), self.len, Advice::LinuxDontFork) };
        self
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and every view of it borrowed `self`.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

/// Whether the CPU could read at an address. Only the kernel tries.
pub fn is_readable(address: usize) -> bool {
    let (operation, no_time) = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the call only compares the word there with a value, an unlikely one, and does not wait.
    let status = unsafe { libc::syscall(libc::SYS_futex, address & !3, operation, 0x6778_636c, &raw const no_time) };
    status == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}
