//! Hand-written AVX-512 blocks for f32, f16 and bf16.
//!
//! The types here are used only inside [`Avx512::reduce`], whose caller guarantees that the CPU has the instructions.

use super::accumulator::{Accumulator, op};
use super::block::{Block, Elements};
use super::format::{F32_NAN, Format};
use super::instruction_set::InstructionSet;
use super::tree::{self, KernelOptions};
use std::arch::x86_64::*;
use std::marker::PhantomData;

pub struct Avx512;

impl Avx512 {
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
    }
}

impl InstructionSet for Avx512 {
    const NAME: &str = "AVX-512";
    type F32 = Register<F32>;
    type F16 = F16;
    type Bf16 = Register<Bf16>;
    type Float8<F: Format> = Elements<F, 16>;
    type Narrower = super::avx2::Avx2;

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn reduce<B: Block, const OP: u8>(
        output: *mut u8,
        bytes: usize,
        inputs: &[*const u8],
        options: &KernelOptions,
    ) {
        // SAFETY: the caller guarantees the conditions of `tree::reduce`.
        unsafe { tree::reduce::<B, OP>(output, bytes, inputs, options) }
    }
}

/// One register of f32 values.
#[derive(Clone, Copy)]
pub struct Floats(__m512);

impl Accumulator for Floats {
    #[inline(always)]
    fn splat(bits: u64) -> Self {
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        Self(unsafe { _mm512_set1_ps(f32::from_bits(bits as u32)) })
    }

    #[inline(always)]
    fn combine<const OP: u8>(self, other: Self) -> Self {
        let Self(a) = self;
        let Self(b) = other;
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        Self(unsafe {
            // The min and max instructions give `b` if either operand is NaN, and on a tie. But a NaN must lose
            // against a number, and -0 must count as less than +0.
            let b_is_number = _mm512_cmp_ps_mask::<_CMP_ORD_Q>(b, b);
            let tie = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b);
            match OP {
                op::PRODUCT => _mm512_mul_ps(a, b),
                op::MIN => _mm512_mask_or_ps(_mm512_mask_min_ps(a, b_is_number, a, b), tie, a, b),
                op::MAX => _mm512_mask_and_ps(_mm512_mask_max_ps(a, b_is_number, a, b), tie, a, b),
                _ => _mm512_add_ps(a, b),
            }
        })
    }

    #[inline(always)]
    fn divide(self, ranks: u32) -> Self {
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        Self(unsafe { _mm512_div_ps(self.0, _mm512_set1_ps(ranks as f32)) })
    }
}

impl Floats {
    /// Replaces every NaN with [`F32_NAN`].
    #[inline(always)]
    fn with_canonical_nans(self) -> __m512 {
        // The instruction's table has four bits for each class of input. The two classes of NaN have 0, which gives the
        // first operand. The others have 1, which gives the input.
        const RESPONSES: i32 = 0x1111_1100;
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        unsafe { _mm512_fixupimm_ps::<0>(Self::splat(F32_NAN.into()).0, self.0, _mm512_set1_epi32(RESPONSES)) }
    }
}

/// Selects the first `bytes` of a register, which must be fewer than 64.
#[inline(always)]
fn mask_of_first(bytes: usize) -> u64 {
    (1 << bytes) - 1
}

/// An element type that is converted a whole register at a time.
pub trait RegisterFormat {
    type Wide: Accumulator;
    fn widen(stored: __m512i) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> __m512i;
}

/// A block that fills one register as it is stored.
pub struct Register<F>(PhantomData<F>);

impl<F: RegisterFormat> Block for Register<F> {
    type Wide = F::Wide;
    const BYTES: usize = 64;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> F::Wide {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        F::widen(unsafe { _mm512_loadu_si512(from.cast()) })
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, wide: F::Wide) {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe { _mm512_storeu_si512(to.cast(), F::narrow(wide)) }
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const u8, bytes: usize) -> F::Wide {
        // SAFETY: the mask covers only the `bytes` that the caller provides, and nothing else is accessed.
        F::widen(unsafe { _mm512_maskz_loadu_epi8(mask_of_first(bytes), from.cast()) })
    }

