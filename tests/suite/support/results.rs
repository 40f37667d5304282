//! Assertions on the results and error messages of C calls.

use gxcl::capi::gxclResult_t::gxclSuccess;
use gxcl::capi::{gxclGetLastError, gxclResult_t};
use std::ffi::CStr;
use std::ptr::null_mut;

pub fn last_error() -> String {
    let message = unsafe { CStr::from_ptr(gxclGetLastError(null_mut())) };
    message.to_str().unwrap().to_owned()
}

/// Asserts that a call has succeeded.
#[track_caller]
pub fn ok(result: gxclResult_t) {
    assert_eq!(result, gxclSuccess, "{}", last_error());
}

/// Asserts that a call has failed with `expected`, and that its message contains all of `words`.
#[track_caller]
pub fn fails(result: gxclResult_t, expected: gxclResult_t, words: &[&str]) {
    let message = last_error();
    assert_eq!(result, expected, "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

/// Turns a result code into a `Result`, so that `?` can pass a failure on.
pub fn check(result: gxclResult_t) -> Result<(), gxclResult_t> {
    if result == gxclSuccess { Ok(()) } else { Err(result) }
}

/// Repeats a call until it fails, and returns that failure.
pub fn repeat_until_failure(mut call: impl FnMut() -> gxclResult_t) -> gxclResult_t {
    loop {
        let result = call();
        if result != gxclSuccess {
            return result;
        }
    }
}
