//! A rank through gxcl's C interface.

use crate::session::{Case, Failure, ID, RANKS, Rank, Step, varied_counts};
use gxcl::capi::*;
use std::ffi::{CStr, CString, c_int};
use std::net::SocketAddr;
use std::ptr::{null, null_mut};

const F32: c_int = gxclDataType_t::gxclFloat32 as c_int;
const SUM: c_int = gxclRedOp_t::gxclSum as c_int;
const MAX: c_int = gxclRedOp_t::gxclMax as c_int;

pub struct Ours(gxclComm_t, usize);

fn check(result: gxclResult_t) -> Result<(), Failure> {
    let message = || unsafe { CStr::from_ptr(gxclGetLastError(null_mut())) }.to_string_lossy().into_owned();
    if result == gxclResult_t::gxclSuccess { Ok(()) } else { Err(message()) }
}

pub fn join(address: SocketAddr, rank: usize) -> Ours {
    let texts = [address.to_string(), gxcl::relay::SessionId(ID).to_string()].map(|it| CString::new(it).unwrap());
    let mut comm = null_mut();
    check(unsafe { gxclCommInitRelay(&mut comm, RANKS as c_int, texts[0].as_ptr(), texts[1].as_ptr(), rank as c_int) })
        .unwrap();
    Ours(comm, rank)
}

impl Rank for Ours {
    fn call(&self, Case { step, count, root }: Case, input: &[f32]) -> Result<Vec<f32>, Failure> {
        let (&Self(comm, rank), stream) = (self, null_mut());
        let (sent, got) = (varied_counts(rank, count), [0, 1, 2].map(|from| varied_counts(from, count)[rank]));
        let len = match step {
            Step::Reduce | Step::Gather if rank != root => 0,
            Step::Gather | Step::AllGather | Step::AllToAll => RANKS * count,
            Step::AllToAllV => got.iter().sum(),
            _ => count,
        };
        let mut output = vec![f32::NAN; len];
        let (from, to, root) = (input.as_ptr().cast(), output.as_mut_ptr().cast(), root as c_int);
        let result = unsafe {
            match step {
                Step::Broadcast => gxclBroadcast(from, to, count, F32, root, comm, stream),
                Step::Reduce => gxclReduce(from, to, count, F32, SUM, root, comm, stream),
                Step::AllReduce => gxclAllReduce(from, to, count, F32, SUM, comm, stream),
                Step::AllReduceMax => gxclAllReduce(from, to, count, F32, MAX, comm, stream),
                Step::AllGather => gxclAllGather(from, to, count, F32, comm, stream),
                Step::ReduceScatter => gxclReduceScatter(from, to, count, F32, SUM, comm, stream),
                Step::Gather => gxclGather(from, to, count, F32, root, comm, stream),
                Step::Scatter => gxclScatter(from, to, count, F32, root, comm, stream),
                Step::AllToAll => gxclAlltoAll(from, to, count, F32, comm, stream),
                Step::AllToAllV => {
                    gxclAlltoAllv(from, sent.as_ptr(), null(), to, got.as_ptr(), null(), F32, comm, stream)
                }
            }
        };
        check(result).map(|()| output)
    }

    fn barrier(&self) -> Result<(), Failure> {
        check(unsafe { gxclBarrier(self.0, null_mut()) })
    }

    fn send(&self, values: &[f32], to: usize, tag: u64) -> Result<(), Failure> {
        check(unsafe {
            gxclSendTagged(values.as_ptr().cast(), values.len(), F32, to as c_int, tag, self.0, null_mut())
        })
    }

    fn receive(&self, count: usize, from: Option<usize>, tag: u64) -> Result<(Vec<f32>, usize), Failure> {
        let (mut values, mut source, from) = (vec![0.0; count], -1, from.map_or(GXCL_ANY_SOURCE, |it| it as c_int));
        let buffer = values.as_mut_ptr().cast();
        check(unsafe { gxclRecvTagged(buffer, count, F32, from, tag, &mut source, self.0, null_mut()) })?;
        Ok((values, source as usize))
    }

    fn idle(&self) -> Result<(), Failure> {
        let mut status = gxclResult_t::gxclInternalError;
        check(unsafe { gxclCommGetAsyncError(self.0, &mut status) }).and(check(status))
    }

    fn set_timeout(&self, millis: u64) -> Result<(), Failure> {
        check(gxclCommSetRelayTimeout(self.0, millis as i64))
    }

    fn abort(&self) {
        check(gxclCommAbort(self.0)).unwrap();
    }
}

impl Drop for Ours {
    fn drop(&mut self) {
        let _ = gxclCommDestroy(self.0);
    }
}
