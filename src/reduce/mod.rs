//! The arithmetic of reductions; `docs/arithmetic.md` states its rules.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod float_mode;
mod format;
mod number;
pub mod oracle;
mod partial;
mod table;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use float_mode::DefaultFloatMode;
pub(crate) use format::widen_scalar;
pub(crate) use partial::Staged;
pub(crate) use table::{Kernel, Kernels};

use crate::sys::{View, ViewMut, cpu};

/// Runs kernels over one input from each rank, without allocating.
pub(crate) struct Folder {
    inputs: Box<[*const u8]>,
    /// Each rank's scalar, from [`widen_scalar`], for a pre-multiplied sum; then the divisor of an average.
    scalars: Box<[u64]>,
}

// SAFETY: the pointers are scratch space, dead between calls.
unsafe impl Send for Folder {}

impl Folder {
    pub fn new(ranks: usize) -> Self {
        assert!((1..=crate::types::MAX_RANKS).contains(&ranks));
        Self { inputs: vec![std::ptr::null(); ranks].into(), scalars: vec![ranks as u64; ranks + 1].into() }
    }

    pub fn set_scalar(&mut self, rank: usize, scalar: u64) {
        self.scalars[rank] = scalar;
    }

    fn set_divisor(&mut self, divisor: usize) {
        self.scalars[self.inputs.len()] = divisor as u64;
    }

    /// Fills `output` with the reduction of the ranks' inputs. An input may be the output itself. The caller
    /// must be in [`DefaultFloatMode`].
    #[inline(always)]
    pub fn fold<'a>(&mut self, kernel: Kernel, output: ViewMut, input_of: impl Fn(usize) -> View<'a>) {
        self.fold_some(kernel, self.inputs.len(), output, input_of);
    }

    #[inline(always)]
    fn fold_some<'a>(&mut self, kernel: Kernel, count: usize, output: ViewMut, input_of: impl Fn(usize) -> View<'a>) {
        let inputs = &mut self.inputs[..count.max(1)];
        for (rank, input) in inputs.iter_mut().enumerate() {
            *input = input_of(rank).slice(0, output.len()).as_ptr();
        }
        if output.len() > 512 {
            for at in (0..output.len().min(tree::lookahead(count))).step_by(64) {
                inputs.iter().for_each(|input| cpu::prefetch(input.wrapping_add(at)));
            }
        }
        // SAFETY: every input covers the output's length, there is a scalar for each and a divisor, and `Kernels`
        // hands out only kernels that this CPU can run.
        unsafe { kernel.0(output.as_mut_ptr(), output.len(), inputs, &self.scalars) }
    }
}
