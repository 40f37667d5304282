//! How the kernels are compiled for an instruction set, and the set that every CPU has.

use super::block::{Block, Elements};
use super::format::{Bf16, Format, Half, Minifloat};
use super::tree::{self, KernelOptions};

/// An instruction set chooses the blocks for the floats that need converting or matter most. The other types use
/// [`Elements`], which the compiler vectorises with the set's instructions.
pub trait InstructionSet {
    const NAME: &str;
    type F32: Block;
    type F16: Block;
    type Bf16: Block;
    /// The block for the 8-bit float `F`.
    type Float8<F: Format>: Block;
    /// The set whose kernels this one borrows for rare operators, to shorten the build. It may be this set itself.
    type Narrower: InstructionSet;

    /// This is [`tree::reduce`], compiled for these instructions.
    ///
    /// # Safety
    /// The CPU must have the instructions, and the conditions of [`tree::reduce`] must hold.
    unsafe fn reduce<B: Block, const OP: u8>(
        output: *mut u8,
        bytes: usize,
        inputs: &[*const u8],
        options: &KernelOptions,
    );

    /// Runs a loop that is compiled for these instructions. By default it uses those of [`Self::Narrower`].
    ///
    /// # Safety
    /// The CPU must have the instructions.
    unsafe fn run(work: impl Loop) {
        // SAFETY: the narrower set is part of this one.
        unsafe { Self::Narrower::run(work) }
    }
}

/// Code that the compiler vectorises by itself. Its method must be inlined, to be compiled for its caller's instructions.
pub trait Loop {
    fn run(self);
}

/// The instructions that every CPU of the architecture has: NEON on AArch64, and SSE2 on x86-64.
pub struct Baseline;

const IS_NEON: bool = cfg!(target_arch = "aarch64");

/// Only a CPU without AVX2 runs the SSE2 kernels, and vectorising their 8-bit floats would take long to compile.
const BASELINE_FLOAT8_ELEMENTS: usize = if IS_NEON { 16 } else { 1 };

impl InstructionSet for Baseline {
    const NAME: &str = if IS_NEON { "NEON" } else { "SSE2" };
    type F32 = Elements<f32, 16>;
    type F16 = Elements<Minifloat<Half>, 16>;
    type Bf16 = Elements<Bf16, 16>;
    type Float8<F: Format> = Elements<F, BASELINE_FLOAT8_ELEMENTS>;
    type Narrower = Self;

    unsafe fn reduce<B: Block, const OP: u8>(
        output: *mut u8,
        bytes: usize,
        inputs: &[*const u8],
        options: &KernelOptions,
    ) {
        // SAFETY: the caller guarantees the conditions of `tree::reduce`.
        unsafe { tree::reduce::<B, OP>(output, bytes, inputs, options) }
    }

    unsafe fn run(work: impl Loop) {
        work.run();
    }
}
