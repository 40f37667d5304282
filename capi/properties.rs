//! NCCL's queries of a communicator's properties and memory.

use super::boundary::{Output, call, null_argument};
use super::types::*;
use super::versioned::Versioned;
use crate::error::{Error, ErrorKind, error};
use std::ffi::{c_int, c_uint};
use std::mem::offset_of;

/// What gxclCommMemStats can tell.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum gxclCommMemStat_t {
    /// Bytes of GPU memory that a suspension frees.
    gxclStatGpuMemSuspend = 0,
    /// 1 while the communicator is suspended, else 0.
    gxclStatGpuMemSuspended = 1,
    /// Bytes of GPU memory that a suspension keeps.
    gxclStatGpuMemPersist = 2,
    gxclStatGpuMemTotal = 3,
}

/// Laid out as ncclCommProperties_t. Start from GXCL_COMM_PROPERTIES_INITIALIZER. Older and newer versions of the struct
/// are accepted. Fields without a comment describe NCCL's device-side API, which gxcl lacks, and are 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclCommProperties_t {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    /// As gxclCommUserRank and gxclCommCount give them.
    pub rank: c_int,
    pub nRanks: c_int,
    /// As gxclCommCuDevice gives it.
    pub cudaDev: c_int,
    /// Always -1.
    pub nvmlDev: c_int,
    pub deviceApiSupport: u8,
    pub multimemSupport: u8,
    pub ginType: c_int,
    /// nRanks: no rank can address another's buffers.
    pub nLsaTeams: c_int,
    pub hostRmaSupport: u8,
    pub railedGinType: c_int,
    /// The same on all ranks of a communicator.
    pub commHash: u64,
    pub ginMinStride: c_int,
    pub ginConnectionType: c_int,
    pub ginSupport: [u8; 64],
    pub devCommRuntimeVersionSize: usize,
    pub cftSupport: u8,
    pub cftMulticastSupport: u8,
    pub cftCountedSupport: u8,
}

/// Stores a statistic. A suspension frees nothing. It is safe from any thread and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommMemStats(comm: gxclComm_t, stat: RawMemStat, value: *mut u64) -> gxclResult_t {
    call("CommMemStats", || {
        let device_bytes = handle(comm).device_bytes()? as u64;
        let is_suspended = handle(comm).is_suspended()?;
        check_arguments(comm, || {
            // SAFETY: the caller's pointer is NULL or valid.
            let output = unsafe { Output::new("value", value) }?;
            output.set(match stat {
                0 => 0,
                1 => is_suspended.into(),
                2 | 3 => device_bytes,
                _ => return Err(error!(InvalidArgument, "{stat} is not a gxclCommMemStat_t")),
            });
            Ok(())
        })
    })
}

/// Fills *props, once init is complete. It is safe from any thread and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommQueryProperties(comm: gxclComm_t, props: *mut gxclCommProperties_t) -> gxclResult_t {
    call("CommQueryProperties", || {
        let rank = handle(comm).rank()? as c_int;
        let ranks = handle(comm).ranks()? as c_int;
        let device = handle(comm).cuda_device()?.unwrap_or(-1);
        let id = handle(comm).id()?;
        check_arguments(comm, || {
            // SAFETY: the caller's pointer is NULL or valid.
            let props = unsafe { Versioned::new(props, Versioned::HEAD, "GXCL_COMM_PROPERTIES_INITIALIZER") };
            // Unlike a config that was not initialized, this is invalid usage in NCCL.
            let props = props.map_err(|unset| Error::new(ErrorKind::InvalidUsage, format_args!("{unset}")))?;
            let props = props.ok_or_else(|| null_argument("props"))?;
            let id = id.ok_or_else(|| error!(InvalidArgument, "init is not complete; wait for it"))?;
            type Properties = gxclCommProperties_t;
            props.clear();
            props.set(offset_of!(Properties, rank), rank);
            props.set(offset_of!(Properties, nRanks), ranks);
            props.set::<c_int>(offset_of!(Properties, cudaDev), device);
            props.set::<c_int>(offset_of!(Properties, nvmlDev), -1);
            props.set(offset_of!(Properties, nLsaTeams), ranks);
            props.set(offset_of!(Properties, commHash), u128::from_le_bytes(id) as u64);
            Ok(())
        })
    })
}
