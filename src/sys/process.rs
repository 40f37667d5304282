//! Living as a guest in someone else's process: forks, signals and threads.

use crate::error::{OrSystem, Result};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, Ordering::*};
use std::thread::JoinHandle;

static FORKS: AtomicU32 = AtomicU32::new(0);
static PARENT_ONLY: [AtomicI32; 16] = [const { AtomicI32::new(-1) }; 16];

extern "C" fn in_forked_child() {
    FORKS.fetch_add(1, Relaxed);
    for fd in PARENT_ONLY.iter().map(|entry| entry.swap(-1, Relaxed)).filter(|&fd| fd >= 0) {
        // SAFETY: its owner lives in a `PerProcess` value, which the child never uses or drops.
        unsafe { libc::close(fd) };
    }
}

/// While this lives, a forked child closes the descriptor at once. A listener that lived on in a child would hold
/// its address and accept connections that nobody answers. Drop it before the descriptor.
pub struct ParentOnly(Option<&'static AtomicI32>);

impl ParentOnly {
    pub fn new(fd: BorrowedFd) -> Self {
        Self(PARENT_ONLY.iter().find(|entry| entry.compare_exchange(-1, fd.as_raw_fd(), Relaxed, Relaxed).is_ok()))
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        if let Some(entry) = self.0 {
            entry.store(-1, Relaxed);
        }
    }
}

/// A global that starts afresh in a forked child, which has neither its parent's threads nor their locks.
pub struct PerProcess<T: 'static>(AtomicPtr<(u32, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> &'static T {
        loop {
            let current = self.0.load(Acquire);
            // SAFETY: a value that was published is never freed.
            match unsafe { current.as_ref() } {
                Some((forks, value)) if *forks == FORKS.load(Relaxed) => return value,
                _ => self.renew(current),
            }
        }
    }

    #[cold]
    fn renew(&self, outdated: *mut (u32, T)) {
        static WATCHING_FORKS: AtomicBool = AtomicBool::new(false);
        if !WATCHING_FORKS.swap(true, Relaxed) {
            // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
        }
        let fresh = Box::into_raw(Box::new((FORKS.load(Relaxed), T::default())));
        if self.0.compare_exchange(outdated, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: another thread won, so nobody saw this one.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread = std::thread::Builder::new().name(name.to_owned()).stack_size(512 << 10).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        thread.or_system("start a thread")
    }
}

/// Text that is equal for processes that can reach each other's local sockets.
pub fn locality() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    format!("{boot}{}", network.display())
}
