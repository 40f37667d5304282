//! The safe way to run a kernel: it checks the buffers, and starts to fetch them.

use super::table::Kernel;
use super::tree::{self, KernelOptions};
use crate::sys::{View, ViewMut, cache};
use crate::types::MAX_RANKS;

/// Inputs up to this size are not prefetched before the kernel starts.
const SMALL_INPUT_BYTES: usize = 128;

/// Runs kernels over one input from each rank, without allocating.
pub(crate) struct Reducer {
    /// Scratch space for the inputs' addresses, which mean nothing between calls.
    inputs: Box<[*const u8]>,
    options: KernelOptions,
}

// SAFETY: the pointers are followed only during the call that has just stored them.
unsafe impl Send for Reducer {}

impl Reducer {
    /// `ranks` is the largest number of inputs, and the divisor of every average.
    pub fn new(ranks: usize) -> Self {
        assert!((1..=MAX_RANKS).contains(&ranks));
        let options = KernelOptions { scalars: vec![0; ranks].into(), divisor: ranks as u32, input_to_overwrite: None };
        Self { inputs: vec![std::ptr::null(); ranks].into(), options }
    }

    /// Sets a rank's factor in a pre-multiplied sum. `scalar` must come from [`widen_scalar`](super::widen_scalar).
    pub fn set_scalar(&mut self, rank: usize, scalar: u64) {
        self.options.scalars[rank] = scalar;
    }

    /// Fills `output` with the reduction of all ranks' inputs. An input may be the output itself.
    ///
    /// The thread must be in [`DefaultFloatMode`](super::DefaultFloatMode).
    #[inline(always)]
    pub fn reduce<'a>(&mut self, kernel: Kernel, output: ViewMut, input_of: impl Fn(usize) -> View<'a>) {
        self.reduce_some(kernel, self.inputs.len(), None, output, input_of);
    }

    /// Fills `output` with the reduction of the first `count` inputs.
    ///
    /// If there are two inputs and the caller will soon write over one, `input_to_overwrite` can name it. Its cache lines
    /// are then prefetched for writing, which pays on some CPUs.
    #[inline(always)]
    pub fn reduce_some<'a>(
        &mut self,
        kernel: Kernel,
        count: usize,
        input_to_overwrite: Option<usize>,
        output: ViewMut,
        input_of: impl Fn(usize) -> View<'a>,
    ) {
        let inputs = &mut self.inputs[..count.max(1)];
        for (rank, input) in inputs.iter_mut().enumerate() {
            *input = input_of(rank).slice(0, output.len()).as_ptr();
        }
        self.options.input_to_overwrite = input_to_overwrite;

        // The kernel prefetches ahead of its position, so the lines before that distance are prefetched here.
        let first_lines = (0..output.len().min(tree::prefetch_distance(count))).step_by(cache::LINE_BYTES);
        if let Some(index) = input_to_overwrite {
            let input = inputs[index];
            for offset in first_lines {
                cache::prefetch_for_write(input.wrapping_add(offset));
            }
        } else if output.len() > SMALL_INPUT_BYTES {
            for offset in first_lines {
                for input in inputs.iter() {
                    cache::prefetch(input.wrapping_add(offset));
                }
            }
        }
        // SAFETY: there are 1 to `MAX_RANKS` inputs, each as long as the output and each with a scalar. `Kernels` hands
        // out only kernels that this CPU can run.
        unsafe { (kernel.function)(output.as_mut_ptr(), output.len(), inputs, &self.options) }
    }
}
