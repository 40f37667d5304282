//! What all entry points share, and the three that work before `cuInit`.

use crate::settings::SETTINGS;
use crate::status::*;
use std::ffi::c_char;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

/// The process that has called `cuInit`, or 0. CUDA does not work in that process's forked children.
static INITIALISED_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Writes a call's result. `output` must be null, which is an error, or else valid.
pub unsafe fn store<T>(output: *mut T, value: T) -> Outcome {
    require(!output.is_null(), INVALID_VALUE)?;
    // SAFETY: the pointer is not null, so the caller vouches for it.
    unsafe { output.write_unaligned(value) };
    Ok(())
}

/// Runs the body of an entry point and returns its code, unless a result is forced or the driver is not initialised.
pub fn run(name: &str, body: impl FnOnce() -> Outcome) -> u32 {
    static USES_OF_FORCED_CALL: AtomicUsize = AtomicUsize::new(0);
    if let Some(forced) = SETTINGS.forced_result.as_ref().filter(|forced| forced.call == name) {
        let earlier_uses = USES_OF_FORCED_CALL.fetch_add(1, SeqCst);
        if earlier_uses >= forced.first_use {
            return forced.code;
        }
    }
    let needs_init = !matches!(name, "cuInit" | "cuDriverGetVersion" | "cuGetErrorName");
    if needs_init && INITIALISED_PROCESS.load(SeqCst) != std::process::id() {
        return NOT_INITIALIZED;
    }
    body().err().unwrap_or(0)
}

/// Exports C functions whose bodies return an `Outcome`. tests/driver/check-signatures.py reads the declarations.
///
/// A body is an unsafe block, in which the pointers are trusted as CUDA trusts them.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            $crate::api::entry::run(stringify!($name), || unsafe { $body })
        }
    )*};
}

pub(super) use exports;

exports! {
    fn cuInit(flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        require(SETTINGS.devices > 0, NO_DEVICE)?;
        let this_process = std::process::id();
        match INITIALISED_PROCESS.compare_exchange(0, this_process, SeqCst, SeqCst) {
            Ok(_) => Ok(()),
            Err(process) => require(process == this_process, NOT_INITIALIZED),
        }
    }

    fn cuDriverGetVersion(version: *mut i32) {
        store(version, SETTINGS.version)
    }

    fn cuGetErrorName(code: u32, name: *mut *const c_char) {
        let text = name_of(code);
        store(name, text.map_or(std::ptr::null(), |text| text.as_ptr().cast()))?;
        require(text.is_some(), INVALID_VALUE)
    }
}
