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

use crate::sys::{View, ViewMut, cache};
use tree::Extras;

/// Runs kernels over one input from each rank, without allocating.
pub(crate) struct Folder {
    inputs: Box<[*const u8]>,
    extras: Extras,
}

// SAFETY: the pointers are scratch space, dead between calls.
unsafe impl Send for Folder {}

impl Folder {
    pub fn new(ranks: usize) -> Self {
        assert!((1..=crate::types::MAX_RANKS).contains(&ranks));
        let extras = Extras { scalars: vec![ranks as u64; ranks + 1].into(), claimed: None };
        Self { inputs: vec![std::ptr::null(); ranks].into(), extras }
    }

    /// `scalar` is from [`widen_scalar`].
    pub fn set_scalar(&mut self, rank: usize, scalar: u64) {
        self.extras.scalars[rank] = scalar;
    }

    /// Fills `output` with the reduction of the ranks' inputs. An input may be the output itself. The caller
    /// must be in [`DefaultFloatMode`].
    #[inline(always)]
    pub fn fold<'a>(&mut self, kernel: Kernel, output: ViewMut, input_of: impl Fn(usize) -> View<'a>) {
        self.fold_some(kernel, self.inputs.len(), None, output, input_of);
    }

    /// [`Self::fold`] of the first `count` inputs. Of two, one may be [claimed](crate::sys::cpu_model::claims_pay).
    #[inline(always)]
    pub fn fold_some<'a>(
        &mut self,
        kernel: Kernel,
        count: usize,
        claimed: Option<usize>,
        output: ViewMut,
        input_of: impl Fn(usize) -> View<'a>,
    ) {
        let inputs = &mut self.inputs[..count.max(1)];
        for (rank, input) in inputs.iter_mut().enumerate() {
            *input = input_of(rank).slice(0, output.len()).as_ptr();
        }
        self.extras.claimed = claimed;
        let first_lines = (0..output.len().min(tree::lookahead(count))).step_by(cache::LINE);
        if let Some(input) = claimed.map(|index| inputs[index]) {
            first_lines.for_each(|at| cache::prefetch_for_write(input.wrapping_add(at)));
        } else if output.len() > 512 {
            first_lines.for_each(|at| inputs.iter().for_each(|input| cache::prefetch(input.wrapping_add(at))));
        }
        // SAFETY: every input covers the output's length, there is a scalar for each and a divisor, and `Kernels`
        // hands out only kernels that this CPU can run.
        unsafe { kernel.0(output.as_mut_ptr(), output.len(), inputs, &self.extras) }
    }
}
