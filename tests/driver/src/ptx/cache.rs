//! A block's view of global memory, which is as stale as the memory model allows.
//!
//! What the block has read stays in the cache until an acquire, and what it has written stays there until a release.
//! Strong accesses go past the cache, but a strong store can arrive after later ones.

use super::page::{PAGE_BYTES, Page, Translation};
use crate::counts::BlockCounts;
use crate::regions::AddressSpace;
use crate::settings::SETTINGS;
use crate::status::*;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

/// A late store arrives within this many turns of its block.
const LONGEST_DELAY: u32 = 64;

const MAX_CLEAN_PAGES: usize = 512;

/// A strong store that has yet to arrive.
struct LateStore {
    address: u64,
    word: &'static AtomicU64,
    value: u64,
    turns_left: u32,
}

pub struct Cache {
    memory: &'static AddressSpace,
    pages: Vec<Page>,
    /// The index in `pages` for each page number, and the pair that has been used last.
    page_indices: FxHashMap<u64, usize>,
    latest_page: Option<(u64, usize)>,
    /// The page of the latest strong access, which the next is likely to use too.
    latest_translation: Option<(u64, Translation)>,
    late_stores: Vec<LateStore>,
    counts: BlockCounts,
}

impl Cache {
    pub fn new(memory: &'static AddressSpace) -> Self {
        let counts = BlockCounts::new(memory.ordinal());
        Self {
            memory,
            pages: Vec::new(),
            page_indices: FxHashMap::default(),
            latest_page: None,
            latest_translation: None,
            late_stores: Vec::new(),
            counts,
        }
    }

    /// Returns the page for a weak access. An aligned access never spans two pages.
    #[inline]
    pub fn page(&mut self, address: u64) -> Outcome<&mut Page> {
        let number = address / PAGE_BYTES as u64;
        let index = match self.latest_page {
            Some((latest, index)) if latest == number => index,
            _ => self.find_page(address)?,
        };
        Ok(&mut self.pages[index])
    }

    #[inline(never)]
    fn find_page(&mut self, address: u64) -> Outcome<usize> {
        let number = address / PAGE_BYTES as u64;
        let index = match self.page_indices.entry(number) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.pages.push(Page::new(Translation::of(address, self.memory)?));
                *entry.insert(self.pages.len() - 1)
            }
        };
        self.latest_page = Some((number, index));
        Ok(index)
    }

    fn translation(&mut self, address: u64) -> Outcome<&Translation> {
        let number = address / PAGE_BYTES as u64;
        let latest = match self.latest_translation.take() {
            Some(latest) if latest.0 == number => latest,
            _ => (number, Translation::of(address, self.memory)?),
        };
        Ok(&self.latest_translation.insert(latest).1)
    }

    /// Loads an aligned word past the cache.
    pub fn load_word(&mut self, address: u64) -> Outcome<u64> {
        if let Some(own) = self.late_stores.iter().find(|store| store.address == address) {
            return Ok(own.value);
        }
        let translation = self.translation(address)?;
        let value = translation.word(address)?.load(SeqCst);
        let is_registered = translation.is_registered;
        self.counts.note_load(address, value, is_registered);
        Ok(value)
    }

    /// Stores an aligned word past the cache.
    pub fn store_word(&mut self, address: u64, value: u64, is_late: bool) -> Outcome {
        self.counts.note_store(address, value);
        let translation = self.translation(address)?;
        let word = translation.word(address)?;
        if translation.is_peer_memory {
            BlockCounts::note_peer_write(8);
        }
        if translation.loses_write() {
            return Ok(());
        }
        self.late_stores.retain(|store| store.address != address);
        if is_late {
            self.late_stores.push(LateStore { address, word, value, turns_left: fastrand::u32(..LONGEST_DELAY) });
        } else {
            word.store(value, SeqCst);
        }
        Ok(())
    }

    /// Changes an aligned word atomically, and returns its old value.
    pub fn update_word(&mut self, address: u64, update: impl Fn(u64) -> u64) -> Outcome<u64> {
        let word = self.translation(address)?.word(address)?;
        for earlier in self.late_stores.extract_if(.., |store| store.address == address) {
            word.store(earlier.value, SeqCst);
        }
        Ok(word.fetch_update(SeqCst, SeqCst, |old| Some(update(old))).unwrap_or_else(|old| old))
    }

    /// Lets the late stores arrive whose time has come. Returns whether there were any at all.
    pub fn advance_late_stores(&mut self) -> bool {
        if self.late_stores.is_empty() {
            return false;
        }
        for due in self.late_stores.extract_if(.., |store| store.turns_left == 0) {
            due.word.store(due.value, SeqCst);
        }
        for store in &mut self.late_stores {
            store.turns_left -= 1;
        }
        true
    }

    /// Forgets all that the block has read.
    pub fn acquire(&mut self) {
        if SETTINGS.is_extreme {
            for page in self.pages.iter_mut().filter(|page| page.is_filled) {
                page.fill();
            }
            return;
        }
        let mut is_any_dirty = false;
        for page in &mut self.pages {
            page.is_filled = false;
            is_any_dirty |= page.is_dirty;
        }
        if !is_any_dirty {
            self.forget_pages();
        }
    }

    fn forget_pages(&mut self) {
        self.pages.clear();
        self.page_indices.clear();
        self.latest_page = None;
    }

    /// Makes all that the block has written visible. A link that reorders writes now and then lets the next store pass.
    pub fn release(&mut self) {
        self.counts.note_fence();
        let is_overtaken = SETTINGS.reorders_peer_writes && fastrand::u8(..8) == 0;
        self.write_back(|page| !(is_overtaken && page.translation.is_peer_memory));
    }

    /// The end of a kernel makes all its writes visible.
    pub fn write_back_all(&mut self) {
        self.write_back(|_| true);
    }

    fn write_back(&mut self, is_chosen: impl Fn(&Page) -> bool) {
        for page in self.pages.iter_mut().filter(|page| page.is_dirty && is_chosen(page)) {
            page.write_back();
        }
        for store in self.late_stores.drain(..) {
            store.word.store(store.value, SeqCst);
        }
        // Stale pages would be legal, but a long call would pile them up.
        if self.pages.len() > MAX_CLEAN_PAGES && !self.pages.iter().any(|page| page.is_dirty) {
            self.forget_pages();
        }
        fence(SeqCst);
    }
}

/// A store that is on its way arrives even if its kernel faults.
impl Drop for Cache {
    fn drop(&mut self) {
        for store in &mut self.late_stores {
            store.turns_left = 0;
        }
        self.advance_late_stores();
    }
}
