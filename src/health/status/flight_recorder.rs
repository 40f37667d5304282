//! A rank's latest collective calls.
//!
//! Peers read them only when something is wrong, so the lines stay in the writer's cache. Because the calls can be
//! looked up here, a step header needs to carry only their hash.

use super::ring::Ring;
use crate::types::Descriptor;

pub struct FlightRecorder {
    ring: Ring<4, 64>,
}

#[derive(Clone, Copy)]
pub struct RecordedCall {
    /// The call's sequence number, which counts from 0.
    pub number: u64,
    pub call: Descriptor,
    /// The hash of this call and all before it.
    pub history_hash: u64,
}

impl RecordedCall {
    /// Encodes everything but the number, which the position in the ring gives.
    #[inline(always)]
    pub(super) fn words(&self) -> [u64; 4] {
        [self.history_hash, self.call.packed(), self.call.count as u64, self.call.layout_hash]
    }

    pub(super) fn from_words(number: u64, [history_hash, packed, count, layout_hash]: [u64; 4]) -> Option<Self> {
        Some(Self { number, history_hash, call: Descriptor::unpack(packed, count, layout_hash)? })
    }
}

impl FlightRecorder {
    /// Returns the number of collective calls that the rank has begun.
    #[inline(always)]
    pub fn collectives_begun(&self) -> u64 {
        self.ring.count()
    }

    #[inline(always)]
    pub fn record(&self, call: &Descriptor, history_hash: u64) {
        self.ring.push(RecordedCall { number: 0, call: *call, history_hash }.words());
    }

    /// Counts a call of which nothing is known, because a GPU has made many more before the host could look.
    pub fn record_unknown(&self) {
        // No descriptor packs to all ones, so readers find no call here.
        self.ring.push([u64::MAX; 4]);
    }

    /// Returns the calls that have not been overwritten, oldest first.
    pub fn recent_calls(&self) -> Vec<RecordedCall> {
        self.ring.kept().filter_map(|number| self.get(number)).collect()
    }

    /// Returns the call with this sequence number, unless it has been overwritten or has yet to be made.
    pub fn get(&self, number: u64) -> Option<RecordedCall> {
        RecordedCall::from_words(number, self.ring.get(number)?)
    }

    pub fn latest(&self) -> Option<RecordedCall> {
        self.get(self.collectives_begun().checked_sub(1)?)
    }
}
