//! A rank's latest collective calls. Peers read it only when something is amiss, so its lines stay in the writer's
//! cache, and a post needs to carry no more than a hash.

use crate::types::Descriptor;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::*, fence};

const DEPTH: u64 = 64;

#[repr(C)]
pub struct Journal {
    entries: [[AtomicU64; 4]; DEPTH as usize],
    calls: AtomicU64,
}

pub struct Entry {
    pub number: u64,
    pub call: Descriptor,
    /// The hash of this call and all before it.
    pub history: u64,
}

impl Journal {
    #[inline(always)]
    pub fn calls(&self) -> u64 {
        self.calls.load(Acquire)
    }

    /// The numbers of the calls that can be read. The oldest entry is left out, as it may be half overwritten.
    fn kept(&self) -> Range<u64> {
        let calls = self.calls();
        calls.saturating_sub(DEPTH - 1)..calls
    }

    #[inline(always)]
    pub fn record(&self, call: &Descriptor, history: u64) {
        let number = self.calls.load(Relaxed);
        // A reader that sees any new word also sees a count that rules the old entry out.
        fence(Release);
        let entry = &self.entries[(number % DEPTH) as usize];
        entry[0].store(history, Relaxed);
        entry[1].store(call.packed(), Relaxed);
        entry[2].store(call.count as u64, Relaxed);
        entry[3].store(call.layout, Relaxed);
        self.calls.store(number + 1, Release);
    }

    pub fn history(&self) -> History {
        History(self.kept().filter_map(|number| self.entry(number)).collect())
    }

    pub fn entry(&self, number: u64) -> Option<Entry> {
        let was_written = number < self.calls();
        let [history, packed, count, layout] =
            self.entries[(number % DEPTH) as usize].each_ref().map(|cell| cell.load(Relaxed));
        fence(Acquire);
        let call = Descriptor::unpack(packed, count, layout)?;
        (was_written && self.kept().contains(&number)).then_some(Entry { number, call, history })
    }
}

/// A copy of a journal, oldest first, which can be sent to another host.
pub struct History(pub Vec<Entry>);

impl History {
    pub fn encode(&self) -> Vec<u8> {
        let words = |it: &Entry| [it.number, it.history, it.call.packed(), it.call.count as u64, it.call.layout];
        self.0.iter().flat_map(words).flat_map(u64::to_le_bytes).collect()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let entries = bytes.as_chunks::<8>().0.as_chunks().0.iter().filter_map(|words| {
            let [number, history, packed, count, layout] = words.map(u64::from_le_bytes);
            Some(Entry { number, history, call: Descriptor::unpack(packed, count, layout)? })
        });
        Self(entries.collect())
    }
}
