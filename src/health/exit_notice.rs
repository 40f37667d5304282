//! Tells the peers on the network why this rank exits.
//!
//! A rank that fails waits a moment for them to hear it. Otherwise its process might end first, and be blamed in place
//! of the cause.

use super::fabric::Fabric;
use super::failed_ranks::{failed_ranks, known_exits};
use super::peer_status::QueryId;
use crate::sys::Stopwatch;
use crate::transport::ExitReason;
use crate::types::FastMap;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// In a communicator with more ranks than this, a rank that only passes a failure on tells just the peers that it has
/// links to. The first rank to fail tells all.
pub(super) const MAX_RANKS_TO_NOTIFY_ALL: usize = 16;
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_millis(250);

pub struct ExitNotice {
    /// The query that carries the notice to each peer that has yet to answer.
    unacknowledged: FastMap<usize, QueryId>,
    stopwatch: Stopwatch,
}

impl ExitNotice {
    /// Sends the notice. The rank must have recorded its exit in its status, since that is what the peers get.
    pub fn begin(fabric: &Fabric, exit_reason: &ExitReason) -> Self {
        let exits = known_exits(fabric);
        let is_first_to_fail = matches!(exit_reason, ExitReason::Failed(_)) && exits.iter().all(|exit| exit.is_gone);
        let notifies_all = is_first_to_fail || fabric.ranks() <= MAX_RANKS_TO_NOTIFY_ALL;
        let exited_peers: BTreeSet<usize> = exits.iter().map(|exit| exit.peer).collect();

        let mut unacknowledged = FastMap::default();
        for peer in fabric.peers() {
            if let Some(network) = fabric.network_to(peer)
                && !exited_peers.contains(&peer)
                && (notifies_all || network.connections.is_linked_to(peer))
            {
                unacknowledged.insert(peer, fabric.ask(peer));
            }
        }
        // A rank that has been found silent is told too, but it is not waited for.
        for rank in failed_ranks(fabric) {
            unacknowledged.remove(&rank);
        }
        Self { unacknowledged, stopwatch: Stopwatch::default() }
    }

    /// Whether the peers have answered, or have had their time.
    pub fn is_over(&mut self, fabric: &Fabric, now: Instant) -> bool {
        self.unacknowledged.retain(|&peer, query_id| fabric.answer(peer, *query_id).is_none());
        self.unacknowledged.is_empty() || self.stopwatch.read(now) >= ACKNOWLEDGEMENT_TIMEOUT
    }
}
