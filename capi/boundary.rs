//! The one place where results, messages and panics turn into return codes.

use super::types::gxclResult_t;
use crate::comm::{Status, group};
use crate::config::LogLevel;
use crate::error::{Error, ErrorKind, Result, error, panicked};
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

pub static LAST_ERROR: PerProcess<Mutex<String>> = PerProcess::new();

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::Done
    }
}

/// Runs the body of the call `name`.
#[inline(always)]
pub fn call<T: Into<Status>>(name: &'static str, body: impl FnOnce() -> Result<T>) -> gxclResult_t {
    match catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(panicked())).map(T::into) {
        Ok(Status::Done) => gxclResult_t::gxclSuccess,
        Ok(Status::InProgress) => gxclResult_t::gxclInProgress,
        Err(failure) => report(name, &failure),
    }
}

/// For a call that a group can hold: its failure is also the group's.
#[inline(always)]
pub fn groupable(name: &'static str, body: impl FnOnce() -> Result<Status>) -> gxclResult_t {
    call(name, || body().inspect_err(|refusal| group::spoil(name, refusal)))
}

#[cold]
fn report(name: &str, failure: &Error) -> gxclResult_t {
    let message = format!("{name}: {failure}");
    LogLevel::Warn.log(&message);
    *lock(LAST_ERROR.get()) = message;
    match failure.kind() {
        ErrorKind::Cuda => gxclResult_t::gxclUnhandledCudaError,
        ErrorKind::System => gxclResult_t::gxclSystemError,
        ErrorKind::Internal => gxclResult_t::gxclInternalError,
        ErrorKind::InvalidArgument => gxclResult_t::gxclInvalidArgument,
        ErrorKind::InvalidUsage => gxclResult_t::gxclInvalidUsage,
        ErrorKind::Remote => gxclResult_t::gxclRemoteError,
        ErrorKind::Timeout => gxclResult_t::gxclTimeout,
    }
}

/// A place for a result that is known not to be NULL.
pub struct Output<T>(*mut T);

impl<T> Output<T> {
    /// # Safety
    /// Unless it is NULL, `pointer` must be writable for as long as the result is used.
    pub unsafe fn new(name: &str, pointer: *mut T) -> Result<Self> {
        if pointer.is_null() {
            Err(error!(InvalidArgument, "the argument `{name}` is NULL"))
        } else {
            Ok(Self(pointer))
        }
    }

    pub fn set(&self, value: T) {
        // SAFETY: see `new`.
        unsafe { self.0.write_unaligned(value) }
    }
}
