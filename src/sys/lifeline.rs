//! A robust mutex in shared memory, as a sign of life. The kernel marks it when the thread that holds it ends,
//! before it tears down the process's memory, across PID namespaces, and whatever children were forked.

use crate::error::{OrSystem, Result};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

#[repr(transparent)]
pub struct Lifeline(UnsafeCell<libc::pthread_mutex_t>);

impl Lifeline {
    /// Ties the lifeline to the calling thread.
    ///
    /// # Safety
    /// Nobody may have used it yet, and it must stay mapped until this thread calls [`Self::release`].
    pub unsafe fn hold(&self) -> Result<()> {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and the caller vouches for the mutex.
        let status = unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            match libc::pthread_mutex_init(self.0.get(), attributes.as_ptr()) {
                0 => libc::pthread_mutex_lock(self.0.get()),
                failed => failed,
            }
        };
        let result = if status == 0 { Ok(()) } else { Err(std::io::Error::from_raw_os_error(status)) };
        result.or_system("take a robust mutex")
    }

    /// Does nothing on a thread that does not hold the lifeline.
    pub fn release(&self) {
        // SAFETY: a robust mutex checks its owner.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }

    /// Whether the holder has ended or let go. Only the first to ask is sure to be told, so it must pass that on.
    pub fn is_cut(&self) -> bool {
        // SAFETY: zeroed memory and an initialised mutex are both valid to try.
        let status = unsafe { libc::pthread_mutex_trylock(self.0.get()) };
        if status == 0 || status == libc::EOWNERDEAD {
            self.release();
        }
        status != libc::EBUSY
    }
}
