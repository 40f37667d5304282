//! The collectives with a config for the one call.

use super::boundary::groupable;
use super::collectives::*;
use super::types::*;
use super::versioned::Versioned;
use crate::raw::{Status, Stream};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;

/// Options for one collective, laid out as ncclCollConfig_t. Start from GXCL_COLLCONFIG_INITIALIZER. Older and newer
/// versions of the struct are accepted.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclCollConfig_t {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    /// This field and the next seven tune NCCL, and are ignored.
    pub ext: *mut c_void,
    pub minCTAs: c_int,
    pub maxCTAs: c_int,
    pub nvlsCTAs: c_int,
    pub cgaClusterSize: c_int,
    pub algSelection: *const c_char,
    pub forceAlgSelection: c_int,
    pub CTAPolicy: c_int,
    /// Ignored.
    pub userProfilerTag: u64,
    /// A cudaEvent_t or NULL. It is recorded on the stream just before the call. Must be NULL on a host communicator.
    pub launchCompletionEvent: *mut c_void,
}

/// Makes the plain call, unless the config, which must be NULL or valid, is refused.
unsafe fn configured(
    name: &'static str,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
    plain: impl FnOnce() -> gxclResult_t,
) -> gxclResult_t {
    let check = || {
        // SAFETY: this function's caller guarantees the same.
        let config = unsafe { Versioned::new(config, Versioned::HEAD, "GXCL_COLLCONFIG_INITIALIZER") }?;
        let event = config.and_then(|config| config.get::<usize>(offset_of!(gxclCollConfig_t, launchCompletionEvent)));
        if let Some(event) = event.filter(|&event| event != 0) {
            // SAFETY: the caller's event and stream are valid.
            unsafe { handle(comm).record_event(event, Stream(stream as usize)) }?;
        }
        Ok(Status::Done)
    };
    match groupable(name, |_| check_arguments(comm, check)) {
        gxclResult_t::gxclSuccess => plain(),
        refusal => refusal,
    }
}

/// gxclAllReduce with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAllReduceConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    op: RawRedOp,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("AllReduceConfig", comm, stream, config, || {
            gxclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream)
        })
    }
}

/// gxclBroadcast with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclBroadcastConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("BroadcastConfig", comm, stream, config, || {
            gxclBroadcast(sendbuff, recvbuff, count, datatype, root, comm, stream)
        })
    }
}

/// gxclReduce with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclReduceConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    op: RawRedOp,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("ReduceConfig", comm, stream, config, || {
            gxclReduce(sendbuff, recvbuff, count, datatype, op, root, comm, stream)
        })
    }
}

/// gxclAllGather with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAllGatherConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    sendcount: usize,
    datatype: RawDataType,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("AllGatherConfig", comm, stream, config, || {
            gxclAllGather(sendbuff, recvbuff, sendcount, datatype, comm, stream)
        })
    }
}

/// gxclReduceScatter with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclReduceScatterConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    recvcount: usize,
    datatype: RawDataType,
    op: RawRedOp,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("ReduceScatterConfig", comm, stream, config, || {
            gxclReduceScatter(sendbuff, recvbuff, recvcount, datatype, op, comm, stream)
        })
    }
}

/// gxclAlltoAll with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclAlltoAllConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("AlltoAllConfig", comm, stream, config, || {
            gxclAlltoAll(sendbuff, recvbuff, count, datatype, comm, stream)
        })
    }
}

/// gxclGather with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGatherConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("GatherConfig", comm, stream, config, || {
            gxclGather(sendbuff, recvbuff, count, datatype, root, comm, stream)
        })
    }
}

/// gxclScatter with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclScatterConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: RawDataType,
    root: c_int,
    comm: gxclComm_t,
    stream: *mut c_void,
    config: *const gxclCollConfig_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        configured("ScatterConfig", comm, stream, config, || {
            gxclScatter(sendbuff, recvbuff, count, datatype, root, comm, stream)
        })
    }
}
