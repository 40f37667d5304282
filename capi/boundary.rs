//! The one place where results, messages and panics turn into return codes.

use super::types::gxclResult_t;
use crate::comm::{Status, group};
use crate::error::{Error, ErrorKind, Result, ensure, error, panicked};
use crate::log;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::ffi::{CStr, c_char};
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
    log::warn(&message);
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

/// # Safety
/// The pointer must be NULL, or to a string that outlives the result.
pub unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    ensure!(!start.is_null(), InvalidArgument, "the argument `{name}` is NULL");
    // SAFETY: the conditions are ours.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| error!(InvalidArgument, "the argument `{name}` is not UTF-8"))
}

/// An empty one may be NULL.
///
/// # Safety
/// The pointer must be NULL, or to `count` values that outlive the result.
pub unsafe fn array<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null() && start.is_aligned(), InvalidArgument, "the argument `{name}` is NULL or misaligned");
    ensure!(count <= (1 << 56) / size_of::<T>(), InvalidArgument, "{count} values of `{name}` are over 2^56 bytes");
    // SAFETY: the conditions are ours.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}
