//! What `libnccl.so.2` needs beyond the public interface. It is in no header, and may change with any release.

use super::boundary::groupable;
use super::types::gxclResult_t;
use crate::error::error;
use crate::raw::DevicePreference;
use std::cell::Cell;
use std::ffi::{CStr, c_char};

thread_local! {
    static IS_NCCL: Cell<bool> = const { Cell::new(false) };
}

/// Says whether this thread's inits and allocations come by an NCCL name.
#[unsafe(no_mangle)]
pub extern "C" fn gxclShimSetNccl(is_nccl: bool) {
    IS_NCCL.set(is_nccl);
}

/// NCCL's callers expect a GPU even if they have not used one yet.
pub(super) fn preference() -> DevicePreference {
    if IS_NCCL.get() { DevicePreference::AnyGpu } else { DevicePreference::Current }
}

/// Fails the NCCL call `name`, and any open group, because gxcl lacks `feature`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclShimRefuse(name: *const c_char, feature: *const c_char) -> gxclResult_t {
    // SAFETY: the shim passes string literals.
    let [name, feature] = [name, feature].map(|text| unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default());
    groupable(name, |_| {
        Err(error!(InvalidUsage, "gxcl is in use in place of NCCL, and does not implement {feature}; switch that off"))
    })
}
