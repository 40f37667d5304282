//! One page of global memory, as a block's cache holds it.

use crate::counts::BlockCounts;
use crate::regions::{AddressSpace, MemoryKind, Region};
use crate::settings::SETTINGS;
use crate::status::*;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

pub const PAGE_BYTES: usize = 4096;

/// A bit for each byte of a page.
type ByteMask = [u64; PAGE_BYTES / 64];

/// Where a page of the GPU's addresses really is.
pub struct Translation {
    /// The offsets in the page that belong to an allocation.
    valid: Range<usize>,
    /// The address at which offset 0 would be backed.
    backing: usize,
    /// Whether the page is in the memory of another GPU.
    pub is_peer_memory: bool,
    /// Whether it is host memory that the program has registered.
    pub is_registered: bool,
}

impl Translation {
    pub fn of(address: u64, memory: &AddressSpace) -> Outcome<Self> {
        let region = Region::at(address).filter(|region| memory.can_access(region)).ok_or(ILLEGAL_ADDRESS)?;
        let page_start = address as usize / PAGE_BYTES * PAGE_BYTES;
        let region_start = region.start as usize;
        Ok(Self {
            valid: region_start.saturating_sub(page_start)..PAGE_BYTES.min(region_start + region.len - page_start),
            backing: (region.backing + page_start).wrapping_sub(region_start),
            is_peer_memory: memory.is_peer_memory(&region),
            is_registered: region.kind == MemoryKind::RegisteredAlias,
        })
    }

    fn pointer(&self, offset: usize) -> *mut u8 {
        self.backing.wrapping_add(offset) as *mut u8
    }

    /// Returns the word at an address of this page, which must be aligned.
    pub fn word(&self, address: u64) -> Outcome<&'static AtomicU64> {
        let offset = offset_in_page(address);
        require(self.valid.start <= offset && offset + 8 <= self.valid.end, ILLEGAL_ADDRESS)?;
        // SAFETY: the word lies in an allocation, and freeing that waits for the running kernels.
        Ok(unsafe { AtomicU64::from_ptr(self.pointer(offset).cast()) })
    }

    /// Decides whether a faulty link loses one write to this page.
    pub fn loses_write(&self) -> bool {
        self.is_peer_memory && SETTINGS.peer_writes_per_loss.is_some_and(|period| fastrand::u32(..period) == 0)
    }
}

pub struct Page {
    pub translation: Translation,
    data: [u8; PAGE_BYTES],
    /// The bytes that have been written since the last release.
    dirty: ByteMask,
    pub is_dirty: bool,
    /// Whether the other bytes have been read from memory since the last acquire.
    pub is_filled: bool,
}

/// Calls `action` with each run of valid offsets whose bits are set.
fn for_each_run(mask: ByteMask, valid: &Range<usize>, mut action: impl FnMut(Range<usize>)) {
    if mask == [u64::MAX; _] {
        return action(valid.clone());
    }
    for (index, mut bits) in mask.into_iter().enumerate() {
        while bits != 0 {
            let first_bit = bits.trailing_zeros();
            let end_bit = first_bit + (bits >> first_bit).trailing_ones();
            let start = (index * 64 + first_bit as usize).max(valid.start);
            let end = (index * 64 + end_bit as usize).min(valid.end);
            if start < end {
                action(start..end);
            }
            bits &= u64::MAX.checked_shl(end_bit).unwrap_or(0);
        }
    }
}

impl Page {
    pub fn new(translation: Translation) -> Self {
        Self { translation, data: [0; _], dirty: [0; _], is_dirty: false, is_filled: false }
    }

    /// Returns where the bytes of an access lie in the page, and checks their bounds.
    fn range_of(&self, address: u64, len: usize) -> Outcome<Range<usize>> {
        let offset = offset_in_page(address);
        let valid = &self.translation.valid;
        require(valid.start <= offset && offset + len <= valid.end, ILLEGAL_ADDRESS)?;
        Ok(offset..offset + len)
    }

    #[inline]
    pub fn read(&mut self, address: u64, len: usize) -> Outcome<&[u8]> {
        if !self.is_filled {
            self.fill();
        }
        Ok(&self.data[self.range_of(address, len)?])
    }

    /// Returns bytes that the caller must overwrite.
    #[inline]
    pub fn write(&mut self, address: u64, len: usize) -> Outcome<&mut [u8]> {
        let range = self.range_of(address, len)?;
        for index in range.start / 64..range.end.div_ceil(64) {
            let first_bit = range.start.saturating_sub(index * 64);
            let end_bit = (range.end - index * 64).min(64);
            self.dirty[index] |= u64::MAX >> (64 - (end_bit - first_bit)) << first_bit;
        }
        self.is_dirty = true;
        if self.translation.is_peer_memory {
            BlockCounts::note_peer_write(len);
        }
        Ok(&mut self.data[range])
    }

    /// Reads from memory the bytes that the block has not written.
    #[inline(never)]
    pub fn fill(&mut self) {
        let clean = self.dirty.map(|bits| !bits);
        for_each_run(clean, &self.translation.valid, |run| {
            let memory = self.translation.pointer(run.start);
            let cached = &mut self.data[run];
            // SAFETY: the run lies in an allocation, and freeing that waits for the running kernels.
            unsafe { cached.as_mut_ptr().copy_from(memory, cached.len()) };
        });
        self.is_filled = true;
    }

    /// Writes to memory the bytes that the block has written.
    pub fn write_back(&mut self) {
        if !self.translation.loses_write() {
            for_each_run(self.dirty, &self.translation.valid, |run| {
                let memory = self.translation.pointer(run.start);
                let cached = &self.data[run];
                // SAFETY: the run lies in an allocation, and freeing that waits for the running kernels.
                unsafe { memory.copy_from(cached.as_ptr(), cached.len()) };
            });
        }
        self.dirty = [0; _];
        self.is_dirty = false;
    }
}

fn offset_in_page(address: u64) -> usize {
    address as usize % PAGE_BYTES
}
