//! The calls that concern the library as a whole.

use super::boundary::{LAST_ERROR, Output, array, call};
use super::types::*;
use crate::sys::lock;
use sha2::{Digest, Sha256};
use std::cell::UnsafeCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};

pub const GXCL_MAJOR: c_int = 0;
pub const GXCL_MINOR: c_int = 2;
pub const GXCL_PATCH: c_int = 0;
/// The version of this header, as gxclGetVersion gives the library's.
pub const GXCL_VERSION_CODE: c_int = GXCL_MAJOR * 10000 + GXCL_MINOR * 100 + GXCL_PATCH;

/// Stores the library's version: major * 10000 + minor * 100 + patch. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGetVersion(version: *mut c_int) -> gxclResult_t {
    call("GetVersion", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("version", version) }?;
        output.set(GXCL_VERSION_CODE);
        Ok(())
    })
}

/// A short, static description of a result. It is never to be freed. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclGetErrorString(result: RawResult) -> *const c_char {
    const TEXTS: [&CStr; 9] = [
        c"no error",
        c"unhandled CUDA error",
        c"system error",
        c"internal error",
        c"invalid argument",
        c"invalid usage",
        c"remote error: a peer has gone",
        c"operation in progress",
        c"timeout",
    ];
    TEXTS.get(result as usize).unwrap_or(&c"unknown result code").as_ptr()
}

/// The message of the latest failure in this process: what happened, on which rank, and what to do. It is empty if
/// there was none. The text belongs to the calling thread, until its next call of this function. comm is ignored. It
/// does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclGetLastError(comm: gxclComm_t) -> *const c_char {
    const CAPACITY: usize = 1536;
    thread_local! {
        // Without a destructor, so that it also works in an exit handler.
        static TEXT: UnsafeCell<[u8; CAPACITY]> = const { UnsafeCell::new([0; CAPACITY]) };
    }
    let _ = comm;
    let message = lock(LAST_ERROR.get());
    let text = TEXT.with(UnsafeCell::get).cast::<u8>();
    let mut len = message.len().min(CAPACITY - 1);
    while !message.is_char_boundary(len) {
        len -= 1;
    }
    // SAFETY: the array belongs to this thread, and has room for the text and its NUL.
    unsafe {
        text.copy_from_nonoverlapping(message.as_ptr(), len);
        text.add(len).write(0);
    }
    text.cast()
}

/// Sends the log lines of this process to callback, or to stderr again if that is NULL. GXCL_DEBUG still says which
/// lines there are. level is 1 for the version, 2 for a warning and 3 for information, as in NCCL. line has no newline,
/// and is valid during the call. The callback gets one line at a time, on any thread, and must not use a communicator.
/// gxcl keeps user until the callback is replaced. It blocks until a call of the old callback has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclSetLogCallback(
    callback: Option<unsafe extern "C" fn(level: c_int, line: *const c_char, user: *mut c_void)>,
    user: *mut c_void,
) -> gxclResult_t {
    call("SetLogCallback", || {
        let Some(callback) = callback else { return crate::set_log_callback(None) };
        let user = user.expose_provenance();
        crate::set_log_callback(Some(Box::new(move |severity, line| {
            let line = CString::new(line.replace('\0', " ")).unwrap_or_default();
            // SAFETY: the caller has given a function that takes these arguments, on any thread.
            unsafe { callback(severity as c_int, line.as_ptr(), std::ptr::with_exposed_provenance_mut(user)) }
        })))
    })
}

/// Stores the SHA-256 of `size` bytes in the 32 bytes at digest. It lets an engine find out whether a peer already has
/// some data, without a second library. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclSha256(data: *const c_void, size: usize, digest: *mut u8) -> gxclResult_t {
    call("Sha256", || {
        // SAFETY: the caller's pointers are NULL, or valid for `size` and for 32 bytes.
        let (data, output) =
            unsafe { (array("data", data.cast::<u8>(), size)?, Output::new("digest", digest.cast::<[u8; 32]>())?) };
        output.set(Sha256::digest(data).into());
        Ok(())
    })
}

#[test]
fn the_header_has_the_crates_version() {
    assert_eq!(format!("{GXCL_MAJOR}.{GXCL_MINOR}.{GXCL_PATCH}"), env!("CARGO_PKG_VERSION"));
}
