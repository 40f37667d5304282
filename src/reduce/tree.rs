//! The loop of every kernel: it evaluates the reduction tree a block at a time, in one pass over all inputs.
//!
//! The tree splits the ranks after the largest power of two, so five ranks give `((0 + 1) + (2 + 3)) + 4`. To evaluate it
//! without recursion, the leaves are combined in pairs, from left to right, and finished subtrees wait on a stack. Two
//! subtrees of equal size are combined at once, as the carries of a binary counter are. After the last leaf, whatever
//! is on the stack is combined from the right.
//!
//! Each input is read once and the output is written once. The stack holds at most log2(ranks) blocks. A buffer's last,
//! partial block goes through the same arithmetic as the others, so a result never depends on an element's position.

use super::accumulator::{Accumulator, op};
use super::block::Block;
use crate::sys::cache::{LINE_BYTES, prefetch, prefetch_for_write};
use crate::types::MAX_RANKS;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// Returns how many bytes ahead each input is prefetched.
///
/// Most input is in another core's cache, and conversions fill the CPU's reorder buffer long before enough loads are in
/// progress.
#[inline(always)]
pub fn prefetch_distance(inputs: usize) -> usize {
    if inputs <= 4 { 2048 } else { 512 }
}

/// The arguments that only some kernels read.
pub struct KernelOptions {
    /// Each input's factor in a pre-multiplied sum.
    pub scalars: Box<[u64]>,
    /// An average is the sum divided by this.
    pub divisor: u32,
    /// If there are two inputs, this one is prefetched for writing.
    pub input_to_overwrite: Option<usize>,
}

/// The blocks at one offset in all the inputs. If `IS_PARTIAL`, they are cut to `bytes`.
struct Column<'a, B, const OP: u8, const IS_PARTIAL: bool> {
    inputs: &'a [*const u8],
    scalars: &'a [u64],
    divisor: u32,
    offset: usize,
    bytes: usize,
    /// Whether each load also prefetches its input, [`prefetch_distance`] further on.
    prefetches: bool,
    block: PhantomData<B>,
}

impl<'a, B: Block, const OP: u8, const IS_PARTIAL: bool> Column<'a, B, OP, IS_PARTIAL> {
    /// Returns the column at offset 0, with whole blocks and no prefetches.
    #[inline(always)]
    fn first(inputs: &'a [*const u8], options: &'a KernelOptions) -> Self {
        Self {
            inputs,
            scalars: &options.scalars,
            divisor: options.divisor,
            offset: 0,
            bytes: B::BYTES,
            prefetches: false,
            block: PhantomData,
        }
    }

    /// Loads one rank's block, and applies its factor in a pre-multiplied sum.
    ///
    /// # Safety
    /// The conditions of [`reduce`] must hold, the column must lie within the buffers, and `rank` must have an input.
    #[inline(always)]
    unsafe fn leaf(&self, rank: usize) -> B::Wide {
        // SAFETY: the rank has an input and a scalar, and the input covers this column.
        unsafe {
            let from = self.inputs.get_unchecked(rank).add(self.offset);
            if self.prefetches {
                prefetch(from.wrapping_add(prefetch_distance(self.inputs.len())));
            }
            let wide = if IS_PARTIAL { B::load_partial(from, self.bytes) } else { B::load(from) };
            if OP == op::PRE_MUL_SUM {
                let factor = Accumulator::splat(*self.scalars.get_unchecked(rank));
                return wide.combine::<{ op::PRODUCT }>(factor);
            }
            wide
        }
    }

    /// Combines all ranks' blocks in the order of the tree.
    ///
    /// # Safety
    /// The conditions of [`reduce`] must hold, and the column must lie within the buffers.
    #[inline(always)]
    unsafe fn evaluate_tree(&self) -> B::Wide {
        let ranks = self.inputs.len();
        let mut stack = [MaybeUninit::<B::Wide>::uninit(); MAX_RANKS.ilog2() as usize];
        let mut depth = 0;
        let mut rank = 0;
        // SAFETY: only ranks below `ranks` are loaded. The stack holds one subtree for each set bit in the number of
        // pairs so far, so it neither overflows nor is read where it has not been written.
        unsafe {
            loop {
                let mut subtree = self.leaf(rank);
                if rank + 1 < ranks {
                    subtree = subtree.combine::<OP>(self.leaf(rank + 1));
                }
                let is_last_pair = rank + 2 >= ranks;
                let merges = if is_last_pair { depth } else { (rank / 2).trailing_ones() as usize };
                for _ in 0..merges {
                    depth -= 1;
                    subtree = stack.get_unchecked(depth).assume_init().combine::<OP>(subtree);
                }
                if is_last_pair {
                    return subtree;
                }
                stack.get_unchecked_mut(depth).write(subtree);
                depth += 1;
                rank += 2;
            }
        }
    }

