//! What the service thread does for a rank that has peers on the network: it dials them, and answers their calls.

use super::channel::Channel;
use super::dialer::Dialer;
use super::heartbeats::Heartbeats;
use super::roster::{Roster, has_ended};
use crate::sys::socket::{PollSet, Ready};
use crate::transport::Traffic;
use crate::transport::tcp::Switchboard;
use crate::wire::handshake::{Frame, Hello, Purpose, Transcript};
use std::sync::Arc;
use std::time::Instant;

/// A link that is being opened. How long that may take is for the rank's clocks to say.
struct Trip {
    peer: usize,
    traffic: Traffic,
    dialer: Dialer,
}

pub struct Errands {
    pub switchboard: Arc<Switchboard>,
    /// Set when init is complete. The rank asks for nothing before that.
    pub roster: Option<Arc<Roster>>,
    trips: Vec<Trip>,
    heartbeats: Heartbeats,
}

impl Errands {
    pub fn new(switchboard: Arc<Switchboard>) -> Self {
        Self { switchboard, roster: None, trips: Vec::new(), heartbeats: Heartbeats::default() }
    }

    /// Returns when to poll at the latest.
    pub fn watch(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        self.trips.iter().for_each(|trip| trip.dialer.watch(set));
        self.trips.iter().map(|trip| trip.dialer.due(now)).chain(self.heartbeats.watch(set, now)).min()
    }

    pub fn poll(&mut self, ready: &Ready, now: Instant) {
        let ours = &*self.switchboard;
        self.heartbeats.answer(ours, ready);
        let Some(roster) = &self.roster else { return };
        self.heartbeats.ask(ours, roster, ready, now);
        for (peer, traffic) in ours.take_orders() {
            let purpose = if traffic == Traffic::Transfers { Purpose::Transfers } else { Purpose::Collectives };
            self.trips.push(Trip { peer, traffic, dialer: roster.dialer(ours, peer, purpose) });
        }
        self.trips.retain_mut(|&mut Trip { peer, traffic, ref mut dialer }| {
            let outcome = match ours.is_dialing(peer, traffic).then(|| dialer.poll(now)) {
                None => return false,
                Some(Ok(None)) => return true,
                Some(Ok(Some(channel))) => Ok(channel.socket),
                Some(Err(_)) if dialer.is_exhausted() => Err(has_ended(ours, peer, dialer)),
                Some(Err(failure)) => Err(failure),
            };
            ours.connected(peer, traffic, outcome);
            false
        });
    }

    /// Answers a peer that has proved itself.
    pub fn answer(&mut self, transcript: &Transcript, mut channel: Channel) {
        let (ours, Hello { purpose, rank: peer, ranks, .. }) = (&self.switchboard, transcript.hello);
        let traffic = if purpose == Purpose::Transfers { Traffic::Transfers } else { Traffic::Collectives };
        match ours.farewell() {
            _ if ranks != ours.ranks => {}
            _ if purpose == Purpose::Inquiry => {
                channel.send(transcript.welcome().encode());
                self.heartbeats.admit(peer, channel);
            }
            Some(farewell) => channel.send(Frame::abort(&farewell).encode()),
            None if ours.wants_call_from(peer, traffic) => {
                channel.send(transcript.welcome().encode());
                ours.connected(peer, traffic, Ok(channel.socket));
            }
            None => {}
        }
    }
}
