//! What `libnccl.so.2` needs beyond the public interface. It is in no header, and may change with any release.

use super::boundary::groupable;
use super::types::gxclResult_t;
use crate::error::error;
use std::ffi::{CStr, c_char};

/// Fails the NCCL call `name`, and any open group, because gxcl lacks `feature`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclShimRefuse(name: *const c_char, feature: *const c_char) -> gxclResult_t {
    // SAFETY: the shim passes string literals.
    let [name, feature] = [name, feature].map(|text| unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default());
    groupable(name, || {
        Err(error!(InvalidUsage, "gxcl is in use in place of NCCL, and does not implement {feature}; switch that off"))
    })
}
