//! AVX-512 blocks for f32, f16 and bf16. The types here are reached only through [`Avx512::fold`].

use super::format::F32_NAN;
use super::number::{Number, op};
use super::table::InstructionSet;
use super::tree::{self, Block, Extras};
use std::arch::x86_64::*;
use std::marker::PhantomData;

pub struct Avx512;

impl Avx512 {
    pub fn detected() -> bool {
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

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn fold<B: Block, const OP: u8>(output: *mut u8, bytes: usize, inputs: &[*const u8], extras: &Extras) {
        // SAFETY: the caller's conditions are the same.
        unsafe { tree::fold::<B, OP>(output, bytes, inputs, extras) }
    }
}

#[derive(Clone, Copy)]
pub struct Floats(__m512);

impl Number for Floats {
    #[inline(always)]
    fn splat(bits: u64) -> Self {
        // SAFETY: the CPU has AVX-512; see the module's comment.
        Self(unsafe { _mm512_set1_ps(f32::from_bits(bits as u32)) })
    }

    #[inline(always)]
    fn combine<const OP: u8>(self, other: Self) -> Self {
        let (a, b) = (self.0, other.0);
        // SAFETY: as in `splat`.
        Self(unsafe {
            // The instructions give `b` when either is NaN, and on a tie.
            let (b_is_number, tie) = (_mm512_cmp_ps_mask::<_CMP_ORD_Q>(b, b), _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b));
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
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_div_ps(self.0, _mm512_set1_ps(ranks as f32)) })
    }
}

impl Floats {
    #[inline(always)]
    fn canonical(self) -> __m512 {
        // A nibble for each class of input: 0 keeps the first operand, for both kinds of NaN; 1 keeps the input.
        const RESPONSES: i32 = 0x1111_1100;
        // SAFETY: as in `splat`.
        unsafe { _mm512_fixupimm_ps::<0>(Self::splat(F32_NAN.into()).0, self.0, _mm512_set1_epi32(RESPONSES)) }
    }
}

#[inline(always)]
fn first(bytes: usize) -> u64 {
    (1 << bytes) - 1
}

/// A type that is converted a whole register at a time.
pub trait Codec {
    type Wide: Number;
    fn widen(stored: __m512i) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> __m512i;
}

pub struct Register<C>(PhantomData<C>);

impl<C: Codec> Block for Register<C> {
    type Wide = C::Wide;
    const BYTES: usize = 64;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> C::Wide {
        // SAFETY: the caller provides a block.
        C::widen(unsafe { _mm512_loadu_si512(from.cast()) })
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, wide: C::Wide) {
        // SAFETY: the caller provides a block.
        unsafe { _mm512_storeu_si512(to.cast(), C::narrow(wide)) }
    }

    #[inline(always)]
    unsafe fn load_part(from: *const u8, bytes: usize) -> C::Wide {
        // SAFETY: masked lanes are not accessed.
        C::widen(unsafe { _mm512_maskz_loadu_epi8(first(bytes), from.cast()) })
    }

    #[inline(always)]
    unsafe fn store_part(to: *mut u8, bytes: usize, wide: C::Wide) {
        // SAFETY: masked lanes are not accessed.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), first(bytes), C::narrow(wide)) }
    }
}

pub struct F32;

impl Codec for F32 {
    type Wide = Floats;

    #[inline(always)]
    fn widen(stored: __m512i) -> Floats {
        // SAFETY: the CPU has AVX-512.
        Floats(unsafe { _mm512_castsi512_ps(stored) })
    }

    #[inline(always)]
    fn narrow(wide: Floats) -> __m512i {
        // SAFETY: the CPU has AVX-512.
        unsafe { _mm512_castps_si512(wide.canonical()) }
    }
}

/// Even elements go to one register and odd ones to the other, which needs no shuffle. Rounding is by integer
/// arithmetic, because the conversion instruction flushes subnormals.
pub struct Bf16;

impl Codec for Bf16 {
    type Wide = [Floats; 2];

    #[inline(always)]
    fn widen(stored: __m512i) -> [Floats; 2] {
        // SAFETY: the CPU has AVX-512.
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
        const A_OR_B_AND_C: i32 = 0xf8;
        let (even, odd) = (F32::narrow(even), F32::narrow(odd));
        // SAFETY: the CPU has AVX-512.
        unsafe {
            let swap_words = _mm512_set4_epi32(0x0d0c_0f0e, 0x0908_0b0a, 0x0504_0706, 0x0100_0302);
            let kept = _mm512_mask_shuffle_epi8(odd, 0x3333_3333_3333_3333, even, swap_words);
            let dropped = _mm512_mask_blend_epi16(ODD_WORDS, even, _mm512_slli_epi32::<16>(odd));
            // An odd kept part turns a tie into more than a half.
            let one = _mm512_set1_epi16(1);
            let biased = _mm512_ternarylogic_epi32::<A_OR_B_AND_C>(dropped, kept, one);
            _mm512_mask_add_epi16(kept, _mm512_cmpgt_epu16_mask(biased, _mm512_set1_epi16(i16::MIN)), kept, one)
        }
    }
}

pub struct F16;

impl Block for F16 {
    type Wide = [Floats; 2];
    const BYTES: usize = 64;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> [Floats; 2] {
        // SAFETY: the caller provides a block.
        unsafe {
            let (low, high) = (_mm256_loadu_si256(from.cast()), _mm256_loadu_si256(from.add(32).cast()));
            [Floats(_mm512_cvtph_ps(low)), Floats(_mm512_cvtph_ps(high))]
        }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, [low, high]: [Floats; 2]) {
        // SAFETY: the caller provides a block.
        unsafe {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low.canonical()));
            _mm256_storeu_si256(to.add(32).cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high.canonical()));
        }
    }

    #[inline(always)]
    unsafe fn load_part(from: *const u8, bytes: usize) -> [Floats; 2] {
        // SAFETY: masked lanes are not accessed, and a register holds a block.
        unsafe { Self::load(std::ptr::from_ref(&_mm512_maskz_loadu_epi8(first(bytes), from.cast())).cast()) }
    }

    #[inline(always)]
    unsafe fn store_part(to: *mut u8, bytes: usize, wide: [Floats; 2]) {
        // SAFETY: as in `load_part`.
        unsafe {
            let mut stored = _mm512_setzero_si512();
            Self::store((&raw mut stored).cast(), wide);
            _mm512_mask_storeu_epi8(to.cast(), first(bytes), stored);
        }
    }
}
