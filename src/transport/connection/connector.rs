//! The service thread's half of a rank's connection manager. It gives each link's stream a connection, and another one
//! whenever that breaks or is stuck, whether or not the rank is in a call. It also sets up RDMA.

use super::address_table::{AddressTable, refused_dial_error};
use super::dialer::{Dialer, Welcome};
use super::frame_stream::FrameStream;
use super::link_handshake::{LinkKind, LinkWelcome};
use super::listener::AuthenticatedConnection;
use super::manager::{ConnectionManager, LinkId};
use super::rdma_setup::{RdmaOffer, RdmaSetup};
use crate::error::{Error, ErrorKind};
use crate::log;
use crate::sys::lock;
use crate::sys::socket::{PollSet, Socket};
use crate::transport::ExitReason;
use crate::transport::byte_stream::ByteStream;
use crate::transport::tcp::{Connection, Need, SharedStream};
use crate::types::FastMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each poll visits every dial, so dialing all peers at once would cost the square of their number. Taking turns also
/// spares most pairs of ranks a second dial in the other direction.
const MAX_CONCURRENT_DIALS: usize = 32;
/// A dial that takes longer than this no longer counts against [`MAX_CONCURRENT_DIALS`], so that peers which cannot be
/// reached do not hold up the others.
const SLOW_DIAL: Duration = Duration::from_secs(1);
/// The streams that have bytes in flight are checked at this interval.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

struct ManagedLink {
    stream: SharedStream,
    tries_rdma: bool,
    /// True once the stream has had a connection, so that the rank or the RDMA set-up has the stream too.
    has_connected: bool,
    /// True while a dial is under way or waits for its turn.
    is_dialing: bool,
    /// The connection's busy time at the last check.
    busy_time: Duration,
}

/// A connection that is being dialed. It has no timeout of its own: those of the call that waits for it apply.
struct Dial {
    link: LinkId,
    dialer: Dialer,
    started_at: Instant,
}

pub struct Connector {
    manager: Arc<ConnectionManager>,
    links: FastMap<LinkId, ManagedLink>,
    dials: Vec<Dial>,
    /// The dials that wait for their turn.
    queued_dials: VecDeque<LinkId>,
    /// The streams whose bytes this thread passes to the kernel: those that are sent again, or that a rank has left behind.
    flushing: Vec<SharedStream>,
    /// The streams that have sent lately, and when they are next checked.
    sending: Vec<LinkId>,
    next_check_at: Option<Instant>,
    /// It is `None` if this rank cannot use RDMA.
    rdma_offer: Option<Arc<RdmaOffer>>,
    rdma_setups: Vec<RdmaSetup>,
}

impl Connector {
    pub fn new(manager: Arc<ConnectionManager>, rdma_offer: Option<RdmaOffer>) -> Self {
        Self {
            manager,
            links: FastMap::default(),
            dials: Vec::new(),
            queued_dials: VecDeque::new(),
            flushing: Vec::new(),
            sending: Vec::new(),
            next_check_at: None,
            rdma_offer: rdma_offer.map(Arc::new),
            rdma_setups: Vec::new(),
        }
    }

