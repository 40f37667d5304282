//! The reduction tree, evaluated a block of lanes at a time in one pass over all inputs.
//!
//! Leaves are taken in pairs and merged as a binary counter carries; what is left is merged from the right. That
//! is the tree that splits after the largest power of two. A buffer's tail runs through the same code as its body.

use super::format::Format;
use super::number::{Number, op};
use crate::sys::cache::{LINE, prefetch, prefetch_for_write};
use crate::types::MAX_RANKS;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

const LARGEST_BLOCK: usize = 64;

/// How far ahead each input is fetched. Most of it is in another core's cache, and conversions fill the reorder
/// buffer long before enough loads are in flight.
#[inline(always)]
pub fn lookahead(inputs: usize) -> usize {
    if inputs <= 4 { 2048 } else { 512 }
}

/// What most folds do without.
pub struct Extras {
    /// Each input's scalar, for a pre-multiplied sum; then the divisor of an average.
    pub scalars: Box<[u64]>,
    /// Which of two inputs to fetch as if to write it.
    pub claimed: Option<usize>,
}

/// Loads and stores a fixed number of elements, at any alignment. Every method needs memory for the bytes that it
/// names, and a CPU with the implementation's instructions.
pub trait Block {
    type Wide: Number;
    const BYTES: usize;

    unsafe fn load(from: *const u8) -> Self::Wide;
    unsafe fn store(to: *mut u8, wide: Self::Wide);

