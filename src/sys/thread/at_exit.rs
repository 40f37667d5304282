//! Cleans up after a thread when it ends.

use super::no_unload::prevent_unloading;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

/// Runs a function at the end of each thread that has called [`Self::arm`].
///
/// A thread-local's destructor would do the same, but the C library aborts the process if it has no memory to register one.
pub struct AtThreadExit {
    /// The key is created on first use. It is `None` if the process has run out of keys.
    key: OnceLock<Option<libc::pthread_key_t>>,
    action: extern "C" fn(*mut c_void),
}

impl AtThreadExit {
    /// The argument that `action` gets has no meaning.
    pub const fn new(action: extern "C" fn(*mut c_void)) -> Self {
        Self { key: OnceLock::new(), action }
    }

    /// Makes the action run when the calling thread ends. It does nothing if that needs a key or memory that is lacking.
    pub fn arm(&self) {
        if let Some(key) = *self.key.get_or_init(|| self.create_key()) {
            // SAFETY: the key is valid. Its value only has to differ from NULL for the action to run, and is never followed.
            unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
        }
    }

    fn create_key(&self) -> Option<libc::pthread_key_t> {
        prevent_unloading();
        let mut key = 0;
        // SAFETY: the library can no longer be unloaded, so the action stays callable.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(self.action)) };
        (status == 0).then_some(key)
    }
}
