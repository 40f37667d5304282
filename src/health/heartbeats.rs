//! Carries status queries and their answers between the service threads of two ranks on the network.
//!
//! They have connections of their own, so that they never wait behind data, and are never left unread on a link that
//! is closed. There are three kinds of query, which differ in length:
//!
//! - An empty query asks for the peer's report.
//! - A rank that has exited sends its own report, and gets the peer's.
//! - A query of one word names the version of the peer's [`Publication`] that the rank has. The answer holds the
//!   present version, a length, the publication if its version differs, and then the report.
//!
//! A query of the first or the last kind can have one more byte. It asks for the peer's counters, ahead of the report.

use super::deadlock::latest_publication;
use super::fabric::Network;
use super::peer_status::{PeerAnswer, Publication, QueryId};
use super::status::Report;
use crate::counters::CounterReport;
use crate::error::{ErrorKind, Result};
use crate::sys::socket::{PollSet, Ready};
use crate::transport::connection::{AddressTable, Dialer, FrameSocket, refused_dial_error};
use crate::types::{FastMap, WordReader, WordWriter};
use crate::wire::Opcode;
use crate::wire::handshake::{Frame, Purpose};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A connection that has carried no query for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Asking thousands of ranks takes no more descriptors than this, plus one for each rank that is slow to answer.
const MAX_CONCURRENT_QUERIES: usize = 48;
/// A peer that takes longer than this no longer counts against [`MAX_CONCURRENT_QUERIES`].
const SLOW_ANSWER: Duration = Duration::from_millis(100);
/// How often a queued query checks whether it may dial.
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// After an outage TCP may wait many seconds before it repeats a lost query or answer. So when an answer has taken this long,
/// another connection is dialed beside the first. In a large job answers are slow anyway, and each rank adds to the time.
const OVERDUE_ANSWER: Duration = Duration::from_millis(300);
const OVERDUE_ANSWER_PER_RANK: Duration = Duration::from_millis(5);
const LONGEST_OVERDUE_ANSWER: Duration = Duration::from_secs(5);

/// This is room for the snapshots of some millions of operations.
const MAX_PUBLICATION_BYTES: usize = 256 << 20;

/// The heartbeat connections of one rank.
#[derive(Default)]
pub struct Heartbeats {
    /// The connections on which this rank asks, by peer.
    outgoing: FastMap<usize, Outgoing>,
    /// The connections on which peers ask this rank, by peer.
    incoming: FastMap<usize, FrameSocket>,
}

struct Outgoing {
    connection: Connection,
    /// The rank's latest query, until it has been answered.
    unanswered: Option<QueryId>,
    /// When the dial began, or the last answer came.
    active_at: Instant,
}

enum Connection {
    /// The dial has to wait its turn.
    Queued,
    Dialing(Box<Dialer>),
    Open {
        socket: Box<FrameSocket>,
        query_in_flight: Option<Query>,
        /// It runs while the answer is overdue.
        replacement: Option<Box<Dialer>>,
    },
}

#[derive(Clone, Copy)]
struct Query {
    query_id: QueryId,
    /// Set if the query asks for the peer's publication. It is the version that the rank has already.
    known_version: Option<u64>,
    wants_counters: bool,
    overdue_at: Instant,
}

fn heartbeat_frame(payload: Vec<u8>) -> Arc<[u8]> {
    Frame::from_service(Opcode::Heartbeat, payload).encode()
}

