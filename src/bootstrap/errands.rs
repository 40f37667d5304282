//! What the service thread does for a rank that has peers on the network: it dials them, and answers their calls.

use super::channel::Channel;
use super::dialer::Dialer;
use crate::error::{Error, Result, error};
use crate::sys::socket::{Address, PollSet};
use crate::transport::Traffic;
use crate::transport::shm::History;
use crate::transport::tcp::{Errand, Switchboard};
use crate::wire::Opcode;
use crate::wire::handshake::{Frame, Hello, Purpose, Transcript};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a peer whose addresses stay silent is dialed.
const DIAL_LIMIT: Duration = Duration::from_secs(30);
const HISTORY_LIMIT: usize = 4096;

/// How to reach a rank.
pub struct Contact {
    pub id: [u8; 16],
    pub addresses: Vec<Address>,
}

struct Trip {
    peer: usize,
    errand: Errand,
    dialer: Dialer,
    /// An inquiry's, while the answer is awaited.
    channel: Option<Channel>,
    deadline: Instant,
}

pub struct Errands {
    pub switchboard: Arc<Switchboard>,
    /// Empty until init is complete. The rank asks for nothing before that.
    pub contacts: Vec<Contact>,
    secret: [u8; 16],
    trips: Vec<Trip>,
}

impl Errands {
    pub fn new(switchboard: Arc<Switchboard>, secret: [u8; 16]) -> Self {
        Self { switchboard, contacts: Vec::new(), secret, trips: Vec::new() }
    }

    pub fn is_busy(&self) -> bool {
        !self.trips.is_empty()
    }

    pub fn watch(&self, set: &mut PollSet) {
        for trip in &self.trips {
            trip.dialer.watch(set);
            trip.channel.iter().for_each(|channel| channel.watch(set));
        }
    }

    pub fn poll(&mut self, now: Instant) {
        let ours = &*self.switchboard;
        for (peer, errand) in ours.take_errands() {
            let purpose = match errand {
                Errand::Connect(Traffic::Collectives) => Purpose::Collectives,
                Errand::Connect(Traffic::Transfers) => Purpose::Transfers,
                Errand::Inquire => Purpose::Inquiry,
            };
            let Contact { id, addresses } = &self.contacts[peer];
            let hello = Hello { id: *id, purpose, rank: ours.rank, ranks: ours.ranks, patience: 0 };
            let dialer = Dialer::new(addresses, hello, self.secret, false);
            self.trips.push(Trip { peer, errand, dialer, channel: None, deadline: now + DIAL_LIMIT });
        }
        self.trips.retain_mut(|trip| match trip.errand {
            Errand::Connect(traffic) if !ours.is_dialing(trip.peer, traffic) => false,
            Errand::Connect(traffic) => {
                let outcome = trip.dial(now).transpose();
                outcome.map(|it| ours.connected(trip.peer, traffic, it.map(|channel| channel.socket))).is_none()
            }
            Errand::Inquire => trip.inquire(now).transpose().map(|history| ours.answered(trip.peer, history)).is_none(),
        });
    }

    /// Answers a peer that has proved itself.
    pub fn answer(&self, transcript: &Transcript, mut channel: Channel) {
        let (ours, Hello { purpose, rank: peer, ranks, .. }) = (&self.switchboard, transcript.hello);
        let traffic = if purpose == Purpose::Transfers { Traffic::Transfers } else { Traffic::Collectives };
        if let Some(farewell) = ours.farewell() {
            channel.send(Frame::abort(&farewell).encode());
        } else if purpose == Purpose::Inquiry {
            channel.send(transcript.welcome().encode());
            channel.send(
                Frame::from_service(Opcode::Heartbeat, ours.board.own_seat().journal.history().encode()).encode(),
            );
        } else if ranks == ours.ranks && ours.wants_call_from(peer, traffic) {
            channel.send(transcript.welcome().encode());
            ours.connected(peer, traffic, Ok(channel.socket));
        }
    }
}

impl Trip {
    fn unreachable(&self, tried: impl std::fmt::Display) -> Error {
        let peer = self.peer;
        error!(
            Remote,
            "the process of rank {peer} has ended, or cannot be reached: {tried}; see its log, and check firewalls and GXCL_SOCKET_IFNAME"
        )
    }

    fn dial(&mut self, now: Instant) -> Result<Option<Channel>> {
        match self.dialer.poll(now, 0) {
            Err(_) if self.dialer.is_exhausted() => Err(self.unreachable(self.dialer.tried())),
            Ok(None) if now >= self.deadline => Err(self.unreachable(self.dialer.tried())),
            other => other,
        }
    }

    fn inquire(&mut self, now: Instant) -> Result<Option<History>> {
        if self.channel.is_none() {
            self.channel = self.dial(now)?;
        }
        match self.channel.as_mut().map(|channel| channel.receive(HISTORY_LIMIT)) {
            Some(Ok(Some(frame))) => Ok(Some(History::decode(&frame.payload))),
            Some(Err(cause)) => Err(self.unreachable(cause)),
            _ if now >= self.deadline => Err(self.unreachable("it does not answer")),
            _ => Ok(None),
        }
    }
}
