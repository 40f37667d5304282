use super::boundary::{LAST_ERROR, Output, call};
use super::types::*;
use crate::sys::lock;
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int};

pub const GXCL_MAJOR: c_int = 0;
pub const GXCL_MINOR: c_int = 1;
pub const GXCL_PATCH: c_int = 0;
/// The version of this header, as gxclGetVersion gives the library's.
pub const GXCL_VERSION_CODE: c_int = GXCL_MAJOR * 10000 + GXCL_MINOR * 100 + GXCL_PATCH;

/// Stores the library's version: major * 10000 + minor * 100 + patch. It keeps nothing, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGetVersion(version: *mut c_int) -> gxclResult_t {
    // SAFETY: the caller's pointer is NULL or valid.
    call("GetVersion", || unsafe { Output::new("version", version) }.map(|output| output.set(GXCL_VERSION_CODE)))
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
    const ROOM: usize = 1536;
    thread_local! {
        // Without a destructor, so that it also works in an exit handler.
        static TEXT: UnsafeCell<[u8; ROOM]> = const { UnsafeCell::new([0; ROOM]) };
    }
    let _ = comm;
    let (message, text) = (lock(LAST_ERROR.get()), TEXT.with(UnsafeCell::get).cast::<u8>());
    let len = (0..=message.len().min(ROOM - 1)).rfind(|&len| message.is_char_boundary(len)).unwrap_or(0);
    // SAFETY: the array belongs to this thread, and has room for the text and its NUL.
    unsafe {
        text.copy_from_nonoverlapping(message.as_ptr(), len);
        text.add(len).write(0);
    }
    text.cast()
}

#[test]
fn the_header_has_the_crates_version() {
    assert_eq!(format!("{GXCL_MAJOR}.{GXCL_MINOR}.{GXCL_PATCH}"), env!("CARGO_PKG_VERSION"));
}
