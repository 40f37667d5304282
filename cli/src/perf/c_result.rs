//! Turns the result codes of the C interface into errors.
#![allow(unsafe_code)]

use anyhow::{Result, bail};
use gxcl::capi::{gxclGetLastError, gxclResult_t};
use std::ffi::CStr;
use std::ptr::null_mut;

/// Fails with the thread's last error message unless the call has succeeded.
pub fn check(result: gxclResult_t) -> Result<()> {
    if result != gxclResult_t::gxclSuccess {
        // SAFETY: the library returns a C string that lasts until this thread asks again.
        let message = unsafe { CStr::from_ptr(gxclGetLastError(null_mut())) };
        bail!("{}", message.to_string_lossy());
    }
    Ok(())
}
