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
    /// Selects the elements that lie within the first `bytes` of a register.
    #[inline(always)]
    fn mask(bytes: usize) -> __m256i {
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes as i32), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)) }
    }

    /// Loads up to `bytes` into a register. Masked moves are slow on some CPUs, so they serve only a part of a register.
    ///
    /// # Safety
    /// `from` must be readable for `bytes`.
    #[inline(always)]
    unsafe fn load_up_to(from: *const u8, bytes: usize) -> Floats {
        // SAFETY: no arm reads more than `bytes`, and this runs only inside `Avx2::reduce`.
        Floats(unsafe {
            match bytes {
                0 => _mm256_setzero_ps(),
                1..32 => _mm256_maskload_ps(from.cast(), Self::mask(bytes)),
                32.. => _mm256_loadu_ps(from.cast()),
            }
        })
    }

    /// Stores up to `bytes` of a register.
    ///
    /// # Safety
    /// `to` must be writable for `bytes`.
    #[inline(always)]
    unsafe fn store_up_to(to: *mut u8, bytes: usize, floats: Floats) {
        // SAFETY: no arm writes more than `bytes`, and this runs only inside `Avx2::reduce`.
        unsafe {
            match bytes {
                0 => {}
                1..32 => _mm256_maskstore_ps(to.cast(), Self::mask(bytes), floats.with_canonical_nans()),
                32.. => _mm256_storeu_ps(to.cast(), floats.with_canonical_nans()),
            }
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
        // SAFETY: the two registers together take only the `bytes` that the caller provides.
        unsafe { [Self::load_up_to(from, bytes), Self::load_up_to(from.wrapping_add(32), bytes.saturating_sub(32))] }
    }

    #[inline(always)]
    unsafe fn store_partial(to: *mut u8, bytes: usize, [low, high]: [Floats; 2]) {
        // SAFETY: the two registers together fill only the `bytes` that the caller provides.
        unsafe {
            Self::store_up_to(to, bytes, low);
            Self::store_up_to(to.wrapping_add(32), bytes.saturating_sub(32), high);
        }
    }
}

/// Replaces every NaN with [`F32_NAN`]. NaNs are rare, and looking for one costs less than blending every register.
#[inline(always)]
fn with_canonical_nans(floats: [Floats; 4]) -> [__m256; 4] {
    let [Floats(a), Floats(b), Floats(c), Floats(d)] = floats;
    // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
    let has_nan = unsafe {
        let unordered = _mm256_or_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(a, b), _mm256_cmp_ps::<_CMP_UNORD_Q>(c, d));
        _mm256_movemask_ps(unordered) != 0
    };
    if !has_nan {
        return [a, b, c, d];
    }
    // SAFETY: the assembly is empty. It keeps the compiler from doing the blends anyway, to save the branch.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
    let [a, b, c, d] = floats;
    [a.with_canonical_nans(), b.with_canonical_nans(), c.with_canonical_nans(), d.with_canonical_nans()]
}

/// The CPU converts f16 by itself.
pub struct F16;

impl Block for F16 {
    type Wide = [Floats; 4];
    const BYTES: usize = 64;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> [Floats; 4] {
        let mut wide = [Floats::splat(0); 4];
        for (index, floats) in wide.iter_mut().enumerate() {
            // SAFETY: the caller provides a whole block, and a CPU with the instructions.
            *floats = Floats(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.add(16 * index).cast())) });
        }
        wide
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, wide: [Floats; 4]) {
        for (index, floats) in with_canonical_nans(wide).into_iter().enumerate() {
            // SAFETY: the caller provides a whole block, and a CPU with the instructions.
            unsafe {
                _mm_storeu_si128(to.add(16 * index).cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats))
            };
        }
    }
}

/// Even elements are widened into one register and odd ones into the next, which needs no shuffle.
pub struct Bf16;

impl Bf16 {
    /// Returns the even elements and the odd ones.
    #[inline(always)]
    fn widen(stored: __m256i) -> [Floats; 2] {
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        unsafe {
            let even = _mm256_slli_epi32::<16>(stored);
            let odd = _mm256_and_si256(stored, _mm256_set1_epi32(!0xffff));
            [Floats(_mm256_castsi256_ps(even)), Floats(_mm256_castsi256_ps(odd))]
        }
    }

    /// Rounds to nearest even. Any NaN must be the canonical one.
    #[inline(always)]
    fn narrow(even: __m256, odd: __m256) -> __m256i {
        const ODD_WORDS: i32 = 0xaa;
        // SAFETY: this runs only inside `Avx2::reduce`, so the CPU has the instructions.
        unsafe {
            let even = _mm256_castps_si256(even);
            let odd = _mm256_castps_si256(odd);
            // The high half of each f32 is kept, and the low half decides the rounding.
            let kept = _mm256_blend_epi16::<ODD_WORDS>(_mm256_srli_epi32::<16>(even), odd);
            let dropped = _mm256_blend_epi16::<ODD_WORDS>(even, _mm256_slli_epi32::<16>(odd));
            // Ties go to even: if the kept half is even, subtracting 1 turns a tie into less than a half.
            let is_even = _mm256_andnot_si256(kept, _mm256_set1_epi16(1));
            let biased = _mm256_subs_epu16(dropped, is_even);
            // The top bit is now set for a half or more.
            _mm256_add_epi16(kept, _mm256_srli_epi16::<15>(biased))
        }
    }
}

impl Block for Bf16 {
    type Wide = [Floats; 4];
    const BYTES: usize = 64;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> [Floats; 4] {
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            let [low_even, low_odd] = Self::widen(_mm256_loadu_si256(from.cast()));
            let [high_even, high_odd] = Self::widen(_mm256_loadu_si256(from.add(32).cast()));
            [low_even, low_odd, high_even, high_odd]
        }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, wide: [Floats; 4]) {
        let [low_even, low_odd, high_even, high_odd] = with_canonical_nans(wide);
        // SAFETY: the caller provides a whole block, and a CPU with the instructions.
        unsafe {
            _mm256_storeu_si256(to.cast(), Self::narrow(low_even, low_odd));
            _mm256_storeu_si256(to.add(32).cast(), Self::narrow(high_even, high_odd));
        }
    }
}
