//! Survives a fork of the program's process.
//!
//! A forked child has a copy of the library's memory but none of its threads, so any lock in that copy may stay locked
//! forever. The child therefore never uses its parent's communicators, though it may create its own. Globals are
//! [`PerProcess`], which starts afresh in the child, and descriptors are [`PrivateFd`], which the child closes.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

/// The number of forks between the process that first used the library and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

static PRIVATE_FDS: FdSet = FdSet::new();

/// Makes every later fork of this process run [`in_forked_child`].
pub(super) fn install_fork_handler() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if IS_INSTALLED.load(Acquire) {
        return;
    }
    // Two threads may both install it, which does no harm.
    // SAFETY: the handler is async-signal-safe, and the C library forgets it if this one is unloaded.
    if unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) } == 0 {
        IS_INSTALLED.store(true, Release);
    }
}

extern "C" fn in_forked_child() {
    GENERATION.fetch_add(1, Relaxed);
    PRIVATE_FDS.drain(|fd| {
        // SAFETY: the descriptor's owner belongs to a `PerProcess` value of the parent or to another of its threads, so the
        // child never uses or drops it.
        unsafe { libc::close(fd) };
    });
}

/// A set of descriptors, with one bit for each. It needs no lock and no allocation, so a fork handler can read it.
struct FdSet {
    words: [AtomicU64; Self::CAPACITY / Self::WORD_BITS],
    /// No word at or after this index has ever had a bit set.
    words_used: AtomicUsize,
}

impl FdSet {
    /// Descriptors from this number on are ignored. It is Linux's default for the most that a process may open.
    const CAPACITY: usize = 1 << 20;
    const WORD_BITS: usize = u64::BITS as usize;

    const fn new() -> Self {
        Self { words: [const { AtomicU64::new(0) }; _], words_used: AtomicUsize::new(0) }
    }

    fn insert(&self, fd: RawFd) {
        let index = fd as usize / Self::WORD_BITS;
        if let Some(word) = self.words.get(index) {
            self.words_used.fetch_max(index + 1, Relaxed);
            word.fetch_or(Self::bit_of(fd), SeqCst);
        }
    }

    fn remove(&self, fd: RawFd) {
        if let Some(word) = self.words.get(fd as usize / Self::WORD_BITS) {
            word.fetch_and(!Self::bit_of(fd), SeqCst);
        }
    }

    fn bit_of(fd: RawFd) -> u64 {
        1 << (fd as usize % Self::WORD_BITS)
    }

    /// Empties the set, and passes each descriptor to `visit`.
    fn drain(&self, visit: impl Fn(RawFd)) {
        for index in 0..self.words_used.load(Relaxed) {
            let bits = self.words[index].swap(0, Relaxed);
            for position in 0..Self::WORD_BITS {
                let fd = (index * Self::WORD_BITS + position) as RawFd;
                if bits & Self::bit_of(fd) != 0 {
                    visit(fd);
                }
            }
        }
    }
}

/// A descriptor that a forked child closes at once.
///
/// Otherwise the child would hold on to memory and addresses, and would keep peers from seeing this process's connections
/// end.
#[derive(Debug)]
pub struct PrivateFd(OwnedFd);

impl From<OwnedFd> for PrivateFd {
    fn from(fd: OwnedFd) -> Self {
        PRIVATE_FDS.insert(fd.as_raw_fd());
        Self(fd)
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        PRIVATE_FDS.remove(self.0.as_raw_fd());
    }
}

/// A global that has its default value at its first use in each process. A forked child leaks its parent's value.
pub struct PerProcess<T: 'static> {
    latest: AtomicPtr<Instance<T>>,
}

struct Instance<T> {
    /// The [`GENERATION`] of the process that made the value.
    generation: u32,
    value: T,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self { latest: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline(always)]
    pub fn get(&self) -> &'static T {
        loop {
            let latest = self.latest.load(Acquire);
            // SAFETY: an instance that has been published is never freed.
            match unsafe { latest.as_ref() } {
                Some(instance) if instance.generation == GENERATION.load(Relaxed) => return &instance.value,
                _ => self.replace(latest),
            }
        }
    }

    /// Publishes a default value in place of `outdated`, unless another thread does so first.
    #[cold]
    fn replace(&self, outdated: *mut Instance<T>) {
        install_fork_handler();
        let fresh = Box::into_raw(Box::new(Instance { generation: GENERATION.load(Relaxed), value: T::default() }));
        if self.latest.compare_exchange(outdated, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: the instance has not been published, so no other thread has seen it.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}
