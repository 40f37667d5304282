//! Pre-multiplied and compressed sums.

use super::boundary::{Output, call, check_not_null};
use super::types::*;
use crate::error::error;
use crate::raw::ScalarResidence;
use crate::types::Operator;
use std::ffi::c_void;

/// When the scalar of a pre-multiplied sum is read.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum gxclScalarResidence_t {
    /// Each time a call runs. It is in memory that a call's buffers could be in.
    gxclScalarDevice = 0,
    /// When the operator is created.
    gxclScalarHostImmediate = 1,
}

/// Creates a sum that first multiplies this rank's input by *scalar, one element of datatype. Each rank gives its own
/// scalar. The operator serves only this communicator and type, and lasts until gxclRedOpDestroy or the communicator's
/// end. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclRedOpCreatePreMulSum(
    op: *mut RawRedOp,
    scalar: *mut c_void,
    datatype: RawDataType,
    residence: RawScalarResidence,
    comm: gxclComm_t,
) -> gxclResult_t {
    call("RedOpCreatePreMulSum", || {
        let element = check_arguments(comm, || element(datatype))?;
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { Output::new("op", op) })?;
        let residence = check_arguments(comm, || {
            check_not_null("scalar", scalar)?;
            match residence {
                0 => Ok(ScalarResidence::ReadByEachCall),
                1 => Ok(ScalarResidence::ReadAtOnce),
                other => Err(error!(InvalidArgument, "{other} is not a gxclScalarResidence_t")),
            }
        })?;
        // SAFETY: the caller's scalar is valid for as long as `residence` says.
        output.set(unsafe { handle(comm).create_pre_mul_sum(element, scalar.cast(), residence) }?);
        Ok(())
    })
}

/// How a compressed sum rounds each input and the result.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum gxclCompression_t {
    /// To the nearest bf16. An f32 takes half its bytes between hosts.
    gxclCompressionBf16 = 1,
    /// To 8-bit integers, with one scale for each block of 32 elements. An f32 takes 9/32 of its bytes between hosts.
    gxclCompressionInt8 = 2,
}

/// Creates a sum that gives up precision to send fewer bytes between hosts, for gxclAllReduce of f32, f16 and bf16. Its
/// bits are the same on every transport, and all ranks must use the same format. The operator serves only this
/// communicator, and lasts until gxclRedOpDestroy or the communicator's end. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclRedOpCreateCompressedSum(
    op: *mut RawRedOp,
    format: RawCompression,
    comm: gxclComm_t,
) -> gxclResult_t {
    call("RedOpCreateCompressedSum", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { Output::new("op", op) })?;
        let operator = check_arguments(comm, || match format {
            1 => Ok(Operator::Bf16Sum),
            2 => Ok(Operator::Int8Sum),
            other => Err(error!(InvalidArgument, "{other} is not a gxclCompression_t")),
        })?;
        output.set(handle(comm).create_compressed_sum(operator)?);
        Ok(())
    })
}

/// Destroys a created operator. Calls that already use it, in an open group, are not affected. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclRedOpDestroy(op: RawRedOp, comm: gxclComm_t) -> gxclResult_t {
    call("RedOpDestroy", || handle(comm).destroy_operator(op))
}
