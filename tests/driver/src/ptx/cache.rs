//! A block's view of global memory, which is as stale as the memory model allows.
//!
//! What the block has read stays in the cache until an acquire, and what it has written stays there until a release.

use crate::regions::{AddressSpace, Region};
use crate::settings::SETTINGS;
use crate::status::*;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

const PAGE_BYTES: usize = 4096;

/// A bit for each byte of a page.
type ByteMask = [u64; PAGE_BYTES / 64];

/// Where a page of the GPU's addresses really is.
struct Translation {
    /// The offsets in the page that belong to an allocation.
    valid: Range<usize>,
    /// The address at which offset 0 would be backed.
    backing: usize,
    loses_writes: bool,
}

impl Translation {
    fn of(address: u64, memory: &AddressSpace) -> Outcome<Self> {
        let region = Region::at(address).filter(|region| memory.can_access(region)).ok_or(ILLEGAL_ADDRESS)?;
        let page_start = address as usize / PAGE_BYTES * PAGE_BYTES;
        let region_start = region.start as usize;
        Ok(Self {
            valid: region_start.saturating_sub(page_start)..PAGE_BYTES.min(region_start + region.len - page_start),
            backing: (region.backing + page_start).wrapping_sub(region_start),
            loses_writes: SETTINGS.loses_peer_writes && memory.is_peer_memory(&region),
        })
    }

    fn pointer(&self, offset: usize) -> *mut u8 {
        self.backing.wrapping_add(offset) as *mut u8
    }
}

struct Page {
    translation: Translation,
    data: [u8; PAGE_BYTES],
    /// The bytes that have been written since the last release.
    dirty: ByteMask,
    is_dirty: bool,
    /// Whether the other bytes have been read from memory since the last acquire.
    is_filled: bool,
}

/// Calls `action` with each run of valid offsets whose bits are set.
fn for_each_run(mask: ByteMask, valid: &Range<usize>, mut action: impl FnMut(Range<usize>)) {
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
    fn new(translation: Translation) -> Self {
        Self { translation, data: [0; _], dirty: [0; _], is_dirty: false, is_filled: false }
    }

    /// Reads from memory the bytes that the block has not written.
    fn fill(&mut self) {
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
    fn write_back(&mut self) {
        if !self.translation.loses_writes {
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

pub struct Cache {
    memory: &'static AddressSpace,
    pages: FxHashMap<u64, Box<Page>>,
}

impl Cache {
    pub fn new(memory: &'static AddressSpace) -> Self {
        Self { memory, pages: FxHashMap::default() }
    }

    /// Returns the page for an access, and checks its bounds. An aligned access never spans two pages.
    fn page(&mut self, address: u64, len: usize) -> Outcome<&mut Page> {
        let page = match self.pages.entry(address / PAGE_BYTES as u64) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Box::new(Page::new(Translation::of(address, self.memory)?))),
        };
        let offset = offset_in_page(address);
        let valid = &page.translation.valid;
        require(valid.start <= offset && offset + len <= valid.end, ILLEGAL_ADDRESS)?;
        Ok(page)
    }

    pub fn read(&mut self, address: u64, len: usize) -> Outcome<&[u8]> {
        let page = self.page(address, len)?;
        if !page.is_filled {
            page.fill();
        }
        Ok(&page.data[offset_in_page(address)..][..len])
    }

    /// Returns bytes that the caller must overwrite.
    pub fn write(&mut self, address: u64, len: usize) -> Outcome<&mut [u8]> {
        let page = self.page(address, len)?;
        let offset = offset_in_page(address);
        page.dirty[offset / 64] |= ((1 << len) - 1) << (offset % 64);
        page.is_dirty = true;
        Ok(&mut page.data[offset..][..len])
    }

    /// Loads an aligned word past the cache.
    pub fn load_word(&self, address: u64) -> Outcome<u64> {
        let translation = Translation::of(address, self.memory)?;
        Ok(atomic_word(&translation, address)?.load(SeqCst))
    }

    /// Stores an aligned word past the cache, and returns its old value. If the write is lost, it returns 0.
    pub fn swap_word(&self, address: u64, value: u64) -> Outcome<u64> {
        let translation = Translation::of(address, self.memory)?;
        let word = atomic_word(&translation, address)?;
        Ok(if translation.loses_writes { 0 } else { word.swap(value, SeqCst) })
    }

    /// Forgets all that the block has read.
    pub fn acquire(&mut self) {
        self.pages.retain(|_, page| {
            page.is_filled = false;
            page.is_dirty
        });
    }

    /// Makes all that the block has written visible.
    pub fn release(&mut self) {
        for page in self.pages.values_mut().filter(|page| page.is_dirty) {
            page.write_back();
        }
        fence(SeqCst);
    }
}

fn atomic_word(translation: &Translation, address: u64) -> Outcome<&AtomicU64> {
    let offset = offset_in_page(address);
    require(offset + 8 <= translation.valid.end, ILLEGAL_ADDRESS)?;
    // SAFETY: the word lies in an allocation, and the warp has checked its alignment.
    Ok(unsafe { AtomicU64::from_ptr(translation.pointer(offset).cast()) })
}