    /// Stores the column's result at its offset in `output`.
    ///
    /// # Safety
    /// The conditions of [`reduce`] must hold, and the column must lie within the buffers.
    #[inline(always)]
    unsafe fn reduce_into(&self, output: *mut u8) {
        // SAFETY: the inputs and the output cover this column.
        unsafe {
            let mut result = self.evaluate_tree();
            if OP == op::AVERAGE {
                result = result.divide(self.divisor);
            }
            if IS_PARTIAL {
                B::store_partial(output.add(self.offset), self.bytes, result)
            } else {
                B::store(output.add(self.offset), result)
            }
        }
    }
}

/// Reduces the whole blocks of exactly two inputs. With the count known and the pointers in registers, the tree
/// compiles to a plain loop.
///
/// # Safety
/// The conditions of [`reduce`] must hold.
#[inline(always)]
unsafe fn reduce_pair<B: Block, const OP: u8>(
    output: *mut u8,
    bytes: usize,
    pair: [*const u8; 2],
    options: &KernelOptions,
) {
    // The input that will be overwritten, if any, is prefetched first.
    let will_overwrite = options.input_to_overwrite.is_some();
    let first_index = options.input_to_overwrite.unwrap_or(0) % 2;
    let first = pair[first_index];
    let second = pair[first_index ^ 1];
    let is_in_place = pair.contains(&output.cast_const());

    let mut column = Column::<B, OP, false>::first(&pair, options);
    for block in 0..bytes / B::BYTES {
        column.offset = block * B::BYTES;
        let ahead = column.offset + prefetch_distance(2);
        // SAFETY: the column is a whole block within `bytes`, and `ahead` is used only if it is within them too.
        unsafe {
            // Lines beyond the end are not prefetched, because another core may be using them.
            if ahead < bytes && column.offset.is_multiple_of(LINE_BYTES) {
                if will_overwrite {
                    prefetch_for_write(first.add(ahead));
                } else {
                    prefetch(first.add(ahead));
                }
                prefetch(second.add(ahead));
                if !is_in_place {
                    prefetch(output.add(ahead));
                }
            }
            column.reduce_into(output);
        }
    }
}

/// Reduces the whole blocks of any number of inputs.
///
/// # Safety
/// The conditions of [`reduce`] must hold.
#[inline(always)]
unsafe fn reduce_whole_blocks<B: Block, const OP: u8>(
    output: *mut u8,
    bytes: usize,
    inputs: &[*const u8],
    options: &KernelOptions,
) {
    let mut column = Column::<B, OP, false>::first(inputs, options);
    column.prefetches = true;
    for block in 0..bytes / B::BYTES {
        column.offset = block * B::BYTES;
        // SAFETY: the column is a whole block within `bytes`.
        unsafe { column.reduce_into(output) };
    }
}

/// Fills `bytes` of `output` with the reduction of the inputs under the operator `OP`.
///
/// # Safety
/// - There must be 1 to [`MAX_RANKS`] inputs, and `options` must have a scalar for each.
/// - `output` and each input must cover `bytes`.
/// - The CPU must have the instructions that `B` uses.
#[inline(always)]
pub unsafe fn reduce<B: Block, const OP: u8>(
    output: *mut u8,
    bytes: usize,
    inputs: &[*const u8],
    options: &KernelOptions,
) {
    let body_bytes = bytes - bytes % B::BYTES;
    if let Ok(pair) = <[*const u8; 2]>::try_from(inputs) {
        // SAFETY: the conditions are this function's own.
        unsafe { reduce_pair::<B, OP>(output, bytes, pair, options) };
    } else if OP == op::SUM
        && let Ok(four) = <[*const u8; 4]>::try_from(inputs)
    {
        // With the count known, the compiler unrolls the tree. Only sums get this, to limit the size of the code.
        // SAFETY: the conditions are this function's own.
        unsafe { reduce_whole_blocks::<B, OP>(output, bytes, &four, options) };
    } else {
        // SAFETY: the conditions are this function's own.
        unsafe { reduce_whole_blocks::<B, OP>(output, bytes, inputs, options) };
    }
    if body_bytes < bytes {
        let mut column = Column::<B, OP, true>::first(inputs, options);
        column.offset = body_bytes;
        column.bytes = bytes - body_bytes;
        // SAFETY: the column is shorter than a block, and ends where the buffers do.
        unsafe { column.reduce_into(output) };
    }
}
