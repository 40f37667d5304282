//! Moves the packets of the calls in flight as far as the links allow, and keeps their order on each link.

use super::call_state::{LinkCallState, Workspace};
use super::fused_calls::{CallQueue, FusedCalls};
use super::participants::Participants;
use crate::backend::Collective;
use crate::backend::collectives::alltoallv_counts;
use crate::backend::collectives::peer_links::PeerLinks;
use crate::error::Result;
use crate::health::{Fabric, QueryId};
use crate::schedule::cost_model::Measurement;
use crate::schedule::links::{BufferRange, Op};
use crate::transport::{Envelope, PacketKind};
use crate::types::CollectiveKind;
use std::collections::VecDeque;

/// One poll goes on to the next peer after this many bytes, so that a fast peer cannot keep it from sending.
const RECEIVED_BYTES_PER_POLL: usize = 64 << 10;

/// A packet that has yet to leave or arrive.
#[derive(Clone, Copy)]
pub(super) struct PendingPacket {
    /// The index of the packet's call in [`FusedCalls`].
    pub call_index: usize,
    /// The slot of the packet's stripe in that call's pipeline.
    pub slot: usize,
    range: BufferRange,
    /// The tag of a send. That of a receive leaves out the sender's measurement.
    tag: u64,
}

/// A packet has arrived that is not the one that the current collective expects. It stays unread while its sender is
/// asked for its calls, so that the error can name both calls.
#[derive(Clone, Copy)]
pub(super) struct UnexpectedPacket {
    pub sender: usize,
    pub tag: u64,
    /// Identifies the query for the sender's status.
    pub query: QueryId,
    /// In an AlltoAllv, the size of the whole block that this rank expects from the sender.
    pub expected_block_bytes: Option<usize>,
}

/// The packets for one link, in the order in which they cross it.
#[derive(Default)]
pub(super) struct PeerPackets {
    pub sends: VecDeque<PendingPacket>,
    pub recvs: VecDeque<PendingPacket>,
    is_active: bool,
    /// How many of this rank's calls the peer is known to have reached, from its packets.
    reached_calls: u64,
}

/// The links of a rank, and the packets that wait for them.
pub(super) struct Packets {
    pub links: PeerLinks,
    by_peer: Vec<PeerPackets>,
    /// The peers that have packets.
    active_peers: Vec<usize>,
    pub unexpected: Option<UnexpectedPacket>,
    pub completed_calls: u64,
}

/// The size of the whole block that an AlltoAllv expects from `peer`. Other calls give `None`.
fn expected_block_bytes(call: &Collective, peer: usize) -> Option<usize> {
    (call.descriptor.kind == CollectiveKind::AlltoAllv).then(|| call.recv_block(peer).len())
}

/// The tag of the packets for `peer`. A measurement is mixed into its low 16 bits, which leaves 48 bits of the hash to compare.
fn tag_of_send(call: &Collective, state: &LinkCallState, peer: usize) -> u64 {
    if call.descriptor.kind == CollectiveKind::AlltoAllv {
        return alltoallv_counts::packet_tag(state.history_hash, call.send_block(peer).len());
    }
    state.history_hash ^ u64::from(state.measurement.map_or(0, Measurement::to_bits))
}

fn tag_of_receive(call: &Collective, state: &LinkCallState, peer: usize) -> u64 {
    match expected_block_bytes(call, peer) {
        Some(block_bytes) => alltoallv_counts::packet_tag(state.history_hash, block_bytes),
        None => state.history_hash,
    }
}

/// Returns whether `arrived` is the envelope of `expected`. If so, it takes in any measurement that the tag carries.
fn accept(arrived: Envelope, expected: PendingPacket, state: &mut LinkCallState) -> bool {
    if arrived.kind != PacketKind::Data || arrived.bytes != expected.range.len {
        return false;
    }
    let Some(known) = state.measurement else { return arrived.tag == expected.tag };
    // If the tags differ in more than their low 16 bits, the hashes differ.
    let Ok(bits) = u16::try_from(arrived.tag ^ expected.tag) else { return false };
    state.measurement = Some(known.merged_with(Measurement::from_bits(bits)));
    true
}

impl Packets {
    pub fn new(ranks: usize) -> Self {
        Self {
            links: PeerLinks::new(ranks),
            by_peer: (0..ranks).map(|_| PeerPackets::default()).collect(),
            active_peers: Vec::new(),
            unexpected: None,
            completed_calls: 0,
        }
    }

    /// Lists the peers that may have packets, with those packets.
    pub fn pending(&self) -> impl Iterator<Item = (usize, &PeerPackets)> {
        self.active_peers.iter().map(|&peer| (peer, &self.by_peer[peer]))
    }

    /// Whether a packet of the current collective, or of a later one, has begun to arrive from `peer`.
    pub fn has_heard_from(&self, peer: usize) -> bool {
        self.by_peer[peer].reached_calls > self.completed_calls
    }

