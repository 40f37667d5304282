//! In the mode `counts`, the driver counts what a kernel's time would depend on. All ranks must be in one process, each
//! on a GPU of its own.
//!
//! A strong store leaves a note of how many trips between GPUs have led up to it. A block that loads the word on another
//! GPU is then one trip further. A word is known by its value and its place in its page, since two GPUs have different
//! addresses for the same host memory.

use crate::settings::SETTINGS;
use rustc_hash::FxHashMap;
use std::sync::{LazyLock, Mutex, MutexGuard};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Counts {
    /// The longest chain of words in which each was stored on one GPU and then loaded on another.
    trips: u64,
    /// Releases and fences, each of which waits for the writes before it to arrive.
    fences: u64,
    /// The loads that have found a word that the host has written, such as a command.
    host_words: u64,
    /// The bytes that kernels have written to the memory of other GPUs.
    peer_bytes: u64,
}

struct Note {
    device: usize,
    /// This is `None` for a store from before the counts were last taken.
    trips: Option<u64>,
}

#[derive(Default)]
struct Totals {
    counts: Counts,
    notes: FxHashMap<(u64, u64), Note>,
}

fn totals() -> Option<MutexGuard<'static, Totals>> {
    static TOTALS: LazyLock<Mutex<Totals>> = LazyLock::new(Mutex::default);
    SETTINGS.counts.then(|| TOTALS.lock().unwrap())
}

/// Returns the counts since the last call.
#[unsafe(no_mangle)]
pub extern "C" fn testCudaTakeCounts() -> Counts {
    let mut totals = totals().expect("TEST_CUDA_MODES has `counts`");
    for note in totals.notes.values_mut() {
        note.trips = None;
    }
    std::mem::take(&mut totals.counts)
}

pub struct BlockCounts {
    device: usize,
    trips: u64,
}

impl BlockCounts {
    pub fn new(device: usize) -> Self {
        Self { device, trips: 0 }
    }

    pub fn note_store(&self, address: u64, value: u64) {
        if let Some(mut totals) = totals() {
            totals.notes.insert((address % 4096, value), Note { device: self.device, trips: Some(self.trips) });
        }
    }

    pub fn note_load(&mut self, address: u64, value: u64, is_host_memory: bool) {
        let Some(mut totals) = totals().filter(|_| value != 0) else { return };
        match totals.notes.get(&(address % 4096, value)) {
            Some(&Note { device, trips: Some(trips) }) if device != self.device => {
                self.trips = self.trips.max(trips + 1);
                totals.counts.trips = totals.counts.trips.max(self.trips);
            }
            None if is_host_memory => totals.counts.host_words += 1,
            _ => {}
        }
    }

    pub fn note_fence(&self) {
        if let Some(mut totals) = totals() {
            totals.counts.fences += 1;
        }
    }

    pub fn note_peer_write(bytes: usize) {
        if let Some(mut totals) = totals() {
            totals.counts.peer_bytes += bytes as u64;
        }
    }
}
