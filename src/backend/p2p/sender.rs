//! The sends to one peer: which go eagerly, and which wait for their receives.

use super::outbox::Outbox;
use super::protocol::{DATA_PACKET_BYTES, EAGER_LIMIT, INITIAL_CREDIT, credit_for};
use super::window::window_credit_for;
use crate::backend::queue::{OperationId, Queue};
use crate::health::deadlock::{TransferSnapshot, TransferWait};
use crate::transport::{Envelope, PacketKind};
use crate::types::FastMap;
use std::collections::VecDeque;

/// The number of a request to send.
type Announcement = u64;

pub struct Sender {
    /// The sends that have been neither sent nor announced, in order.
    unsent: VecDeque<OperationId>,
    /// The announced sends that no receive has cleared.
    uncleared: FastMap<Announcement, OperationId>,
    /// All announcements below this have been cleared or sent.
    oldest_uncleared: Announcement,
    next_announcement: Announcement,
    /// The small announced sends, which leave when there is credit. Some may have been cleared since.
    awaiting_credit: VecDeque<Announcement>,
    /// The announced sends that may not read their buffers yet.
    blocked: FastMap<OperationId, Announcement>,
    /// How many of those are among the uncleared ones.
    blocked_and_uncleared: usize,
    credit: usize,
    /// What is left of the window. It is `None` unless the receiver has granted one.
    window_credit: Option<usize>,
    /// The announced sends, whose packets leave early as far as the window allows. Some may have been cleared since.
    awaiting_window: VecDeque<Announcement>,
    /// How much of the first of those has left early.
    early_bytes: usize,
}

/// What to do with a small send for which there is no credit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WithoutCredit {
    /// More credit may be waiting on the link.
    Wait,
    Announce,
}

impl Sender {
    pub fn new() -> Self {
        Self {
            unsent: VecDeque::new(),
            uncleared: FastMap::with_capacity_and_hasher(4, Default::default()),
            oldest_uncleared: 0,
            next_announcement: 0,
            awaiting_credit: VecDeque::with_capacity(4),
            blocked: FastMap::default(),
            blocked_and_uncleared: 0,
            credit: INITIAL_CREDIT,
            window_credit: None,
            awaiting_window: VecDeque::with_capacity(4),
            early_bytes: 0,
        }
    }

    pub fn post(&mut self, send: OperationId) {
        self.unsent.push_back(send);
    }

    pub fn has_sends(&self) -> bool {
        self.needs_input() || !self.blocked.is_empty()
    }

    /// Whether a send waits for credit or for its receive.
    pub fn needs_input(&self) -> bool {
        !self.unsent.is_empty() || !self.uncleared.is_empty()
    }

    /// The oldest uncleared send, if any send waits only for its receive.
    pub fn awaiting_receive(&self) -> Option<OperationId> {
        let oldest = self.uncleared.get(&self.oldest_uncleared).copied();
        oldest.filter(|_| self.uncleared.len() > self.blocked_and_uncleared)
    }

    pub fn unsent_count(&self) -> usize {
        self.unsent.len()
    }

    /// Describes the announced sends to `peer` for the deadlock search.
    pub fn describe_sends(&self, peer: usize, queue: &Queue, transfers: &mut FastMap<OperationId, TransferSnapshot>) {
        let snapshot = |announcement, awaits| TransferSnapshot { peer, announcement: Some(announcement), awaits };
        for (&send, &announcement) in &self.blocked {
            transfers.insert(send, snapshot(announcement, TransferWait::SendRelease));
        }
        for (&announcement, &send) in &self.uncleared {
            if queue.send(send).buffer.len() > EAGER_LIMIT {
                transfers.insert(send, snapshot(announcement, TransferWait::ClearToSend));
            } else if !self.blocked.contains_key(&send) {
                transfers.insert(send, snapshot(announcement, TransferWait::Credit));
            }
        }
    }

    /// Turns the posted sends into packets.
    pub fn start_sends(&mut self, queue: &Queue, outbox: &mut Outbox, without_credit: WithoutCredit) {
        while let Some(&send) = self.unsent.front() {
            let call = queue.send(send);
            let bytes = call.buffer.len();
            let is_blocked = queue.is_blocked(send);
            let may_be_eager = bytes <= EAGER_LIMIT && !is_blocked;
            if may_be_eager && self.try_spend_window(bytes) {
                outbox.push_payload(Envelope { kind: PacketKind::WindowEager, tag: call.tag, bytes }, send);
            } else if may_be_eager && credit_for(bytes) <= self.credit {
                self.credit -= credit_for(bytes);
                outbox.push_payload(Envelope { kind: PacketKind::Eager, tag: call.tag, bytes }, send);
            } else if may_be_eager && without_credit == WithoutCredit::Wait {
                return;
            } else {
                self.note_announcement(send, bytes, is_blocked);
                outbox.push_control(Envelope { kind: PacketKind::RequestToSend, tag: call.tag, bytes });
            }
            self.unsent.pop_front();
        }
    }