    #[inline(always)]
    unsafe fn load_part(from: *const u8, bytes: usize) -> Self::Wide {
        const { assert!(Self::BYTES <= LARGEST_BLOCK) };
        let mut padded = [0; LARGEST_BLOCK];
        // SAFETY: `bytes` is less than a block, which fits in `padded`.
        unsafe {
            copy_nonoverlapping(from, padded.as_mut_ptr(), bytes);
            Self::load(padded.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn store_part(to: *mut u8, bytes: usize, wide: Self::Wide) {
        let mut padded = [0; LARGEST_BLOCK];
        // SAFETY: as in `load_part`.
        unsafe {
            Self::store(padded.as_mut_ptr(), wide);
            copy_nonoverlapping(padded.as_ptr(), to, bytes);
        }
    }
}

/// `N` lanes of a format, left to the compiler to vectorise.
pub struct Lanes<F, const N: usize>(PhantomData<F>);

impl<F: Format, const N: usize> Block for Lanes<F, N> {
    type Wide = [F::Wide; N];
    const BYTES: usize = size_of::<[F::Stored; N]>();

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self::Wide {
        // SAFETY: the caller provides a block.
        let stored = unsafe { from.cast::<[F::Stored; N]>().read_unaligned() };
        let mut wide = [F::Wide::default(); N];
        for lane in 0..N {
            wide[lane] = F::widen(stored[lane]);
        }
        wide
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, wide: Self::Wide) {
        let mut stored = [F::Stored::default(); N];
        for lane in 0..N {
            stored[lane] = F::narrow(wide[lane]);
        }
        // SAFETY: the caller provides a block.
        unsafe { to.cast::<[F::Stored; N]>().write_unaligned(stored) }
    }
}

/// One position in all the inputs. `PART` marks a block that is cut to `bytes`.
struct Column<'a, B, const OP: u8, const PART: bool> {
    inputs: &'a [*const u8],
    scalars: &'a [u64],
    at: usize,
    bytes: usize,
    /// It fetches the column that is [`lookahead`] further on.
    prefetches: bool,
    block: PhantomData<B>,
}

impl<'a, B: Block, const OP: u8, const PART: bool> Column<'a, B, OP, PART> {
    #[inline(always)]
    fn new(inputs: &'a [*const u8], scalars: &'a [u64], at: usize, bytes: usize, prefetches: bool) -> Self {
        Self { inputs, scalars, at, bytes, prefetches, block: PhantomData }
    }

    #[inline(always)]
    unsafe fn leaf(&self, rank: usize) -> B::Wide {
        // SAFETY: `fold` keeps the rank and the position in range.
        unsafe {
            let from = self.inputs.get_unchecked(rank).add(self.at);
            if self.prefetches {
                prefetch(from.wrapping_add(lookahead(self.inputs.len())));
            }
            let wide = if PART { B::load_part(from, self.bytes) } else { B::load(from) };
            match OP {
                op::PRE_MUL_SUM => wide.combine::<{ op::PRODUCT }>(Number::splat(*self.scalars.get_unchecked(rank))),
                _ => wide,
            }
        }
    }

    #[inline(always)]
    unsafe fn fold_into(&self, output: *mut u8) {
        let ranks = self.inputs.len();
        let mut subtrees = [MaybeUninit::<B::Wide>::uninit(); MAX_RANKS.ilog2() as usize];
        let mut depth = 0;
        // SAFETY: there are as many subtrees as set bits in the count of pairs so far, each written before it is
        // read; `fold` keeps the position in range.
        unsafe {
            let mut rank = 0;
            let mut node = loop {
                let mut node = self.leaf(rank);
                if rank + 1 < ranks {
                    node = node.combine::<OP>(self.leaf(rank + 1));
                }
                let is_last = rank + 2 >= ranks;
                for _ in 0..if is_last { depth } else { (rank / 2).trailing_ones() as usize } {
                    depth -= 1;
                    node = subtrees.get_unchecked(depth).assume_init().combine::<OP>(node);
                }
                if is_last {
                    break node;
                }
                subtrees.get_unchecked_mut(depth).write(node);
                (rank, depth) = (rank + 2, depth + 1);
            };
            if OP == op::AVERAGE {
                node = node.divide(*self.scalars.get_unchecked(self.scalars.len() - 1) as u32);
            }
            if PART {
                B::store_part(output.add(self.at), self.bytes, node)
            } else {
                B::store(output.add(self.at), node)
            }
        }
    }
}

/// # Safety
/// `output` and each of 1 to [`MAX_RANKS`] inputs must cover `bytes`; there must be a scalar for each input, and
/// after those an average's divisor; and the CPU must have `B`'s instructions.
#[inline(always)]
pub unsafe fn fold<B: Block, const OP: u8>(output: *mut u8, bytes: usize, inputs: &[*const u8], extras: &Extras) {
    let (body, scalars) = (bytes - bytes % B::BYTES, &*extras.scalars);
    // SAFETY: every column lies within `bytes`.
    unsafe {
        // With the count known and the pointers in registers, the tree of two is a plain loop.
        if let Ok(pair) = <[*const u8; 2]>::try_from(inputs) {
            let (first, claims) = (extras.claimed.unwrap_or(0) % 2, extras.claimed.is_some());
            let (first, second, is_in_place) = (pair[first], pair[first ^ 1], pair.contains(&output.cast_const()));
            for block in 0..body / B::BYTES {
                let (at, ahead) = (block * B::BYTES, block * B::BYTES + lookahead(2));
                // Lines beyond the end may be another core's.
                if ahead < bytes && at % LINE == 0 {
                    if claims {
                        prefetch_for_write(first.add(ahead))
                    } else {
                        prefetch(first.add(ahead))
                    }
                    prefetch(second.add(ahead));
                    if !is_in_place {
                        prefetch(output.add(ahead));
                    }
                }
                Column::<B, OP, false>::new(&pair, scalars, at, B::BYTES, false).fold_into(output);
            }
        } else {
            for block in 0..body / B::BYTES {
                Column::<B, OP, false>::new(inputs, scalars, block * B::BYTES, B::BYTES, true).fold_into(output);
            }
        }
        if body < bytes {
            Column::<B, OP, true>::new(inputs, scalars, body, bytes - body, false).fold_into(output);
        }
    }
}
