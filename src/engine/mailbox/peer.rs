//! The protocol between two mailboxes.
//!
//! A small message goes at once (*eager*), against a budget that the receiver refills (*credit*). Any other is
//! announced (*offer*), and follows (*data*) once a receive has matched it (*accept*). So whatever is on a link can be
//! taken off it into bounded memory, and no message blocks another behind it. A small message that was offered
//! for lack of credit follows as soon as that has come (*late*), and any accept for it is then ignored.

use super::{Receive, Transfer};
use crate::engine::staging::PacketSlots;
use crate::error::{Result, error};
use crate::health::Reason;
use crate::sys::{View, ViewMut, heap};
use crate::transport::{Envelope, Link, Packet};
use crate::types::Message;
use std::collections::VecDeque;

const EAGER_LIMIT: usize = 64 << 10;
/// Credit is returned in batches of [`EAGER_LIMIT`], so a sender whose messages have all been received can always
/// afford the largest.
const BUDGET: usize = 2 * EAGER_LIMIT;

/// Data goes in packets that are still in cache when a link checksums them.
pub const DATA_PACKET: usize = 256 << 10;

/// The floor also bounds the number of unreceived messages.
fn cost(bytes: usize) -> usize {
    bytes.next_multiple_of(128).max(4 << 10)
}

/// A message that arrived before its receive.
struct Early {
    envelope: Envelope,
    /// Which of the peer's offers this is, if it is one.
    offer: u64,
    payload: Vec<u8>,
}

