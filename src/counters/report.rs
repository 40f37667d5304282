//! A copy of a rank's counters for `gxcl status`, and its encoding.

use super::values::{Counters, PeerCounters};
use crate::types::{WordReader, WordWriter};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A report has at most this many peers, since the status of a job would otherwise grow with the square of its ranks.
const MAX_PEERS: usize = 64;

/// One rank's counters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CounterReport {
    pub totals: Counters,
    /// One of the peers that the rank is waiting for at present.
    pub awaited_peer: Option<usize>,
    /// The peers for which anything has been counted, by rank. Of more than 64, those that were awaited longest.
    pub peers: BTreeMap<usize, PeerCounters>,
}

impl CounterReport {
    /// No encoded report is longer than this.
    pub(crate) const MAX_BYTES: usize = 8 * (9 + 10 * MAX_PEERS);

    pub(super) fn new(
        totals: Counters,
        awaited_peer: Option<usize>,
        peers: impl Iterator<Item = (usize, PeerCounters)>,
    ) -> Self {
        let mut peers: Vec<_> = peers.filter(|(_, counters)| *counters != PeerCounters::default()).collect();
        peers.sort_by_key(|(_, counters)| Reverse(counters.total_wait()));
        Self { totals, awaited_peer, peers: peers.into_iter().take(MAX_PEERS).collect() }
    }

    /// Returns what has been counted since an earlier report.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut peers = BTreeMap::new();
        for (&rank, counters) in &self.peers {
            match earlier.peers.get(&rank) {
                Some(before) => peers.insert(rank, counters.since(before)),
                // The earlier report may have had no room for this peer, so its change is unknown.
                None if earlier.peers.len() == MAX_PEERS => None,
                None => peers.insert(rank, *counters),
            };
        }
        Self { totals: self.totals.since(&earlier.totals), awaited_peer: self.awaited_peer, peers }
    }

    pub(crate) fn encode(&self, out: &mut WordWriter) {
        let totals = &self.totals;
        out.words([totals.calls, totals.collectives, totals.bytes, totals.reconnects]);
        out.times([totals.elapsed, totals.time_in_calls, totals.time_waiting]);
        out.optional_index(self.awaited_peer);
        out.list(&self.peers, |out, (&rank, peer)| {
            out.words([rank as u64, peer.calls, peer.bytes_sent, peer.bytes_received]);
            out.words([peer.late_calls, peer.reconnects, peer.link_busy_percent]);
            out.times([peer.arrival_wait, peer.transfer_wait, peer.round_trip]);
        });
    }

    pub(crate) fn decode(reader: &mut WordReader) -> Option<Self> {
        let [calls, collectives, bytes, reconnects] = reader.words()?;
        let [elapsed, time_in_calls, time_waiting] = reader.times()?;
        Some(Self {
            totals: Counters { elapsed, calls, collectives, bytes, time_in_calls, time_waiting, reconnects },
            awaited_peer: reader.optional_index()?,
            peers: reader.list(decode_peer)?,
        })
    }
}

fn decode_peer(reader: &mut WordReader) -> Option<(usize, PeerCounters)> {
    let [rank, calls, bytes_sent, bytes_received] = reader.words()?;
    let [late_calls, reconnects, link_busy_percent] = reader.words()?;
    let [arrival_wait, transfer_wait, round_trip] = reader.times()?;
    let counters = PeerCounters {
        calls,
        bytes_sent,
        bytes_received,
        arrival_wait,
        transfer_wait,
        late_calls,
        reconnects,
        link_busy_percent,
        round_trip,
    };
    Some((rank as usize, counters))
}
