//! Turns a refused allocation into an error instead of an abort.
//!
//! Rust aborts the process when an ordinary allocation fails. So buffers are allocated by the functions here, which can
//! fail. The small allocations of bookkeeping and of error messages fall back on a static reserve, if the `allocator`
//! feature makes [`ReserveAllocator`] the global allocator.
#![cfg_attr(not(feature = "allocator"), allow(dead_code))]

use crate::error::{OrSystem, Result};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The size of a block in each of the reserve's size classes.
const BLOCK_BYTES: [usize; 5] = [128, 1 << 10, 8 << 10, 64 << 10, 512 << 10];
const SIZE_CLASSES: usize = BLOCK_BYTES.len();
const BYTES_PER_SIZE_CLASS: usize = 2 << 20;
const MAX_BLOCKS_PER_SIZE_CLASS: usize = BYTES_PER_SIZE_CLASS / BLOCK_BYTES[0];
const BITS_PER_WORD: usize = u64::BITS as usize;

/// One block of the reserve.
#[derive(Clone, Copy)]
struct Block {
    size_class: usize,
    index: usize,
}

impl Block {
    /// The block's bit within [`Reserve::bitmap_word`].
    fn bitmap_mask(self) -> u64 {
        1 << (self.index % BITS_PER_WORD)
    }
}

/// Static memory for the allocations that the system refuses. Its pages take no memory until they are used.
#[repr(align(128))]
struct Reserve {
    memory: UnsafeCell<[[u8; BYTES_PER_SIZE_CLASS]; SIZE_CLASSES]>,
    /// Each size class has a bitmap, in which a set bit marks a block that is in use.
    in_use: [[AtomicU64; MAX_BLOCKS_PER_SIZE_CLASS / BITS_PER_WORD]; SIZE_CLASSES],
}

// SAFETY: a block is used only by the owner of the allocation that has set its bit.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve =
    Reserve { memory: UnsafeCell::new([[0; _]; _]), in_use: [const { [const { AtomicU64::new(0) }; _] }; _] };

impl Reserve {
    /// Takes the smallest free block that holds `layout`. Returns null if there is none.
    #[cold]
    fn allocate(&self, layout: Layout) -> *mut u8 {
        if layout.align() > align_of::<Self>() {
            return null_mut();
        }
        for (size_class, block_bytes) in BLOCK_BYTES.into_iter().enumerate() {
            if block_bytes < layout.size() {
                continue;
            }
            for index in 0..BYTES_PER_SIZE_CLASS / block_bytes {
                if self.try_take(Block { size_class, index }) {
                    let offset = size_class * BYTES_PER_SIZE_CLASS + index * block_bytes;
                    return self.memory.get().cast::<u8>().wrapping_add(offset);
                }
            }
        }
        null_mut()
    }

    fn try_take(&self, block: Block) -> bool {
        let word = self.bitmap_word(block);
        let mask = block.bitmap_mask();
        word.load(Relaxed) & mask == 0 && word.fetch_or(mask, Acquire) & mask == 0
    }

    #[cold]
    fn free(&self, block: Block) {
        self.bitmap_word(block).fetch_and(!block.bitmap_mask(), Release);
    }

    fn bitmap_word(&self, block: Block) -> &AtomicU64 {
        &self.in_use[block.size_class][block.index / BITS_PER_WORD]
    }

    /// Returns the block at `address`, or `None` if that memory is not the reserve's.
    #[inline]
    fn block_at(&self, address: *const u8) -> Option<Block> {
        let offset = address.addr().wrapping_sub(self.memory.get().addr());
        let size_class = offset / BYTES_PER_SIZE_CLASS;
        let block_bytes = BLOCK_BYTES.get(size_class)?;
        Some(Block { size_class, index: offset % BYTES_PER_SIZE_CLASS / block_bytes })
    }

    #[inline]
    fn contains(&self, address: *const u8) -> bool {
        self.block_at(address).is_some()
    }
}

/// The system's allocator, with the reserve to fall back on.
struct ReserveAllocator;

#[cfg(feature = "allocator")]
#[global_allocator]
static ALLOCATOR: ReserveAllocator = ReserveAllocator;

// SAFETY: every allocation is the system's, or a block of the reserve that is large enough, aligned and not in use.
unsafe impl GlobalAlloc for ReserveAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller guarantees that the layout's size is not zero.
        let start = unsafe { System.alloc(layout) };
        if start.is_null() { RESERVE.allocate(layout) } else { start }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller guarantees that the layout's size is not zero.
        let start = unsafe { System.alloc_zeroed(layout) };
        if !start.is_null() {
            return start;
        }
        let start = RESERVE.allocate(layout);
        if !start.is_null() {
            // SAFETY: the block is ours, and holds the layout.
            unsafe { start.write_bytes(0, layout.size()) };
        }
        start
    }

    unsafe fn realloc(&self, old_start: *mut u8, old_layout: Layout, new_size: usize) -> *mut u8 {
        if !RESERVE.contains(old_start) {
            // SAFETY: the memory is not the reserve's, so the system allocated it, with this layout.
            let new_start = unsafe { System.realloc(old_start, old_layout, new_size) };
            if !new_start.is_null() {
                return new_start;
            }
        }
        // SAFETY: the caller guarantees that the new size makes a valid layout, and is not zero. The old allocation is
        // intact, since a failed `realloc` leaves it as it was, so the new one cannot overlap it.
        unsafe {
            let new_start = self.alloc(Layout::from_size_align_unchecked(new_size, old_layout.align()));
            if !new_start.is_null() {
                new_start.copy_from_nonoverlapping(old_start, new_size.min(old_layout.size()));
                self.dealloc(old_start, old_layout);
            }
            new_start
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        match RESERVE.block_at(start) {
            Some(block) => RESERVE.free(block),
            // SAFETY: the memory is not the reserve's, so the system allocated it, with this layout.
            None => unsafe { System.dealloc(start, layout) },
        }
    }
}

/// Gives `buffer` a capacity of at least `len` items, or fails. A buffer that has to grow loses its contents.
///
/// A buffer never keeps a block of the reserve, which must stay free for reporting the failure.
pub fn make_room<T>(buffer: &mut Vec<T>, len: usize) -> Result<()> {
    if buffer.capacity() >= len {
        return Ok(());
    }
    *buffer = Vec::new();
    let is_refused = buffer.try_reserve_exact(len).is_err();
    if is_refused || RESERVE.contains(buffer.as_ptr().cast()) {
        *buffer = Vec::new();
        return Err(rustix::io::Errno::NOMEM).or_system(format_args!("allocate {} bytes", len * size_of::<T>()));
    }
    Ok(())
}

/// Allocates `len` zero bytes, or fails.
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    make_room(&mut buffer, len)?;
    buffer.resize(len, 0);
    Ok(buffer)
}

/// Fails unless `bytes` can be allocated. Call it before work whose many small allocations could exhaust the reserve.
pub fn check_headroom(bytes: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    make_room(&mut probe, bytes)?;
    // The compiler would otherwise remove the unused allocation.
    std::hint::black_box(&mut probe);
    Ok(())
}
