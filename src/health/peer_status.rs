//! The queries that a rank has sent to its peers on the network, and what it has heard from them.

use super::status::{RankStatus, Report, StatusTable};
use crate::counters::CounterReport;
use crate::error::Error;
use crate::sys::{clock, lock};
use crate::transport::connection::ConnectionManager;
use crate::transport::shm::Segment;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Numbers the queries to one peer. An answer that bears a number is newer than the query with that number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueryId(pub(super) u64);

impl QueryId {
    /// Comes before every query. So any answer satisfies it, and it marks what a peer has sent unasked.
    pub(super) const NONE: Self = Self(0);
}

/// The outcome of a query about a peer's status.
#[derive(Clone)]
pub enum PeerAnswer {
    Report(Arc<Report>),
    /// The peer has let go of the communicator. A call that needs it fails with this error.
    Gone(Error),
    /// The query could not be sent, because one of the two processes lacks the resources for a connection.
    Failed(Error),
}

/// The encoded snapshots that a process publishes for the deadlock search.
#[derive(Clone, Default)]
pub struct Publication {
    /// This is 0, and there are no bytes, while no rank of the process is stalled.
    pub version: u64,
    pub bytes: Arc<[u8]>,
}

/// What is known about one peer.
#[derive(Default)]
pub struct PeerStatus {
    pub report: Option<Arc<Report>>,
    /// Once the peer has let go of the communicator, this is the error of a call that needs it.
    pub gone: Option<Error>,
    /// While none of the peer's addresses answers, this says what became of each.
    dial_attempts: Option<String>,
    latest_query: QueryId,
    latest_query_at: Option<Instant>,
    latest_answered: QueryId,
    /// Why the latest query could not be sent.
    query_error: Option<Error>,
    /// If set, the next query also asks for the peer's publication, unless that still has this version.
    publication_known_version: Option<u64>,
    /// The publication that has come, until the rank takes it.
    publication: Option<Publication>,
    /// If set, the next query also asks for the peer's counters.
    wants_counters: bool,
    counters: Option<CounterReport>,
}

impl PeerStatus {
    /// Returns the error of a call that needs the peer, if the peer has said that it takes no further part.
    pub fn announced_exit_error(&self, peer: usize) -> Option<Error> {
        let exit_reason = self.report.as_ref()?.exit_reason.clone()?;
        Some(exit_reason.into_error(peer))
    }

    /// Returns the error of a call that needs the peer, if the peer has exited in any way.
    pub fn exit_error(&self, peer: usize) -> Option<Error> {
        self.gone.clone().or_else(|| self.announced_exit_error(peer))
    }

    fn answer(&self, query_id: QueryId) -> Option<PeerAnswer> {
        if let Some(error) = &self.gone {
            return Some(PeerAnswer::Gone(error.clone()));
        }
        if self.latest_answered < query_id {
            return None;
        }
        match &self.query_error {
            Some(error) => Some(PeerAnswer::Failed(error.clone())),
            None => self.report.clone().map(PeerAnswer::Report),
        }
    }
}

#[derive(Default)]
struct State {
    /// For each peer, the latest query that the service thread has yet to take.
    unsent_queries: BTreeMap<usize, QueryId>,
    peers: BTreeMap<usize, PeerStatus>,
}

/// A rank leaves its queries here, and its service thread leaves the answers.
pub struct PeerStatusCache {
    segment: Arc<Segment>,
    connections: Arc<ConnectionManager>,
    state: Mutex<State>,
}

/// The rank calls these methods.
impl PeerStatusCache {
    pub fn new(segment: Arc<Segment>, connections: Arc<ConnectionManager>) -> Self {
        Self { segment, connections, state: Mutex::default() }
    }

    pub fn own_status(&self) -> &RankStatus {
        StatusTable::new(&self.segment).own()
    }

    /// Has the service thread send a query. The rank's doorbell rings when the answer has come.
    pub fn ask(&self, peer: usize) -> QueryId {
        let state = &mut *lock(&self.state);
        let status = state.peers.entry(peer).or_default();
        status.latest_query.0 += 1;
        status.latest_query_at = Some(clock::now());
        if status.gone.is_none() {
            state.unsent_queries.insert(peer, status.latest_query);
            self.connections.wake_service();
        }
        status.latest_query
    }

    /// Sends a query, unless an answer is still to come or the last query is younger than `min_interval`.
    pub fn refresh(&self, peer: usize, min_interval: Duration) {
        let is_too_soon = self.with_status(peer, |status| {
            let is_unanswered = status.latest_answered < status.latest_query;
            is_unanswered || status.latest_query_at.is_some_and(|asked_at| clock::now() < asked_at + min_interval)
        });
        if is_too_soon != Some(true) {
            self.ask(peer);
        }
    }

    /// Asks, as [`Self::refresh`] does, for the peer's publication, unless that still has the known version.
    pub fn ask_for_publication(&self, peer: usize, known_version: u64, min_interval: Duration) {
        lock(&self.state).peers.entry(peer).or_default().publication_known_version = Some(known_version);
        self.refresh(peer, min_interval);
    }

