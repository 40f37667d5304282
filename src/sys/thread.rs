//! Threads of gxcl's own. The standard library's, and its parking and channels, abort when an allocation is refused.

use super::lock;
use crate::error::{OrSystem, Result};
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

const STACK_BYTES: usize = 512 << 10;

type Body = Box<dyn FnOnce() + Send>;

/// One that is never joined runs until the process ends.
pub struct Thread(libc::pthread_t);

// SAFETY: it is only an id.
unsafe impl Send for Thread {}

extern "C" fn run(body: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` has given up this box.
    let body = unsafe { Box::from_raw(body.cast::<Body>()) };
    let _ = catch_unwind(AssertUnwindSafe(body));
    ptr::null_mut()
}

impl Thread {
    /// It takes none of the program's signals.
    pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> Result<Self> {
        let named: Body = Box::new(move || (rustix::thread::set_name(name).ok(), body()).1);
        let body = Box::into_raw(Box::new(named));
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let (mut attributes, mut id) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each value is written before it is read. The new thread inherits the mask, and owns the body.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
            let mut status = libc::pthread_create(id.as_mut_ptr(), attributes.as_ptr(), run, body.cast());
            if status == libc::EINVAL {
                // The program's thread-local storage does not fit in that stack.
                status = libc::pthread_create(id.as_mut_ptr(), ptr::null(), run, body.cast());
            }
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            if status == 0 {
                return Ok(Self(id.assume_init()));
            }
            drop(Box::from_raw(body));
            Err(std::io::Error::from_raw_os_error(status))
                .or_system("start a thread (too little memory, or too many threads)")
        }
    }

    pub fn detach(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }

    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }
}

/// Runs a write to what may be a pipe without a reader, which must not end the program.
pub fn without_sigpipe(write: impl FnOnce() -> std::io::Result<()>) -> std::io::Result<()> {
    let (mut pipe, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigemptyset(pipe.as_mut_ptr());
        libc::sigaddset(pipe.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, pipe.as_ptr(), before.as_mut_ptr());
        let outcome = write();
        if outcome.as_ref().is_err_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe) {
            libc::sigtimedwait(pipe.as_ptr(), ptr::null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        outcome
    }
}

/// Hands one value at a time from thread to thread.
pub struct Letterbox<T>(Mutex<Option<T>>, Condvar);

impl<T> Default for Letterbox<T> {
    fn default() -> Self {
        Self(Mutex::new(None), Condvar::new())
    }
}

impl<T> Letterbox<T> {
    pub fn put(&self, value: T) {
        *lock(&self.0) = Some(value);
        self.1.notify_one();
    }

    /// Waits for a value, at most for `limit`.
    pub fn take(&self, limit: Duration) -> Option<T> {
        let waited = self.1.wait_timeout_while(lock(&self.0), limit, |value| value.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }
}

/// A thread with a bell. Dropping it rings the bell and waits for the thread to end.
pub struct Attendant {
    pub bell: Arc<Letterbox<()>>,
    thread: Option<Thread>,
}

impl Attendant {
    pub fn spawn(name: &'static CStr, body: impl FnOnce(&Letterbox<()>) + Send + 'static) -> Result<Self> {
        let bell = Arc::new(Letterbox::default());
        let theirs = bell.clone();
        Ok(Self { thread: Some(Thread::spawn(name, move || body(&theirs))?), bell })
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        self.bell.put(());
        self.thread.take().into_iter().for_each(Thread::join);
    }
}

/// Runs a function at the end of each thread that has armed it. Unlike a thread-local's destructor, that cannot abort.
pub struct AtThreadExit(OnceLock<Option<libc::pthread_key_t>>, extern "C" fn(*mut c_void));

impl AtThreadExit {
    pub const fn new(action: extern "C" fn(*mut c_void)) -> Self {
        Self(OnceLock::new(), action)
    }

    pub fn arm(&self) {
        // SAFETY: the library is never unloaded, and the key's value is never followed.
        unsafe {
            let mut key = 0;
            if let Some(key) =
                self.0.get_or_init(|| (libc::pthread_key_create(&mut key, Some(self.1)) == 0).then_some(key))
            {
                libc::pthread_setspecific(*key, ptr::dangling());
            }
        }
    }
}