    /// Adds what to sleep on, and returns when to poll at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        for dial in &self.dials {
            dial.dialer.add_to_poll_set(set);
        }
        for stream in &self.flushing {
            lock(stream).add_to_poll_set(set, false, true);
        }
        let rdma_due = self.rdma_setups.iter().filter_map(|setup| setup.add_to_poll_set(set, now)).min();
        let queue_due = (!self.queued_dials.is_empty() && self.has_room_for_dial(now)).then_some(now);
        let dials_due = self.dials.iter().map(|dial| dial.dialer.next_poll_time(now));
        dials_due.chain(rdma_due).chain(queue_due).chain(self.next_check_at).min()
    }

    fn has_room_for_dial(&self, now: Instant) -> bool {
        self.dials.iter().filter(|dial| now < dial.started_at + SLOW_DIAL).count() < MAX_CONCURRENT_DIALS
    }

    pub fn poll_rdma_setups(&mut self) {
        for mut setup in std::mem::take(&mut self.rdma_setups) {
            match setup.poll() {
                None => self.rdma_setups.push(setup),
                Some(outcome) => {
                    let link = LinkId { peer: setup.peer, traffic: setup.traffic };
                    self.manager.deliver(link, setup.into_byte_stream(outcome));
                }
            }
        }
    }

    /// Serves the needs of the links, and advances the dials and the resends.
    pub fn poll(&mut self, address_table: &AddressTable, now: Instant) {
        if self.next_check_at.is_some_and(|check_at| now >= check_at) {
            let mut sending = std::mem::take(&mut self.sending);
            sending.retain(|&link| self.check_link(link));
            self.sending = sending;
            self.next_check_at = (!self.sending.is_empty()).then_some(now + CHECK_INTERVAL);
        }
        while let Some((link, need)) = self.manager.next_need() {
            let tries_rdma = self.rdma_offer.is_some() && address_table.contacts[link.peer].has_rdma;
            self.serve_need(link, need, tries_rdma, now);
        }
        self.start_dials(address_table, now);
        for dial in std::mem::take(&mut self.dials) {
            self.poll_dial(dial, now);
        }
        self.flushing.retain(|stream| {
            let mut stream = lock(stream);
            stream.flush();
            stream.has_unsent_bytes()
        });
    }

    /// Checks that a link delivers what it sends, and updates its counters. Returns whether it needs a further check.
    fn check_link(&mut self, link: LinkId) -> bool {
        let managed = self.links.get_mut(&link).expect("links are never removed");
        let mut stream = lock(&managed.stream);
        let is_sending = stream.check_delivery();
        let counters = self.manager.counters();
        let mut busy_percent = 0;
        if let Some(path) = stream.socket().and_then(Socket::path_statistics).filter(|_| is_sending) {
            let busy_time = path.busy_time.saturating_sub(std::mem::replace(&mut managed.busy_time, path.busy_time));
            busy_percent = (100 * busy_time.as_micros() / CHECK_INTERVAL.as_micros()).min(100) as u64;
            counters.set_round_trip(link.peer, path.shortest_round_trip);
        }
        counters.set_link_busy_percent(link.peer, link.traffic as usize, busy_percent);
        is_sending
    }

    fn link_mut(&mut self, link: LinkId, tries_rdma: bool) -> &mut ManagedLink {
        let new_link = || ManagedLink {
            stream: self.manager.new_stream(link),
            tries_rdma,
            has_connected: false,
            is_dialing: false,
            busy_time: Duration::ZERO,
        };
        self.links.entry(link).or_insert_with(new_link)
    }

    fn serve_need(&mut self, link: LinkId, need: Need, tries_rdma: bool, now: Instant) {
        let managed = self.link_mut(link, tries_rdma);
        let is_wanted = match need {
            Need::FirstConnection => !managed.has_connected,
            Need::Reconnection => lock(&managed.stream).socket().is_none(),
            Need::Replacement => true,
            Need::Flushing => {
                let stream = managed.stream.clone();
                self.flushing.push(stream);
                return;
            }
            Need::DeliveryChecks => {
                self.sending.push(link);
                self.next_check_at.get_or_insert(now + CHECK_INTERVAL);
                return;
            }
        };
        if is_wanted && !managed.is_dialing {
            managed.is_dialing = true;
            self.queued_dials.push_back(link);
        }
    }

    fn start_dials(&mut self, address_table: &AddressTable, now: Instant) {
        while !self.queued_dials.is_empty()
            && self.has_room_for_dial(now)
            && let Some(link) = self.queued_dials.pop_front()
        {
            let kind = LinkKind { traffic: link.traffic, tries_rdma: self.links[&link].tries_rdma };
            let dialer = address_table.dialer(&self.manager, link.peer, kind.purpose());
            self.dials.push(Dial { link, dialer, started_at: now });
        }
    }

    /// Whether a link may still get a connection. After the rank's exit, only what it has sent is still to be delivered.
    fn is_wanted(&self, managed: &ManagedLink) -> bool {
        lock(&managed.stream).is_open() && (managed.has_connected || self.manager.exit_notice().is_none())
    }

    fn poll_dial(&mut self, mut dial: Dial, now: Instant) {
        let link = dial.link;
        let managed = &self.links[&link];
        let is_lower_rank = self.manager.rank < link.peer;
        if self.is_wanted(managed) {
            // A connection that is merely stuck stays in use until some listener answers, since it may yet recover.
            match dial.dialer.poll_to_resume(now, || lock(&managed.stream).propose_connection(is_lower_rank)) {
                Ok(None) => return self.dials.push(dial),
                Ok(Some(welcome)) => self.resume_after_dial(link, welcome),
                Err(_) if dial.dialer.is_exhausted() => {
                    self.fail_unless_connected(link, refused_dial_error(&self.manager, link.peer, &dial.dialer));
                }
                // A shortage may pass, and until then the timeouts of the call apply.
                Err(failure) if failure.kind() == ErrorKind::System && managed.has_connected => {
                    return self.dials.push(dial);
                }
                Err(failure) => self.fail_unless_connected(link, failure),
            }
        }
        self.links.get_mut(&link).expect("links are never removed").is_dialing = false;
    }

    /// Ends a link whose dial has failed. One whose connection is merely stuck goes on with that.
    fn fail_unless_connected(&self, link: LinkId, failure: Error) {
        let managed = &self.links[&link];
        let mut stream = lock(&managed.stream);
        if stream.socket().is_some() {
            return;
        }
        stream.fail(failure.clone());
        drop(stream);
        if managed.has_connected { self.manager.wake_rank() } else { self.manager.deliver(link, Err(failure)) }
    }

    /// Takes a connection that a peer has dialed for a link, and on which it has proved the keys.
    pub fn accept(&mut self, incoming: AuthenticatedConnection, now: Instant) {
        let hello = *incoming.hello();
        let kind = LinkKind::from_purpose(hello.purpose);
        let link = LinkId { peer: hello.rank, traffic: kind.traffic };
        let stream = self.link_mut(link, kind.tries_rdma).stream.clone();
        if !self.is_wanted(&self.links[&link]) {
            let failure = lock(&stream).failure().cloned();
            let failure = failure.map(|failure| ExitReason::Failed(failure).into_error(self.manager.rank));
            if let Some(reason) = self.manager.exit_notice().or(failure) {
                incoming.refuse(&reason);
            }
            return;
        }
        if !lock(&stream).would_accept(hello.resumption) {
            return;
        }
        self.cancel_dial(link, now);
        let received = lock(&stream).accept_connection(hello.resumption);
        let is_proxied = incoming.is_proxied();
        match incoming.welcome(LinkWelcome { received, is_proxied }.encode()) {
            Some(connection) => self.resume(link, connection.into_connection(), hello.resumption.received, is_proxied),
            None => self.manager.add_need(link, Need::Reconnection),
        }
    }

    fn cancel_dial(&mut self, link: LinkId, now: Instant) {
        if !std::mem::take(&mut self.links.get_mut(&link).expect("links are never removed").is_dialing) {
            return;
        }
        self.queued_dials.retain(|&queued| queued != link);
        // The peer may have used the connection already, and what this host has acknowledged must be salvaged.
        if let Some(index) = self.dials.iter().position(|dial| dial.link == link)
            && let Some(welcome) = self.dials.swap_remove(index).dialer.cancel(now)
        {
            self.resume_after_dial(link, welcome);
        }
    }

    fn resume_after_dial(&mut self, link: LinkId, welcome: Welcome) {
        self.manager.note_dialed_address(link.peer, &welcome);
        match LinkWelcome::decode(&welcome.payload) {
            Ok(LinkWelcome { received, is_proxied }) => {
                self.resume(link, welcome.connection.into_connection(), received, is_proxied);
            }
            Err(failure) => self.fail_unless_connected(link, failure),
        }
    }

    /// Gives the stream a connection, on which the peer has said that it has `peers_received` bytes.
    fn resume(&mut self, link: LinkId, connection: Connection, peers_received: u64, is_proxied: bool) {
        self.manager.note_address(link.peer, &connection.socket);
        let managed = self.links.get_mut(&link).expect("links are never removed");
        let stream = managed.stream.clone();
        managed.busy_time = Duration::ZERO;
        lock(&stream).resume(connection, peers_received, is_proxied);
        if std::mem::replace(&mut managed.has_connected, true) {
            log::info(format_args!("rank {} has a new connection to rank {}", self.manager.rank, link.peer));
            self.manager.counters().count_reconnect(link.peer);
            self.flushing.push(stream);
            self.manager.wake_rank();
        } else {
            self.hand_over(link, stream);
        }
    }

    /// Passes a stream that has its first connection to the RDMA set-up, or else to the rank.
    fn hand_over(&mut self, link: LinkId, stream: SharedStream) {
        match &self.rdma_offer {
            Some(offer) if self.links[&link].tries_rdma => {
                self.manager.begin_rdma_setup(link);
                let frames = FrameStream::new(stream);
                self.rdma_setups.push(RdmaSetup::begin(
                    self.manager.rank,
                    link.peer,
                    link.traffic,
                    offer.clone(),
                    frames,
                ));
            }
            _ => self.manager.deliver(link, Ok(ByteStream::over_tcp(stream))),
        }
    }
}
