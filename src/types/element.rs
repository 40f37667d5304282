//! The types of the elements in a buffer.

use std::fmt;

/// The type of a buffer's elements. The variants are numbered as they are on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ElementType {
    U8 = 1,
    U32,
    I32,
    F32,
    F16,
    Bf16,
    /// A boolean takes one byte, and any value but 0 is true.
    Bool,
    I8,
    I16,
    I64,
    F64,
    U16,
    U64,
    /// A complex number of two `f32`.
    Complex64,
    /// A complex number of two `f64`.
    Complex128,
    /// An 8-bit float with 4 exponent bits and 3 mantissa bits. It has no infinity.
    F8E4M3Fn,
    /// An 8-bit float with 5 exponent bits and 2 mantissa bits.
    F8E5M2,
    /// An 8-bit float with 4 exponent bits and 3 mantissa bits. It has no infinity and no negative zero.
    F8E4M3Fnuz,
    /// An 8-bit float with 5 exponent bits and 2 mantissa bits. It has no infinity and no negative zero.
    F8E5M2Fnuz,
    /// A scale factor that is a power of two. It can be moved but not reduced.
    F8E8M0Fnu,
    /// Two 4-bit floats in one byte, which count as one element. They can be moved but not reduced.
    F4E2M1FnX2,
}

use ElementType::*;

impl ElementType {
    /// Every type, in the order of the wire codes.
    #[rustfmt::skip]
    pub const ALL: [Self; 21] = [
        U8, U32, I32, F32, F16, Bf16, Bool, I8, I16, I64, F64, U16, U64, Complex64, Complex128,
        F8E4M3Fn, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F8E8M0Fnu, F4E2M1FnX2,
    ];

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    /// Returns the position in [`Self::ALL`].
    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        self as usize - 1
    }

    /// Returns the size of one element.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        match self {
            U8 | I8 | Bool | F8E4M3Fn | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz | F8E8M0Fnu | F4E2M1FnX2 => 1,
            U16 | I16 | F16 | Bf16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 | Complex64 => 8,
            Complex128 => 16,
        }
    }

    /// Returns how many numbers one element holds: two for a complex type, and otherwise one.
    pub const fn parts(self) -> usize {
        if matches!(self, Complex64 | Complex128) { 2 } else { 1 }
    }

    /// Returns the type that has this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|element| element.name() == name)
    }

    /// Returns the type that a reduction of this type accumulates in.
    pub(crate) const fn widened(self) -> Self {
        if matches!(self, F16 | Bf16 | F8E4M3Fn | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz) { F32 } else { self }
    }

    pub const fn is_integer(self) -> bool {
        matches!(self, U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64)
    }

    /// Returns the name that messages, traces and the command-line tool use.
    pub const fn name(self) -> &'static str {
        match self {
            U8 => "uint8",
            U32 => "uint32",
            I32 => "int32",
            F32 => "float32",
            F16 => "float16",
            Bf16 => "bfloat16",
            Bool => "bool",
            I8 => "int8",
            I16 => "int16",
            I64 => "int64",
            F64 => "float64",
            U16 => "uint16",
            U64 => "uint64",
            Complex64 => "complex64",
            Complex128 => "complex128",
            F8E4M3Fn => "f8e4m3",
            F8E5M2 => "f8e5m2",
            F8E4M3Fnuz => "f8e4m3fnuz",
            F8E5M2Fnuz => "f8e5m2fnuz",
            F8E8M0Fnu => "f8e8m0fnu",
            F4E2M1FnX2 => "f4e2m1fnx2",
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
