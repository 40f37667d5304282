//! Explains whom a stalled call over links waits for, and whether it can still finish.

use super::engine::{LinkEngine, rank_call};
use super::packets::UnexpectedPacket;
use crate::backend::Collective;
use crate::backend::collectives::alltoallv_counts::{self, BlockSize};
use crate::error::{Blame, Error, error};
use crate::health::{self, PeerAnswer, WaitDescription};
use crate::schedule::links::HopTimeout;
use crate::sys::socket::PollSet;
use crate::transport::Link;

impl LinkEngine {
    /// The links on which the current collective has packets pending.
    fn awaited_links(&self) -> impl Iterator<Item = &dyn Link> {
        let pending = self.packets.recvs.iter().chain(&self.packets.sends);
        let of_current_call = pending.filter(|packet| packet.call_index == self.calls.front());
        of_current_call.filter_map(|packet| self.packets.links.get(packet.peer))
    }

    /// Adds the descriptors whose readiness would let the current collective go on.
    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        let wants_input = true;
        for link in self.awaited_links() {
            link.add_to_poll_set(set, wants_input);
        }
    }

    /// Adds to `wait` each peer for which the current collective has a packet pending. The deadlines are computed
    /// afresh each time, so a change of the budget takes effect at once.
    #[cold]
    pub fn describe_wait(&mut self, call: &Collective, wait: &mut WaitDescription) {
        if !self.is_in_call {
            return;
        }
        let front = self.calls.front();
        let Some(state) = self.calls.states.get_mut(front) else { return };
        let rank_call = rank_call(call, &self.topology, self.fabric.rank);
        state.pipeline.collect_deadlines(&rank_call, &state.schedule, wait.hop_budget_nanos, &mut self.deadlines);

        let packets = &mut self.packets;
        packets.blocked_peers.clear();
        for (list, is_reading) in [(&packets.recvs, true), (&packets.sends, false)] {
            for packet in list {
                let peer = packet.peer;
                // Of the packets that wait for one link, the first is the one that is late.
                if packet.call_index != front || packets.blocked_peers.contains(peer) {
                    continue;
                }
                let Some(link) = packets.links.get(peer) else { continue };
                packets.blocked_peers.insert(peer);
                let deadline = self.deadlines[packet.op_index].unwrap_or(HopTimeout::new(1, wait.hop_budget_nanos));
                let link_status = link.link_status(is_reading);
                wait.add_collective_peer(peer, link_status, deadline);
            }
        }
    }

    /// Returns why the call can never finish. The error counts only if the next poll makes no progress.
    #[cold]
    pub fn pending_error(&mut self) -> Option<Error> {
        match self.packets.unexpected {
            Some(packet) => self.explain_unexpected(packet),
            None => health::exit_before_call(&self.fabric).or_else(|| self.awaited_links().find_map(Link::peer_error)),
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
