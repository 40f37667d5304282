//! Makes the call that is measured, through the C interface.
#![allow(unsafe_code)]

use super::buffer::Buffers;
use super::c_result::check;
use super::case::{Case, Placement};
use super::collective::Collective;
use super::rank::Rank;
use anyhow::Result;
use gxcl::Operator;
use gxcl::capi::*;
use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;

/// The arguments of a case's call, worked out beforehand so that the timing holds little but the call.
pub struct Call<'a> {
    rank: &'a Rank,
    collective: Collective,
    placement: Placement,
    input: Range<usize>,
    output: Range<usize>,
    count: usize,
    datatype: c_int,
    op: c_int,
    /// True if `op` was created for this call, and has to be destroyed with it.
    owns_op: bool,
    root: c_int,
    next_rank: c_int,
    previous_rank: c_int,
}

fn compression_of(operator: Operator) -> Option<gxclCompression_t> {
    match operator {
        Operator::Bf16Sum => Some(gxclCompression_t::gxclCompressionBf16),
        Operator::Int8Sum => Some(gxclCompression_t::gxclCompressionInt8),
        _ => None,
    }
}

impl<'a> Call<'a> {
    /// The first element of `scalar` is the factor of a pre-multiplied sum.
    pub fn new(rank: &'a Rank, case: &Case, root: usize, scalar: &[u8]) -> Result<Self> {
        let datatype = case.element.c_value();
        let mut op = case.operator.and_then(Operator::c_value).unwrap_or_default();
        let owns_op = case.operator.is_some_and(|operator| operator.c_value().is_none());
        if let Some(format) = case.operator.and_then(compression_of) {
            // SAFETY: `op` is valid for the call.
            check(unsafe { gxclRedOpCreateCompressedSum(&mut op, format as c_int, rank.comm) })?;
        } else if owns_op {
            let scalar = scalar[..case.element.bytes()].as_ptr().cast_mut().cast();
            let residence = gxclScalarResidence_t::gxclScalarHostImmediate as c_int;
            // SAFETY: the scalar is one whole element, which the call only reads, and only before it returns.
            check(unsafe { gxclRedOpCreatePreMulSum(&mut op, scalar, datatype, residence, rank.comm) })?;
        }
        Ok(Self {
            rank,
            collective: case.collective,
            placement: case.placement,
            input: case.input_range(rank.rank),
            output: case.output_range(rank.rank),
            count: case.count,
            datatype,
            op,
            owns_op,
            root: root as c_int,
            next_rank: ((rank.rank + 1) % rank.ranks) as c_int,
            previous_rank: ((rank.rank + rank.ranks - 1) % rank.ranks) as c_int,
        })
    }

    pub fn run(&self, buffers: &mut Buffers) -> Result<()> {
        let &Self { count, datatype, op, root, .. } = self;
        let comm = self.rank.comm;
        let send = buffers.send.address_of(&self.input);
        let recv = buffers.output(self.placement).address_of(&self.output);
        let stream = null_mut();
        // SAFETY: the two ranges are as long as the collective needs, and `address_of` has checked that they are in the
        // buffers. A call uses host memory only until it returns, and no Rust reference points into device memory.
        check(unsafe {
            match self.collective {
                Collective::AllReduce => gxclAllReduce(send, recv, count, datatype, op, comm, stream),
                Collective::AllGather => gxclAllGather(send, recv, count, datatype, comm, stream),
                Collective::ReduceScatter => gxclReduceScatter(send, recv, count, datatype, op, comm, stream),
                Collective::Alltoall => gxclAlltoAll(send, recv, count, datatype, comm, stream),
                Collective::Broadcast => gxclBroadcast(send, recv, count, datatype, root, comm, stream),
                Collective::Reduce => gxclReduce(send, recv, count, datatype, op, root, comm, stream),
                Collective::Gather => gxclGather(send, recv, count, datatype, root, comm, stream),
                Collective::Scatter => gxclScatter(send, recv, count, datatype, root, comm, stream),
                Collective::Sendrecv => {
                    // The end of a group returns any failure inside it.
                    let _ = gxclGroupStart();
                    let _ = gxclSend(send, count, datatype, self.next_rank, comm, stream);
                    let _ = gxclRecv(recv, count, datatype, self.previous_rank, comm, stream);
                    gxclGroupEnd()
                }
            }
        })
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.owns_op {
            // This fails only if the communicator has, which its next call reports.
            let _ = gxclRedOpDestroy(self.op, self.rank.comm);
        }
    }
}
