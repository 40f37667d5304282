//! Living as a guest in someone else's process when that forks.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

static FORKS: AtomicU32 = AtomicU32::new(0);
/// A bit for each [`PrivateFd`], and how many of the words have been used.
static PRIVATE: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];
static PRIVATE_WORDS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn in_forked_child() {
    FORKS.fetch_add(1, Relaxed);
    for (index, word) in PRIVATE.iter().enumerate().take(PRIVATE_WORDS.load(Relaxed)) {
        let bits = word.swap(0, Relaxed);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: its owner belongs to a `PerProcess` value or another thread, which the child never runs or drops.
            unsafe { libc::close((64 * index + bit) as i32) };
        }
    }
}

/// A descriptor that a forked child closes at once. Otherwise the child would hold on to memory and addresses, and
/// keep peers from seeing this process's connections end.
#[derive(Debug)]
pub struct PrivateFd(OwnedFd);

impl PrivateFd {
    fn bit(&self) -> Option<(&'static AtomicU64, u64)> {
        let fd = self.0.as_raw_fd() as usize;
        Some((PRIVATE.get(fd / 64)?, 1 << (fd % 64)))
    }
}

impl From<OwnedFd> for PrivateFd {
    fn from(fd: OwnedFd) -> Self {
        PRIVATE_WORDS.fetch_max(fd.as_raw_fd() as usize / 64 + 1, Relaxed);
        let private = Self(fd);
        private.bit().map(|(word, bit)| word.fetch_or(bit, SeqCst));
        private
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        self.bit().map(|(word, bit)| word.fetch_and(!bit, SeqCst));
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
