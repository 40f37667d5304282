//! Surviving a refused allocation.
//!
//! Rust aborts the process when an ordinary allocation fails. So buffers are allocated by calls that can fail, and the
//! small allocations of bookkeeping and of error messages fall back on a reserve.

use crate::error::{OrSystem, Result};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// The reserve has a shelf of blocks for each size. It takes no memory until it is used.
const BLOCK_BYTES: [usize; 5] = [128, 1 << 10, 8 << 10, 64 << 10, 512 << 10];
const SHELF_BYTES: usize = 2 << 20;

#[repr(align(128))]
struct Reserve {
    memory: UnsafeCell<[[u8; SHELF_BYTES]; BLOCK_BYTES.len()]>,
    /// A bit for each block that is in use.
    taken: [[AtomicU64; SHELF_BYTES / BLOCK_BYTES[0] / 64]; BLOCK_BYTES.len()],
}

// SAFETY: a block belongs to the thread that has set its bit.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve =
    Reserve { memory: UnsafeCell::new([[0; _]; _]), taken: [const { [const { AtomicU64::new(0) }; _] }; _] };

impl Reserve {
    #[cold]
    fn take(&self, layout: Layout) -> *mut u8 {
        let shelves = BLOCK_BYTES.into_iter().enumerate();
        let shelves = shelves.filter(|&(_, size)| size >= layout.size() && layout.align() <= align_of::<Self>());
        let mut blocks = shelves.flat_map(|(shelf, size)| (0..SHELF_BYTES / size).map(move |block| (shelf, block)));
        let claim = |&(shelf, block): &(usize, usize)| {
            let (word, bit) = (&self.taken[shelf][block / 64], 1 << (block % 64));
            word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Acquire) & bit == 0
        };
        blocks.find(claim).map_or(std::ptr::null_mut(), |(shelf, block)| {
            self.memory.get().cast::<u8>().wrapping_add(shelf * SHELF_BYTES + block * BLOCK_BYTES[shelf])
        })
    }

    /// The shelf and the block, if the memory is the reserve's.
    #[inline]
    fn locate(&self, start: *const u8) -> Option<(usize, usize)> {
        let offset = start.addr().wrapping_sub(self.memory.get().addr());
        Some((offset / SHELF_BYTES, offset % SHELF_BYTES / BLOCK_BYTES.get(offset / SHELF_BYTES)?))
    }
}

#[cfg_attr(not(feature = "allocator"), expect(dead_code))]
struct Allocator;

#[cfg(feature = "allocator")]
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: every block is the system's, or one of the reserve that is large enough, aligned and nobody else's.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the conditions are the same.
        let start = unsafe { System.alloc(layout) };
        if start.is_null() { RESERVE.take(layout) } else { start }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the conditions are the same, and a block of the reserve holds the layout.
        unsafe {
            let mut start = System.alloc_zeroed(layout);
            if start.is_null() {
                start = RESERVE.take(layout);
                if !start.is_null() {
                    start.write_bytes(0, layout.size());
                }
            }
            start
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the conditions are the same. A failed `realloc` leaves the old block as it was.
        unsafe {
            let mut new =
                RESERVE.locate(old).map_or_else(|| System.realloc(old, layout, size), |_| std::ptr::null_mut());
            if new.is_null() {
                new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !new.is_null() {
                    new.copy_from_nonoverlapping(old, size.min(layout.size()));
                    self.dealloc(old, layout);
                }
            }
            new
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        match RESERVE.locate(start) {
            Some((shelf, block)) => _ = RESERVE.taken[shelf][block / 64].fetch_and(!(1 << (block % 64)), Release),
            // SAFETY: the conditions are the same.
            None => unsafe { System.dealloc(start, layout) },
        }
    }
}

/// Makes room for `len` items, or fails. Growing discards the contents. It leaves the reserve alone.
pub fn make_room<T>(buffer: &mut Vec<T>, len: usize) -> Result<()> {
    if buffer.capacity() < len {
        *buffer = Vec::new();
        if buffer.try_reserve_exact(len).is_err() || RESERVE.locate(buffer.as_ptr().cast()).is_some() {
            *buffer = Vec::new();
            return Err(rustix::io::Errno::NOMEM).or_system(format_args!("allocate {} bytes", len * size_of::<T>()));
        }
    }
    Ok(())
}

pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    make_room(&mut buffer, len)?;
    buffer.resize(len, 0);
    Ok(buffer)
}

/// Fails unless `bytes` could be allocated now: before work that makes many small allocations.
pub fn check_headroom(bytes: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    make_room(&mut probe, bytes)?;
    std::hint::black_box(&mut probe);
    Ok(())
}
