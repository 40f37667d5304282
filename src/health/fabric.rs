//! One rank's way to each of its peers: it opens links to them, and asks how they are doing.

use super::peer_status::{PeerAnswer, PeerStatusCache, QueryId};
use super::peer_watch::CachedPeerWatch;
use super::status::{RankStatus, Report, StatusTable};
use crate::counters::CounterReport;
use crate::error::Result;
use crate::transport::connection::ConnectionManager;
use crate::transport::shm::{Segment, ShmLink};
use crate::transport::{ExitReason, HostNames, Link, NetworkLink, Traffic};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// What a rank and its service thread share about the peers that are not in its segment.
#[derive(Clone)]
pub struct Network {
    pub connections: Arc<ConnectionManager>,
    pub statuses: Arc<PeerStatusCache>,
}

/// How a rank reaches one peer.
pub enum PeerLocation<'a> {
    /// The peer has this number within the rank's segment.
    InSegment(usize),
    Remote(&'a Network),
}

/// One rank's ways to reach the others.
pub struct Fabric {
    /// The communicator's public id.
    pub id: [u8; 16],
    pub rank: usize,
    /// For each rank, the rank that has made its segment. So ranks with the same entry share a segment.
    pub segment_owners: Vec<usize>,
    pub segment: Arc<Segment>,
    /// This is `None` if all ranks share one segment.
    pub network: Option<Network>,
    /// Set by an abort. It ends the splits, grows and shrinks that are making other communicators from this one.
    pub is_aborted: AtomicBool,
    pub host_names: Arc<HostNames>,
}

impl Fabric {
    pub fn ranks(&self) -> usize {
        self.segment_owners.len()
    }

    /// The statuses of the ranks in this rank's segment.
    #[inline(always)]
    pub fn status_table(&self) -> StatusTable<'_> {
        StatusTable::new(&self.segment)
    }

    #[inline(always)]
    pub fn own_status(&self) -> &RankStatus {
        self.status_table().own()
    }

    /// Lists the other ranks, starting with the next one, so that not all ranks turn to the same peer first.
    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        let ranks = self.ranks();
        (1..ranks).map(move |step| (rank + step) % ranks)
    }

    pub fn locate(&self, peer: usize) -> PeerLocation<'_> {
        match &self.network {
            None => PeerLocation::InSegment(peer),
            Some(network) if self.segment_owners[peer] != self.segment_owners[self.rank] => {
                PeerLocation::Remote(network)
            }
            Some(_) => PeerLocation::InSegment(self.segment.local_rank_of(peer)),
        }
    }

    /// Returns the network, if that is the way to the peer.
    pub fn network_to(&self, peer: usize) -> Option<&Network> {
        match self.locate(peer) {
            PeerLocation::InSegment(_) => None,
            PeerLocation::Remote(network) => Some(network),
        }
    }

    /// Opens a link to a peer. It may be called only once for each peer and kind of traffic.
    pub fn open(&self, peer: usize, traffic: Traffic) -> Result<Box<dyn Link>> {
        match self.locate(peer) {
            PeerLocation::InSegment(local_rank) => {
                let segment = self.segment.clone();
                let peer_exit_error = Box::new(move || StatusTable::new(&segment).exit_error_of(local_rank));
                Ok(Box::new(ShmLink::open(self.segment.clone(), local_rank, traffic, peer_exit_error)?))
            }
            PeerLocation::Remote(network) => {
                let peer_watch = Box::new(CachedPeerWatch::new(network.statuses.clone(), peer, traffic));
                Ok(Box::new(NetworkLink::open(network.connections.clone(), peer, traffic, peer_watch)?))
            }
        }
    }

    /// Whether `peer` has opened its point-to-point link to this rank.
    pub fn has_opened_p2p_link(&self, peer: usize) -> bool {
        match self.locate(peer) {
            PeerLocation::InSegment(local_rank) => self.segment.has_opened_link(local_rank),
            PeerLocation::Remote(network) => network.connections.has_p2p_connection(peer),
        }
    }

    /// Asks a peer's service thread for the peer's status, so an answer proves that its process runs. If this rank has
    /// exited, the query tells the peer so.
    pub fn ask(&self, peer: usize) -> QueryId {
        match self.locate(peer) {
            PeerLocation::InSegment(local_rank) => QueryId(self.status_table().ping(local_rank)),
            PeerLocation::Remote(network) => network.statuses.ask(peer),
        }
    }

    /// Like [`Self::ask`], but a peer in the segment is not pinged. Its answer is there at once, even if it is stopped.
    pub fn ask_without_ping(&self, peer: usize) -> QueryId {
        match self.locate(peer) {
            PeerLocation::InSegment(_) => QueryId::NONE,
            PeerLocation::Remote(network) => network.statuses.ask(peer),
        }
    }

    /// Like [`Self::ask`]. Once the answer has come, [`Self::counters_of`] the peer are as recent as that.
    pub fn ask_with_counters(&self, peer: usize) -> QueryId {
        if let Some(network) = self.network_to(peer) {
            network.statuses.want_counters(peer);
        }
        self.ask(peer)
    }

    pub fn counters_of(&self, rank: usize) -> Option<CounterReport> {
        match self.locate(rank) {
            PeerLocation::InSegment(local_rank) => Some(self.segment.counters_of(local_rank).report()),
            PeerLocation::Remote(network) => network.statuses.last_counters(rank),
        }
    }

    /// Returns the answer to a query, once it has come.
    pub fn answer(&self, peer: usize, query_id: QueryId) -> Option<PeerAnswer> {
        let local_rank = match self.locate(peer) {
            PeerLocation::InSegment(local_rank) => local_rank,
            PeerLocation::Remote(network) => return network.statuses.answer(peer, query_id),
        };
        let statuses = self.status_table();
        if statuses.is_gone(local_rank) {
            return statuses.exit_error_of(local_rank).map(PeerAnswer::Gone);
        }
        if !statuses.has_echoed(local_rank, query_id.0) {
            return None;
        }
        Some(PeerAnswer::Report(Arc::new(Report::read(self.segment.rank_slot(local_rank)))))
    }

    pub fn own_report(&self) -> Report {
        Report::read(self.segment.own_slot())
    }

    /// Tells the peers that this rank takes no further part, unless it has said so already.
    pub fn announce_exit(&self, exit_reason: &ExitReason) {
        self.status_table().announce_exit(exit_reason);
        if let Some(network) = &self.network {
            network.connections.close(exit_reason);
        }
    }

    /// Returns the number by which messages and `gxcl status` name the communicator, in hexadecimal.
    pub fn short_id(&self) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|index| self.id[index]))
    }

    /// Lists the transports that the communicator uses, for a message.
    pub fn describe_transports(&self, has_rdma: bool) -> String {
        let mut names = Vec::new();
        let has_shared_segment = (1..self.ranks()).any(|rank| self.segment_owners[rank] != rank);
        if has_shared_segment || self.network.is_none() {
            names.push("shm");
        }
        if self.network.is_some() {
            names.push(if has_rdma { "rdma" } else { "tcp" });
        }
        names.join(", ")
    }
}
