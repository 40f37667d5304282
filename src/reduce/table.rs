//! The kernel for each element type and operator, and the choice of instruction set at run time.
//!
//! The tables are built at compile time, and only the kernels that end up in one are compiled. Kernels are a large part of
//! the library's code and of its build time, so an instruction set gets its own only where that makes them faster.

use super::accumulator::op::{AND, AVERAGE, MAX, MIN, OR, PRE_MUL_SUM, PRODUCT, SUM, XOR};
use super::block::{Block, Elements};
use super::compression::{Int8Block, Rounded};
use super::conversion::{self, Conversion};
use super::encoding::Encoding;
use super::format::{Bf16, Bool, E4M3Fn, E4M3Fnuz, E5M2, E5M2Fnuz, Format, Half, Minifloat};
use super::instruction_set::{Baseline, InstructionSet};
use super::tree::KernelOptions;
use crate::sys::{View, ViewMut};
use crate::types::{ElementType, Operator};

/// The code for one element type and operator. A [`Reducer`](super::Reducer) runs it.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// The arguments and conditions are those of [`tree::reduce`](super::tree::reduce).
    pub(super) function: unsafe fn(*mut u8, usize, &[*const u8], &KernelOptions),
}

const fn kernel<I: InstructionSet, B: Block, const OP: u8>() -> Kernel {
    Kernel { function: I::reduce::<B, OP> }
}

/// One element type's kernels, indexed by operator.
type Row = [Option<Kernel>; Operator::COUNT];

const fn row_of(kernels: &[(Operator, Kernel)]) -> Row {
    let mut row = [None; Operator::COUNT];
    let mut index = 0;
    while index < kernels.len() {
        let (operator, kernel) = kernels[index];
        row[operator as usize] = Some(kernel);
        index += 1;
    }
    row
}

const fn float_row<I: InstructionSet, B: Block>() -> Row {
    row_of(&[
        (Operator::Sum, kernel::<I, B, SUM>()),
        (Operator::Product, kernel::<I, B, PRODUCT>()),
        (Operator::Min, kernel::<I, B, MIN>()),
        (Operator::Max, kernel::<I, B, MAX>()),
        (Operator::Average, kernel::<I, B, AVERAGE>()),
        (Operator::PreMulSum, kernel::<I, B, PRE_MUL_SUM>()),
    ])
}

/// The row of a type that also has compressed sums. `B` is the instruction set's block for the format `F`.
const fn compressible_row<I: InstructionSet, B: Block, F: Format<Wide = f32>>() -> Row {
    let mut row = float_row::<I, B>();
    row[Operator::Bf16Sum as usize] = Some(kernel::<I::Narrower, Rounded<F, Bf16>, SUM>());
    row[Operator::Int8Sum as usize] = Some(kernel::<I::Narrower, Rounded<F, Int8Block>, SUM>());
    row
}

/// The conversions of 8-bit floats make long code, so only their sums and averages get the widest vectors.
const fn float8_row<I: InstructionSet, F: Format>() -> Row {
    let mut row = float_row::<I::Narrower, <I::Narrower as InstructionSet>::Float8<F>>();
    row[Operator::Sum as usize] = Some(kernel::<I, I::Float8<F>, SUM>());
    row[Operator::Average as usize] = Some(kernel::<I, I::Float8<F>, AVERAGE>());
    row
}

/// Wrapping arithmetic ignores the sign, so a signed type shares those kernels with its `Unsigned` twin. The bitwise
/// operators ignore the width too, so all types share them.
const fn integer_row<I: InstructionSet, B: Block, Unsigned: Block>() -> Row {
    row_of(&[
        (Operator::Sum, kernel::<I, Unsigned, SUM>()),
        (Operator::Product, kernel::<I, Unsigned, PRODUCT>()),
        (Operator::PreMulSum, kernel::<I, Unsigned, PRE_MUL_SUM>()),
        (Operator::Min, kernel::<I, B, MIN>()),
        (Operator::Max, kernel::<I, B, MAX>()),
        (Operator::Average, kernel::<I, B, AVERAGE>()),
        (Operator::BitAnd, kernel::<I, Elements<u8, 64>, AND>()),
        (Operator::BitOr, kernel::<I, Elements<u8, 64>, OR>()),
        (Operator::BitXor, kernel::<I, Elements<u8, 64>, XOR>()),
    ])
}

const fn boolean_row<I: InstructionSet, B: Block>() -> Row {
    let all = kernel::<I, B, AND>();
    let any = kernel::<I, B, OR>();
    row_of(&[
        (Operator::Sum, any),
        (Operator::Max, any),
        (Operator::BitOr, any),
        (Operator::Product, all),
        (Operator::Min, all),
        (Operator::BitAnd, all),
        (Operator::BitXor, kernel::<I, B, XOR>()),
    ])
}

/// The real and imaginary parts are reduced as separate floats.
const fn complex_row<I: InstructionSet, B: Block>() -> Row {
    row_of(&[(Operator::Sum, kernel::<I, B, SUM>()), (Operator::Average, kernel::<I, B, AVERAGE>())])
}

