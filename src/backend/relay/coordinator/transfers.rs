//! Matches sends with receives: first in, first out among those with the same rail, tag and source.
//!
//! A send is acknowledged at once while half of the coordinator's memory is free, and otherwise when it has been received.
//! So a rank that runs ahead is held up, and does not end the session by filling the memory.

use super::members::Members;
use super::unmatched::{Envelope, Unmatched};
use crate::backend::p2p::EAGER_LIMIT;
use crate::backend::relay::connection::Frame;
use crate::backend::relay::payload::MemoryQuota;
use crate::backend::relay::protocol::ConnectionIndex;
use crate::error::{Blame, Error, Result, ensure, error};
use crate::types::ElementType;
use crate::wire::{ANY_RANK, Header, Opcode};

struct SendRequest {
    frame: Frame,
    /// Whether the sender has had its reply, which completes its call.
    is_acknowledged: bool,
}

/// The unmatched requests that concern one receiving rank.
#[derive(Default)]
struct Receiver {
    sends: Unmatched<SendRequest>,
    /// The frames are kept whole, so that they count against the quota.
    receives: Unmatched<Frame>,
    /// How many of the sends are not acknowledged, so that their senders wait for this rank.
    unacknowledged_sends: usize,
}

pub struct Transfers {
    /// It has an entry for each rank.
    receivers: Vec<Receiver>,
    quota: MemoryQuota,
}

impl Transfers {
    pub fn new(ranks: usize, quota: MemoryQuota) -> Self {
        Self { receivers: (0..ranks).map(|_| Receiver::default()).collect(), quota }
    }

    /// Delivers the message to the oldest receive that matches, or else stores it.
    pub fn on_send(&mut self, rail: ConnectionIndex, frame: Frame, members: &mut Members) -> Result<()> {
        let Header { source, destination, tag, count, .. } = frame.header;
        let bytes = frame.payload.len();
        ensure!(
            destination != ANY_RANK && (bytes > 0 || count == 0),
            Remote,
            "rank {source} sent a message without a destination, or without its data"
        );
        // This comes before the matching, because a rank that has gone may have left receives behind.
        members.check_connected(destination as usize)?;

        let receiver = &mut self.receivers[destination as usize];
        let envelope = Envelope { rail, tag, source };
        if let Some(key) = receiver.receives.find_oldest([envelope, Envelope { source: ANY_RANK, ..envelope }]) {
            let receive = receiver.receives.remove(key);
            return deliver(rail, SendRequest { frame, is_acknowledged: false }, &receive.header, members);
        }

        let has_room = self.quota.used_bytes() <= self.quota.limit() / 2;
        // As without a relay, one small unreceived send from one rank to another never waits for its receive.
        let is_eager = bytes <= EAGER_LIMIT && !receiver.sends.has_source(source);
        let is_acknowledged = has_room || is_eager;
        if is_acknowledged {
            acknowledge(rail, &frame.header, members);
        } else {
            receiver.unacknowledged_sends += 1;
        }
        receiver.sends.insert(envelope, SendRequest { frame, is_acknowledged });
        Ok(())
    }

    /// Answers the receive with the oldest message that matches, or else stores it.
    pub fn on_receive(&mut self, rail: ConnectionIndex, frame: Frame, members: &mut Members) -> Result<()> {
        let receiver = &mut self.receivers[frame.header.source as usize];
        // In a receive, the destination field names the source that it wants.
        let envelope = Envelope { rail, tag: frame.header.tag, source: frame.header.destination };
        let oldest_send = if envelope.source == ANY_RANK {
            receiver.sends.find_oldest(receiver.sends.sources().map(|source| Envelope { source, ..envelope }))
        } else {
            receiver.sends.find_oldest([envelope])
        };
        let Some(key) = oldest_send else {
            receiver.receives.insert(envelope, frame);
            return Ok(());
        };
        let send = receiver.sends.remove(key);
        if !send.is_acknowledged {
            receiver.unacknowledged_sends -= 1;
        }
        deliver(rail, send, &frame.header, members)
    }

    /// Fails if a send or a receive waits for a rank that is lost.
    pub fn check_waits(&self, members: &Members) -> Result<()> {
        for (rank, receiver) in self.receivers.iter().enumerate() {
            if receiver.unacknowledged_sends > 0 {
                members.check_alive(rank)?;
            }
            // A rank that destroys its communicator cancels its receives, and the protocol has no frame that says so.
            if members[rank].has_left || members[rank].is_disconnected() {
                continue;
            }
            for source in receiver.receives.sources() {
                ensure!(members.count() > 1, InvalidUsage, "no rank is left to receive from: there is only one rank");
                if source == ANY_RANK {
                    check_any_peer_alive(rank, members)?;
                } else {
                    members.check_alive(source as usize)?;
                }
            }
        }
        Ok(())
    }
}

/// Fails if every rank but `rank` is lost. The error names the first of them.
fn check_any_peer_alive(rank: usize, members: &Members) -> Result<()> {
    let mut first_loss = None;
    for peer in members.ranks().filter(|&peer| peer != rank) {
        let Err(loss) = members.check_alive(peer) else { return Ok(()) };
        first_loss.get_or_insert(loss);
    }
    match first_loss {
        Some(loss) => Err(loss.with_context(format_args!("no rank is left for rank {rank} to receive from"))),
        None => Ok(()),
    }
}

/// Sends the reply that completes a send.
fn acknowledge(rail: ConnectionIndex, send: &Header, members: &mut Members) {
    let Header { source, sequence, tag, .. } = *send;
    let sender = source as usize;
    let reply = Header { source, sequence, tag, ..members.header_to(sender, Opcode::Send) };
    members[sender].send_parts(rail, reply, &[]);
}

/// Completes a send and the receive that it has matched.
fn deliver(rail: ConnectionIndex, send: SendRequest, receive: &Header, members: &mut Members) -> Result<()> {
    let Header { element, count, source, tag, .. } = send.frame.header;
    if element != receive.element || count != receive.count {
        return Err(send_and_receive_differ(&send.frame.header, receive));
    }
    if !send.is_acknowledged {
        acknowledge(rail, &send.frame.header, members);
    }
    let receiver = receive.source as usize;
    let sequence = receive.sequence;
    let reply = Header { element, count, source, tag, sequence, ..members.header_to(receiver, Opcode::Receive) };
    members[receiver].send_parts(rail, reply, &[send.frame.payload]);
    Ok(())
}

fn send_and_receive_differ(send: &Header, receive: &Header) -> Error {
    let name_of = |element: Option<ElementType>| element.map_or("nothing", |element| element.name());
    let send_call = format!("Send(count {}, {}, tag {})", send.count, name_of(send.element), send.tag);
    let receive_call = format!("Recv(count {}, {})", receive.count, name_of(receive.element));
    let sender = send.source as usize;
    let receiver = receive.source;
    let mismatch = error!(
        InvalidUsage,
        "a send and its receive differ: rank {sender} called {send_call}, but rank {receiver} called {receive_call}; in \
         a relay session both must name the same type and count"
    );
    mismatch.blaming(Blame::MismatchedSend(sender))
}
