//! What all entry points share.

use crate::settings::SETTINGS;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

pub type Outcome<T = ()> = Result<T, u32>;
/// Contexts, streams, events and the rest are numbers that are checked.
pub type Handle = usize;

macro_rules! codes {
    ($($name:ident = $code:expr),*) => {
        $(pub const $name: u32 = $code;)*
        const NAMES: &[(u32, &str)] = &[$(($name, concat!("CUDA_ERROR_", stringify!($name), "\0"))),*];
    };
}

codes!(
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    MISALIGNED_ADDRESS = 716,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_MERGE = 902,
    STREAM_CAPTURE_UNJOINED = 904,
    STREAM_CAPTURE_ISOLATION = 905,
    STREAM_CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907
);

/// The process that has called `cuInit`. CUDA does not work in its forked children.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub fn require(condition: bool, code: u32) -> Outcome {
    if condition { Ok(()) } else { Err(code) }
}

pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x10_0000);
    NEXT.fetch_add(16, SeqCst)
}

pub unsafe fn store<T>(place: *mut T, value: T) -> Outcome {
    require(!place.is_null(), INVALID_VALUE).map(|()| unsafe { place.write_unaligned(value) })
}

pub fn run(name: &str, body: impl FnOnce() -> Outcome) -> u32 {
    static USES: AtomicUsize = AtomicUsize::new(0);
    let is_ready = || OWNER.load(SeqCst) == std::process::id();
    match &SETTINGS.forced {
        Some((call, code, first)) if call == name && USES.fetch_add(1, SeqCst) >= *first => *code,
        _ if !matches!(name, "cuInit" | "cuDriverGetVersion" | "cuGetErrorName") && !is_ready() => NOT_INITIALIZED,
        _ => body().err().unwrap_or(0),
    }
}

/// tests/driver/check-signatures.py reads these declarations.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            $crate::entry::run(stringify!($name), || unsafe { $body })
        }
    )*};
}

exports! {
    fn cuInit(flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        require(SETTINGS.devices > 0, NO_DEVICE)?;
        let owner = OWNER.compare_exchange(0, std::process::id(), SeqCst, SeqCst);
        require(owner.is_ok() || owner == Err(std::process::id()), NOT_INITIALIZED)
    }

    fn cuDriverGetVersion(version: *mut i32) {
        store(version, SETTINGS.version)
    }

    fn cuGetErrorName(code: u32, name: *mut *const c_char) {
        let text = NAMES.iter().find(|it| it.0 == code).and_then(|it| CStr::from_bytes_with_nul(it.1.as_bytes()).ok());
        store(name, text.map_or(std::ptr::null(), CStr::as_ptr)).and(require(text.is_some(), INVALID_VALUE))
    }
}
