//! The snapshots of other processes that have reached this one.
//!
//! A publication is a list of snapshots, each with the id of its process and a version. The publisher's own comes
//! first.

use super::encoding::{Encoding, decode_bytes, encode_bytes};
use super::snapshot::{ProcessSnapshot, RankId};
use std::collections::BTreeMap;

/// A snapshot as it is passed on.
#[derive(Default)]
pub struct EncodedSnapshot {
    /// Grows with each change in the process. Of two snapshots that come by different ways, this picks the later.
    pub version: u64,
    pub bytes: Vec<u8>,
}

impl EncodedSnapshot {
    /// A process's id is that of the first rank that it had.
    pub fn append_to(&self, publication: &mut Vec<u8>, process: RankId) {
        process.encode(publication);
        self.version.encode(publication);
        encode_bytes(&self.bytes, publication);
    }
}

pub struct KnownProcess {
    pub encoded: EncodedSnapshot,
    /// This is `None` once the process has been seen to publish nothing. The version then keeps out old copies.
    pub snapshot: Option<ProcessSnapshot>,
}

#[derive(Default)]
pub struct KnownProcesses {
    pub by_id: BTreeMap<RankId, KnownProcess>,
}

impl KnownProcesses {
    /// Takes in what `publisher` has published, except for snapshots of `own_process`. Returns whether any was news.
    pub fn merge(&mut self, publisher: RankId, mut publication: &[u8], own_process: RankId) -> bool {
        if publication.is_empty() {
            return self.forget_process_of(publisher);
        }
        let mut has_changed = false;
        let mut is_publishers_own = true;
        while let Some(process) = RankId::decode(&mut publication)
            && let Some(version) = u64::decode(&mut publication)
            && let Some(bytes) = decode_bytes(&mut publication)
        {
            let is_news = match self.by_id.get(&process) {
                None => true,
                Some(known) if known.encoded.version == version => is_publishers_own && known.snapshot.is_none(),
                Some(known) => known.encoded.version < version,
            };
            if is_news && process != own_process {
                let snapshot = ProcessSnapshot::decode(&mut &*bytes);
                let encoded = EncodedSnapshot { version, bytes: bytes.to_vec() };
                self.by_id.insert(process, KnownProcess { encoded, snapshot });
                has_changed = true;
            }
            is_publishers_own = false;
        }
        has_changed
    }

    /// Returns whether there was a snapshot with this rank in it.
    fn forget_process_of(&mut self, rank: RankId) -> bool {
        let has_rank = |snapshot: &ProcessSnapshot| snapshot.ranks.iter().any(|other| other.id == rank);
        let Some(known) = self.by_id.values_mut().find(|known| known.snapshot.as_ref().is_some_and(has_rank)) else {
            return false;
        };
        known.snapshot = None;
        known.encoded.bytes = Vec::new();
        true
    }
}
