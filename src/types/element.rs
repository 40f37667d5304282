use std::fmt;

/// The type of a buffer's elements, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ElementType {
    U8 = 1,
    U32,
    I32,
    F32,
    F16,
    Bf16,
    /// One byte; any value but 0 is true.
    Bool,
    I8,
    I16,
    I64,
    F64,
    U16,
    U64,
    /// Two `f32`.
    Complex64,
    /// Two `f64`.
    Complex128,
    F8E4M3Fn,
    F8E5M2,
    F8E4M3Fnuz,
    F8E5M2Fnuz,
    /// A scale factor; only moved.
    F8E8M0Fnu,
    /// Two values a byte, counted as one element; only moved.
    F4E2M1FnX2,
}

use ElementType::*;

impl ElementType {
    #[rustfmt::skip]
    pub const ALL: [Self; 21] = [
        U8, U32, I32, F32, F16, Bf16, Bool, I8, I16, I64, F64, U16, U64, Complex64, Complex128,
        F8E4M3Fn, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F8E8M0Fnu, F4E2M1FnX2,
    ];

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    /// The size of one element.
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

    /// Two for a complex number, else one.
    pub const fn parts(self) -> usize {
        if matches!(self, Complex64 | Complex128) { 2 } else { 1 }
    }

    /// The inverse of [`Self::name`].
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|element| element.name() == name)
    }

    /// The type that a reduction accumulates in.
    pub(crate) const fn widened(self) -> Self {
        if matches!(self, F16 | Bf16 | F8E4M3Fn | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz) { F32 } else { self }
    }

    pub const fn is_integer(self) -> bool {
        matches!(self, U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64)
    }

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
