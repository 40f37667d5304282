//! How each element type is widened for arithmetic, and rounded back.
//!
//! The conversions compute every case and then select one, without branching, so that the compiler can vectorise them.

use super::accumulator::Accumulator;
use crate::types::ElementType;
use std::marker::PhantomData;

/// An element type, as the kernels see it.
pub trait Format {
    /// The bits of one element in memory.
    type Stored: Copy + Default;
    /// The type that a reduction accumulates in.
    type Wide: Accumulator + Default;
    fn widen(stored: Self::Stored) -> Self::Wide;
    /// Rounds to nearest even, and makes every NaN the canonical one.
    fn narrow(wide: Self::Wide) -> Self::Stored;
}

/// Every NaN in a result of type f32 has these bits.
pub const F32_NAN: u32 = 0x7fc0_0000;
pub const F32_INFINITY: u32 = 0x7f80_0000;
const F64_NAN: u64 = 0x7ff8_0000_0000_0000;
const F32_MANTISSA_BITS: u32 = 23;
const F32_BIAS: u32 = 127;

/// Integers are reduced as they are stored.
macro_rules! integer_formats {
    ($($integer:ty),*) => {$(
        impl Format for $integer {
            type Stored = $integer;
            type Wide = $integer;

            #[inline(always)]
            fn widen(stored: $integer) -> $integer {
                stored
            }

            #[inline(always)]
            fn narrow(wide: $integer) -> $integer {
                wide
            }
        }
    )*};
}

integer_formats!(u8, i8, u16, i16, u32, i32, u64, i64);

/// Any byte but 0 is read as true, and true is written as 1.
pub struct Bool;

impl Format for Bool {
    type Stored = u8;
    type Wide = u8;

    #[inline(always)]
    fn widen(stored: u8) -> u8 {
        u8::from(stored != 0)
    }

    #[inline(always)]
    fn narrow(wide: u8) -> u8 {
        wide
    }
}

impl Format for f32 {
    type Stored = u32;
    type Wide = f32;

    #[inline(always)]
    fn widen(stored: u32) -> f32 {
        f32::from_bits(stored)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> u32 {
        if wide.is_nan() { F32_NAN } else { wide.to_bits() }
    }
}

impl Format for f64 {
    type Stored = u64;
    type Wide = f64;

    #[inline(always)]
    fn widen(stored: u64) -> f64 {
        f64::from_bits(stored)
    }

    #[inline(always)]
    fn narrow(wide: f64) -> u64 {
        if wide.is_nan() { F64_NAN } else { wide.to_bits() }
    }
}

/// A bf16 is the high half of an f32.
pub struct Bf16;

impl Format for Bf16 {
    type Stored = u16;
    type Wide = f32;