    fn note_announcement(&mut self, send: OperationId, bytes: usize, is_blocked: bool) {
        // Without this the lists would grow for as long as no credit comes.
        for list in [&mut self.awaiting_credit, &mut self.awaiting_window] {
            if list.len() > 2 * self.uncleared.len() {
                list.retain(|announcement| self.uncleared.contains_key(announcement));
            }
        }
        let announcement = self.next_announcement;
        self.next_announcement += 1;
        self.uncleared.insert(announcement, send);
        if is_blocked {
            self.blocked.insert(send, announcement);
            self.blocked_and_uncleared += 1;
            return;
        }
        self.awaiting_window.push_back(announcement);
        if bytes <= EAGER_LIMIT {
            self.awaiting_credit.push_back(announcement);
        }
    }

    /// Sends the packets of announced messages that the window covers.
    pub fn send_early_data(&mut self, queue: &Queue, outbox: &mut Outbox) {
        if self.window_credit.is_none() {
            return;
        }
        while let Some(&announcement) = self.awaiting_window.front() {
            let Some(&send) = self.uncleared.get(&announcement) else {
                self.awaiting_window.pop_front();
                continue;
            };
            let bytes = queue.send(send).buffer.len();
            let packet = self.early_bytes..bytes.min(self.early_bytes + DATA_PACKET_BYTES);
            if !self.try_spend_window(packet.len()) {
                return;
            }
            self.early_bytes = packet.end;
            outbox.push_part(Envelope { kind: PacketKind::EarlyData, tag: announcement, bytes }, send, packet);
            if self.early_bytes == bytes {
                self.take_uncleared(announcement);
                self.early_bytes = 0;
            }
        }
    }

    /// Pays for a packet with the window's credit, and returns whether there was enough.
    fn try_spend_window(&mut self, packet_bytes: usize) -> bool {
        let Some(rest) = self.window_credit.and_then(|credit| credit.checked_sub(window_credit_for(packet_bytes)))
        else {
            return false;
        };
        self.window_credit = Some(rest);
        true
    }

    pub fn on_window_credit(&mut self, bytes: usize) {
        self.window_credit = Some(self.window_credit.unwrap_or(0).saturating_add(bytes));
    }

    /// Lets a blocked send read its buffer.
    pub fn release(&mut self, send: OperationId, queue: &Queue, outbox: &mut Outbox) {
        let Some(announcement) = self.blocked.remove(&send) else { return };
        let bytes = queue.send(send).buffer.len();
        if !self.uncleared.contains_key(&announcement) {
            outbox.push_payload(Envelope { kind: PacketKind::Data, tag: announcement, bytes }, send);
            return;
        }
        self.blocked_and_uncleared -= 1;
        if bytes <= EAGER_LIMIT {
            self.awaiting_credit.push_back(announcement);
            self.spend_credit(queue, outbox);
        }
    }

    pub fn has_announced(&self, announcement: Announcement) -> bool {
        announcement < self.next_announcement
    }

    pub fn on_clear_to_send(&mut self, announcement: Announcement, queue: &Queue, outbox: &mut Outbox) {
        let Some(send) = self.take_uncleared(announcement) else { return };
        if self.blocked.contains_key(&send) {
            self.blocked_and_uncleared -= 1;
        } else {
            let bytes = queue.send(send).buffer.len();
            let may_have_left_in_part = self.awaiting_window.front() == Some(&announcement);
            let start = if may_have_left_in_part { std::mem::take(&mut self.early_bytes) } else { 0 };
            outbox.push_part(Envelope { kind: PacketKind::Data, tag: announcement, bytes }, send, start..bytes);
        }
    }

    pub fn on_credit(&mut self, bytes: usize, queue: &Queue, outbox: &mut Outbox) {
        self.credit = self.credit.saturating_add(bytes);
        self.spend_credit(queue, outbox);
    }

    /// Sends the small announced messages that the credit covers.
    fn spend_credit(&mut self, queue: &Queue, outbox: &mut Outbox) {
        while let Some(&announcement) = self.awaiting_credit.front() {
            if let Some(&send) = self.uncleared.get(&announcement) {
                let bytes = queue.send(send).buffer.len();
                if credit_for(bytes) > self.credit {
                    return;
                }
                self.credit -= credit_for(bytes);
                self.take_uncleared(announcement);
                outbox.push_payload(Envelope { kind: PacketKind::DeferredEager, tag: announcement, bytes }, send);
            }
            self.awaiting_credit.pop_front();
        }
    }

    fn take_uncleared(&mut self, announcement: Announcement) -> Option<OperationId> {
        let send = self.uncleared.remove(&announcement)?;
        while self.oldest_uncleared < self.next_announcement && !self.uncleared.contains_key(&self.oldest_uncleared) {
            self.oldest_uncleared += 1;
        }
        Some(send)
    }
}
