//! One kernel for each type, operator and instruction set, and the choice among them at run time.

use super::format::{Bf16, Bool, E4M3Fn, E4M3Fnuz, E5M2, E5M2Fnuz, Half, Mini};
use super::number::op::*;
use super::tree::{self, Block, Extras, Lanes};
use crate::types::{ElementType, Operator};

/// The arguments and conditions are those of [`tree::fold`].
#[derive(Clone, Copy)]
pub struct Kernel(pub(super) unsafe fn(*mut u8, usize, &[*const u8], &Extras));

/// An instruction set. It brings its own blocks for the types that matter most, and compiles the rest its way.
pub trait InstructionSet {
    const NAME: &str;
    type F32: Block;
    type F16: Block;
    type Bf16: Block;

    /// [`tree::fold`], compiled for these instructions.
    unsafe fn fold<B: Block, const OP: u8>(output: *mut u8, bytes: usize, inputs: &[*const u8], extras: &Extras);
}

/// What every CPU of the architecture has: NEON or SSE2, reached by auto-vectorisation.
struct Baseline;

impl InstructionSet for Baseline {
    const NAME: &str = if cfg!(target_arch = "aarch64") { "NEON" } else { "SSE2" };
    type F32 = Lanes<f32, 16>;
    type F16 = Lanes<Mini<Half>, 16>;
    type Bf16 = Lanes<Bf16, 16>;

    unsafe fn fold<B: Block, const OP: u8>(output: *mut u8, bytes: usize, inputs: &[*const u8], extras: &Extras) {
        // SAFETY: the caller's conditions are the same.
        unsafe { tree::fold::<B, OP>(output, bytes, inputs, extras) }
    }
}

/// A type's kernels, in the order of [`Operator::ALL`].
type Row = [Option<Kernel>; Operator::ALL.len()];

const fn kernel<I: InstructionSet, B: Block, const OP: u8>() -> Option<Kernel> {
    Some(Kernel(I::fold::<B, OP>))
}

const fn floats<I: InstructionSet, B: Block>() -> Row {
    let (sum, product) = (kernel::<I, B, SUM>(), kernel::<I, B, PRODUCT>());
    let (min, max) = (kernel::<I, B, MIN>(), kernel::<I, B, MAX>());
    [sum, product, min, max, None, None, None, kernel::<I, B, AVERAGE>(), kernel::<I, B, PRE_MUL_SUM>()]
}

/// Wrapping arithmetic ignores the sign, and bit operators the width too.
const fn integers<I: InstructionSet, B: Block, Unsigned: Block>() -> Row {
    [
        kernel::<I, Unsigned, SUM>(),
        kernel::<I, Unsigned, PRODUCT>(),
        kernel::<I, B, MIN>(),
        kernel::<I, B, MAX>(),
        kernel::<I, Lanes<u8, 64>, AND>(),
        kernel::<I, Lanes<u8, 64>, OR>(),
        kernel::<I, Lanes<u8, 64>, XOR>(),
        kernel::<I, B, AVERAGE>(),
        kernel::<I, Unsigned, PRE_MUL_SUM>(),
    ]
}

const fn booleans<I: InstructionSet, B: Block>() -> Row {
    let (and, or) = (kernel::<I, B, AND>(), kernel::<I, B, OR>());
    [or, and, and, or, and, or, kernel::<I, B, XOR>(), None, None]
}

/// The two parts are summed as floats of their own.
const fn complex<I: InstructionSet, B: Block>() -> Row {
    [kernel::<I, B, SUM>(), None, None, None, None, None, None, kernel::<I, B, AVERAGE>(), None]
}

