//! The messages from one peer: matching them with receives, and putting their payloads in place.
#![allow(unsafe_code)]

use super::context::Context;
use super::outbox::Outbox;
use super::protocol::{DATA_PACKET_BYTES, EAGER_LIMIT, credit_for, violation};
use super::window::GrantedWindow;
use crate::backend::keyed_queues::KeyedQueues;
use crate::backend::queue::OperationId;
use crate::error::Result;
use crate::health::deadlock::{TransferSnapshot, TransferWait};
use crate::sys::{View, ViewMut};
use crate::transport::{Envelope, Link, PacketKind};
use crate::types::{FastMap, Message};
use slab::Slab;

/// An index into [`Receiver::messages`].
type MessageId = usize;

/// A message that could not go straight into a receive's buffer.
struct Incoming {
    bytes: usize,
    body: Body,
}

enum Body {
    /// The sender has announced the payload under this number, and may have sent its first packets early.
    Announced { number: u64, early_packets: Vec<Vec<u8>> },
    /// The sender has been told to send the payload, which goes to this receive.
    Cleared { receive: OperationId, bytes_received: usize },
    /// The payload is here. It came in a packet of this kind.
    Stored(Vec<u8>, PacketKind),
}

/// Where the payload of the packet that is arriving goes.
enum Destination {
    Buffer { receive: OperationId, offset: usize },
    Heap(Vec<u8>),
}

pub struct Receiver {
    peer: usize,
    messages: Slab<Incoming>,
    /// The messages that came before their receives, by tag.
    unexpected: KeyedQueues<u64, MessageId>,
    /// The announced messages whose payloads have yet to arrive, by the number of the announcement.
    announced: FastMap<u64, MessageId>,
    announcements_seen: u64,
    /// The matched receives that may not write their buffers yet.
    blocked: FastMap<OperationId, MessageId>,
    /// The count of messages that are [`Body::Cleared`].
    cleared_count: usize,
    /// The packet that has partly arrived.
    arriving: Option<(Envelope, Destination)>,
    credit_owed: usize,
    window: GrantedWindow,
    /// The latest receive that has matched, for messages about a stall.
    pub latest_match: Option<Message>,
}

impl Receiver {
    pub fn new(peer: usize) -> Self {
        Self {
            peer,
            messages: Slab::with_capacity(4),
            unexpected: KeyedQueues::default(),
            announced: FastMap::with_capacity_and_hasher(4, Default::default()),
            announcements_seen: 0,
            blocked: FastMap::default(),
            cleared_count: 0,
            arriving: None,
            credit_owed: 0,
            window: GrantedWindow::default(),
            latest_match: None,
        }
    }

    /// Whether a matched receive waits for its payload.
    pub fn awaits_data(&self) -> bool {
        self.cleared_count > 0 || matches!(self.arriving, Some((_, Destination::Buffer { .. })))
    }

    pub fn is_in_packet(&self) -> bool {
        self.arriving.is_some()
    }

    pub fn has_unexpected_messages(&self) -> bool {
        !self.unexpected.is_empty()
    }

    /// Describes the matched receives for the deadlock search.
    pub fn describe_receives(&self, transfers: &mut FastMap<OperationId, TransferSnapshot>) {
        let snapshot = |announcement, awaits| TransferSnapshot { peer: self.peer, announcement, awaits };
        for (&receive, &message) in &self.blocked {
            let announcement = match self.messages[message].body {
                Body::Announced { number, .. } => Some(number),
                _ => None,
            };
            transfers.insert(receive, snapshot(announcement, TransferWait::ReceiveRelease));
        }
        for (&number, &message) in &self.announced {
            if let Body::Cleared { receive, .. } = self.messages[message].body {
                transfers.insert(receive, snapshot(Some(number), TransferWait::Payload));
            }
        }
    }

