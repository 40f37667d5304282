//! Implements a rank with gxcl's C interface.

use crate::rank::{Call, Collective, Failure, ID, RANKS, Rank, varied_counts};
use gxcl::capi::*;
use std::ffi::{CStr, CString, c_int};
use std::net::SocketAddr;
use std::ptr::{null, null_mut};

const F32: c_int = gxclDataType_t::gxclFloat32 as c_int;
const SUM: c_int = gxclRedOp_t::gxclSum as c_int;
const MAX: c_int = gxclRedOp_t::gxclMax as c_int;

pub struct GxclRank {
    comm: gxclComm_t,
    rank: usize,
}

fn check(result: gxclResult_t) -> Result<(), Failure> {
    let message = || unsafe { CStr::from_ptr(gxclGetLastError(null_mut())) }.to_string_lossy().into_owned();
    if result == gxclResult_t::gxclSuccess { Ok(()) } else { Err(message()) }
}

pub fn join(address: SocketAddr, rank: usize) -> GxclRank {
    let address = CString::new(address.to_string()).unwrap();
    let id = CString::new(gxcl::relay::SessionId(ID).to_string()).unwrap();
    let mut comm = null_mut();
    check(unsafe { gxclCommInitRelay(&mut comm, RANKS as c_int, address.as_ptr(), id.as_ptr(), rank as c_int) })
        .unwrap();
    GxclRank { comm, rank }
}

impl Rank for GxclRank {
    fn call(&self, Call { collective, count, root }: Call, input: &[f32]) -> Result<Vec<f32>, Failure> {
        let &Self { comm, rank } = self;
        let stream = null_mut();
        let send_counts = varied_counts(rank, count);
        let recv_counts = [0, 1, 2].map(|from| varied_counts(from, count)[rank]);
        let len = match collective {
            Collective::Reduce | Collective::Gather if rank != root => 0,
            Collective::Gather | Collective::AllGather | Collective::AllToAll => RANKS * count,
            Collective::AllToAllV => recv_counts.iter().sum(),
            _ => count,
        };
        let mut output = vec![f32::NAN; len];
        let from = input.as_ptr().cast();
        let to = output.as_mut_ptr().cast();
        let root = root as c_int;
        let result = unsafe {
            match collective {
                Collective::Broadcast => gxclBroadcast(from, to, count, F32, root, comm, stream),
                Collective::Reduce => gxclReduce(from, to, count, F32, SUM, root, comm, stream),
                Collective::AllReduce => gxclAllReduce(from, to, count, F32, SUM, comm, stream),
                Collective::AllReduceMax => gxclAllReduce(from, to, count, F32, MAX, comm, stream),
                Collective::AllGather => gxclAllGather(from, to, count, F32, comm, stream),
                Collective::ReduceScatter => gxclReduceScatter(from, to, count, F32, SUM, comm, stream),
                Collective::Gather => gxclGather(from, to, count, F32, root, comm, stream),
                Collective::Scatter => gxclScatter(from, to, count, F32, root, comm, stream),
                Collective::AllToAll => gxclAlltoAll(from, to, count, F32, comm, stream),
                Collective::AllToAllV => gxclAlltoAllv(
                    from,
                    send_counts.as_ptr(),
                    null(),
                    to,
                    recv_counts.as_ptr(),
                    null(),
                    F32,
                    comm,
                    stream,
                ),
            }
        };
        check(result)?;
        Ok(output)
    }

    fn barrier(&self) -> Result<(), Failure> {
        check(unsafe { gxclBarrier(self.comm, null_mut()) })
    }

    fn send(&self, values: &[f32], to: usize, tag: u64) -> Result<(), Failure> {
        check(unsafe {
            gxclSendTagged(values.as_ptr().cast(), values.len(), F32, to as c_int, tag, self.comm, null_mut())
        })
    }

    fn receive(&self, count: usize, from: Option<usize>, tag: u64) -> Result<(Vec<f32>, usize), Failure> {
        let mut values = vec![0.0; count];
        let mut source = -1;
        let from = from.map_or(GXCL_ANY_SOURCE, |rank| rank as c_int);
        let buffer = values.as_mut_ptr().cast();
        check(unsafe { gxclRecvTagged(buffer, count, F32, from, tag, &mut source, self.comm, null_mut()) })?;
        Ok((values, source as usize))
    }

    fn stay_alive(&self) -> Result<(), Failure> {
        let mut status = gxclResult_t::gxclInternalError;
        check(unsafe { gxclCommGetAsyncError(self.comm, &mut status) })?;
        check(status)
    }

    fn set_timeout(&self, millis: u64) -> Result<(), Failure> {
        check(gxclCommSetRelayTimeout(self.comm, millis as i64))
    }

    fn abort(&self) {
        check(gxclCommAbort(self.comm)).unwrap();
    }
}

impl Drop for GxclRank {
    fn drop(&mut self) {
        let _ = gxclCommDestroy(self.comm);
    }
}
