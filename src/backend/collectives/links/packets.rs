//! Moves the packets of the calls in flight as far as the links allow, and keeps their order on each link.

use super::call_state::LinkCallState;
use super::fused_calls::{CallQueue, FusedCalls};
use crate::backend::Collective;
use crate::backend::collectives::alltoallv_counts;
use crate::backend::collectives::peer_links::PeerLinks;
use crate::error::Result;
use crate::health::{Fabric, QueryId};
use crate::schedule::links::{BufferRange, Op};
use crate::transport::{Envelope, PacketKind};
use crate::types::CollectiveKind;

/// A packet that has yet to leave or arrive.
#[derive(Clone, Copy)]
pub(super) struct PendingPacket {
    pub peer: usize,
    /// The index of the packet's call in [`FusedCalls`].
    pub call_index: usize,
    /// The position of the packet's op among those of its pipeline step.
    pub op_index: usize,
    pipeline_slot: usize,
    range: BufferRange,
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

/// A set of ranks that can be emptied in constant time.
pub(super) struct PeerSet {
    /// A rank is in the set if its entry equals `generation`.
    inserted_in: Vec<u64>,
    generation: u64,
}

impl PeerSet {
    fn new(ranks: usize) -> Self {
        Self { inserted_in: vec![0; ranks], generation: 1 }
    }

    pub fn clear(&mut self) {
        self.generation += 1;
    }

    pub fn insert(&mut self, peer: usize) {
        self.inserted_in[peer] = self.generation;
    }

    pub fn contains(&self, peer: usize) -> bool {
        self.inserted_in[peer] == self.generation
    }
}

/// The links of a rank, and the packets that wait for them.
pub(super) struct Packets {
    pub links: PeerLinks,
    pub sends: Vec<PendingPacket>,
    pub recvs: Vec<PendingPacket>,
    /// During one pass over the packets, the peers for which a packet has to wait. Their later packets must wait too.
    pub blocked_peers: PeerSet,
    pub unexpected: Option<UnexpectedPacket>,
}

/// The size of the whole block that an AlltoAllv sends to `peer`. Other calls give `None`.
fn sent_block_bytes(call: &Collective, peer: usize) -> Option<usize> {
    (call.descriptor.kind == CollectiveKind::AlltoAllv).then(|| call.send_block(peer).len())
}

/// The size of the whole block that an AlltoAllv expects from `peer`. Other calls give `None`.
fn expected_block_bytes(call: &Collective, peer: usize) -> Option<usize> {
    (call.descriptor.kind == CollectiveKind::AlltoAllv).then(|| call.recv_block(peer).len())
}

/// The envelope of a packet, which its sender and its receiver both compute.
fn envelope(state: &LinkCallState, alltoallv_block_bytes: Option<usize>, range: BufferRange) -> Envelope {
    let tag = match alltoallv_block_bytes {
        Some(block_bytes) => alltoallv_counts::packet_tag(state.history_hash, block_bytes),
        None => state.history_hash,
    };
    Envelope { kind: PacketKind::Data, tag, bytes: range.len }
}

impl Packets {
    pub fn new(ranks: usize) -> Self {
        Self {
            links: PeerLinks::new(ranks),
            sends: Vec::new(),
            recvs: Vec::new(),
            blocked_peers: PeerSet::new(ranks),
            unexpected: None,
        }
    }

    /// Queues the packets of the pipeline step that a call has just started, and opens the links that they need.
    pub fn queue_step(&mut self, fabric: &Fabric, call_index: usize, state: &mut LinkCallState) -> Result<()> {
        for (op_index, (pipeline_slot, op)) in state.pipeline.ops().enumerate() {
            let (list, peer, range) = match *op {
                Op::Send { peer, from } => (&mut self.sends, peer, from),
                Op::Recv { peer, to } => (&mut self.recvs, peer, to),
                _ => continue,
            };
            list.push(PendingPacket { peer, call_index, op_index, pipeline_slot, range });
            state.pending_packets += 1;
            self.links.get_or_open(fabric, peer)?;
        }
        Ok(())
    }