    /// Queues the packets of the round that a slot has just started, and opens the links that they need.
    pub fn queue_round(
        &mut self,
        fabric: &Fabric,
        participants: &Participants,
        call: &Collective,
        state: &LinkCallState,
        call_index: usize,
        slot: usize,
    ) -> Result<()> {
        for op in state.pipeline.ops_of_round(slot) {
            match *op {
                Op::Send { peer, from: range } => {
                    let peer = participants.rank_at(peer);
                    let tag = tag_of_send(call, state, peer);
                    self.activate(fabric, peer)?.sends.push_back(PendingPacket { call_index, slot, range, tag });
                }
                Op::Recv { peer, to: range } => {
                    let peer = participants.rank_at(peer);
                    let tag = tag_of_receive(call, state, peer);
                    self.activate(fabric, peer)?.recvs.push_back(PendingPacket { call_index, slot, range, tag });
                }
                Op::Before(_) | Op::After(_) => {}
            }
        }
        Ok(())
    }

    fn activate(&mut self, fabric: &Fabric, peer: usize) -> Result<&mut PeerPackets> {
        let packets = &mut self.by_peer[peer];
        if !packets.is_active {
            self.links.get_or_open(fabric, peer)?;
            packets.is_active = true;
            self.active_peers.push(peer);
        }
        Ok(packets)
    }

    /// Sends what the links take, receives what has arrived, and finishes each round whose packets are through. Returns
    /// whether any bytes moved.
    pub fn advance(
        &mut self,
        fabric: &Fabric,
        calls: &mut FusedCalls,
        queue: CallQueue,
        workspace: &mut Workspace,
    ) -> Result<bool> {
        let mut has_moved = false;
        for index in 0..self.active_peers.len() {
            has_moved |= self.send_to(self.active_peers[index], fabric, calls, queue, workspace)?;
        }
        for index in 0..self.active_peers.len() {
            has_moved |= self.receive_from(self.active_peers[index], fabric, calls, queue, workspace)?;
        }
        if has_moved {
            self.active_peers.retain(|&peer| {
                let packets = &mut self.by_peer[peer];
                packets.is_active = !packets.sends.is_empty() || !packets.recvs.is_empty();
                packets.is_active
            });
        }
        Ok(has_moved)
    }

    fn send_to(
        &mut self,
        peer: usize,
        fabric: &Fabric,
        calls: &mut FusedCalls,
        queue: CallQueue,
        workspace: &mut Workspace,
    ) -> Result<bool> {
        let sends = &mut self.by_peer[peer].sends;
        if sends.is_empty() {
            return Ok(false);
        }
        let link = self.links.opened(peer);
        let progress_before = link.progress_count();
        let sent = link.send_many(sends.len(), &|position| {
            let PendingPacket { call_index, slot, range, tag } = sends[position];
            let payload = calls.states[call_index].view(calls.call(queue, call_index), slot, range);
            (Envelope { kind: PacketKind::Data, tag, bytes: range.len }, payload)
        })?;
        for PendingPacket { call_index, slot, range, .. } in sends.drain(..sent) {
            fabric.segment.counters().count_collective_bytes_sent(peer, range.len);
            let call = calls.call(queue, call_index);
            let state = &mut calls.states[call_index];
            state.pipeline.note_sent(slot);
            state.try_finish_round(call, slot, workspace)?;
        }
        Ok(link.progress_count() != progress_before)
    }

    fn receive_from(
        &mut self,
        peer: usize,
        fabric: &Fabric,
        calls: &mut FusedCalls,
        queue: CallQueue,
        workspace: &mut Workspace,
    ) -> Result<bool> {
        let PeerPackets { recvs, reached_calls, .. } = &mut self.by_peer[peer];
        let link = self.links.opened(peer);
        let progress_before = link.progress_count();
        let mut received_bytes = 0;
        while let Some(&packet) = recvs.front()
            && received_bytes < RECEIVED_BYTES_PER_POLL
            && let Some(arrived) = link.peek_envelope()?
        {
            let PendingPacket { call_index, slot, range, .. } = packet;
            let is_current_call = call_index == calls.front();
            *reached_calls = self.completed_calls + (call_index - calls.front()) as u64 + 1;
            let call = calls.call(queue, call_index);
            let state = &mut calls.states[call_index];
            if !accept(arrived, packet, state) {
                // A later call that is fused with the current one reports its mismatch when it comes to the front.
                if is_current_call && self.unexpected.is_none() {
                    self.unexpected = Some(UnexpectedPacket {
                        sender: peer,
                        tag: arrived.tag,
                        query: fabric.ask_without_ping(peer),
                        expected_block_bytes: expected_block_bytes(call, peer),
                    });
                }
                break;
            }
            if range.is_scratch() {
                state.take_scratch(slot, workspace)?;
            }
            if !link.receive(state.view_mut(call, slot, range))? {
                break;
            }
            recvs.pop_front();
            received_bytes += range.len;
            fabric.segment.counters().count_collective_bytes_received(peer, range.len);
            state.pipeline.note_received(slot);
            state.try_finish_round(call, slot, workspace)?;
        }
        Ok(link.progress_count() != progress_before)
    }
}
