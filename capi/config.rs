//! The options of a new communicator.

use super::versioned::Versioned;
use crate::error::{Result, error};
use std::ffi::{c_char, c_int, c_uint};
use std::mem::offset_of;

/// A field of gxclConfig_t that has not been set.
pub const GXCL_CONFIG_UNDEF_INT: c_int = -2147483647 - 1;

/// Options for a new communicator, laid out as ncclConfig_t. Start from GXCL_CONFIG_INITIALIZER. Older and newer
/// versions of the struct are accepted.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclConfig_t {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    /// 1, the default: calls return when complete. 0: they may return gxclInProgress.
    pub blocking: c_int,
    /// This field and those after it tune NCCL, and are ignored.
    pub cgaClusterSize: c_int,
    pub minCTAs: c_int,
    pub maxCTAs: c_int,
    pub netName: *const c_char,
    pub splitShare: c_int,
    pub trafficClass: c_int,
    pub commName: *const c_char,
    pub collnetEnable: c_int,
    pub CTAPolicy: c_int,
    pub shrinkShare: c_int,
    pub nvlsCTAs: c_int,
    pub nChannelsPerNetPeer: c_int,
    pub nvlinkCentricSched: c_int,
    pub graphUsageMode: c_int,
    pub numRmaCtx: c_int,
    pub maxP2pPeers: c_int,
    pub graphStreamOrdering: c_int,
    pub launchOrderImplicit: c_int,
    pub numRmaSig: c_int,
    pub rmaEagerInit: c_int,
    pub hostCftMode: c_int,
    pub nvlsHostMode: c_int,
}

/// Whether the config asks for blocking calls; `None` if it is NULL.
pub(super) unsafe fn read_blocking(config: *const gxclConfig_t) -> Result<Option<bool>> {
    let smallest_size = offset_of!(gxclConfig_t, cgaClusterSize);
    // SAFETY: the caller's pointer is NULL or valid.
    let config = unsafe { Versioned::new(config, smallest_size, "GXCL_CONFIG_INITIALIZER") }?;
    match config.and_then(|config| config.get(offset_of!(gxclConfig_t, blocking))) {
        None => Ok(None),
        Some(0) => Ok(Some(false)),
        Some(1 | GXCL_CONFIG_UNDEF_INT) => Ok(Some(true)),
        Some(other) => Err(error!(InvalidArgument, "the config's `blocking` is {other}; it must be 0 or 1")),
    }
}
