//! Explains whom a stalled call over links waits for, and whether it can still finish.

use super::engine::LinkEngine;
use super::packets::{PendingPacket, UnexpectedPacket};
use crate::backend::Collective;
use crate::backend::collectives::alltoallv_counts::{self, BlockSize};
use crate::error::{Blame, Error, error};
use crate::health::{self, AwaitedPeer, PeerAnswer, WaitDescription};
use crate::schedule::links::{HopTimeout, hop_depth};
use crate::sys::socket::PollSet;
use crate::transport::Link;

/// A link on which the current collective has a packet pending.
struct AwaitedLink<'a> {
    peer: usize,
    link: &'a dyn Link,
    /// The packet that is late: the first to be received, or else the first to be sent.
    packet: &'a PendingPacket,
    is_reading: bool,
}

impl LinkEngine {
    fn awaited_links(&self) -> impl Iterator<Item = AwaitedLink<'_>> {
        let is_of_current_call = |packet: &&PendingPacket| packet.call_index == self.calls.front();
        self.packets.pending().filter_map(move |(peer, packets)| {
            let receive = packets.recvs.front().filter(is_of_current_call);
            let packet = receive.or(packets.sends.front().filter(is_of_current_call))?;
            Some(AwaitedLink { peer, link: self.packets.links.get(peer)?, packet, is_reading: receive.is_some() })
        })
    }

    /// Adds the descriptors whose readiness would let the current collective go on.
    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        for awaited in self.awaited_links() {
            awaited.link.add_to_poll_set(set, awaited.is_reading);
        }
    }

    pub fn list_awaited(&self, awaited: &mut Vec<AwaitedPeer>) {
        for AwaitedLink { peer, .. } in self.awaited_links() {
            awaited.push(AwaitedPeer { peer, has_arrived: self.packets.has_heard_from(peer) });
        }
    }

    /// Adds to `wait` each peer for which the current collective has a packet pending. The deadlines are computed
    /// afresh each time, so a change of the budget takes effect at once.
    #[cold]
    pub fn describe_wait(&self, call: &Collective, wait: &mut WaitDescription) {
        if !self.is_in_call {
            return;
        }
        let participants = self.participants.of(call);
        let rank_call = participants.rank_call(call);
        // A peer that sends nothing is the likelier cause than one that has no room.
        for lists_readers in [true, false] {
            for awaited in self.awaited_links().filter(|awaited| awaited.is_reading == lists_readers) {
                let AwaitedLink { peer, link, packet, is_reading } = awaited;
                let state = &self.calls.states[packet.call_index];
                let sender = participants.index_of(if is_reading { peer } else { self.fabric.rank });
                let depth = hop_depth(&rank_call, &state.schedule, state.pipeline.round(packet.slot), sender);
                wait.add_collective_peer(
                    peer,
                    link.link_status(is_reading),
                    HopTimeout::new(depth, wait.hop_budget_nanos),
                );
            }
        }
    }

    /// Returns why the call can never finish. The error counts only if the next poll makes no progress.
    #[cold]
    pub fn pending_error(&mut self) -> Option<Error> {
        match self.packets.unexpected {
            Some(packet) => self.explain_unexpected(packet),
            None => health::exit_before_call(&self.fabric)
                .or_else(|| self.awaited_links().find_map(|awaited| awaited.link.peer_error())),
        }
    }

    /// Makes the error for an unexpected packet. Returns `None` until its sender has answered the query.
    fn explain_unexpected(&mut self, packet: UnexpectedPacket) -> Option<Error> {
        let fabric = &self.fabric;
        match fabric.answer(packet.sender, packet.query)? {
            PeerAnswer::Report(report) => {
                if let Some(mismatch) = health::mismatch_with_report(fabric, packet.sender, &report) {
                    return Some(mismatch);
                }
                if report.collectives_begun() < fabric.own_status().flight_recorder.collectives_begun() {
                    // The packet belongs to a fused call that is not yet in its sender's flight recorder, so ask again.
                    self.packets.unexpected =
                        Some(UnexpectedPacket { query: fabric.ask_without_ping(packet.sender), ..packet });
                    return health::exit_before_call(fabric);
                }
            }
            // The sender may have seen the mismatch first, and have exited with it.
            PeerAnswer::Gone(exit_error) if matches!(exit_error.blame(), Blame::MismatchedCall(_)) => {
                return Some(exit_error);
            }
            PeerAnswer::Gone(_) | PeerAnswer::Failed(_) => {}
        }
        self.explain_from_packet_alone(packet)
    }

    /// Makes the error for an unexpected packet where the sender's calls show no difference, or are unknown.
    fn explain_from_packet_alone(&self, packet: UnexpectedPacket) -> Option<Error> {
        let sender = packet.sender;
        let rank = self.fabric.rank;
        let latest = self.fabric.own_status().flight_recorder.latest()?;
        let subject = Blame::MismatchedCall(latest.number);
        if let Some(expected_bytes) = packet.expected_block_bytes
            && let Some(sent_bytes) = alltoallv_counts::block_bytes_in_tag(self.history_hash, packet.tag)
            && let Err(mismatch) = (BlockSize { sender, sent_bytes, receiver: rank, expected_bytes }).check()
        {
            return Some(mismatch.blaming(subject));
        }
        let mismatch = error!(
            InvalidUsage,
            "rank {sender} sent the data of another call to rank {rank}, which is at call {}, {}; every rank must make \
             the same collective calls in the same order",
            latest.number,
            latest.call
        );
        Some(mismatch.blaming(subject))
    }
}
