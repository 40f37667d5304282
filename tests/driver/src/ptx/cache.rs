//! A block's view of memory. What it has read stays until an acquire, and what it has written stays until a release.

use crate::device::Device;
use crate::entry::*;
use crate::memory::region_at;
use crate::settings::SETTINGS;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

const PAGE: usize = 4096;

struct Page {
    data: [u8; PAGE],
    /// A bit for each byte.
    dirty: [u64; PAGE / 64],
    is_dirty: bool,
    /// The other bytes have been read since the last acquire.
    is_filled: bool,
    /// The offsets that belong to an allocation, and where offset 0 would be.
    valid: Range<usize>,
    backing: usize,
    loses_writes: bool,
}

pub struct Cache {
    device: &'static Device,
    pages: FxHashMap<u64, Box<Page>>,
}

/// The valid offsets of the page at `address`, its backing, and whether it loses writes.
fn locate(device: &Device, address: u64) -> Outcome<(Range<usize>, usize, bool)> {
    let region = region_at(address).filter(|region| region.is_visible_to(device)).ok_or(ILLEGAL_ADDRESS)?;
    let (page, start) = (address as usize / PAGE * PAGE, region.start as usize);
    let valid = start.saturating_sub(page)..PAGE.min(start + region.len - page);
    Ok((valid, (region.backing + page).wrapping_sub(start), SETTINGS.deaf_peers && region.is_a_peers(device)))
}

impl Page {
    /// Calls `action` with the runs of bytes that are dirty, or else clean.
    fn for_runs(&mut self, dirty: bool, action: impl Fn(*mut u8, *mut u8, usize)) {
        for (index, &word) in self.dirty.iter().enumerate() {
            let mut bits = if dirty { word } else { !word };
            while bits != 0 {
                let (first, len) =
                    (bits.trailing_zeros() as usize, (bits >> bits.trailing_zeros()).trailing_ones() as usize);
                let (start, end) =
                    ((index * 64 + first).max(self.valid.start), (index * 64 + first + len).min(self.valid.end));
                if start < end {
                    action(self.data[start..].as_mut_ptr(), self.backing.wrapping_add(start) as _, end - start);
                }
                bits &= u64::MAX.checked_shl((first + len) as u32).unwrap_or(0);
            }
        }
    }
}

impl Cache {
    pub fn new(device: &'static Device) -> Self {
        Self { device, pages: FxHashMap::default() }
    }

    /// With the offset in it. An aligned access stays within a page.
    fn page(&mut self, address: u64, len: usize) -> Outcome<(&mut Page, usize)> {
        let page = match self.pages.entry(address / PAGE as u64) {
            std::collections::hash_map::Entry::Occupied(page) => page.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => {
                let (valid, backing, loses_writes) = locate(self.device, address)?;
                place.insert(Box::new(Page {
                    data: [0; _],
                    dirty: [0; _],
                    is_dirty: false,
                    is_filled: false,
                    valid,
                    backing,
                    loses_writes,
                }))
            }
        };
        let offset = address as usize % PAGE;
        require(page.valid.start <= offset && offset + len <= page.valid.end, ILLEGAL_ADDRESS)
            .map(|()| (&mut **page, offset))
    }

    pub fn read(&mut self, address: u64, len: usize) -> Outcome<&[u8]> {
        let (page, offset) = self.page(address, len)?;
        if !std::mem::replace(&mut page.is_filled, true) {
            page.for_runs(false, |cached, memory, len| unsafe { cached.copy_from(memory, len) });
        }
        Ok(&page.data[offset..][..len])
    }

    pub fn write(&mut self, address: u64, len: usize) -> Outcome<&mut [u8]> {
        let (page, offset) = self.page(address, len)?;
        page.dirty[offset / 64] |= ((1 << len) - 1) << (offset % 64);
        page.is_dirty = true;
        Ok(&mut page.data[offset..][..len])
    }

    /// For an access that goes past the cache. `None` for a write that is lost.
    pub fn word(&self, address: u64, writes: bool) -> Outcome<Option<&'static AtomicU64>> {
        let ((valid, backing, loses_writes), offset) = (locate(self.device, address)?, address as usize % PAGE);
        require(offset + 8 <= valid.end, ILLEGAL_ADDRESS)?;
        Ok((!(writes && loses_writes)).then(|| unsafe { AtomicU64::from_ptr(backing.wrapping_add(offset) as _) }))
    }

    pub fn acquire(&mut self) {
        self.pages.retain(|_, page| (page.is_filled = false, page.is_dirty).1);
    }

    pub fn release(&mut self) {
        for page in self.pages.values_mut().filter(|page| page.is_dirty) {
            if !page.loses_writes {
                page.for_runs(true, |cached, memory, len| unsafe { memory.copy_from(cached, len) });
            }
            (page.dirty, page.is_dirty) = ([0; _], false);
        }
        fence(SeqCst);
    }
}
