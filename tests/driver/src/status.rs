//! CUDA's error codes.

/// The error is a `CUresult`.
pub type Outcome<T = ()> = Result<T, u32>;

/// Defines a constant for each code, and [`name_of`]. tests/driver/check-signatures.py compares the numbers with
/// cuda.h.
macro_rules! codes {
    ($($name:ident = $code:expr),*) => {
        $(pub const $name: u32 = $code;)*

        /// Returns the name of a code, with a NUL at its end.
        pub fn name_of(code: u32) -> Option<&'static str> {
            match code {
                $($name => Some(concat!("CUDA_ERROR_", stringify!($name), "\0")),)*
                _ => None,
            }
        }
    };
}

codes!(
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    PEER_ACCESS_UNSUPPORTED = 217,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    CONTEXT_IS_DESTROYED = 709,
    MISALIGNED_ADDRESS = 716,
    NOT_SUPPORTED = 801,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_MERGE = 902,
    STREAM_CAPTURE_UNJOINED = 904,
    STREAM_CAPTURE_ISOLATION = 905,
    STREAM_CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907
);

/// Fails with `code` unless the condition holds.
pub fn require(condition: bool, code: u32) -> Outcome {
    if condition { Ok(()) } else { Err(code) }
}
