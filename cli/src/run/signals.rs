//! Receives signals one at a time in the program's only thread, instead of in a handler.
#![allow(unsafe_code)]

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, c_int, sigset_t};
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Duration;

const FORWARDED: [c_int; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// The forwarded signals and SIGCHLD, which stay pending until they are waited for.
#[derive(Clone, Copy)]
pub struct BlockedSignals {
    blocked: sigset_t,
    original_mask: sigset_t,
}

impl BlockedSignals {
    pub fn block() -> Self {
        // If SIGCHLD were inherited as ignored, the kernel would reap children unseen.
        // SAFETY: the default disposition runs no code of ours.
        unsafe { libc::signal(SIGCHLD, libc::SIG_DFL) };

        let mut blocked = MaybeUninit::zeroed();
        let mut original_mask = MaybeUninit::zeroed();
        // SAFETY: both pointers are to zeroed locals, and zero is a valid `sigset_t`.
        unsafe {
            libc::sigemptyset(blocked.as_mut_ptr());
            libc::sigaddset(blocked.as_mut_ptr(), SIGCHLD);
            for signal in FORWARDED {
                libc::sigaddset(blocked.as_mut_ptr(), signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, blocked.as_ptr(), original_mask.as_mut_ptr());
            Self { blocked: blocked.assume_init(), original_mask: original_mask.assume_init() }
        }
    }

    /// Restores the signal mask that the tool was started with. A child does this before it runs its program.
    pub fn restore_mask(&self) {
        // SAFETY: the mask is an initialised set, and the pointer for the old mask may be null.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.original_mask, ptr::null_mut()) };
    }

    /// Waits for a signal, and returns it if the ranks should get it.
    ///
    /// Returns `None` on a timeout, for SIGCHLD, and for a signal from the terminal, which the ranks have had already.
    pub fn next_to_forward(&self, timeout: Option<Duration>) -> Option<c_int> {
        let timeout =
            timeout.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the set is initialised, `info` is a local, and `timeout` is null or points to a local.
        let signal = unsafe { libc::sigtimedwait(&self.blocked, info.as_mut_ptr(), timeout) };
        if signal <= 0 || signal == SIGCHLD {
            return None;
        }
        // SAFETY: it was zeroed, which is a valid `siginfo_t`, and the call has filled it.
        let is_from_terminal = unsafe { info.assume_init() }.si_code == libc::SI_KERNEL;
        // The terminal signals the whole process group, except that a hang-up goes only to the leader of the session.
        if is_from_terminal && signal != SIGHUP {
            return None;
        }
        Some(signal)
    }
}
