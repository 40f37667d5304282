//! A robust mutex in shared memory, by which peers learn that a process has died.
//!
//! The kernel marks the mutex when the thread that holds it ends, even before it tears down the process's memory. That works
//! across PID namespaces, and no forked child can keep the mutex held.

use crate::error::{OrSystem, Result};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

#[repr(transparent)]
pub struct LivenessMutex(UnsafeCell<libc::pthread_mutex_t>);

impl LivenessMutex {
    /// Initialises the mutex, and locks it for the calling thread.
    ///
    /// # Safety
    /// No thread may have used the mutex yet, and it must stay mapped until this thread calls [`Self::release`].
    pub unsafe fn hold(&self) -> Result<()> {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before they are used, and the caller guarantees that the mutex is unused
        // and stays mapped.
        let status = unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            match libc::pthread_mutex_init(self.0.get(), attributes.as_ptr()) {
                0 => libc::pthread_mutex_lock(self.0.get()),
                failed => failed,
            }
        };
        if status != 0 {
            return Err(std::io::Error::from_raw_os_error(status)).or_system("take a robust mutex");
        }
        Ok(())
    }

    /// Unlocks the mutex. It does nothing on a thread that does not hold it.
    pub fn release(&self) {
        // SAFETY: a robust mutex refuses to be unlocked by any thread but its owner.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }

    /// Whether the holder has ended, or has released the mutex.
    ///
    /// Only the first thread to ask is sure to be told, so that thread must tell the others.
    pub fn is_abandoned(&self) -> bool {
        // SAFETY: zeroed memory and an initialised mutex are both valid to try.
        let status = unsafe { libc::pthread_mutex_trylock(self.0.get()) };
        if status == 0 || status == libc::EOWNERDEAD {
            self.release();
        }
        status != libc::EBUSY
    }
}
