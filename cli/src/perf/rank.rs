//! This process's place in the job: its C communicator, and its GPU if it uses one.
#![allow(unsafe_code)]

use super::c_result::check;
use super::options::Device;
use anyhow::{Result, ensure};
use gxcl::ElementType;
use gxcl::capi::*;
use gxcl::device::Gpu;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

pub struct Rank {
    pub comm: gxclComm_t,
    pub rank: usize,
    pub ranks: usize,
    pub gpu: Option<Gpu>,
}

impl Rank {
    /// Joins the job that the launcher's environment variables describe.
    pub fn join(device: Device) -> Result<Self> {
        let gpu = match device {
            Device::Host => None,
            Device::Cuda => Some(Gpu::of_this_rank()?),
        };
        let mut comm = null_mut();
        // SAFETY: the pointer is to a local, which the call writes before it returns, blocking or not.
        let result = unsafe { gxclCommInitFromEnv(&mut comm) };
        ensure!(result != gxclResult_t::gxclInProgress, "gxcl perf times blocking calls; unset GXCL_COMM_BLOCKING");
        check(result)?;

        let rank = query(gxclCommUserRank, comm)? as usize;
        let ranks = query(gxclCommCount, comm)? as usize;
        let joined = Self { comm, rank, ranks, gpu };
        let is_on_gpu = query(gxclCommCuDevice, comm)? >= 0;
        ensure!(is_on_gpu == joined.gpu.is_some(), "GXCL_DEVICE contradicts --device; unset it");
        Ok(joined)
    }

    /// Waits until the calls so far are complete. Only on a GPU do calls return before that.
    pub fn synchronize(&self) -> Result<()> {
        let Some(gpu) = &self.gpu else { return Ok(()) };
        gpu.synchronize()?;
        let mut status = gxclResult_t::gxclSuccess;
        // SAFETY: the pointer is to a local.
        check(unsafe { gxclCommGetAsyncError(self.comm, &mut status) })?;
        check(status)
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: the call takes no buffer, and a null stream is the default one.
        check(unsafe { gxclBarrier(self.comm, null_mut()) })?;
        self.synchronize()
    }

    pub fn sum_over_ranks(&self, mut value: f64) -> Result<f64> {
        let buffer = (&raw mut value).cast::<c_void>();
        let datatype = ElementType::F64.c_value();
        let sum = gxclRedOp_t::gxclSum as c_int;
        // SAFETY: the buffer holds one f64, and a call on host memory is complete when it returns.
        check(unsafe { gxclAllReduce(buffer, buffer, 1, datatype, sum, self.comm, null_mut()) })?;
        Ok(value)
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = gxclCommDestroy(self.comm);
    }
}

/// Calls a function that reports one integer about a communicator.
fn query(function: unsafe extern "C" fn(gxclComm_t, *mut c_int) -> gxclResult_t, comm: gxclComm_t) -> Result<c_int> {
    let mut value = 0;
    // SAFETY: each of these functions only writes one integer, and the pointer is to a local.
    check(unsafe { function(comm, &mut value) })?;
    Ok(value)
}