    /// Sends what the links take. Returns whether any bytes moved.
    pub fn send_all(&mut self, calls: &mut FusedCalls, queue: CallQueue) -> Result<bool> {
        if calls.in_flight.len() > 1 {
            // With the packets for each peer side by side, its link can send them in one system call.
            self.sends.sort_unstable_by_key(|packet| (packet.peer, packet.call_index, packet.op_index));
        }
        self.blocked_peers.clear();
        let mut has_moved = false;
        // The packets that must wait are moved to the front of the list, of which they fill this much.
        let mut kept = 0;
        let mut batch_start = 0;
        while batch_start < self.sends.len() {
            let peer = self.sends[batch_start].peer;
            let batch_len = self.sends[batch_start..].iter().take_while(|packet| packet.peer == peer).count();
            let batch_end = batch_start + batch_len;
            let batch = &self.sends[batch_start..batch_end];

            let mut sent = 0;
            if !self.blocked_peers.contains(peer) {
                let link = self.links.opened(peer);
                let activity_before = link.progress_count();
                sent = link.send_many(batch_len, &|position| {
                    let PendingPacket { call_index, pipeline_slot, range, .. } = batch[position];
                    let call = calls.call(queue, call_index);
                    let state = &calls.states[call_index];
                    (envelope(state, sent_block_bytes(call, peer), range), state.view(call, pipeline_slot, range))
                })?;
                has_moved |= link.progress_count() != activity_before;
            }
            for packet in &batch[..sent] {
                calls.states[packet.call_index].pending_packets -= 1;
            }
            if sent < batch_len {
                self.blocked_peers.insert(peer);
                self.sends.copy_within(batch_start + sent..batch_end, kept);
                kept += batch_len - sent;
            }
            batch_start = batch_end;
        }
        self.sends.truncate(kept);
        Ok(has_moved)
    }

    /// Receives what has arrived. Returns whether any bytes moved.
    pub fn receive_all(&mut self, fabric: &Fabric, calls: &mut FusedCalls, queue: CallQueue) -> Result<bool> {
        self.blocked_peers.clear();
        let mut has_moved = false;
        // The packets that must wait are moved to the front of the list, of which they fill this much.
        let mut kept = 0;
        for position in 0..self.recvs.len() {
            let packet = self.recvs[position];
            if !self.blocked_peers.contains(packet.peer) {
                let activity_before = self.links.opened(packet.peer).progress_count();
                let is_complete = self.receive(fabric, packet, calls, queue)?;
                has_moved |= self.links.opened(packet.peer).progress_count() != activity_before;
                if is_complete {
                    calls.states[packet.call_index].pending_packets -= 1;
                    continue;
                }
                self.blocked_peers.insert(packet.peer);
            }
            self.recvs[kept] = packet;
            kept += 1;
        }
        self.recvs.truncate(kept);
        Ok(has_moved)
    }

    /// Receives what has arrived of one packet, and returns whether that is all of it.
    fn receive(
        &mut self,
        fabric: &Fabric,
        packet: PendingPacket,
        calls: &FusedCalls,
        queue: CallQueue,
    ) -> Result<bool> {
        let PendingPacket { peer, call_index, pipeline_slot, range, .. } = packet;
        let link = self.links.opened(peer);
        let Some(arrived) = link.peek_envelope()? else { return Ok(false) };
        let call = calls.call(queue, call_index);
        let state = &calls.states[call_index];
        let expected_block_bytes = expected_block_bytes(call, peer);
        if arrived == envelope(state, expected_block_bytes, range) {
            return link.receive(state.view_mut(call, pipeline_slot, range));
        }
        // A later call that is fused with the current one reports its mismatch when it comes to the front.
        if call_index == calls.front() && self.unexpected.is_none() {
            let query = fabric.ask_without_ping(peer);
            self.unexpected = Some(UnexpectedPacket { sender: peer, tag: arrived.tag, query, expected_block_bytes });
        }
        Ok(false)
    }
}