const fn row<I: InstructionSet>(element: ElementType) -> Row {
    use ElementType as E;
    match element {
        E::U8 => integers::<I, Lanes<u8, 64>, Lanes<u8, 64>>(),
        E::I8 => integers::<I, Lanes<i8, 64>, Lanes<u8, 64>>(),
        E::U16 => integers::<I, Lanes<u16, 32>, Lanes<u16, 32>>(),
        E::I16 => integers::<I, Lanes<i16, 32>, Lanes<u16, 32>>(),
        E::U32 => integers::<I, Lanes<u32, 16>, Lanes<u32, 16>>(),
        E::I32 => integers::<I, Lanes<i32, 16>, Lanes<u32, 16>>(),
        E::U64 => integers::<I, Lanes<u64, 8>, Lanes<u64, 8>>(),
        E::I64 => integers::<I, Lanes<i64, 8>, Lanes<u64, 8>>(),
        E::Bool => booleans::<I, Lanes<Bool, 64>>(),
        E::F32 => floats::<I, I::F32>(),
        E::F16 => floats::<I, I::F16>(),
        E::Bf16 => floats::<I, I::Bf16>(),
        E::F64 => floats::<I, Lanes<f64, 8>>(),
        E::Complex64 => complex::<I, I::F32>(),
        E::Complex128 => complex::<I, Lanes<f64, 8>>(),
        E::F8E4M3Fn => floats::<I, Lanes<Mini<E4M3Fn>, 16>>(),
        E::F8E5M2 => floats::<I, Lanes<Mini<E5M2>, 16>>(),
        E::F8E4M3Fnuz => floats::<I, Lanes<Mini<E4M3Fnuz>, 16>>(),
        E::F8E5M2Fnuz => floats::<I, Lanes<Mini<E5M2Fnuz>, 16>>(),
        E::F8E8M0Fnu | E::F4E2M1FnX2 => [None; Operator::ALL.len()],
    }
}

/// The kernels of one instruction set.
pub struct Kernels {
    pub name: &'static str,
    rows: [Row; ElementType::ALL.len()],
}

impl Kernels {
    const fn of<I: InstructionSet>() -> Self {
        let mut rows = [[None; Operator::ALL.len()]; ElementType::ALL.len()];
        let mut index = 0;
        while index < rows.len() {
            rows[index] = row::<I>(ElementType::ALL[index]);
            index += 1;
        }
        Self { name: I::NAME, rows }
    }

    /// The sets that this CPU can run, fastest first.
    pub fn available() -> impl Iterator<Item = &'static Self> {
        static BASELINE: Kernels = Kernels::of::<Baseline>();
        #[cfg(target_arch = "x86_64")]
        let extensions = {
            use super::{avx2::Avx2, avx512::Avx512};
            static AVX512: Kernels = Kernels::of::<Avx512>();
            static AVX2: Kernels = Kernels::of::<Avx2>();
            // There a 512-bit instruction slows the whole core for a long while, which only conversions make up for.
            static SKYLAKE: Kernels = {
                let (mut rows, wide) = (AVX2.rows, &AVX512.rows);
                let (f16, bf16) = (ElementType::F16 as usize - 1, ElementType::Bf16 as usize - 1);
                (rows[f16], rows[bf16]) = (wide[f16], wide[bf16]);
                Kernels { name: "AVX2 with AVX-512 for 16-bit floats", rows }
            };
            let (has_avx512, has_avx2) = (Avx512::detected(), Avx2::detected());
            let is_skylake = has_avx512 && has_avx2 && crate::sys::cpu_model::is_skylake();
            [is_skylake.then_some(&SKYLAKE), has_avx512.then_some(&AVX512), has_avx2.then_some(&AVX2)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let extensions = [None];
        extensions.into_iter().flatten().chain([&BASELINE])
    }

    pub fn best() -> &'static Self {
        Self::available().next().expect("the baseline is always available")
    }

    /// `None` where the operator has no meaning for the type.
    #[inline(always)]
    pub fn get(&self, element: ElementType, operator: Operator) -> Option<Kernel> {
        self.rows[element as usize - 1][operator as usize]
    }
}