    #[inline(always)]
    fn widen(stored: u16) -> f32 {
        f32::from_bits(u32::from(stored) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> u16 {
        round_to_even(f32::narrow(wide), 16) as u16
    }
}

/// Shifts `value` right by `dropped_bits`, and rounds to the nearest, with ties to even.
#[inline(always)]
fn round_to_even(value: u32, dropped_bits: u32) -> u32 {
    let just_under_half = (1 << (dropped_bits - 1)) - 1;
    let lowest_kept_bit = (value >> dropped_bits) & 1;
    value.wrapping_add(just_under_half).wrapping_add(lowest_kept_bit) >> dropped_bits
}

/// The bit layout of a float whose exponent is narrower than that of an f32.
pub trait Encoding {
    type Stored: Copy + Default + Into<u32>;
    const MANTISSA_BITS: u32;
    const BIAS: u32;
    const INFINITY: Option<u32>;
    /// A finite value that is too large gets this magnitude. Every larger magnitude is infinity or NaN.
    const OVERFLOW: u32;
    /// The canonical NaN. If it is the sign bit alone, the type has no negative zero.
    const NAN: u32;
    const SIGN: u32 = 1 << (8 * size_of::<Self::Stored>() - 1);
    fn truncate(bits: u32) -> Self::Stored;
}

/// The format of a float with the encoding `E`. Reductions of it accumulate in f32.
pub struct Minifloat<E>(PhantomData<E>);

macro_rules! encodings {
    ($(
        $name:ident: $stored:ty {
            mantissa_bits: $mantissa:expr, bias: $bias:expr, infinity: $infinity:expr, overflow: $overflow:expr, nan: $nan:expr
        }
    )*) => {$(
        pub struct $name;

        impl Encoding for $name {
            type Stored = $stored;
            const MANTISSA_BITS: u32 = $mantissa;
            const BIAS: u32 = $bias;
            const INFINITY: Option<u32> = $infinity;
            const OVERFLOW: u32 = $overflow;
            const NAN: u32 = $nan;

            #[inline(always)]
            fn truncate(bits: u32) -> $stored {
                bits as $stored
            }
        }
    )*};
}

encodings! {
    Half: u16 { mantissa_bits: 10, bias: 15, infinity: Some(0x7c00), overflow: 0x7c00, nan: 0x7e00 }
    E4M3Fn: u8 { mantissa_bits: 3, bias: 7, infinity: None, overflow: 0x7e, nan: 0x7f }
    E5M2: u8 { mantissa_bits: 2, bias: 15, infinity: Some(0x7c), overflow: 0x7b, nan: 0x7e }
    E4M3Fnuz: u8 { mantissa_bits: 3, bias: 8, infinity: None, overflow: 0x7f, nan: 0x80 }
    E5M2Fnuz: u8 { mantissa_bits: 2, bias: 16, infinity: None, overflow: 0x7f, nan: 0x80 }
}

impl<E: Encoding> Minifloat<E> {
    /// An f32 has this many more mantissa bits.
    const DROPPED_BITS: u32 = F32_MANTISSA_BITS - E::MANTISSA_BITS;
    /// The difference between the two exponent biases, at the place of an f32's exponent.
    const BIAS_DIFFERENCE: u32 = (F32_BIAS - E::BIAS) << F32_MANTISSA_BITS;
    /// The bits of the f32 that equals the smallest normal value.
    const SMALLEST_NORMAL: u32 = Self::BIAS_DIFFERENCE + (1 << F32_MANTISSA_BITS);
    const SMALLEST_SUBNORMAL: f32 = f32::from_bits(Self::SMALLEST_NORMAL - (E::MANTISSA_BITS << F32_MANTISSA_BITS));
    /// The distance between the sign bit and that of an f32.
    const SIGN_SHIFT: u32 = E::SIGN.leading_zeros();
    const LACKS_NEGATIVE_ZERO: bool = E::NAN == E::SIGN;
}

impl<E: Encoding> Format for Minifloat<E> {
    type Stored = E::Stored;
    type Wide = f32;

    #[inline(always)]
    fn widen(stored: E::Stored) -> f32 {
        let bits: u32 = stored.into();
        let magnitude = bits & (E::SIGN - 1);
        let as_normal = (magnitude << Self::DROPPED_BITS).wrapping_add(Self::BIAS_DIFFERENCE);
        let as_subnormal = (magnitude as i32 as f32 * Self::SMALLEST_SUBNORMAL).to_bits();
        let wide = if magnitude < (1 << E::MANTISSA_BITS) { as_subnormal } else { as_normal };
        let wide = if (magnitude > E::OVERFLOW) | (bits == E::NAN) { F32_NAN } else { wide };
        let wide = if Some(magnitude) == E::INFINITY { F32_INFINITY } else { wide };
        let sign = (bits & E::SIGN) << Self::SIGN_SHIFT;
        f32::from_bits(wide | sign)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> E::Stored {
        let magnitude = wide.abs().to_bits();
        let as_normal = round_to_even(magnitude.wrapping_sub(Self::BIAS_DIFFERENCE), Self::DROPPED_BITS);
        // The last place of `addend` is worth one smallest subnormal. Adding it makes the FPU round the value to a whole
        // number of those, and leaves that number in the low bits.
        let addend = Self::SMALLEST_SUBNORMAL * (1 << F32_MANTISSA_BITS) as f32;
        let as_subnormal = (wide.abs() + addend).to_bits().wrapping_sub(addend.to_bits());
        let bits = if magnitude < Self::SMALLEST_NORMAL { as_subnormal } else { as_normal.min(E::OVERFLOW) };
        let bits = if magnitude == F32_INFINITY { E::INFINITY.unwrap_or(E::OVERFLOW) } else { bits };
        let sign = (wide.to_bits() >> Self::SIGN_SHIFT) & E::SIGN;
        let bits = if Self::LACKS_NEGATIVE_ZERO & (bits == 0) { 0 } else { bits | sign };
        E::truncate(if wide.is_nan() { E::NAN } else { bits })
    }
}

/// Converts the bits of a pre-multiplied sum's scalar to the type that the kernels accumulate in.
///
/// The result is exact in any floating-point mode.
pub fn widen_scalar(element: ElementType, bits: u64) -> u64 {
    let wide = match element {
        ElementType::F16 => Minifloat::<Half>::widen(bits as u16),
        ElementType::Bf16 => Bf16::widen(bits as u16),
        ElementType::F8E4M3Fn => Minifloat::<E4M3Fn>::widen(bits as u8),
        ElementType::F8E5M2 => Minifloat::<E5M2>::widen(bits as u8),
        ElementType::F8E4M3Fnuz => Minifloat::<E4M3Fnuz>::widen(bits as u8),
        ElementType::F8E5M2Fnuz => Minifloat::<E5M2Fnuz>::widen(bits as u8),
        _ => return bits,
    };
    wide.to_bits().into()
}