    pub fn take_publication(&self, peer: usize) -> Option<Publication> {
        lock(&self.state).peers.get_mut(&peer)?.publication.take()
    }

    /// Makes the next query ask for the peer's counters too.
    pub fn want_counters(&self, peer: usize) {
        lock(&self.state).peers.entry(peer).or_default().wants_counters = true;
    }

    /// Returns the counters that have last come from the peer.
    pub fn last_counters(&self, peer: usize) -> Option<CounterReport> {
        self.with_status(peer, |status| status.counters.clone())?
    }

    /// Returns the answer to a query, or to a later one, once it has come.
    pub fn answer(&self, peer: usize, query_id: QueryId) -> Option<PeerAnswer> {
        self.with_status(peer, |status| status.answer(query_id))?
    }

    /// Returns the latest report that has come from the peer, even if that has gone since.
    pub fn last_report(&self, peer: usize) -> Option<Arc<Report>> {
        self.with_status(peer, |status| status.report.clone())?
    }

    /// Says what became of each of the peer's addresses, if none has answered.
    pub fn dial_attempts(&self, peer: usize) -> Option<String> {
        self.with_status(peer, |status| status.dial_attempts.clone())?
    }

    /// Returns `None` for a peer that has been neither asked nor heard from.
    pub fn with_status<T>(&self, peer: usize, read: impl FnOnce(&PeerStatus) -> T) -> Option<T> {
        lock(&self.state).peers.get(&peer).map(read)
    }

    /// Returns the first result of `find` among the known peers. It runs under the lock, so it must not use the cache.
    pub fn find_status<T>(&self, mut find: impl FnMut(usize, &PeerStatus) -> Option<T>) -> Option<T> {
        lock(&self.state).peers.iter().find_map(|(&peer, status)| find(peer, status))
    }

    /// Visits each known peer. `visit` runs under the lock, so it must not use the cache.
    pub fn for_each_status(&self, mut visit: impl FnMut(usize, &PeerStatus)) {
        for (&peer, status) in &lock(&self.state).peers {
            visit(peer, status);
        }
    }
}

/// The service thread calls these methods.
impl PeerStatusCache {
    /// Returns, for each peer, the latest of the queries since the last call.
    pub fn take_queries(&self) -> BTreeMap<usize, QueryId> {
        std::mem::take(&mut lock(&self.state).unsent_queries)
    }

    /// Makes this rank's report for a peer.
    pub fn report_for(&self, peer: usize) -> Report {
        let mut report = Report::read(self.segment.own_slot());
        report.byte_counts = self.connections.byte_counts_to(peer, report.progress_count);
        report
    }

    /// If the rank wants the peer's publication, returns the version that it has already.
    pub fn take_publication_query(&self, peer: usize) -> Option<u64> {
        let mut state = lock(&self.state);
        let status = state.peers.get_mut(&peer)?;
        let known_version = status.publication_known_version.take()?;
        // A publication may have come since the rank asked.
        Some(status.publication.as_ref().map_or(known_version, |publication| publication.version))
    }

    pub fn record_publication(&self, peer: usize, publication: Publication) {
        lock(&self.state).peers.entry(peer).or_default().publication = Some(publication);
    }

    /// Returns whether the rank has wanted the peer's counters since the last call.
    pub fn take_counter_query(&self, peer: usize) -> bool {
        lock(&self.state).peers.get_mut(&peer).is_some_and(|status| std::mem::take(&mut status.wants_counters))
    }

    pub fn record_counters(&self, peer: usize, counters: CounterReport) {
        lock(&self.state).peers.entry(peer).or_default().counters = Some(counters);
    }

    pub fn set_dial_attempts(&self, peer: usize, attempts: Option<String>) {
        lock(&self.state).peers.entry(peer).or_default().dial_attempts = attempts;
    }

    /// Stores an answer and wakes the rank.
    pub fn record_answer(&self, peer: usize, query_id: QueryId, answer: PeerAnswer) {
        let mut state = lock(&self.state);
        let status = state.peers.entry(peer).or_default();
        status.latest_answered = status.latest_answered.max(query_id);
        status.query_error = None;
        let announced_exit = status.announced_exit_error(peer);
        match answer {
            PeerAnswer::Report(report) => {
                // What a peer sends unasked and what it answers take different connections, so either may be the older.
                let may_be_older =
                    announced_exit.is_some() && (report.exit_reason.is_none() || query_id == QueryId::NONE);
                if !may_be_older {
                    if let Some(exit_reason) = &report.exit_reason {
                        StatusTable::new(&self.segment).report_if_mismatch(exit_reason);
                    }
                    status.report = Some(report);
                }
            }
            PeerAnswer::Gone(error) => {
                status.gone.get_or_insert(announced_exit.unwrap_or(error));
            }
            PeerAnswer::Failed(error) => status.query_error = Some(error),
        }
        drop(state);
        self.segment.wake_rank(self.segment.rank);
    }
}
