//! The rounding of compressed sums, which `docs/reference/arithmetic.md` calls Q, and the blocks that apply it.
//!
//! The loops have no branches that depend on a value, so that the compiler vectorises them.

use super::block::{Block, Elements};
use super::format::{Bf16, F32_INFINITY, Format};
use std::marker::PhantomData;

/// So many elements share one scale in an int8 sum. A buffer may be cut only at multiples of it.
pub const COMPRESSION_BLOCK_ELEMENTS: usize = 32;
/// A cut at a multiple of this many bytes divides no block, whatever the element type.
pub const COMPRESSION_BLOCK_BYTES: usize = size_of::<Values>();
pub const INT8_BLOCK_BYTES: usize = size_of::<Int8Block>();

/// The values of one block, widened.
pub type Values = [f32; COMPRESSION_BLOCK_ELEMENTS];
/// One block of a float type as it is in the caller's buffers.
pub type Floats<F> = Elements<F, COMPRESSION_BLOCK_ELEMENTS>;

const INT8_LIMIT: f32 = 127.0;
/// This is 1.5 times 2^23, where f32 values are one apart. So adding it rounds a small value to an integer, with ties to
/// even. The low byte of the sum is that integer in two's complement.
const ROUNDING_OFFSET: f32 = (3 << 22) as f32;

/// A way to round a block of values so that it can be stored in fewer bytes.
pub trait Compression {
    /// Returns the values that compressing and decompressing would give.
    fn round(values: Values) -> Values;
}

impl Compression for Bf16 {
    #[inline(always)]
    fn round(mut values: Values) -> Values {
        for value in &mut values {
            *value = Bf16::widen(Bf16::narrow(*value));
        }
        values
    }
}

/// Each value is its integer times the scale. A scale of NaN makes all of them NaN.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Int8Block {
    scale: f32,
    integers: [i8; COMPRESSION_BLOCK_ELEMENTS],
}

impl Int8Block {
    /// Returns the scale of a block, and each of its integers plus [`ROUNDING_OFFSET`].
    #[inline(always)]
    fn quantize(mut values: Values) -> (f32, Values) {
        // The bits of a magnitude sort as its value does, with the NaNs above infinity.
        let mut largest_bits = 0;
        for value in values {
            largest_bits = value.abs().to_bits().max(largest_bits);
        }
        let scale = if largest_bits < F32_INFINITY { f32::from_bits(largest_bits) / INT8_LIMIT } else { f32::NAN };
        // Where the scale is 0, the values are so small that they round to 0 as they are.
        let divisor = if scale == 0.0 { 1.0 } else { scale };
        for value in &mut values {
            *value = (*value / divisor).clamp(-INT8_LIMIT, INT8_LIMIT) + ROUNDING_OFFSET;
        }
        (scale, values)
    }
}

impl Compression for Int8Block {
    #[inline(always)]
    fn round(values: Values) -> Values {
        let (scale, mut values) = Self::quantize(values);
        for value in &mut values {
            *value = (*value - ROUNDING_OFFSET) * scale;
        }
        values
    }
}

impl Block for Int8Block {
    type Wide = Values;
    const BYTES: usize = INT8_BLOCK_BYTES;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Values {
        // SAFETY: the caller provides a whole block at `from`, and any bits are a valid block.
        let block = unsafe { from.cast::<Self>().read_unaligned() };
        let mut values = Values::default();
        for (value, integer) in values.iter_mut().zip(block.integers) {
            *value = f32::from(integer) * block.scale;
        }
        values
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, values: Values) {
        let (scale, rounded) = Self::quantize(values);
        let mut block = Self { scale, integers: Default::default() };
        for (integer, value) in block.integers.iter_mut().zip(rounded) {
            *integer = value.to_bits() as i8;
        }
        // SAFETY: the caller provides a whole block at `to`.
        unsafe { to.cast::<Self>().write_unaligned(block) }
    }
}

/// Floats of the format `F` that are rounded by `C` as they are loaded, and again before they are stored. A plain sum of
/// these blocks is a compressed sum, for ranks that exchange their inputs uncompressed.
pub struct Rounded<F, C>(PhantomData<(F, C)>);

impl<F: Format<Wide = f32>, C: Compression> Block for Rounded<F, C> {
    type Wide = Values;
    const BYTES: usize = Floats::<F>::BYTES;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Values {
        // SAFETY: the caller provides a whole block at `from`.
        C::round(unsafe { Floats::<F>::load(from) })
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, values: Values) {
        // SAFETY: the caller provides a whole block at `to`.
        unsafe { Floats::<F>::store(to, C::round(values)) }
    }
}
