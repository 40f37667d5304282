//! The types and enums of the header, and their conversion to the Rust ones.

use crate::UniqueId;
use crate::error::{Result, error};
use crate::raw::{CommHandle, Reduction};
use crate::types::{ElementType, Operator};
use std::ffi::{c_char, c_int};

/// The size of a unique id.
pub const GXCL_UNIQUE_ID_BYTES: usize = 128;

/// Names a communicator that is about to be made. It holds a secret: whoever has it can join.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclUniqueId {
    pub internal: [c_char; GXCL_UNIQUE_ID_BYTES],
}

impl From<UniqueId> for gxclUniqueId {
    fn from(id: UniqueId) -> Self {
        Self { internal: id.0.map(|byte| byte as c_char) }
    }
}

impl From<&gxclUniqueId> for UniqueId {
    fn from(id: &gxclUniqueId) -> Self {
        Self(id.internal.map(|byte| byte as u8))
    }
}

pub struct gxclComm;

/// One rank of a communicator. It is a number that gxcl checks, not a pointer to follow.
pub type gxclComm_t = *mut gxclComm;

/// What a call returns. After a failure, gxclGetLastError says more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum gxclResult_t {
    gxclSuccess = 0,
    /// The CUDA driver refused something.
    gxclUnhandledCudaError = 1,
    /// The operating system refused something.
    gxclSystemError = 2,
    /// A bug in gxcl.
    gxclInternalError = 3,
    /// The call was refused, and had no effect.
    gxclInvalidArgument = 4,
    /// Calls that are valid alone do not fit together.
    gxclInvalidUsage = 5,
    /// A peer that the call needs has gone.
    gxclRemoteError = 6,
    /// A call on a non-blocking communicator goes on in the background.
    gxclInProgress = 7,
    gxclTimeout = 8,
    gxclNumResults = 9,
}

/// Element types. Those below 64 have NCCL's numbers.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum gxclDataType_t {
    gxclInt8 = 0,
    gxclUint8 = 1,
    gxclInt32 = 2,
    gxclUint32 = 3,
    gxclInt64 = 4,
    gxclUint64 = 5,
    gxclFloat16 = 6,
    gxclFloat32 = 7,
    gxclFloat64 = 8,
    gxclBfloat16 = 9,
    gxclFloat8e4m3 = 10,
    gxclFloat8e5m2 = 11,
    /// The count of NCCL's types; not a type.
    gxclNumTypes = 12,
    /// One byte. Reductions read any value but 0 as true, and write 0 or 1.
    gxclBool = 64,
    gxclInt16 = 65,
    gxclUint16 = 66,
    /// Two floats. Complex types take sum and average.
    gxclComplex64 = 67,
    /// Two doubles.
    gxclComplex128 = 68,
    gxclFloat8e4m3fnuz = 69,
    gxclFloat8e5m2fnuz = 70,
    /// Moved, never reduced.
    gxclFloat8e8m0fnu = 71,
    /// Two values in a byte, which counts as one element. Moved, never reduced.
    gxclFloat4e2m1fnx2 = 72,
}

/// Reduction operators. Those below 64 have NCCL's numbers; the gxclRedOpCreate functions make more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum gxclRedOp_t {
    gxclSum = 0,
    gxclProd = 1,
    gxclMax = 2,
    gxclMin = 3,
    gxclAvg = 4,
    /// The count of NCCL's operators; not an operator.
    gxclNumOps = 5,
    /// The bit operators take integers and gxclBool.
    gxclBitAnd = 64,
    gxclBitOr = 65,
    gxclBitXor = 66,
    /// Makes room in the enum for created operators; not an operator.
    gxclMaxRedOp = 0x7fff_ffff,
}

// C may pass any integer for an enum, so arguments have these types, which the header spells as the enums.
pub type RawResult = c_int;
pub type RawDataType = c_int;
pub type RawRedOp = c_int;
pub type RawScalarResidence = c_int;
pub type RawCompression = c_int;
pub type RawMemStat = c_int;

/// The element types, in the order of their C values.
const NCCL_TYPES: [ElementType; 12] = {
    use ElementType::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3Fn, F8E5M2]
};
const GXCL_TYPES: [ElementType; 9] = {
    use ElementType::*;
    [Bool, I16, U16, Complex64, Complex128, F8E4M3Fnuz, F8E5M2Fnuz, F8E8M0Fnu, F4E2M1FnX2]
};
const NCCL_OPERATORS: [Operator; 5] =
    [Operator::Sum, Operator::Product, Operator::Max, Operator::Min, Operator::Average];
const GXCL_OPERATORS: [Operator; 3] = [Operator::BitAnd, Operator::BitOr, Operator::BitXor];
const FIRST_GXCL_VALUE: usize = 64;

#[inline(always)]
fn from_c<T: Copy>(value: c_int, nccl: &[T], own: &[T]) -> Option<T> {
    nccl.get(value as usize).or_else(|| own.get((value as usize).wrapping_sub(FIRST_GXCL_VALUE))).copied()
}

fn to_c<T: PartialEq>(value: T, nccl: &[T], own: &[T]) -> Option<c_int> {
    let position = |among: &[T]| among.iter().position(|known| *known == value);
    position(nccl).or_else(|| Some(FIRST_GXCL_VALUE + position(own)?)).map(|value| value as c_int)
}

impl ElementType {
    /// The type's value in [`gxclDataType_t`].
    pub fn c_value(self) -> RawDataType {
        to_c(self, &NCCL_TYPES, &GXCL_TYPES).expect("every type has a C value")
    }
}

impl Operator {
    /// The operator's value in [`gxclRedOp_t`]. A pre-multiplied or compressed sum has none: it must be created.
    pub fn c_value(self) -> Option<RawRedOp> {
        to_c(self, &NCCL_OPERATORS, &GXCL_OPERATORS)
    }
}

#[inline(always)]
pub(super) fn element(datatype: RawDataType) -> Result<ElementType> {
    from_c(datatype, &NCCL_TYPES, &GXCL_TYPES)
        .ok_or_else(move || error!(InvalidArgument, "{datatype} is not a gxclDataType_t"))
}

#[inline(always)]
pub(super) fn reduction(op: RawRedOp) -> Reduction {
    from_c(op, &NCCL_OPERATORS, &GXCL_OPERATORS).map_or(Reduction::Created(op), Reduction::BuiltIn)
}

#[inline(always)]
pub(super) fn handle(comm: gxclComm_t) -> CommHandle {
    CommHandle(comm as usize)
}

/// Checks and converts some of a call's arguments. A refusal then names the communicator's rank.
#[inline(always)]
pub(super) fn check_arguments<T>(comm: gxclComm_t, arguments: impl FnOnce() -> Result<T>) -> Result<T> {
    match arguments() {
        Ok(converted) => Ok(converted),
        Err(refusal) => Err(handle(comm).with_rank_context(refusal)),
    }
}
