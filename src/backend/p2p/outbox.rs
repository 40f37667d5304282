//! The packets that wait for room on the link to one peer.
#![allow(unsafe_code)]

use super::context::Context;
use super::protocol::{DATA_PACKET_BYTES, EAGER_LIMIT, PACKETS_PER_POLL};
use crate::backend::queue::OperationId;
use crate::error::Result;
use crate::sys::View;
use crate::transport::{Envelope, Link, PacketKind};
use std::collections::VecDeque;
use std::ops::Range;

/// One packet, or for `Data` and `EarlyData` a run of packets of one message.
#[derive(Clone, Copy)]
struct Outgoing {
    /// Its `bytes` is the length of the whole message. Each packet on the link gets its own length instead.
    envelope: Envelope,
    /// The send whose payload it carries. The send is complete when its last byte has left.
    send: Option<OperationId>,
    /// The part of the payload that has yet to leave.
    start: usize,
    end: usize,
}

pub struct Outbox {
    /// The link has been offered this packet, and must get no other before it has taken it.
    current: Option<Outgoing>,
    small: VecDeque<Outgoing>,
    /// Large messages. Small packets overtake them between two of their packets.
    large: VecDeque<Outgoing>,
    /// How many of all these carry a payload.
    payloads: usize,
    /// How many packets have ever been added. A large message counts as all the packets that it takes.
    pub packets_queued: u64,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            current: None,
            small: VecDeque::with_capacity(4),
            large: VecDeque::with_capacity(4),
            payloads: 0,
            packets_queued: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_none() && self.small.is_empty() && self.large.is_empty()
    }

    pub fn has_payloads(&self) -> bool {
        self.payloads > 0
    }

    /// Whether the link is busy with a message that a receive has matched.
    pub fn is_sending_data(&self) -> bool {
        self.current.is_some_and(|current| current.envelope.kind == PacketKind::Data)
    }

    /// Adds a packet without a payload.
    pub fn push_control(&mut self, envelope: Envelope) {
        self.small.push_back(Outgoing { envelope, send: None, start: 0, end: 0 });
        self.packets_queued += 1;
    }

    /// Adds the payload of a send. `envelope.bytes` is the length of all of it.
    pub fn push_payload(&mut self, envelope: Envelope, send: OperationId) {
        self.push_part(envelope, send, 0..envelope.bytes);
    }

    /// Adds some whole packets of the payload of a send. The parts of one send must be added in order.
    pub fn push_part(&mut self, envelope: Envelope, send: OperationId, part: Range<usize>) {
        let queue = if envelope.bytes > EAGER_LIMIT { &mut self.large } else { &mut self.small };
        queue.push_back(Outgoing { envelope, send: Some(send), start: part.start, end: part.end });
        self.payloads += 1;
        self.packets_queued += part.len().div_ceil(DATA_PACKET_BYTES).max(1) as u64;
    }

    /// Sends as much as the link takes.
    pub fn flush(&mut self, link: &mut dyn Link, peer: usize, context: &mut Context) -> Result<()> {
        for _ in 0..PACKETS_PER_POLL {
            if self.current.is_none() {
                self.current = self.small.pop_front().or_else(|| self.large.pop_front());
            }
            let Some(outgoing) = self.current else { break };
            let Some(send) = outgoing.send else {
                if !send_control(link, &outgoing.envelope)? {
                    break;
                }
                self.current = None;
                continue;
            };
            let queue = context.queue;
            let rest = queue.send(send).buffer.view().clip(outgoing.start, outgoing.end - outgoing.start);
            if !send_first_packet(link, peer, outgoing.envelope, rest, context)? {
                break;
            }
            self.current = None;
            if rest.len() <= DATA_PACKET_BYTES {
                self.payloads -= 1;
                if outgoing.end == outgoing.envelope.bytes {
                    context.finished.push(send);
                }
                continue;
            }
            let remainder = Outgoing { start: outgoing.start + DATA_PACKET_BYTES, ..outgoing };
            if context.staging.is_some() {
                // Its next packets hold staging slots already, which a packet that overtook it might wait for.
                self.current = Some(remainder);
            } else {
                self.large.push_front(remainder);
            }
        }
        Ok(())
    }
}

/// Returns whether the packet has left, or need not leave.
fn send_control(link: &mut dyn Link, envelope: &Envelope) -> Result<bool> {
    // A peer that has gone needs no answer. A small message that it announced may have come all the same.
    let is_answer = matches!(envelope.kind, PacketKind::Credit | PacketKind::WindowCredit | PacketKind::ClearToSend);
    Ok(link.send(envelope, View::EMPTY)? || (is_answer && link.peer_error().is_some()))
}

/// Returns whether the first packet of `rest` has left.
fn send_first_packet(
    link: &mut dyn Link,
    peer: usize,
    envelope: Envelope,
    rest: View,
    context: &mut Context,
) -> Result<bool> {
    let packet = rest.clip(0, DATA_PACKET_BYTES);
    let envelope = Envelope { bytes: packet.len(), ..envelope };
    let staging = match &mut context.staging {
        Some(staging) if !packet.is_empty() => staging,
        _ => return Ok(link.send_many(1, &|_| (envelope, packet))? == 1),
    };
    // SAFETY: the send stays queued until its last packet has left, and a launch outlasts the copies that it has started.
    let Some(in_host_memory) = (unsafe { staging.outgoing(peer, rest) }) else { return Ok(false) };
    let must_vacate_staging = envelope.kind != PacketKind::Data;
    let mut has_left = link.send(&envelope, in_host_memory)?;
    if !has_left && must_vacate_staging {
        // A TCP link may have sent the packet, and report that only in a second call.
        has_left = link.send(&envelope, in_host_memory)?;
    }
    if has_left {
        staging.sent(peer, packet);
    } else if must_vacate_staging {
        staging.move_to_heap(peer, packet)?;
    }
    Ok(has_left)
}
