//! The one place where results, messages and panics turn into return codes.

use super::open_group;
use super::types::gxclResult_t;
use crate::error::{Error, ErrorKind, Result, ensure, error, panicked};
use crate::log;
use crate::raw::{Group, Status};
use crate::sys::lock;
use crate::sys::process::PerProcess;
use crate::types::MAX_BUFFER_BYTES;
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
    return_code(name, catch_panic(body).map(T::into))
}

/// Runs the body of a call that a group can hold. It gets the thread's group if one is open, and its failure is then
/// also the group's.
#[inline(always)]
pub fn groupable(name: &'static str, body: impl FnOnce(Option<&mut Group>) -> Result<Status>) -> gxclResult_t {
    let mut group = if open_group::depth() > 0 { Some(open_group::take()) } else { None };
    let result = catch_panic(
        #[inline(always)]
        || body(group.as_deref_mut()),
    );
    if let Some(mut group) = group {
        if let Err(refusal) = &result {
            group.refuse(refusal.clone().with_context(name));
        }
        open_group::put_back(group);
    }
    return_code(name, result)
}

#[inline(always)]
fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(panicked()))
}

#[inline(always)]
fn return_code(name: &str, result: Result<Status>) -> gxclResult_t {
    match result {
        Ok(Status::Done) => gxclResult_t::gxclSuccess,
        Ok(Status::InProgress) => gxclResult_t::gxclInProgress,
        Err(failure) => report(name, &failure),
    }
}

/// Logs the failure, and keeps its message for gxclGetLastError.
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

/// The error for an argument that is NULL where a value is needed.
#[cold]
pub fn null_argument(name: &str) -> Error {
    error!(InvalidArgument, "the argument `{name}` is NULL")
}

pub fn check_not_null<T>(name: &str, pointer: *const T) -> Result<()> {
    if pointer.is_null() { Err(null_argument(name)) } else { Ok(()) }
}

/// A place for a result that is known not to be NULL.
pub struct Output<T>(*mut T);

impl<T> Output<T> {
    /// # Safety
    /// Unless it is NULL, `pointer` must be writable for as long as the result is used.
    pub unsafe fn new(name: &str, pointer: *mut T) -> Result<Self> {
        check_not_null(name, pointer)?;
        Ok(Self(pointer))
    }

    pub fn set(&self, value: T) {
        // SAFETY: see `new`.
        unsafe { self.0.write_unaligned(value) }
    }
}

/// Views a string argument.
///
/// # Safety
/// The pointer must be NULL, or to a string that outlives the result.
pub unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    check_not_null(name, start)?;
    // SAFETY: this function's caller guarantees the same.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| error!(InvalidArgument, "the argument `{name}` is not UTF-8"))
}

/// Views an array argument. An empty one may be NULL.
///
/// # Safety
/// The pointer must be NULL, or to `count` values that outlive the result.
pub unsafe fn array<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null() && start.is_aligned(), InvalidArgument, "the argument `{name}` is NULL or misaligned");
    ensure!(
        count <= MAX_BUFFER_BYTES / size_of::<T>(),
        InvalidArgument,
        "{count} values of `{name}` are over 2^56 bytes"
    );
    // SAFETY: this function's caller guarantees the same.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// Like [`array`], for an argument that the caller may leave out by giving NULL.
///
/// # Safety
/// As for [`array`].
pub unsafe fn optional_array<'a, T>(name: &str, start: *const T, count: usize) -> Result<Option<&'a [T]>> {
    if start.is_null() {
        return Ok(None);
    }
    // SAFETY: this function's caller guarantees the same.
    unsafe { array(name, start, count) }.map(Some)
}
