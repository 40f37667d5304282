//! Starts threads that take no signals, and reports a shortage of memory as an error.

use super::no_unload::prevent_unloading;
use super::signals::BlockedSignals;
use crate::error::{OrSystem, Result};
use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

const STACK_BYTES: usize = 512 << 10;

type Body = Box<dyn FnOnce() + Send>;

/// The handle of a thread. Dropping the handle neither stops the thread nor frees its stack.
pub struct Thread {
    id: libc::pthread_t,
}

// SAFETY: any thread may use a thread's id.
unsafe impl Send for Thread {}

impl Thread {
    /// Starts a thread that has all signals blocked. If `body` panics, only that thread ends.
    pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> Result<Self> {
        prevent_unloading();
        let named_body: Body = Box::new(move || {
            let _ = rustix::thread::set_name(name);
            body();
        });
        Self::create(named_body).or_system("start a thread (too little memory, or too many threads)")
    }

    fn create(body: Body) -> io::Result<Self> {
        // A thread inherits the mask of its creator, so it has no moment in which it could take a signal.
        let _blocked = BlockedSignals::all();
        let body = Box::into_raw(Box::new(body));
        let mut attributes = MaybeUninit::uninit();
        let mut id = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before they are used. At most one thread starts, and it takes over `body`.
        let status = unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
            let mut status = libc::pthread_create(id.as_mut_ptr(), attributes.as_ptr(), run_body, body.cast());
            if status == libc::EINVAL {
                // The program's thread-local storage does not fit in a small stack, so use the default size.
                status = libc::pthread_create(id.as_mut_ptr(), ptr::null(), run_body, body.cast());
            }
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            status
        };
        if status != 0 {
            // SAFETY: no thread has started, so the box still belongs to this function.
            drop(unsafe { Box::from_raw(body) });
            return Err(io::Error::from_raw_os_error(status));
        }
        // SAFETY: a successful `pthread_create` has stored the id.
        Ok(Self { id: unsafe { id.assume_init() } })
    }

    /// Lets the thread free its stack when it ends.
    pub fn detach(self) {
        // SAFETY: the thread has been neither joined nor detached, because both consume the handle.
        unsafe { libc::pthread_detach(self.id) };
    }

    /// Waits for the thread to end.
    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached, because both consume the handle.
        unsafe { libc::pthread_join(self.id, ptr::null_mut()) };
    }
}

extern "C" fn run_body(body: *mut c_void) -> *mut c_void {
    // SAFETY: `Thread::create` has made this pointer from a box, and has given it up.
    let body = unsafe { Box::from_raw(body.cast::<Body>()) };
    let _ = catch_unwind(AssertUnwindSafe(body));
    ptr::null_mut()
}
