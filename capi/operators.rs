use super::boundary::{Output, call};
use super::types::*;
use crate::comm::operators;
use crate::engine::Scalar;
use crate::error::{ensure, error};
use crate::sys::View;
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
        let (output, element, scalar) = convert(comm, || {
            let element = element(datatype)?;
            ensure!(!scalar.is_null(), InvalidArgument, "the argument `scalar` is NULL");
            // SAFETY: the caller's pointers are NULL or valid, the scalar's for as long as `residence` says. No type
            // that can be pre-multiplied is wider than 8 bytes.
            let (output, at) =
                unsafe { (Output::new("op", op)?, Scalar::At(View::from_raw(scalar.cast(), element.bytes().min(8)))) };
            match residence {
                0 => Ok((output, element, at)),
                1 => Ok((output, element, Scalar::Bits(at.bits()))),
                other => Err(error!(InvalidArgument, "{other} is not a gxclScalarResidence_t")),
            }
        })?;
        operators::create(handle(comm), element, scalar).map(|id| output.set(id))
    })
}

/// Destroys a created operator. Calls that already use it, in an open group, are not affected. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclRedOpDestroy(op: RawRedOp, comm: gxclComm_t) -> gxclResult_t {
    call("RedOpDestroy", || operators::destroy(handle(comm), op))
}
