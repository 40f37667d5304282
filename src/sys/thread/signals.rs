//! Keeps signals away from a thread, without touching the program's handlers.

use std::io;
use std::mem::MaybeUninit;
use std::ptr;

/// While this lives, the calling thread has more signals blocked. Dropping it restores the thread's mask.
pub(super) struct BlockedSignals {
    mask_to_restore: libc::sigset_t,
}

impl BlockedSignals {
    pub fn all() -> Self {
        let mut signals = empty_set();
        // SAFETY: the set is a valid local.
        unsafe { libc::sigfillset(&mut signals) };
        Self::of(&signals)
    }

    fn of(signals: &libc::sigset_t) -> Self {
        let mut mask_to_restore = empty_set();
        // SAFETY: both sets are valid for the call.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut mask_to_restore) };
        Self { mask_to_restore }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set is valid, and the call accepts NULL for the mask that it replaces.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_to_restore, ptr::null_mut()) };
    }
}

fn empty_set() -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: a set is an array of integers, so zeroed memory is a valid one for the call to clear.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Runs a write that may go to a pipe without a reader, and keeps the resulting SIGPIPE from ending the program.
pub fn without_sigpipe(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let mut sigpipe = empty_set();
    // SAFETY: the set is a valid local.
    unsafe { libc::sigaddset(&mut sigpipe, libc::SIGPIPE) };
    let _blocked = BlockedSignals::of(&sigpipe);

    let outcome = write();
    if outcome.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        // The signal is pending, and must be taken before it is unblocked.
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set and the time are valid, and the call accepts NULL for the signal's details.
        unsafe { libc::sigtimedwait(&sigpipe, ptr::null_mut(), &no_wait) };
    }
    outcome
}
