//! A table of the sends to one rank, or of its receives, that have yet to be matched.
//!
//! It is ordered by envelope and then by age. So finding the oldest request with a given envelope takes logarithmic time,
//! however many others wait.

use crate::backend::relay::protocol::ConnectionIndex;
use std::collections::BTreeMap;

/// What a send and a receive must have in common to match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Envelope {
    pub rail: ConnectionIndex,
    pub tag: u64,
    /// The sender. A receive may have `ANY_RANK` here.
    pub source: u32,
}

/// Names a request for as long as it is in the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    envelope: Envelope,
    /// Numbers the requests of a table in the order in which they came.
    arrival: u64,
}

pub struct Unmatched<Request> {
    requests: BTreeMap<Key, Request>,
    /// How many requests have each source. A source that none has is absent.
    counts_by_source: BTreeMap<u32, usize>,
    next_arrival: u64,
}

impl<Request> Default for Unmatched<Request> {
    fn default() -> Self {
        Self { requests: BTreeMap::new(), counts_by_source: BTreeMap::new(), next_arrival: 0 }
    }
}

impl<Request> Unmatched<Request> {
    pub fn insert(&mut self, envelope: Envelope, request: Request) {
        self.requests.insert(Key { envelope, arrival: self.next_arrival }, request);
        self.next_arrival += 1;
        *self.counts_by_source.entry(envelope.source).or_default() += 1;
    }

    /// The sources that the requests have, each once.
    pub fn sources(&self) -> impl Iterator<Item = u32> {
        self.counts_by_source.keys().copied()
    }

    pub fn has_source(&self, source: u32) -> bool {
        self.counts_by_source.contains_key(&source)
    }

    /// Finds the oldest request that has any of these envelopes.
    pub fn find_oldest(&self, envelopes: impl IntoIterator<Item = Envelope>) -> Option<Key> {
        let candidates = envelopes.into_iter().filter_map(|envelope| self.oldest_with(envelope));
        candidates.min_by_key(|key| key.arrival)
    }

    fn oldest_with(&self, envelope: Envelope) -> Option<Key> {
        let first = Key { envelope, arrival: 0 };
        let last = Key { envelope, arrival: u64::MAX };
        self.requests.range(first..=last).next().map(|(&key, _)| key)
    }

    /// Takes out the request that [`Self::find_oldest`] has found.
    pub fn remove(&mut self, key: Key) -> Request {
        let source = key.envelope.source;
        let count = self.counts_by_source.get_mut(&source).expect("each request's source is counted");
        *count -= 1;
        if *count == 0 {
            self.counts_by_source.remove(&source);
        }
        self.requests.remove(&key).expect("the key names a request in the table")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_request_with_any_of_the_envelopes_is_found() {
        let from = |source| Envelope { rail: 1, tag: 7, source };
        let mut table = Unmatched::default();
        table.insert(Envelope { tag: 8, ..from(1) }, "another tag");
        table.insert(from(2), "first from 2");
        table.insert(from(1), "first from 1");
        table.insert(from(2), "second from 2");

        let mut found = Vec::new();
        while let Some(key) = table.find_oldest([from(1), from(2)]) {
            found.push(table.remove(key));
        }
        assert_eq!(found, ["first from 2", "first from 1", "second from 2"]);
        assert_eq!(table.sources().collect::<Vec<_>>(), [1]);
    }
}