/// Where the payload of the packet that is arriving goes.
enum Arriving {
    Buffer(Envelope, ViewMut<'static>),
    Early(Early),
}

pub struct Peer {
    rank: usize,
    pub link: Box<dyn Link>,
    /// Sends that have not been turned into packets.
    pub sends: VecDeque<(u64, View<'static>)>,
    outbox: VecDeque<(Envelope, View<'static>)>,
    /// Numbered offers that await their accept, with their tags.
    offered: VecDeque<(u64, View<'static>, u64)>,
    /// Receives that await the data of these offers, which comes in the order of the accepts.
    accepted: VecDeque<(u64, ViewMut<'static>)>,
    arriving: Option<Arriving>,
    early: VecDeque<Early>,
    offers_made: u64,
    offers_seen: u64,
    credit: usize,
    credit_owed: usize,
    /// Whether it is in the mailbox's list of active peers.
    pub active: bool,
    /// The latest send or receive that involved the peer.
    pub latest: Option<Message>,
}

/// What all peers share.
pub struct Desk {
    rank: usize,
    /// Receives that no message has matched, oldest first.
    pub unmatched: VecDeque<Receive>,
    spare_payloads: Vec<Vec<u8>>,
    /// On a rank with a GPU, whose buffers the links must not touch.
    pub slots: Option<Box<PacketSlots>>,
}

impl Desk {
    pub fn new(rank: usize) -> Self {
        Self { rank, unmatched: VecDeque::new(), spare_payloads: Vec::new(), slots: None }
    }

    fn claim(&mut self, sender: usize, tag: u64) -> Option<Receive> {
        self.unmatched.remove(self.unmatched.iter().position(|receive| receive.matches(sender, tag))?)
    }

    fn expects(&self, sender: usize) -> bool {
        self.unmatched.iter().any(|receive| receive.from.is_none_or(|from| from == sender))
    }
}

impl Peer {
    pub fn new(rank: usize, link: Box<dyn Link>) -> Self {
        Self {
            rank,
            link,
            sends: VecDeque::new(),
            outbox: VecDeque::with_capacity(4),
            offered: VecDeque::with_capacity(4),
            accepted: VecDeque::with_capacity(4),
            arriving: None,
            early: VecDeque::new(),
            offers_made: 0,
            offers_seen: 0,
            credit: BUDGET,
            credit_owed: 0,
            active: false,
            latest: None,
        }
    }

    /// Whether a transfer that involves this peer is under way.
    pub fn is_busy(&self) -> bool {
        !(self.sends.is_empty() && self.outbox.is_empty() && self.offered.is_empty() && self.accepted.is_empty())
            || matches!(self.arriving, Some(Arriving::Buffer(..)))
    }

    /// Why the transfers wait for this peer, if they do. `named` is a receive from it that nothing has matched.
    pub fn reason(&self, named: Option<Message>) -> Option<Reason> {
        let offer = |&(_, buffer, tag): &(u64, View, u64)| Message {
            is_send: true,
            peer: Some(self.rank),
            bytes: buffer.len(),
            tag,
        };
        let leaving = self.outbox.front().map(|packet| packet.0.packet);
        let is_matched = leaving == Some(Packet::Data) || !self.accepted.is_empty();
        if is_matched || matches!(self.arriving, Some(Arriving::Buffer(..))) {
            return self.latest.map(Reason::Matched);
        }
        named
            .or(self.offered.front().map(offer))
            .map(Reason::Unmatched)
            .or(leaving.and(self.latest).map(Reason::Leaving))
    }

    pub fn needs_input(&self, desk: &Desk) -> bool {
        self.arriving.is_some()
            || !self.offered.is_empty()
            || !self.accepted.is_empty()
            || desk.expects(self.rank)
            || (!self.sends.is_empty() && self.credit < self.sends.iter().map(|send| cost(send.1.len())).sum())
    }

    pub fn advance(&mut self, desk: &mut Desk) -> Result<()> {
        // Sends first where credit allows, so that an exchange is not held up by a miss on the incoming lane.
        self.write(desk, false)?;
        // Bounded, so that one peer's stream of packets cannot keep the poll from returning.
        for _ in 0..256 {
            if !self.needs_input(desk) || !self.read(desk)? {
                break;
            }
        }
        self.write(desk, true)
    }

    fn write(&mut self, desk: &mut Desk, credit_is_current: bool) -> Result<()> {
        while let Some(&(tag, buffer)) = self.sends.front() {
            let bytes = buffer.len();
            if bytes <= EAGER_LIMIT && cost(bytes) <= self.credit {
                self.credit -= cost(bytes);
                self.outbox.push_back((Envelope { packet: Packet::Eager, tag, bytes }, buffer));
            } else if bytes > EAGER_LIMIT || credit_is_current {
                self.offered.push_back((self.offers_made, buffer, tag));
                self.offers_made += 1;
                self.outbox.push_back((Envelope { packet: Packet::Offer, tag, bytes }, View::EMPTY));
            } else {
                break;
            }
            self.sends.pop_front();
        }
        while let Some((envelope, rest)) = self.outbox.front_mut() {
            let payload = rest.clip(0, DATA_PACKET);
            if envelope.packet == Packet::Data {
                envelope.bytes = payload.len();
            }
            // A peer that has gone needs no answer. An offer of its that was small may have come late all the same.
            let is_answer = matches!(envelope.packet, Packet::Credit | Packet::Accept);
            let mut slots = desk.slots.as_mut().filter(|_| !payload.is_empty());
            let Some(in_reach) = slots.as_mut().map_or(Some(payload), |slots| slots.outgoing(self.rank, *rest)) else {
                break;
            };
            if !self.link.send(envelope, in_reach)? && (!is_answer || self.link.loss().is_none()) {
                slots
                    .filter(|_| envelope.packet != Packet::Data)
                    .map_or(Ok(()), |slots| slots.park(self.rank, payload))?;
                break;
            }
            slots.into_iter().for_each(|slots| slots.sent(self.rank, payload));
            *rest = rest.clip(payload.len(), usize::MAX);
            if rest.is_empty() {
                self.outbox.pop_front();
            }
        }
        Ok(())
    }

    /// Returns whether a whole packet was read.
    fn read(&mut self, desk: &mut Desk) -> Result<bool> {
        let mut arriving = match self.arriving.take() {
            Some(arriving) => arriving,
            None => match self.link.peek()? {
                Some(envelope) => self.open(envelope, desk)?,
                None => return Ok(false),
            },
        };
        let complete = match &mut arriving {
            Arriving::Buffer(_, buffer) => self.receive_into(*buffer, desk)?,
            Arriving::Early(early) => self.link.receive(ViewMut::of(&mut early.payload))?,
        };
        match arriving {
            _ if !complete => self.arriving = Some(arriving),
            Arriving::Buffer(Envelope { packet: Packet::Eager, bytes, .. }, _) => self.refund(bytes),
            Arriving::Buffer(..) => {}
            Arriving::Early(late) if late.envelope.packet == Packet::Late => self.complete_offer(late, desk)?,
            Arriving::Early(early) => match desk.claim(self.rank, early.envelope.tag) {
                Some(receive) => self.deliver(early, receive, desk)?,
                None => self.early.push_back(early),
            },
        }
        Ok(complete)
    }

    fn receive_into(&mut self, buffer: ViewMut<'static>, desk: &mut Desk) -> Result<bool> {
        let Some(slots) = desk.slots.as_mut().filter(|_| !buffer.is_empty()) else { return self.link.receive(buffer) };
        let complete = slots.incoming(self.rank, buffer).map_or(Ok(false), |slot| self.link.receive(slot))?;
        if complete {
            slots.received(self.rank, buffer);
        }
        Ok(complete)
    }

    /// Acts on an envelope, and decides where its payload goes.
    fn open(&mut self, envelope: Envelope, desk: &mut Desk) -> Result<Arriving> {
        let Envelope { packet, tag, bytes } = envelope;
        let stray = || error!(Remote, "rank {} sent {envelope:?}, which breaks the protocol", self.rank);
        let buffer = match packet {
            Packet::Eager | Packet::Late if bytes > EAGER_LIMIT => return Err(stray()),
            Packet::Eager | Packet::Late => {
                match (packet == Packet::Eager).then(|| desk.claim(self.rank, tag)).flatten() {
                    Some(receive) => {
                        self.latest = Some(Message { is_send: false, peer: Some(self.rank), bytes, tag });
                        receive.take(self.rank, desk.rank, bytes)?
                    }
                    None => {
                        let mut payload = desk.spare_payloads.pop().unwrap_or_default();
                        heap::make_room(&mut payload, bytes)?;
                        payload.resize(bytes, 0);
                        return Ok(Arriving::Early(Early { envelope, offer: tag, payload }));
                    }
                }
            }
            Packet::Offer => {
                self.offers_seen += 1;
                return Ok(Arriving::Early(Early { envelope, offer: self.offers_seen - 1, payload: Vec::new() }));
            }
            Packet::Accept if tag >= self.offers_made => return Err(stray()),
            Packet::Accept => {
                let index = self.offered.iter().position(|offer| offer.0 == tag);
                if let Some((_, buffer, _)) = index.and_then(|index| self.offered.remove(index)) {
                    self.outbox.push_back((Envelope { packet: Packet::Data, tag, bytes: buffer.len() }, buffer));
                }
                ViewMut::EMPTY
            }
            Packet::Data => {
                let fits = |(offer, rest): &(u64, ViewMut)| *offer == tag && rest.len().min(DATA_PACKET) == bytes;
                let (_, rest) = self.accepted.pop_front().filter(fits).ok_or_else(stray)?;
                if bytes < rest.len() {
                    self.accepted.push_front((tag, rest.clip(bytes, usize::MAX)));
                }
                rest.slice(0, bytes)
            }
            Packet::Credit => {
                self.credit = self.credit.saturating_add(bytes);
                self.offered.retain(|&(tag, buffer, _)| {
                    let is_affordable = buffer.len() <= EAGER_LIMIT && cost(buffer.len()) <= self.credit;
                    if is_affordable {
                        self.credit -= cost(buffer.len());
                        self.outbox.push_back((Envelope { packet: Packet::Late, tag, bytes: buffer.len() }, buffer));
                    }
                    !is_affordable
                });
                ViewMut::EMPTY
            }
        };
        Ok(Arriving::Buffer(envelope, buffer))
    }

    /// Gives a late payload to its offer, which is either still waiting for a receive or has found one.
    fn complete_offer(&mut self, late: Early, desk: &mut Desk) -> Result<()> {
        let is_its_offer = |it: &&mut Early| it.envelope.packet == Packet::Offer && it.offer == late.offer;
        if let Some(offer) =
            self.early.iter_mut().find(is_its_offer).filter(|it| it.envelope.bytes == late.payload.len())
        {
            (offer.envelope.packet, offer.payload) = (Packet::Eager, late.payload);
            return Ok(());
        }
        let index =
            self.accepted.iter().position(|(offer, buffer)| *offer == late.offer && buffer.len() == late.payload.len());
        let accepted = index.and_then(|index| self.accepted.remove(index));
        let (_, buffer) =
            accepted.ok_or_else(|| error!(Remote, "rank {} sent a message that it had not offered", self.rank))?;
        self.unstash(late.payload, buffer, desk);
        Ok(())
    }

    fn unstash(&mut self, payload: Vec<u8>, buffer: ViewMut<'static>, desk: &mut Desk) {
        self.refund(payload.len());
        if let Some(slots) = &mut desk.slots {
            return slots.deliver(buffer, payload);
        }
        buffer.copy_from(View::of(&payload));
        desk.spare_payloads.push(payload);
    }

    /// Matches a new receive with a message that came before it, if there is one.
    pub fn serve_from_early(&mut self, receive: Receive, desk: &mut Desk) -> Result<bool> {
        let index = self.early.iter().position(|early| early.envelope.tag == receive.tag);
        match index.and_then(|index| self.early.remove(index)) {
            Some(early) => self.deliver(early, receive, desk).map(|()| true),
            None => Ok(false),
        }
    }

    fn deliver(&mut self, early: Early, receive: Receive, desk: &mut Desk) -> Result<()> {
        self.latest = Some(Message { peer: Some(self.rank), ..Transfer::Receive(receive).message() });
        let buffer = receive.take(self.rank, desk.rank, early.envelope.bytes)?;
        if early.envelope.packet == Packet::Offer {
            self.accepted.push_back((early.offer, buffer));
            self.outbox.push_back((Envelope { packet: Packet::Accept, tag: early.offer, bytes: 0 }, View::EMPTY));
        } else {
            self.unstash(early.payload, buffer, desk);
        }
        Ok(())
    }

    fn refund(&mut self, bytes: usize) {
        self.credit_owed += cost(bytes);
        if self.credit_owed >= EAGER_LIMIT {
            let bytes = std::mem::take(&mut self.credit_owed);
            self.outbox.push_back((Envelope { packet: Packet::Credit, tag: 0, bytes }, View::EMPTY));
        }
    }
}
