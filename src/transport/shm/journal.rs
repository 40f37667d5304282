//! A rank's latest collective calls. Peers read it only when something is amiss, so its lines stay in the writer's
//! cache, and a post needs to carry no more than a hash.

use super::order::Ring;
use crate::types::Descriptor;

pub struct Journal(Ring<4, 64>);

#[derive(Clone, Copy)]
pub struct Entry {
    pub number: u64,
    pub call: Descriptor,
    /// The hash of this call and all before it.
    pub history: u64,
}

impl Entry {
    #[inline(always)]
    pub fn words(&self) -> [u64; 4] {
        [self.history, self.call.packed(), self.call.count as u64, self.call.layout]
    }

    pub fn from_words(number: u64, [history, packed, count, layout]: [u64; 4]) -> Option<Self> {
        Some(Self { number, history, call: Descriptor::unpack(packed, count, layout)? })
    }
}

impl Journal {
    #[inline(always)]
    pub fn calls(&self) -> u64 {
        self.0.count()
    }

    #[inline(always)]
    pub fn record(&self, call: &Descriptor, history: u64) {
        self.0.push(Entry { number: 0, call: *call, history }.words());
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<Entry> {
        self.0.kept().filter_map(|number| self.entry(number)).collect()
    }

    pub fn entry(&self, number: u64) -> Option<Entry> {
        Entry::from_words(number, self.0.get(number)?)
    }

    pub fn latest(&self) -> Option<Entry> {
        self.entry(self.calls().checked_sub(1)?)
    }
}
