//! What the service thread does for a rank that has peers on the network: it dials them, and answers their calls.

use super::channel::Channel;
use super::dialer::Dialer;
use super::heartbeats::Heartbeats;
use super::roster::{Roster, has_ended};
use super::upgrade::{Offer, Outcome, Upgrade};
use crate::sys::clock;
use crate::sys::socket::{PollSet, Ready};
use crate::transport::Traffic;
use crate::transport::tcp::{Conduit, Switchboard};
use crate::wire::handshake::{Frame, Hello, Purpose, Transcript};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A link that is being opened. How long that may take is for the rank's clocks to say.
struct Trip {
    peer: usize,
    traffic: Traffic,
    upgrades: bool,
    dialer: Dialer,
}

/// For each traffic: without RDMA, and with.
const PURPOSES: [[Purpose; 2]; 2] =
    [[Purpose::Collectives, Purpose::RdmaCollectives], [Purpose::Transfers, Purpose::RdmaTransfers]];

pub struct Errands {
    pub switchboard: Arc<Switchboard>,
    /// Set when init is complete. The rank asks for nothing before that.
    pub roster: Option<Arc<Roster>>,
    trips: Vec<Trip>,
    heartbeats: Heartbeats,
    /// If the rank can use RDMA.
    offer: Option<Arc<Offer>>,
    #[expect(clippy::vec_box, reason = "each moves in and out of its poll")]
    upgrades: Vec<Box<Upgrade>>,
}

impl Errands {
    pub fn new(switchboard: Arc<Switchboard>, offer: Option<Arc<Offer>>) -> Self {
        Self {
            switchboard,
            roster: None,
            trips: Vec::new(),
            heartbeats: Heartbeats::default(),
            offer,
            upgrades: Vec::new(),
        }
    }

    /// Returns when to poll at the latest.
    pub fn watch(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        self.trips.iter().for_each(|trip| trip.dialer.watch(set));
        let upgrades = self.upgrades.iter().filter_map(|upgrade| upgrade.watch(set, now)).min();
        self.trips.iter().map(|trip| trip.dialer.due(now)).chain(upgrades).chain(self.heartbeats.watch(set, now)).min()
    }

    pub fn poll(&mut self, ready: &Ready, now: Instant) {
        let ours = &*self.switchboard;
        self.heartbeats.answer(ours, ready);
        for upgrade in std::mem::take(&mut self.upgrades) {
            let (peer, traffic) = (upgrade.peer, upgrade.traffic);
            // Connecting a queue pair can block for seconds, and heartbeats wait for this pass to end.
            let is_late = clock::now() > now + Duration::from_millis(100);
            match if is_late { Outcome::Pending(upgrade) } else { upgrade.poll(now) } {
                Outcome::Pending(upgrade) => self.upgrades.push(upgrade),
                Outcome::Over(outcome) => ours.connected(peer, traffic, outcome),
            }
        }
        let Some(roster) = self.roster.clone() else { return };
        self.heartbeats.ask(ours, &roster, ready, now);
        for (peer, traffic) in ours.take_orders() {
            let upgrades = self.offer.is_some() && roster.contacts[peer].has_rdma;
            let dialer = roster.dialer(ours, peer, PURPOSES[traffic as usize][usize::from(upgrades)]);
            self.trips.push(Trip { peer, traffic, upgrades, dialer });
        }
        for mut trip in std::mem::take(&mut self.trips) {
            let (ours, &Trip { peer, traffic, upgrades, .. }) = (&*self.switchboard, &trip);
            match ours.is_dialing(peer, traffic).then(|| trip.dialer.poll(now)) {
                None => {}
                Some(Ok(None)) => self.trips.push(trip),
                Some(Ok(Some(channel))) => self.adopt(peer, traffic, upgrades, channel),
                Some(Err(_)) if trip.dialer.is_exhausted() => {
                    ours.connected(peer, traffic, Err(has_ended(ours, peer, &trip.dialer)))
                }
                Some(Err(failure)) => ours.connected(peer, traffic, Err(failure)),
            }
        }
    }

    fn adopt(&mut self, peer: usize, traffic: Traffic, upgrades: bool, channel: Channel) {
        let ours = &self.switchboard;
        match self.offer.clone().filter(|_| upgrades) {
            None => ours.connected(peer, traffic, Ok(Conduit::new(channel.socket, None))),
            Some(offer) => {
                ours.upgrading(peer, traffic);
                self.upgrades.push(Upgrade::begin(ours.rank, peer, traffic, offer, channel));
            }
        }
    }

    /// Answers a peer that has proved itself.
    pub fn answer(&mut self, transcript: &Transcript, mut channel: Channel) {
        let (ours, Hello { purpose, rank: peer, ranks, .. }) = (&self.switchboard, transcript.hello);
        let traffic = if PURPOSES[1].contains(&purpose) { Traffic::Transfers } else { Traffic::Collectives };
        match ours.farewell() {
            _ if ranks != ours.ranks => {}
            _ if purpose == Purpose::Inquiry => {
                channel.send(transcript.welcome().encode());
                self.heartbeats.admit(peer, channel);
            }
            Some(farewell) => channel.send(Frame::abort(&farewell).encode()),
            None if ours.wants_call_from(peer, traffic) => {
                channel.send(transcript.welcome().encode());
                self.adopt(peer, traffic, purpose == PURPOSES[traffic as usize][1], channel);
            }
            None => {}
        }
    }
}
