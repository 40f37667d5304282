//! How each element type is widened for arithmetic and rounded back. The conversions are selects rather than
//! branches, so that the compiler vectorises them.

use super::number::Number;
use crate::types::ElementType;
use std::marker::PhantomData;

pub trait Format {
    type Stored: Copy + Default;
    type Wide: Number + Default;
    fn widen(stored: Self::Stored) -> Self::Wide;
    /// Rounds to nearest even, and makes every NaN the canonical one.
    fn narrow(wide: Self::Wide) -> Self::Stored;
}

pub const F32_NAN: u32 = 0x7fc0_0000;
const F32_INFINITY: u32 = 0x7f80_0000;

macro_rules! format {
    ($name:ty: $stored:ty => $wide:ty, $widen:expr, $narrow:expr) => {
        impl Format for $name {
            type Stored = $stored;
            type Wide = $wide;

            #[inline(always)]
            fn widen(stored: $stored) -> $wide {
                $widen(stored)
            }

            #[inline(always)]
            fn narrow(wide: $wide) -> $stored {
                $narrow(wide)
            }
        }
    };
    ($($integer:ty),*) => {$(
        format!($integer: $integer => $integer, std::convert::identity, std::convert::identity);
    )*};
}

pub struct Bool;
pub struct Bf16;

format!(u8, i8, u16, i16, u32, i32, u64, i64);
format!(Bool: u8 => u8, |byte| u8::from(byte != 0), std::convert::identity);
format!(f32: u32 => f32, f32::from_bits, |x: f32| if x.is_nan() { F32_NAN } else { x.to_bits() });
format!(f64: u64 => f64, f64::from_bits, |x: f64| if x.is_nan() { 0x7ff8 << 48 } else { x.to_bits() });
format!(Bf16: u16 => f32, |bits| f32::from_bits(u32::from(bits) << 16), |x| round_off(f32::narrow(x), 16) as u16);

/// Drops the low `bits` bits, to nearest even.
#[inline(always)]
fn round_off(value: u32, bits: u32) -> u32 {
    value.wrapping_add((1 << (bits - 1)) - 1).wrapping_add(value >> bits & 1) >> bits
}

/// A float with a narrower exponent than f32's.
pub trait Encoding {
    type Stored: Copy + Default + Into<u32>;
    const MANTISSA_BITS: u32;
    const BIAS: u32;
    const INFINITY: Option<u32>;
    /// What a finite value that is too large becomes. Every larger magnitude is infinity or NaN.
    const OVERFLOW: u32;
    /// The canonical NaN. Where it is the sign bit alone, there is no negative zero.
    const NAN: u32;
    const SIGN: u32 = 1 << (8 * size_of::<Self::Stored>() - 1);
    fn store(bits: u32) -> Self::Stored;
}

pub struct Mini<E>(PhantomData<E>);

macro_rules! encodings {
    ($($name:ident: $stored:ty, $mantissa:expr, $bias:expr, $infinity:expr, $overflow:expr, $nan:expr;)*) => {$(
        pub struct $name;

        impl Encoding for $name {
            type Stored = $stored;
            const MANTISSA_BITS: u32 = $mantissa;
            const BIAS: u32 = $bias;
            const INFINITY: Option<u32> = $infinity;
            const OVERFLOW: u32 = $overflow;
            const NAN: u32 = $nan;

            #[inline(always)]
            fn store(bits: u32) -> $stored {
                bits as $stored
            }
        }
    )*};
}

encodings! {
    Half:     u16, 10, 15, Some(0x7c00), 0x7c00, 0x7e00;
    E4M3Fn:   u8,  3,  7,  None,         0x7e,   0x7f;
    E5M2:     u8,  2,  15, Some(0x7c),   0x7b,   0x7e;
    E4M3Fnuz: u8,  3,  8,  None,         0x7f,   0x80;
    E5M2Fnuz: u8,  2,  16, None,         0x7f,   0x80;
}

impl<E: Encoding> Mini<E> {
    const DROPPED_BITS: u32 = 23 - E::MANTISSA_BITS;
    const REBIAS: u32 = (127 - E::BIAS) << 23;
    /// The smallest subnormal.
    const QUANTUM: f32 = f32::from_bits((128 - E::BIAS - E::MANTISSA_BITS) << 23);
    const UNSIGNED_ZERO: bool = E::NAN == E::SIGN;
}

impl<E: Encoding> Format for Mini<E> {
    type Stored = E::Stored;
    type Wide = f32;

    #[inline(always)]
    fn widen(stored: E::Stored) -> f32 {
        let bits: u32 = stored.into();
        let magnitude = bits & (E::SIGN - 1);
        let normal = (magnitude << Self::DROPPED_BITS).wrapping_add(Self::REBIAS);
        let subnormal = (magnitude as i32 as f32 * Self::QUANTUM).to_bits();
        let wide = if magnitude < 1 << E::MANTISSA_BITS { subnormal } else { normal };
        let wide = if (magnitude > E::OVERFLOW) | (bits == E::NAN) { F32_NAN } else { wide };
        let wide = if Some(magnitude) == E::INFINITY { F32_INFINITY } else { wide };
        f32::from_bits(wide | (bits & E::SIGN) << E::SIGN.leading_zeros())
    }

    #[inline(always)]
    fn narrow(wide: f32) -> E::Stored {
        let magnitude = wide.abs().to_bits();
        let normal = round_off(magnitude.wrapping_sub(Self::REBIAS), Self::DROPPED_BITS);
        // Adding this leaves the count of quanta, rounded by the FPU, in the low bits.
        let shifter = Self::QUANTUM * (1 << 23) as f32;
        let subnormal = (wide.abs() + shifter).to_bits().wrapping_sub(shifter.to_bits());
        let bits = if magnitude < Self::REBIAS + (1 << 23) { subnormal } else { normal.min(E::OVERFLOW) };
        let bits = if magnitude == F32_INFINITY { E::INFINITY.unwrap_or(E::OVERFLOW) } else { bits };
        let sign = wide.to_bits() >> E::SIGN.leading_zeros() & E::SIGN;
        let bits = if Self::UNSIGNED_ZERO & (bits == 0) { 0 } else { bits | sign };
        E::store(if wide.is_nan() { E::NAN } else { bits })
    }
}

/// The scalar of a pre-multiplied sum, given by its bits, as the kernels want it. Exact in any float mode.
pub fn widen_scalar(element: ElementType, bits: u64) -> u64 {
    let wide = match element {
        ElementType::F16 => Mini::<Half>::widen(bits as u16),
        ElementType::Bf16 => Bf16::widen(bits as u16),
        ElementType::F8E4M3Fn => Mini::<E4M3Fn>::widen(bits as u8),
        ElementType::F8E5M2 => Mini::<E5M2>::widen(bits as u8),
        ElementType::F8E4M3Fnuz => Mini::<E4M3Fnuz>::widen(bits as u8),
        ElementType::F8E5M2Fnuz => Mini::<E5M2Fnuz>::widen(bits as u8),
        _ => return bits,
    };
    wide.to_bits().into()
}
