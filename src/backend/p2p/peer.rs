//! The link to one peer, with the sends and receives that use it.

use super::context::Context;
use super::outbox::Outbox;
use super::posted::PostedReceives;
use super::protocol::{PACKETS_PER_POLL, violation};
use super::receiver::Receiver;
use super::sender::{Sender, WithoutCredit};
use crate::backend::queue::Queue;
use crate::error::Result;
use crate::health::WaitReason;
use crate::health::deadlock::LinkSnapshot;
use crate::sys::ViewMut;
use crate::transport::{Link, PacketKind};
use crate::types::Message;

pub struct Peer {
    rank: usize,
    pub link: Box<dyn Link>,
    pub sender: Sender,
    pub receiver: Receiver,
    pub outbox: Outbox,
    /// How many whole packets have come from the peer.
    packets_read: u64,
    /// Whether it is in the engine's list of peers to poll.
    pub is_active: bool,
    /// The latest send to the peer, for messages about a stall.
    pub latest_send: Option<Message>,
}

impl Peer {
    pub fn new(rank: usize, link: Box<dyn Link>) -> Self {
        Self {
            rank,
            link,
            sender: Sender::new(),
            receiver: Receiver::new(rank),
            outbox: Outbox::new(),
            packets_read: 0,
            is_active: false,
            latest_send: None,
        }
    }

    /// Whether a send to the peer, or a receive that has matched a message of the peer's, cannot finish without it.
    pub fn is_needed(&self) -> bool {
        self.sender.has_sends() || self.outbox.has_payloads() || self.receiver.awaits_data()
    }

    pub fn needs_polling(&self, posted: &PostedReceives) -> bool {
        self.is_needed() || !self.outbox.is_empty() || posted.expects(self.rank)
    }

    pub fn needs_input(&self, posted: &PostedReceives) -> bool {
        self.receiver.is_in_packet()
            || self.receiver.awaits_data()
            || self.sender.needs_input()
            || posted.expects(self.rank)
    }

    pub fn advance(&mut self, context: &mut Context) -> Result<()> {
        // Sending first spares an exchange of small messages a cache miss on the incoming link.
        self.write(WithoutCredit::Wait, context)?;
        for _ in 0..PACKETS_PER_POLL {
            if !self.needs_input(context.posted) || !self.read_packet(context)? {
                break;
            }
            self.packets_read += 1;
            // The first packet shows that the connection is there, so the kernel knows its round trip.
            if self.packets_read == 1 {
                self.receiver.open_window(&*self.link, &mut self.outbox);
            }
        }
        // Early data follows the reads, so that a large send to a peer that has gone fails.
        // A rank with staging sends none. Staging loads the next packets of a message ahead, and they would hold its
        // slots until the message is cleared.
        if context.staging.is_none() {
            self.sender.send_early_data(context.queue, &mut self.outbox);
        }
        self.write(WithoutCredit::Announce, context)
    }

    fn write(&mut self, without_credit: WithoutCredit, context: &mut Context) -> Result<()> {
        self.sender.start_sends(context.queue, &mut self.outbox, without_credit);
        self.outbox.flush(&mut *self.link, self.rank, context)
    }

    /// Returns whether a whole packet was read.
    fn read_packet(&mut self, context: &mut Context) -> Result<bool> {
        let Self { link, sender, receiver, outbox, .. } = self;
        if receiver.is_in_packet() {
            return receiver.continue_packet(&mut **link, outbox, context);
        }
        let Some(envelope) = link.peek_envelope()? else { return Ok(false) };
        if envelope.kind.has_payload() {
            receiver.begin_packet(envelope, context)?;
            return receiver.continue_packet(&mut **link, outbox, context);
        }
        if !link.receive(ViewMut::EMPTY)? {
            return Ok(false);
        }
        match envelope.kind {
            PacketKind::RequestToSend => receiver.on_request_to_send(envelope, outbox, context)?,
            PacketKind::ClearToSend if sender.has_announced(envelope.tag) => {
                sender.on_clear_to_send(envelope.tag, context.queue, outbox);
            }
            PacketKind::Credit => sender.on_credit(envelope.bytes, context.queue, outbox),
            PacketKind::WindowCredit => sender.on_window_credit(envelope.bytes),
            _ => return Err(violation(self.rank, envelope)),
        }
        Ok(true)
    }

    /// Describes this end of the link for the deadlock search.
    pub fn link_snapshot(&self, posted: &PostedReceives) -> LinkSnapshot {
        LinkSnapshot {
            peer: self.rank,
            packets_queued: self.outbox.packets_queued + self.sender.unsent_count() as u64,
            packets_read: self.packets_read,
            is_expecting: posted.expects(self.rank) || self.receiver.awaits_data(),
            has_unexpected_messages: self.receiver.has_unexpected_messages(),
        }
    }

    /// Why the sends and receives wait for this peer, if they do.
    pub fn reason_for_wait(&self, queue: &Queue, posted: &PostedReceives) -> Option<WaitReason> {
        if self.receiver.awaits_data() {
            return self.receiver.latest_match.map(WaitReason::Matched);
        }
        if self.outbox.is_sending_data() {
            return self.latest_send.map(WaitReason::Matched);
        }
        if let Some(receive) = posted.oldest_from(Some(self.rank)) {
            return Some(WaitReason::Unmatched(queue.receive(receive).message()));
        }
        if let Some(send) = self.sender.awaiting_receive() {
            return Some(WaitReason::Unmatched(queue.send(send).message()));
        }
        self.latest_send.filter(|_| self.outbox.has_payloads()).map(WaitReason::LinkFull)
    }
}