    #[inline(always)]
    unsafe fn store_partial(to: *mut u8, bytes: usize, wide: F::Wide) {
        // SAFETY: the mask covers only the `bytes` that the caller provides, and nothing else is accessed.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), mask_of_first(bytes), F::narrow(wide)) }
    }
}

pub struct F32;

impl RegisterFormat for F32 {
    type Wide = Floats;

    #[inline(always)]
    fn widen(stored: __m512i) -> Floats {
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        Floats(unsafe { _mm512_castsi512_ps(stored) })
    }

    #[inline(always)]
    fn narrow(wide: Floats) -> __m512i {
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        unsafe { _mm512_castps_si512(wide.with_canonical_nans()) }
    }
}

/// Even elements are widened into one register and odd ones into the other, which needs no shuffle.
///
/// Rounding uses integer arithmetic, because the CPU's conversion instruction flushes subnormals to zero.
pub struct Bf16;

impl RegisterFormat for Bf16 {
    type Wide = [Floats; 2];

    #[inline(always)]
    fn widen(stored: __m512i) -> [Floats; 2] {
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        unsafe {
            [
                F32::widen(_mm512_slli_epi32::<16>(stored)),
                F32::widen(_mm512_and_si512(stored, _mm512_set1_epi32(!0xffff))),
            ]
        }
    }

    #[inline(always)]
    fn narrow([even, odd]: [Floats; 2]) -> __m512i {
        const ODD_WORDS: u32 = 0xaaaa_aaaa;
        const BYTES_OF_EVEN_WORDS: u64 = 0x3333_3333_3333_3333;
        /// The truth table of `a | (b & c)`.
        const A_OR_B_AND_C: i32 = 0xf8;
        let even = F32::narrow(even);
        let odd = F32::narrow(odd);
        // SAFETY: this runs only inside `Avx512::reduce`, so the CPU has the instructions.
        unsafe {
            let swap_words = _mm512_set4_epi32(0x0d0c_0f0e, 0x0908_0b0a, 0x0504_0706, 0x0100_0302);
            // The high half of each f32 is kept, and the low half decides the rounding.
            let kept = _mm512_mask_shuffle_epi8(odd, BYTES_OF_EVEN_WORDS, even, swap_words);
            let dropped = _mm512_mask_blend_epi16(ODD_WORDS, even, _mm512_slli_epi32::<16>(odd));
            // Ties go to even: if the kept half is odd, its lowest bit turns a tie into more than a half.
            let one = _mm512_set1_epi16(1);
            let biased = _mm512_ternarylogic_epi32::<A_OR_B_AND_C>(dropped, kept, one);
            let half = _mm512_set1_epi16(i16::MIN);
            let rounds_up = _mm512_cmpgt_epu16_mask(biased, half);
            _mm512_mask_add_epi16(kept, rounds_up, kept, one)
        }
    }
}

/// The CPU converts f16 by itself.
pub struct F16;

impl Block for F16 {
    type Wide = [Floats; 2];
    const BYTES: usize = 64;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> [Floats; 2] {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            let low = _mm256_loadu_si256(from.cast());
            let high = _mm256_loadu_si256(from.add(32).cast());
            [Floats(_mm512_cvtph_ps(low)), Floats(_mm512_cvtph_ps(high))]
        }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, [low, high]: [Floats; 2]) {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low.with_canonical_nans()));
            _mm256_storeu_si256(
                to.add(32).cast(),
                _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high.with_canonical_nans()),
            );
        }
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const u8, bytes: usize) -> [Floats; 2] {
        // SAFETY: the mask covers only the `bytes` that the caller provides, and `stored` holds a whole block.
        unsafe {
            let stored = _mm512_maskz_loadu_epi8(mask_of_first(bytes), from.cast());
            Self::load((&raw const stored).cast())
        }
    }

    #[inline(always)]
    unsafe fn store_partial(to: *mut u8, bytes: usize, wide: [Floats; 2]) {
        // SAFETY: `stored` holds a whole block, and the mask covers only the `bytes` that the caller provides.
        unsafe {
            let mut stored = _mm512_setzero_si512();
            Self::store((&raw mut stored).cast(), wide);
            _mm512_mask_storeu_epi8(to.cast(), mask_of_first(bytes), stored);
        }
    }
}
