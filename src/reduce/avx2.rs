//! Hand-written AVX2 blocks for f32, f16 and bf16.
//!
//! The types here are used only inside [`Avx2::reduce`], whose caller guarantees that the CPU has the instructions.

use super::accumulator::{Accumulator, op};
use super::block::{Block, Elements};
use super::format::{F32_NAN, Format};
use super::instruction_set::{InstructionSet, Loop};
use super::tree::{self, KernelOptions};
use std::arch::x86_64::*;

pub struct Avx2;

impl Avx2 {
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")
    }
}

impl InstructionSet for Avx2 {
    const NAME: &str = "AVX2";
    type F32 = F32;
    type F16 = F16;
    type Bf16 = Bf16;
    type Float8<F: Format> = Elements<F, 16>;
    type Narrower = Self;

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn reduce<B: Block, const OP: u8>(
        output: *mut u8,
        bytes: usize,
        inputs: &[*const u8],
        options: &KernelOptions,
    ) {
        // SAFETY: the caller guarantees the conditions of `tree::reduce`.
        unsafe { tree::reduce::<B, OP>(output, bytes, inputs, options) }
    }

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn run(work: impl Loop) {
        work.run();
    }
}

/// One register of f32 values.
#[derive(Clone, Copy)]
pub struct Floats(__m256);

impl Accumulator for Floats {
    #[inline(always)]
    fn splat(bits: u64) -> Self {
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        Self(unsafe { _mm256_set1_ps(f32::from_bits(bits as u32)) })
    }

    #[inline(always)]
    fn combine<const OP: u8>(self, other: Self) -> Self {
        let Self(a) = self;
        let Self(b) = other;
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        Self(unsafe {
            // The min and max instructions give `b` if either operand is NaN, and on a tie. But a NaN must lose
            // against a number, and -0 must count as less than +0.
            let (chosen, on_tie) = match OP {
                op::MIN => (_mm256_min_ps(a, b), _mm256_or_ps(a, b)),
                op::MAX => (_mm256_max_ps(a, b), _mm256_and_ps(a, b)),
                op::PRODUCT => return Self(_mm256_mul_ps(a, b)),
                _ => return Self(_mm256_add_ps(a, b)),
            };
            let chosen = _mm256_blendv_ps(chosen, a, _mm256_cmp_ps::<_CMP_UNORD_Q>(b, b));
            _mm256_blendv_ps(chosen, on_tie, _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b))
        })
    }

    #[inline(always)]
    fn divide(self, ranks: u32) -> Self {
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        Self(unsafe { _mm256_div_ps(self.0, _mm256_set1_ps(ranks as f32)) })
    }
}

impl Floats {
    /// Replaces every NaN with [`F32_NAN`].
    #[inline(always)]
    fn with_canonical_nans(self) -> __m256 {
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        unsafe {
            _mm256_blendv_ps(self.0, Self::splat(F32_NAN.into()).0, _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0))
        }
    }
}

/// A block of f32 is one cache line, in two registers.
pub struct F32;

impl F32 {
    /// Selects the elements that lie within the first `bytes` of a block, for the register at `offset` in it.
    #[inline(always)]
    fn mask(bytes: usize, offset: i32) -> __m256i {
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        unsafe {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes as i32 - offset), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
        }
    }
}

impl Block for F32 {
    type Wide = [Floats; 2];
    const BYTES: usize = 64;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> [Floats; 2] {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe { [Floats(_mm256_loadu_ps(from.cast())), Floats(_mm256_loadu_ps(from.add(32).cast()))] }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, [low, high]: [Floats; 2]) {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            _mm256_storeu_ps(to.cast(), low.0);
            _mm256_storeu_ps(to.add(32).cast(), high.0);
            // One comparison finds a NaN in either half, and costs less than two blends.
            if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(low.0, high.0)) != 0 {
                _mm256_storeu_ps(to.cast(), low.with_canonical_nans());
                _mm256_storeu_ps(to.add(32).cast(), high.with_canonical_nans());
            }
        }
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const u8, bytes: usize) -> [Floats; 2] {
        let high = from.wrapping_add(32);
        // SAFETY: the mask covers only the `bytes` that the caller provides, and nothing else is accessed.
        unsafe {
            [
                Floats(_mm256_maskload_ps(from.cast(), Self::mask(bytes, 0))),
                Floats(_mm256_maskload_ps(high.cast(), Self::mask(bytes, 32))),
            ]
        }
    }

    #[inline(always)]
    unsafe fn store_partial(to: *mut u8, bytes: usize, [low, high]: [Floats; 2]) {
        // SAFETY: the mask covers only the `bytes` that the caller provides, and nothing else is accessed.
        unsafe {
            _mm256_maskstore_ps(to.cast(), Self::mask(bytes, 0), low.with_canonical_nans());
            _mm256_maskstore_ps(to.wrapping_add(32).cast(), Self::mask(bytes, 32), high.with_canonical_nans());
        }
    }
}

/// The CPU converts f16 by itself.
pub struct F16;

impl Block for F16 {
    type Wide = [Floats; 2];
    const BYTES: usize = 32;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> [Floats; 2] {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            let low = _mm_loadu_si128(from.cast());
            let high = _mm_loadu_si128(from.add(16).cast());
            [Floats(_mm256_cvtph_ps(low)), Floats(_mm256_cvtph_ps(high))]
        }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, [low, high]: [Floats; 2]) {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low.with_canonical_nans()));
            _mm_storeu_si128(
                to.add(16).cast(),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high.with_canonical_nans()),
            );
        }
    }
}

/// Even elements are widened into one register and odd ones into the other, which needs no shuffle.
pub struct Bf16;

impl Block for Bf16 {
    type Wide = [Floats; 2];
    const BYTES: usize = 32;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> [Floats; 2] {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            let stored = _mm256_loadu_si256(from.cast());
            let even = _mm256_slli_epi32::<16>(stored);
            let odd = _mm256_and_si256(stored, _mm256_set1_epi32(!0xffff));
            [Floats(_mm256_castsi256_ps(even)), Floats(_mm256_castsi256_ps(odd))]
        }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, [even, odd]: [Floats; 2]) {
        const ODD_WORDS: i32 = 0xaa;
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            let even = _mm256_castps_si256(even.with_canonical_nans());
            let odd = _mm256_castps_si256(odd.with_canonical_nans());
            // The high half of each f32 is kept, and the low half decides the rounding.
            let kept = _mm256_blend_epi16::<ODD_WORDS>(_mm256_srli_epi32::<16>(even), odd);
            let dropped = _mm256_blend_epi16::<ODD_WORDS>(even, _mm256_slli_epi32::<16>(odd));
            // Ties go to even: if the kept half is odd, its lowest bit turns a tie into more than a half.
            let biased = _mm256_or_si256(dropped, _mm256_and_si256(kept, _mm256_set1_epi16(1)));
            // AVX2 compares only signed numbers, so a half is subtracted first, by flipping the top bit.
            let excess = _mm256_xor_si256(biased, _mm256_set1_epi16(i16::MIN));
            // The comparison gives -1 for the elements to round up.
            let rounds_up = _mm256_cmpgt_epi16(excess, _mm256_setzero_si256());
            _mm256_storeu_si256(to.cast(), _mm256_sub_epi16(kept, rounds_up));
        }
    }
}