const fn row<I: InstructionSet>(element: ElementType) -> Row {
    use ElementType as E;
    match element {
        E::U8 => integer_row::<I, Elements<u8, 64>, Elements<u8, 64>>(),
        E::I8 => integer_row::<I, Elements<i8, 64>, Elements<u8, 64>>(),
        E::U16 => integer_row::<I, Elements<u16, 32>, Elements<u16, 32>>(),
        E::I16 => integer_row::<I, Elements<i16, 32>, Elements<u16, 32>>(),
        E::U32 => integer_row::<I, Elements<u32, 16>, Elements<u32, 16>>(),
        E::I32 => integer_row::<I, Elements<i32, 16>, Elements<u32, 16>>(),
        E::U64 => integer_row::<I, Elements<u64, 8>, Elements<u64, 8>>(),
        E::I64 => integer_row::<I, Elements<i64, 8>, Elements<u64, 8>>(),
        E::Bool => boolean_row::<I, Elements<Bool, 64>>(),
        E::F32 => compressible_row::<I, I::F32, f32>(),
        E::F16 => compressible_row::<I, I::F16, Minifloat<Half>>(),
        E::Bf16 => compressible_row::<I, I::Bf16, Bf16>(),
        E::F64 => float_row::<I, Elements<f64, 8>>(),
        E::Complex64 => complex_row::<I, I::F32>(),
        E::Complex128 => complex_row::<I, Elements<f64, 8>>(),
        E::F8E4M3Fn => float8_row::<I, Minifloat<E4M3Fn>>(),
        E::F8E5M2 => float8_row::<I, Minifloat<E5M2>>(),
        E::F8E4M3Fnuz => float8_row::<I, Minifloat<E4M3Fnuz>>(),
        E::F8E5M2Fnuz => float8_row::<I, Minifloat<E5M2Fnuz>>(),
        E::F8E8M0Fnu | E::F4E2M1FnX2 => row_of(&[]),
    }
}

/// A table of kernels for one kind of CPU.
pub struct Kernels {
    pub name: &'static str,
    rows: [Row; ElementType::ALL.len()],
    find_conversion: fn(Encoding, Encoding) -> Option<Conversion>,
}

impl Kernels {
    const fn of<I: InstructionSet>() -> Self {
        let mut rows = [row_of(&[]); ElementType::ALL.len()];
        let mut index = 0;
        while index < rows.len() {
            rows[index] = row::<I>(ElementType::ALL[index]);
            index += 1;
        }
        Self { name: I::NAME, rows, find_conversion: conversion::find::<I> }
    }

    /// Returns the tables that this CPU can run, fastest first.
    pub fn available() -> impl Iterator<Item = &'static Self> {
        static BASELINE: Kernels = Kernels::of::<Baseline>();
        #[cfg(target_arch = "x86_64")]
        let extensions = x86::available();
        #[cfg(not(target_arch = "x86_64"))]
        let extensions = std::iter::empty();
        extensions.chain([&BASELINE])
    }

    pub fn best() -> &'static Self {
        Self::available().next().expect("the baseline is always available")
    }

    /// Returns `None` if the operator has no meaning for the type.
    #[inline(always)]
    pub fn get(&self, element: ElementType, operator: Operator) -> Option<Kernel> {
        self.rows[element.index()][operator as usize]
    }

    /// Converts the values of `input` into `output`, which must have room for exactly as many.
    pub fn convert(&self, from: Encoding, input: View, to: Encoding, output: ViewMut) {
        let conversion = (self.find_conversion)(from, to).expect("a reduction's encodings convert into each other");
        // SAFETY: only tables that this CPU can run are handed out.
        unsafe { conversion(input, output) }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{InstructionSet, Kernels, row};
    use crate::reduce::avx2::Avx2;
    use crate::reduce::avx512::Avx512;
    use crate::types::ElementType::{self, Bf16, Complex64, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, F32};

    static AVX2: Kernels = Kernels::of::<Avx2>();

    /// Integers and f64 need no conversion, so AVX2 already reduces them as fast as the second-level cache delivers them.
    static AVX512: Kernels =
        avx2_with_avx512_for(Avx512::NAME, &[F32, Complex64, F16, Bf16, F8E4M3Fn, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz]);

    /// On Skylake a 512-bit instruction slows the whole core for a long while, which only these conversions make up for.
    static SKYLAKE: Kernels = avx2_with_avx512_for("AVX2 with AVX-512 for 16-bit floats", &[F16, Bf16]);

    const fn avx2_with_avx512_for(name: &'static str, elements: &[ElementType]) -> Kernels {
        let mut rows = AVX2.rows;
        let mut index = 0;
        while index < elements.len() {
            rows[elements[index].index()] = row::<Avx512>(elements[index]);
            index += 1;
        }
        Kernels { name, rows, ..AVX2 }
    }

    /// Returns the tables beyond the baseline that this CPU can run, fastest first.
    pub fn available() -> impl Iterator<Item = &'static Kernels> {
        let has_avx2 = Avx2::is_available();
        let has_avx512 = has_avx2 && Avx512::is_available();
        // Of the CPUs with AVX-512, only Skylake and its close successors lack this extension.
        let is_skylake = has_avx512 && !is_x86_feature_detected!("avx512vbmi");
        [is_skylake.then_some(&SKYLAKE), has_avx512.then_some(&AVX512), has_avx2.then_some(&AVX2)].into_iter().flatten()
    }
}
