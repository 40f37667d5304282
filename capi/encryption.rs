//! NCCL's setting for encryption, which gxcl refuses.

use super::boundary::call;
use super::types::gxclResult_t;
use super::versioned::Versioned;
use crate::config::WANTS_ENCRYPTION;
use crate::error::ensure;
use std::ffi::{c_char, c_int, c_uint};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

pub const GXCL_ENCRYPTION_MODE_NONE: c_int = 0;
pub const GXCL_ENCRYPTION_MODE_PSK: c_int = 1;

/// Laid out as ncclEncryptionConfig_t. Start from GXCL_ENCRYPTION_CONFIG_INITIALIZER.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclEncryptionConfig_t {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    pub mode: c_int,
    pub psk: *const c_char,
}

/// gxcl does not encrypt. So any mode but none fails, and so does every later init of this process, until the mode is
/// set to none. A NULL config changes nothing. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclSetEncryption(config: *const gxclEncryptionConfig_t) -> gxclResult_t {
    call("SetEncryption", || {
        let mode_offset = offset_of!(gxclEncryptionConfig_t, mode);
        let smallest_size = mode_offset + size_of::<c_int>();
        // SAFETY: the caller's pointer is NULL or valid.
        let config = unsafe { Versioned::new(config, smallest_size, "GXCL_ENCRYPTION_CONFIG_INITIALIZER") }?;
        let Some(mode) = config.and_then(|config| config.get::<c_int>(mode_offset)) else { return Ok(()) };
        let encrypts = mode != GXCL_ENCRYPTION_MODE_NONE;
        WANTS_ENCRYPTION.store(encrypts, Relaxed);
        ensure!(
            !encrypts,
            InvalidUsage,
            "gxcl does not implement encryption; use an encrypted network, or NVIDIA's library"
        );
        Ok(())
    })
}