impl Heartbeats {
    /// Adds the descriptors to sleep on, and returns when to poll at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        for socket in self.incoming.values() {
            socket.add_to_poll_set(set);
        }
        self.outgoing.values().filter_map(|outgoing| outgoing.add_to_poll_set(set, now)).min()
    }

    /// Takes a connection that a peer has made in order to ask.
    pub fn admit(&mut self, peer: usize, socket: FrameSocket) {
        self.incoming.insert(peer, socket);
    }

    /// Answers the queries that have come, and drops the connections that have ended.
    pub fn answer(&mut self, network: &Network, ready: &Ready) {
        self.incoming.retain(|&peer, socket| {
            if !socket.is_in(ready) {
                return true;
            }
            let Ok(query) = socket.receive(Report::MAX_BYTES) else { return false };
            if let Some(query) = query {
                socket.send(heartbeat_frame(answer_query(network, peer, &query.payload)));
            }
            true
        });
    }

    /// Sends the rank's queries, and stores the answers that have come.
    pub fn ask(&mut self, network: &Network, address_table: &AddressTable, ready: &Ready, now: Instant) {
        for (peer, query_id) in network.statuses.take_queries() {
            let queued = Outgoing { connection: Connection::Queued, unanswered: None, active_at: now };
            self.outgoing.entry(peer).or_insert(queued).unanswered = Some(query_id);
        }
        let busy_count = self.outgoing.values().filter(|outgoing| outgoing.expects_prompt_answer(now)).count();
        let mut dials_allowed = MAX_CONCURRENT_QUERIES.saturating_sub(busy_count);
        let idle_timeout = if self.outgoing.len() > MAX_CONCURRENT_QUERIES { Duration::ZERO } else { IDLE_TIMEOUT };
        self.outgoing.retain(|&peer, outgoing| {
            if matches!(outgoing.connection, Connection::Queued) && dials_allowed > 0 {
                dials_allowed -= 1;
                let dialer = address_table.dialer(&network.connections, peer, Purpose::Heartbeats);
                outgoing.connection = Connection::Dialing(Box::new(dialer));
                outgoing.active_at = now;
            }
            if let Err(error) = outgoing.poll(network, address_table, peer, ready, now) {
                let is_shortage = error.kind() == ErrorKind::System;
                let answer = if is_shortage { PeerAnswer::Failed(error) } else { PeerAnswer::Gone(error) };
                network.statuses.record_answer(peer, outgoing.unanswered.unwrap_or(QueryId::NONE), answer);
                return false;
            }
            let is_open = matches!(outgoing.connection, Connection::Open { .. });
            outgoing.unanswered.is_some() || (is_open && now < outgoing.active_at + idle_timeout)
        });
    }
}

fn time_until_overdue(network: &Network) -> Duration {
    LONGEST_OVERDUE_ANSWER.min(OVERDUE_ANSWER + OVERDUE_ANSWER_PER_RANK * network.connections.ranks as u32)
}

fn send_query(network: &Network, peer: usize, query_id: QueryId, socket: &mut FrameSocket, now: Instant) -> Query {
    let overdue_at = now + time_until_overdue(network);
    let own_report = network.statuses.report_for(peer);
    if own_report.exit_reason.is_some() {
        socket.send(heartbeat_frame(own_report.encode()));
        return Query { query_id, known_version: None, wants_counters: false, overdue_at };
    }
    let known_version = network.statuses.take_publication_query(peer);
    let wants_counters = network.statuses.take_counter_query(peer);
    let mut payload = known_version.map_or(Vec::new(), |version| version.to_le_bytes().to_vec());
    if wants_counters {
        payload.push(0);
    }
    socket.send(heartbeat_frame(payload));
    Query { query_id, known_version, wants_counters, overdue_at }
}

fn answer_query(network: &Network, peer: usize, query: &[u8]) -> Vec<u8> {
    let wants_counters = query.len() == 1 || query.len() == size_of::<u64>() + 1;
    let query = &query[..query.len() - usize::from(wants_counters)];
    let mut answer = WordWriter::default();
    if let Ok(known_version) = query.try_into().map(u64::from_le_bytes) {
        let publication = latest_publication();
        let is_wanted = publication.version != known_version && publication.bytes.len() <= MAX_PUBLICATION_BYTES;
        let bytes: &[u8] = if is_wanted { &publication.bytes } else { &[] };
        answer.words([publication.version, bytes.len() as u64]);
        answer.bytes.extend(bytes);
    } else if let Some(report) = Report::decode(query) {
        network.statuses.record_answer(peer, QueryId::NONE, PeerAnswer::Report(Arc::new(report)));
    }
    if wants_counters {
        network.connections.counters().report().encode(&mut answer);
    }
    answer.bytes.extend(network.statuses.report_for(peer).encode());
    answer.bytes
}

/// Stores what an answer holds. Returns `None` if it is not an answer to the query.
fn record_answer(network: &Network, peer: usize, query: Query, answer: &[u8]) -> Option<()> {
    let mut answer = WordReader { rest: answer };
    if let Some(known_version) = query.known_version {
        let [version, len] = answer.words()?;
        let bytes = answer.rest.split_off(..len as usize)?;
        if version != known_version {
            network.statuses.record_publication(peer, Publication { version, bytes: bytes.into() });
        }
    }
    if query.wants_counters {
        network.statuses.record_counters(peer, CounterReport::decode(&mut answer)?);
    }
    let report = Report::decode(answer.rest)?;
    network.statuses.record_answer(peer, query.query_id, PeerAnswer::Report(Arc::new(report)));
    Some(())
}

