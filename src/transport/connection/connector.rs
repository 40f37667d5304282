//! The service thread's half of a rank's connection manager: it dials the peers that the rank asks for, accepts the
//! peers that dial it, and sets up RDMA on those connections.

use super::address_table::{AddressTable, refused_dial_error};
use super::dialer::Dialer;
use super::frame_socket::FrameSocket;
use super::manager::{ConnectionManager, LinkId};
use super::rdma_setup::{RdmaOffer, RdmaSetup};
use crate::sys::clock;
use crate::sys::socket::PollSet;
use crate::transport::Traffic;
use crate::transport::byte_stream::ByteStream;
use crate::wire::handshake::{Frame, Purpose, Transcript};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Connecting a queue pair can block for seconds, and heartbeats wait meanwhile. So when a pass over the RDMA set-ups
/// has taken this long, it leaves the rest to the next pass.
const RDMA_PASS_LIMIT: Duration = Duration::from_millis(100);

/// Each poll visits every dial, so dialing all peers at once would cost the square of their number. Taking turns also
/// spares most pairs of ranks a second dial in the other direction.
const MAX_CONCURRENT_DIALS: usize = 32;
/// A dial that takes longer than this no longer counts against [`MAX_CONCURRENT_DIALS`], so that peers which cannot be
/// reached do not hold up the others.
const SLOW_DIAL: Duration = Duration::from_secs(1);

/// Which link a connection is for.
#[derive(Clone, Copy)]
struct LinkKind {
    traffic: Traffic,
    tries_rdma: bool,
}

impl LinkKind {
    /// How the dialing end names this kind in the handshake.
    fn purpose(self) -> Purpose {
        match (self.traffic, self.tries_rdma) {
            (Traffic::Collectives, false) => Purpose::Collectives,
            (Traffic::Collectives, true) => Purpose::RdmaCollectives,
            (Traffic::PointToPoint, false) => Purpose::PointToPoint,
            (Traffic::PointToPoint, true) => Purpose::RdmaPointToPoint,
        }
    }

    fn from_purpose(purpose: Purpose) -> Self {
        let traffic = match purpose {
            Purpose::PointToPoint | Purpose::RdmaPointToPoint => Traffic::PointToPoint,
            _ => Traffic::Collectives,
        };
        Self { traffic, tries_rdma: matches!(purpose, Purpose::RdmaCollectives | Purpose::RdmaPointToPoint) }
    }
}

/// A connection that is being dialed. It has no timeout of its own: those of the call that waits for it apply.
struct Dial {
    peer: usize,
    kind: LinkKind,
    dialer: Dialer,
    started_at: Instant,
}

pub struct Connector {
    manager: Arc<ConnectionManager>,
    dials: Vec<Dial>,
    /// The dials that wait for their turn.
    queued_dials: VecDeque<LinkId>,
    /// It is `None` if this rank cannot use RDMA.
    rdma_offer: Option<Arc<RdmaOffer>>,
    rdma_setups: Vec<RdmaSetup>,
}

impl Connector {
    pub fn new(manager: Arc<ConnectionManager>, rdma_offer: Option<RdmaOffer>) -> Self {
        Self {
            manager,
            dials: Vec::new(),
            queued_dials: VecDeque::new(),
            rdma_offer: rdma_offer.map(Arc::new),
            rdma_setups: Vec::new(),
        }
    }

    /// Adds what to sleep on, and returns when to poll at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        for dial in &self.dials {
            dial.dialer.add_to_poll_set(set);
        }
        let rdma_due = self.rdma_setups.iter().filter_map(|setup| setup.add_to_poll_set(set, now)).min();
        let queue_due = (!self.queued_dials.is_empty() && self.has_room_for_dial(now)).then_some(now);
        self.dials.iter().map(|dial| dial.dialer.next_poll_time(now)).chain(rdma_due).chain(queue_due).min()
    }

    fn has_room_for_dial(&self, now: Instant) -> bool {
        self.dials.iter().filter(|dial| now < dial.started_at + SLOW_DIAL).count() < MAX_CONCURRENT_DIALS
    }

    pub fn poll_rdma_setups(&mut self, now: Instant) {
        for mut setup in std::mem::take(&mut self.rdma_setups) {
            if clock::now() > now + RDMA_PASS_LIMIT {
                self.rdma_setups.push(setup);
                continue;
            }
            match setup.poll() {
                None => self.rdma_setups.push(setup),
                Some(outcome) => self.manager.deliver(setup.peer, setup.traffic, setup.into_byte_stream(outcome)),
            }
        }
    }

    /// Starts the dials that the rank has asked for, and advances all of them.
    pub fn poll_dials(&mut self, address_table: &AddressTable, now: Instant) {
        self.queued_dials.extend(self.manager.take_wanted_dials());
        while self.has_room_for_dial(now)
            && let Some(LinkId { peer, traffic }) = self.queued_dials.pop_front()
        {
            let tries_rdma = self.rdma_offer.is_some() && address_table.contacts[peer].has_rdma;
            let kind = LinkKind { traffic, tries_rdma };
            let dialer = address_table.dialer(&self.manager, peer, kind.purpose());
            self.dials.push(Dial { peer, kind, dialer, started_at: now });
        }
        for mut dial in std::mem::take(&mut self.dials) {
            let Dial { peer, kind, .. } = dial;
            // The peer's own dial may have won, or the rank may have exited.
            if !self.manager.is_dialing(peer, kind.traffic) {
                continue;
            }
            match dial.dialer.poll(now) {
                Ok(None) => self.dials.push(dial),
                Ok(Some(connection)) => self.adopt(peer, kind, connection),
                Err(_) if dial.dialer.is_exhausted() => {
                    let exit_error = refused_dial_error(&self.manager, peer, &dial.dialer);
                    self.manager.deliver(peer, kind.traffic, Err(exit_error));
                }
                Err(failure) => self.manager.deliver(peer, kind.traffic, Err(failure)),
            }
        }
    }

    /// Takes a connection that a peer has dialed for a link, and on which it has proved the secret.
    pub fn accept(&mut self, transcript: &Transcript, mut connection: FrameSocket) {
        let peer = transcript.hello.rank;
        let kind = LinkKind::from_purpose(transcript.hello.purpose);
        let link = LinkId { peer, traffic: kind.traffic };
        let is_own_dial_queued = self.manager.is_dialing(peer, kind.traffic) && self.queued_dials.contains(&link);
        if let Some(exit_notice) = self.manager.exit_notice() {
            connection.send(Frame::abort(&exit_notice).encode());
        } else if is_own_dial_queued || self.manager.accepts_dial_from(peer, kind.traffic) {
            connection.send(transcript.welcome().encode());
            self.adopt(peer, kind, connection);
        }
    }

    /// Hands a finished connection to the rank, or first sets up RDMA over it.
    fn adopt(&mut self, peer: usize, kind: LinkKind, connection: FrameSocket) {
        match &self.rdma_offer {
            Some(offer) if kind.tries_rdma => {
                self.manager.begin_rdma_setup(peer, kind.traffic);
                let setup = RdmaSetup::begin(self.manager.rank, peer, kind.traffic, offer.clone(), connection);
                self.rdma_setups.push(setup);
            }
            _ => self.manager.deliver(peer, kind.traffic, Ok(ByteStream::over_tcp(connection.socket))),
        }
    }
}
