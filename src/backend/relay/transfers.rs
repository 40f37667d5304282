//! A rank's sends and receives in a relay session. Each is one request to the coordinator, which does the matching.
//!
//! An operation is *blocked* while an earlier call of its group uses its memory. A blocked receive makes its request at
//! once, to keep its place in the matching, and its message is held until it is released. A send's request contains the
//! data, so a blocked send has to wait, and so do the later sends to the same rank with the same tag.

use super::connection::Frame;
use super::payload::concatenate;
use super::protocol::{ConnectionIndex, OwnedFrame};
use super::session::{HeartbeatNumber, Reply, Session};
use crate::backend::keyed_queues::KeyedQueues;
use crate::backend::operation::Call;
use crate::backend::queue::{OperationId, Queue};
use crate::backend::transfer::SendCall;
use crate::error::Result;
use crate::sys::View;
use crate::types::{ElementType, FastMap, Message};
use crate::wire::{ANY_RANK, Header, Opcode};
use std::collections::BTreeMap;

/// The sends of one rail, or its receives. The requests of each series have sequence numbers of their own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SeriesId {
    rail: ConnectionIndex,
    is_send: bool,
}

#[derive(Default)]
struct Series {
    next_sequence: u64,
    /// The operations whose requests have no reply yet, by sequence number.
    unanswered: BTreeMap<u64, OperationId>,
    /// The requests with lower sequence numbers have been answered or cancelled. A late reply to one is dropped.
    cancelled_before: u64,
}

/// Sends with the same key must reach the coordinator in the order of their issue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SendKey {
    destination: usize,
    tag: u64,
}

impl SendKey {
    fn of(send: &SendCall) -> Self {
        Self { destination: send.to, tag: send.tag }
    }
}

#[derive(Default)]
pub struct Transfers {
    series: FastMap<SeriesId, Series>,
    /// The blocked sends, and those that must not overtake them.
    unsent: KeyedQueues<SendKey, OperationId>,
    /// The messages that have arrived for blocked receives.
    undelivered: FastMap<OperationId, Frame>,
    /// Set by a destroy: the receives that have no message when this heartbeat is echoed are cancelled.
    cancel_at_echo: Option<HeartbeatNumber>,
}

impl Transfers {
    /// Makes the request for a send or a receive, unless it is a send that has to wait.
    pub fn post(&mut self, id: OperationId, queue: &Queue, session: &mut Session) -> Result<()> {
        if let Call::Send(send) = &queue.operation(id).call {
            self.unsent.push(SendKey::of(send), id);
            return self.send_unblocked(SendKey::of(send), queue, session);
        }
        let receive = queue.receive(id);
        self.send_request(id, receive.message(), receive.element, Vec::new(), session);
        Ok(())
    }

    /// Carries on with a send or a receive that is no longer blocked.
    pub fn release(&mut self, id: OperationId, queue: &mut Queue, session: &mut Session) -> Result<()> {
        if let Call::Send(send) = &queue.operation(id).call {
            return self.send_unblocked(SendKey::of(send), queue, session);
        }
        if let Some(message) = self.undelivered.remove(&id) {
            deliver(id, &message, queue);
        }
        Ok(())
    }

    /// Makes the requests of the sends with this key, up to the first that is blocked.
    fn send_unblocked(&mut self, key: SendKey, queue: &Queue, session: &mut Session) -> Result<()> {
        while let Some((position, id)) = self.unsent.front(key)
            && !queue.is_blocked(id)
        {
            self.unsent.remove(position);
            let send = queue.send(id);
            let payload = concatenate([send.buffer.view()].into_iter())?;
            self.send_request(id, send.message(), send.element, payload, session);
        }
        Ok(())
    }

    fn send_request(
        &mut self,
        id: OperationId,
        message: Message,
        element: ElementType,
        payload: Vec<u8>,
        session: &mut Session,
    ) {
        let rail = session.rail_for(message.tag);
        let series = self.series.entry(SeriesId { rail, is_send: message.is_send }).or_default();
        let opcode = if message.is_send { Opcode::Send } else { Opcode::Receive };
        let header = Header {
            element: Some(element),
            // In a receive, this field names the source that it wants.
            destination: message.peer.map_or(ANY_RANK, |peer| peer as u32),
            sequence: series.next_sequence,
            tag: message.tag,
            count: (message.bytes / element.bytes()) as u64,
            ..session.header(opcode)
        };
        series.unanswered.insert(header.sequence, id);
        series.next_sequence += 1;
        session.send(rail, OwnedFrame { header, payload });
    }

    /// Completes the send that the reply acknowledges, or the receive whose message it holds.
    pub fn on_reply(&mut self, reply: Reply, queue: &mut Queue) -> Result<()> {
        let header = reply.frame.header;
        let is_send = header.opcode == Opcode::Send;
        let series_id = SeriesId { rail: reply.connection, is_send };
        let series = self.series.get_mut(&series_id).ok_or_else(|| reply.unexpected())?;
        if header.sequence < series.cancelled_before {
            return Ok(());
        }
        let id = series.unanswered.remove(&header.sequence).ok_or_else(|| reply.unexpected())?;
        if is_send {
            queue.complete(id, Ok(()));
            return Ok(());
        }
        let message = reply.frame;
        queue.receive(id).check_length(header.source as usize, header.destination as usize, message.payload.len())?;
        if queue.is_blocked(id) {
            self.undelivered.insert(id, message);
        } else {
            deliver(id, &message, queue);
        }
        Ok(())
    }

    /// Begins to cancel the unmatched receives. Only the coordinator knows which are matched, so the rank sends a heartbeat,
    /// and cancels those that are unanswered at its echo. The echo orders only the first rail, so a matched receive on
    /// another rail may be cancelled too.
    pub fn begin_cancelling_receives(&mut self, session: &mut Session) {
        if self.series.iter().any(|(id, series)| !id.is_send && !series.unanswered.is_empty()) {
            self.cancel_at_echo = Some(session.send_heartbeat());
        }
    }

    /// Finishes [`Self::begin_cancelling_receives`] if the round trip is over, and returns whether it did.
    pub fn finish_cancelling_receives(&mut self, queue: &mut Queue, session: &Session) -> bool {
        if !self.cancel_at_echo.is_some_and(|heartbeat| session.has_echo_of(heartbeat)) {
            return false;
        }
        self.cancel_at_echo = None;
        for (_, receives) in self.series.iter_mut().filter(|(id, _)| !id.is_send) {
            receives.cancelled_before = receives.next_sequence;
            while let Some((_, id)) = receives.unanswered.pop_first() {
                queue.cancel_receive(id);
            }
        }
        true
    }

    pub fn awaits_reply_on(&self, rail: ConnectionIndex) -> bool {
        self.series.iter().any(|(id, series)| id.rail == rail && !series.unanswered.is_empty())
    }

    /// Returns one of the operations that wait for their replies.
    pub fn any_unanswered(&self) -> Option<OperationId> {
        self.series.values().find_map(|series| series.unanswered.values().next().copied())
    }
}

/// Copies a message into the buffer of its receive, and completes that.
fn deliver(id: OperationId, message: &Frame, queue: &mut Queue) {
    let receive = queue.receive(id);
    receive.buffer.view_mut().copy_from(View::of(&message.payload));
    queue.set_sender(id, message.header.source as usize);
    queue.complete(id, Ok(()));
}