impl Outgoing {
    fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        match &self.connection {
            Connection::Queued => Some(now + QUEUE_CHECK_INTERVAL),
            Connection::Dialing(dialer) => {
                dialer.add_to_poll_set(set);
                Some(dialer.next_poll_time(now))
            }
            Connection::Open { socket, query_in_flight, replacement } => {
                socket.add_to_poll_set(set);
                if let Some(dialer) = replacement {
                    dialer.add_to_poll_set(set);
                    return Some(dialer.next_poll_time(now));
                }
                Some(query_in_flight.map_or(self.active_at + IDLE_TIMEOUT, |query| query.overdue_at))
            }
        }
    }

    fn expects_prompt_answer(&self, now: Instant) -> bool {
        let has_dialed = !matches!(self.connection, Connection::Queued);
        has_dialed && self.unanswered.is_some() && now < self.active_at + SLOW_ANSWER
    }

    /// An error means that the peer cannot be dialed.
    fn poll(
        &mut self,
        network: &Network,
        table: &AddressTable,
        peer: usize,
        ready: &Ready,
        now: Instant,
    ) -> Result<()> {
        self.receive_answer(network, peer, ready, now);
        if let Connection::Open { query_in_flight: Some(query), replacement, .. } = &mut self.connection
            && now >= query.overdue_at
        {
            replacement.get_or_insert_with(|| Box::new(table.dialer(&network.connections, peer, Purpose::Heartbeats)));
        }
        self.poll_dial(network, peer, now)?;
        if let Connection::Open { socket, query_in_flight, .. } = &mut self.connection
            && query_in_flight.is_none()
            && let Some(query_id) = self.unanswered
        {
            *query_in_flight = Some(send_query(network, peer, query_id, socket, now));
        }
        Ok(())
    }

    fn poll_dial(&mut self, network: &Network, peer: usize, now: Instant) -> Result<()> {
        let is_open = matches!(self.connection, Connection::Open { .. });
        let (Connection::Dialing(dialer) | Connection::Open { replacement: Some(dialer), .. }) = &mut self.connection
        else {
            return Ok(());
        };
        match dialer.poll(now) {
            Ok(None) => network.statuses.set_dial_attempts(peer, Some(dialer.describe_attempts())),
            Ok(Some(welcome)) => {
                network.statuses.set_dial_attempts(peer, None);
                let socket = Box::new(welcome.connection);
                self.connection = Connection::Open { socket, query_in_flight: None, replacement: None };
            }
            Err(_) if dialer.is_exhausted() => return Err(refused_dial_error(&network.connections, peer, dialer)),
            // The answer may still come on the connection that is open.
            Err(error) if is_open && error.kind() == ErrorKind::System => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn receive_answer(&mut self, network: &Network, peer: usize, ready: &Ready, now: Instant) {
        let Connection::Open { socket, query_in_flight, replacement } = &mut self.connection else { return };
        if !socket.is_in(ready) {
            return;
        }
        let may_have_publication = query_in_flight.is_some_and(|query| query.known_version.is_some());
        let publication_bytes = if may_have_publication { MAX_PUBLICATION_BYTES } else { 0 };
        let max_bytes = publication_bytes + CounterReport::MAX_BYTES + Report::MAX_BYTES;
        let Some(received) = socket.receive(max_bytes).transpose() else {
            // A part of a long answer has come, and a new connection would only start it again.
            if let Some(query) = query_in_flight {
                query.overdue_at = now + time_until_overdue(network);
                *replacement = None;
            }
            return;
        };
        if let Ok(frame) = received
            && let Some(query) = query_in_flight.take()
            && record_answer(network, peer, query, &frame.payload).is_some()
        {
            self.unanswered = self.unanswered.filter(|&latest| latest > query.query_id);
            self.active_at = now;
            *replacement = None;
            network.statuses.set_dial_attempts(peer, None);
        } else {
            // The connection has ended or has carried nonsense. The next dial finds out why.
            self.connection = Connection::Queued;
            network.connections.wake_service();
        }
    }
}
