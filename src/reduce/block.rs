//! Blocks, the units in which kernels load and store elements.

use super::accumulator::Accumulator;
use super::format::Format;
use std::marker::PhantomData;
use std::ptr::copy_nonoverlapping;

const LARGEST_BLOCK_BYTES: usize = 128;

/// Loads and stores a fixed number of elements, at any alignment.
///
/// Every method needs a CPU with the implementation's instructions, and valid memory: [`Self::BYTES`] for a whole block,
/// and `bytes`, which must be less than that, for a partial one.
pub trait Block {
    /// The block's elements in the type that the reduction accumulates in.
    type Wide: Accumulator;
    /// The block's size in memory.
    const BYTES: usize;

    unsafe fn load(from: *const u8) -> Self::Wide;
    unsafe fn store(to: *mut u8, wide: Self::Wide);

    /// Loads the first `bytes` of a block, and takes the rest to be zero.
    #[inline(always)]
    unsafe fn load_partial(from: *const u8, bytes: usize) -> Self::Wide {
        const { assert!(Self::BYTES <= LARGEST_BLOCK_BYTES) };
        let mut padded = [0; LARGEST_BLOCK_BYTES];
        // SAFETY: the caller provides `bytes` at `from`, and `padded` holds a whole block, which is longer.
        unsafe {
            copy_nonoverlapping(from, padded.as_mut_ptr(), bytes);
            Self::load(padded.as_ptr())
        }
    }

    /// Stores only the first `bytes` of a block.
    #[inline(always)]
    unsafe fn store_partial(to: *mut u8, bytes: usize, wide: Self::Wide) {
        let mut padded = [0; LARGEST_BLOCK_BYTES];
        // SAFETY: the caller provides `bytes` at `to`, and `padded` holds a whole block, which is longer.
        unsafe {
            Self::store(padded.as_mut_ptr(), wide);
            copy_nonoverlapping(padded.as_ptr(), to, bytes);
        }
    }
}

/// A block of `N` elements of the format `F`, which the compiler vectorises. It needs no particular CPU.
pub struct Elements<F, const N: usize>(PhantomData<F>);

impl<F: Format, const N: usize> Block for Elements<F, N> {
    type Wide = [F::Wide; N];
    const BYTES: usize = size_of::<[F::Stored; N]>();

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self::Wide {
        // SAFETY: the caller provides a whole block at `from`.
        let stored = unsafe { from.cast::<[F::Stored; N]>().read_unaligned() };
        let mut wide = [F::Wide::default(); N];
        for index in 0..N {
            wide[index] = F::widen(stored[index]);
        }
        wide
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, wide: Self::Wide) {
        let mut stored = [F::Stored::default(); N];
        for index in 0..N {
            stored[index] = F::narrow(wide[index]);
        }
        // SAFETY: the caller provides a whole block at `to`.
        unsafe { to.cast::<[F::Stored; N]>().write_unaligned(stored) }
    }
}