    /// Matches a new receive with an unexpected message. Returns false if there is none with its tag.
    pub fn match_unexpected(
        &mut self,
        receive: OperationId,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<bool> {
        let Some(message) = self.unexpected.pop(context.queue.receive(receive).tag) else { return Ok(false) };
        self.on_match(message, receive, outbox, context)?;
        Ok(true)
    }

    /// Lets a blocked receive write its buffer. Returns false if it has matched no message of this peer.
    pub fn release(&mut self, receive: OperationId, outbox: &mut Outbox, context: &mut Context) -> bool {
        let Some(message) = self.blocked.remove(&receive) else { return false };
        self.fetch_payload(message, receive, outbox, context);
        true
    }

    /// Grants the peer a window, if the link is long enough to need one.
    #[cold]
    pub fn open_window(&mut self, link: &dyn Link, outbox: &mut Outbox) {
        if let Some(bytes) = self.window.open(link) {
            outbox.push_control(Envelope { kind: PacketKind::WindowCredit, tag: 0, bytes });
        }
    }

    /// Decides where the payload of a packet goes.
    pub fn begin_packet(&mut self, envelope: Envelope, context: &mut Context) -> Result<()> {
        let destination = match envelope.kind {
            PacketKind::Data | PacketKind::EarlyData => self.destination_of_data(envelope, context)?,
            _ if envelope.bytes > EAGER_LIMIT => return Err(violation(self.peer, envelope)),
            PacketKind::Eager | PacketKind::WindowEager => match context.posted.find(self.peer, envelope.tag) {
                Some(found) if !context.queue.is_blocked(found.operation) => {
                    context.posted.remove(found);
                    self.check_match(found.operation, envelope.bytes, context)?;
                    Destination::Buffer { receive: found.operation, offset: 0 }
                }
                _ => heap_destination(envelope.bytes, context)?,
            },
            _ => heap_destination(envelope.bytes, context)?,
        };
        self.arriving = Some((envelope, destination));
        Ok(())
    }

    fn destination_of_data(&self, envelope: Envelope, context: &mut Context) -> Result<Destination> {
        let Some(&message) = self.announced.get(&envelope.tag) else { return Err(violation(self.peer, envelope)) };
        let Incoming { bytes, body } = &self.messages[message];
        let fits_at = |offset: usize| offset <= *bytes && envelope.bytes == DATA_PACKET_BYTES.min(bytes - offset);
        match *body {
            Body::Cleared { receive, bytes_received } if fits_at(bytes_received) => {
                Ok(Destination::Buffer { receive, offset: bytes_received })
            }
            Body::Announced { ref early_packets, .. }
                if envelope.kind == PacketKind::EarlyData && fits_at(early_packets.len() * DATA_PACKET_BYTES) =>
            {
                heap_destination(envelope.bytes, context)
            }
            _ => Err(violation(self.peer, envelope)),
        }
    }

    /// Reads what has come of the arriving packet. Returns whether that was all of it.
    pub fn continue_packet(&mut self, link: &mut dyn Link, outbox: &mut Outbox, context: &mut Context) -> Result<bool> {
        let Some((envelope, mut destination)) = self.arriving.take() else { return Ok(true) };
        let is_complete = match &mut destination {
            Destination::Heap(payload) => link.receive(ViewMut::of(payload))?,
            Destination::Buffer { receive, offset } => {
                let queue = context.queue;
                let target = queue.receive(*receive).buffer.view_mut().slice(*offset, envelope.bytes);
                self.receive_into(target, link, context)?
            }
        };
        if !is_complete {
            self.arriving = Some((envelope, destination));
            return Ok(false);
        }
        match (envelope.kind, destination) {
            (PacketKind::EarlyData, Destination::Heap(packet)) => {
                self.on_early_packet(envelope.tag, packet, outbox, context)
            }
            (PacketKind::Data | PacketKind::EarlyData, _) => {
                self.refund(envelope.kind, envelope.bytes, outbox);
                self.count_data(envelope.tag, envelope.bytes, context);
            }
            (_, Destination::Buffer { receive, .. }) => {
                self.refund(envelope.kind, envelope.bytes, outbox);
                self.finish(receive, context);
            }
            (PacketKind::Eager | PacketKind::WindowEager, Destination::Heap(payload)) => {
                let body = Body::Stored(payload, envelope.kind);
                let message = self.messages.insert(Incoming { bytes: envelope.bytes, body });
                self.match_or_keep(message, envelope.tag, outbox, context)?;
            }
            (_, Destination::Heap(payload)) => self.on_deferred_eager(envelope, payload, outbox, context)?,
        }
        Ok(true)
    }

    fn receive_into(&self, target: ViewMut, link: &mut dyn Link, context: &mut Context) -> Result<bool> {
        let staging = match &mut context.staging {
            Some(staging) if !target.is_empty() => staging,
            _ => return link.receive(target),
        };
        let Some(slot) = staging.incoming(self.peer, target) else { return Ok(false) };
        let is_complete = link.receive(slot)?;
        if is_complete {
            // SAFETY: a launch keeps its buffers until the copies that it has started are done.
            unsafe { staging.received(self.peer, target) };
        }
        Ok(is_complete)
    }

    pub fn on_request_to_send(&mut self, envelope: Envelope, outbox: &mut Outbox, context: &mut Context) -> Result<()> {
        let number = self.announcements_seen;
        self.announcements_seen += 1;
        let body = Body::Announced { number, early_packets: Vec::new() };
        let message = self.messages.insert(Incoming { bytes: envelope.bytes, body });
        self.announced.insert(number, message);
        self.match_or_keep(message, envelope.tag, outbox, context)
    }

    /// Keeps an early packet that has gone to the heap, or delivers it if its message has been cleared in the meantime.
    fn on_early_packet(&mut self, number: u64, packet: Vec<u8>, outbox: &mut Outbox, context: &mut Context) {
        match &mut self.messages[self.announced[&number]].body {
            Body::Announced { early_packets, .. } => early_packets.push(packet),
            &mut Body::Cleared { receive, bytes_received } => {
                let bytes = packet.len();
                deliver(packet, receive, bytes_received, context);
                self.refund(PacketKind::EarlyData, bytes, outbox);
                self.count_data(number, bytes, context);
            }
            Body::Stored(..) => unreachable!("a stored message is no longer announced"),
        }
    }

    /// Notes that the next packet of a cleared message is in its receive's buffer.
    fn count_data(&mut self, number: u64, packet_bytes: usize, context: &mut Context) {
        let message = self.announced[&number];
        let Incoming { bytes, body: Body::Cleared { receive, bytes_received } } = &mut self.messages[message] else {
            unreachable!("the packet was checked when it began");
        };
        *bytes_received += packet_bytes;
        if bytes_received == bytes {
            let receive = *receive;
            self.messages.remove(message);
            self.announced.remove(&number);
            self.cleared_count -= 1;
            self.finish(receive, context);
        }
    }

    /// The message may be unexpected still, or have matched a receive since it was announced.
    fn on_deferred_eager(
        &mut self,
        envelope: Envelope,
        payload: Vec<u8>,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()> {
        let message = self.announced.remove(&envelope.tag).filter(|&it| self.messages[it].bytes == payload.len());
        let message = message.ok_or_else(|| violation(self.peer, envelope))?;
        let body_before = std::mem::replace(&mut self.messages[message].body, Body::Stored(payload, envelope.kind));
        if let Body::Cleared { receive, .. } = body_before {
            self.cleared_count -= 1;
            self.fetch_payload(message, receive, outbox, context);
        }
        Ok(())
    }

    fn match_or_keep(
        &mut self,
        message: MessageId,
        tag: u64,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()> {
        let Some(found) = context.posted.find(self.peer, tag) else {
            self.unexpected.push(tag, message);
            return Ok(());
        };
        context.posted.remove(found);
        self.on_match(message, found.operation, outbox, context)
    }

    fn check_match(&mut self, receive: OperationId, bytes: usize, context: &Context) -> Result<()> {
        let call = context.queue.receive(receive);
        self.latest_match = Some(Message { peer: Some(self.peer), ..call.message() });
        call.check_length(self.peer, context.rank, bytes)
    }

    fn on_match(
        &mut self,
        message: MessageId,
        receive: OperationId,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()> {
        self.check_match(receive, self.messages[message].bytes, context)?;
        if context.queue.is_blocked(receive) {
            self.blocked.insert(receive, message);
        } else {
            self.fetch_payload(message, receive, outbox, context);
        }
        Ok(())
    }

    /// Copies a matched message to its receive, or asks the sender for it.
    fn fetch_payload(&mut self, message: MessageId, receive: OperationId, outbox: &mut Outbox, context: &mut Context) {
        match std::mem::replace(&mut self.messages[message].body, Body::Cleared { receive, bytes_received: 0 }) {
            Body::Announced { number, early_packets } => {
                self.cleared_count += 1;
                outbox.push_control(Envelope { kind: PacketKind::ClearToSend, tag: number, bytes: 0 });
                for packet in early_packets {
                    self.on_early_packet(number, packet, outbox, context);
                }
            }
            Body::Stored(payload, kind) => {
                self.messages.remove(message);
                self.refund(kind, payload.len(), outbox);
                deliver(payload, receive, 0, context);
                self.finish(receive, context);
            }
            Body::Cleared { .. } => unreachable!("a message is fetched once"),
        }
    }

    fn finish(&self, receive: OperationId, context: &mut Context) {
        context.queue.set_sender(receive, self.peer);
        context.finished.push(receive);
    }

    /// Returns the credit that a packet of this kind has taken, once it has reached its receive.
    fn refund(&mut self, kind: PacketKind, bytes: usize, outbox: &mut Outbox) {
        match kind {
            PacketKind::Eager | PacketKind::DeferredEager => {
                self.credit_owed += credit_for(bytes);
                if self.credit_owed >= EAGER_LIMIT {
                    outbox.push_control(Envelope { kind: PacketKind::Credit, tag: 0, bytes: self.credit_owed });
                    self.credit_owed = 0;
                }
            }
            PacketKind::WindowEager | PacketKind::EarlyData => {
                if let Some(credit) = self.window.refund(bytes) {
                    outbox.push_control(Envelope { kind: PacketKind::WindowCredit, tag: 0, bytes: credit });
                }
            }
            _ => {}
        }
    }
}

/// Copies a payload that has waited on the heap to `offset` in the buffer of a receive.
fn deliver(payload: Vec<u8>, receive: OperationId, offset: usize, context: &mut Context) {
    let target = context.queue.receive(receive).buffer.view_mut().slice(offset, payload.len());
    match &mut context.staging {
        // SAFETY: a launch keeps its buffers until the copies that it has started are done.
        Some(staging) => unsafe { staging.deliver(target, payload) },
        None => {
            target.copy_from(View::of(&payload));
            context.spare_payloads.give_back(payload);
        }
    }
}

fn heap_destination(bytes: usize, context: &mut Context) -> Result<Destination> {
    context.spare_payloads.take(bytes).map(Destination::Heap)
}
