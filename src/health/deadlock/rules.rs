//! Which event must wait for which others, given the snapshots at hand.
//!
//! A rule may add an edge only if it is sure to hold. A missing edge merely hides a cycle until more is known, but a
//! wrong one could fail a correct program.

use super::snapshot::{
    AwaitedPeerSnapshot, CallName, GroupNode, LinkSnapshot, OperationSnapshot, ProcessSnapshot, RankId, RankSnapshot,
    TransferSnapshot, TransferWait,
};
use std::collections::{BTreeMap, HashMap};

/// Something that has yet to happen. `process` is an index into the snapshots, and `operation` into a rank's
/// operations.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    /// The operation completes.
    Completion { rank: RankId, operation: usize },
    /// The earlier calls of the operation's group complete, so that it is no longer blocked.
    Release { rank: RankId, operation: usize },
    /// The collective starts. The index after the last collective stands for one that the rank has yet to issue.
    CollectiveStart { rank: RankId, operation: usize },
    /// The rank's running collective moves at all.
    CollectiveProgress { rank: RankId },
    /// Every rank has started the collective with this sequence number.
    AllStarted { communicator: u64, number: u64 },
    /// The rank makes a call that is not in its snapshot.
    NextCall { rank: RankId },
    /// The rank sends `sender` a clear-to-send for a small message, or returns credit to it.
    Credit { rank: RankId, sender: RankId },
    /// All operations of a node of a group's dependency graph complete.
    GroupNodeCompletion { process: usize, node: GroupNode },
    /// The thread returns from the call or the request that it waits for.
    ThreadReturn { process: usize, thread: u64 },
}

impl Event {
    /// Whether any one of the events that it waits for is enough. The other kinds need them all.
    pub fn needs_only_one(self) -> bool {
        matches!(self, Self::CollectiveProgress { .. } | Self::Credit { .. })
    }

    /// Returns the rank on which the event happens, unless it spans several.
    pub fn rank(self) -> Option<RankId> {
        match self {
            Self::Completion { rank, .. }
            | Self::Release { rank, .. }
            | Self::CollectiveStart { rank, .. }
            | Self::CollectiveProgress { rank }
            | Self::NextCall { rank }
            | Self::Credit { rank, .. } => Some(rank),
            Self::AllStarted { .. } | Self::GroupNodeCompletion { .. } | Self::ThreadReturn { .. } => None,
        }
    }
}

/// Names one end of an announced message within a rank.
#[derive(PartialEq, Eq, Hash)]
struct AnnouncedMessage {
    owner: RankId,
    sender: usize,
    receiver: usize,
    announcement: u64,
}

#[derive(Clone, Copy)]
struct RankEntry<'a> {
    process: usize,
    snapshot: &'a RankSnapshot,
}

/// The snapshots, with the indexes that let each rule run in time proportional to the edges that it gives.
#[derive(Default)]
pub struct Rules<'a> {
    ranks: BTreeMap<RankId, RankEntry<'a>>,
    /// The index of the send or the receive at one end of an announced message.
    announced: HashMap<AnnouncedMessage, usize>,
    /// Edges that are collected while indexing, because finding them later would mean scanning all operations.
    indexed_edges: HashMap<Event, Vec<Event>>,
}

impl<'a> Rules<'a> {
    pub fn new(processes: &[&'a ProcessSnapshot]) -> Self {
        let mut rules = Self::default();
        for (process, process_snapshot) in processes.iter().enumerate() {
            for snapshot in &process_snapshot.ranks {
                let is_well_formed = snapshot.queue.collective_ends.len() <= snapshot.queue.operations.len();
                if !is_well_formed || rules.ranks.contains_key(&snapshot.id) {
                    continue;
                }
                let entry = RankEntry { process, snapshot };
                rules.ranks.insert(snapshot.id, entry);
                for operation in 0..snapshot.queue.operations.len() {
                    rules.index_operation(process_snapshot, entry, operation);
                }
            }
        }
        rules
    }

    fn index_operation(&mut self, process_snapshot: &ProcessSnapshot, entry: RankEntry, index: usize) {
        let RankEntry { process, snapshot } = entry;
        let rank = snapshot.id;
        let operation = &snapshot.queue.operations[index];
        let completion = Event::Completion { rank, operation: index };
        if let Some(node) = operation.group_node {
            self.add_indexed_edge(Event::GroupNodeCompletion { process, node }, completion);
        }
        if let Some(request) = operation.request {
            for wait in process_snapshot.request_waits.iter().filter(|wait| wait.request == request) {
                self.add_indexed_edge(Event::ThreadReturn { process, thread: wait.thread }, completion);
            }
        } else {
            // Calls on one communicator may not overlap, so no thread can make the next before this one is complete.
            self.add_indexed_edge(Event::NextCall { rank }, completion);
            if snapshot.queue.call_blocks_thread {
                self.add_indexed_edge(Event::ThreadReturn { process, thread: snapshot.calling_thread }, completion);
            }
        }

        let Some(TransferSnapshot { peer, announcement, awaits }) = operation.transfer else { return };
        if awaits == TransferWait::ReceiveRelease {
            let release = Event::Release { rank, operation: index };
            self.add_indexed_edge(Event::Credit { rank, sender: rank.peer(peer) }, release);
        }
        if let Some(announcement) = announcement
            && !matches!(awaits, TransferWait::Tile | TransferWait::Slot)
        {
            let is_receive = matches!(awaits, TransferWait::ReceiveRelease | TransferWait::Payload);
            let message = if is_receive {
                AnnouncedMessage { owner: rank, sender: peer, receiver: rank.rank, announcement }
            } else {
                AnnouncedMessage { owner: rank, sender: rank.rank, receiver: peer, announcement }
            };
            self.announced.insert(message, index);
        }
    }

    fn add_indexed_edge(&mut self, waiting: Event, awaited: Event) {
        self.indexed_edges.entry(waiting).or_default().push(awaited);
    }

    /// Returns the index of the snapshot that has the rank, if any does.
    pub fn process_of(&self, rank: RankId) -> Option<usize> {
        Some(self.ranks.get(&rank)?.process)
    }

    fn snapshot(&self, rank: RankId) -> Option<&'a RankSnapshot> {
        Some(self.ranks.get(&rank)?.snapshot)
    }

    /// The rank and the operation must be those of an event that these rules have given.
    pub fn operation(&self, rank: RankId, index: usize) -> &'a OperationSnapshot {
        &self.ranks[&rank].snapshot.queue.operations[index]
    }

    /// Returns the call that an event lets start, if the rank has issued it.
    pub fn call_of(&self, event: Event) -> Option<&'a CallName> {
        match event {
            Event::Release { rank, operation } => Some(&self.operation(rank, operation).call),
            Event::CollectiveStart { rank, operation } => {
                let queue = &self.ranks[&rank].snapshot.queue;
                (operation < queue.collective_ends.len()).then(|| &queue.operations[operation].call)
            }
            _ => None,
        }
    }

    /// Lists the peers whose snapshots would tell more about an event.
    pub fn peers_awaited_by(&self, event: Event) -> Vec<RankId> {
        let (rank, index) = match event {
            Event::Completion { rank, operation } => (rank, operation),
            Event::CollectiveProgress { rank } => (rank, 0),
            _ => return Vec::new(),
        };
        if let Some(transfer) = self.operation(rank, index).transfer {
            return vec![rank.peer(transfer.peer)];
        }
        match &self.ranks[&rank].snapshot.running_collective {
            Some(running) if index == 0 => running.awaited_peers.iter().map(|peer| rank.peer(peer.rank)).collect(),
            _ => Vec::new(),
        }
    }

    /// Lists the events that `event` waits for. An empty list means that nothing known holds it up.
    pub fn awaited_by(&self, event: Event) -> Vec<Event> {
        let mut awaited = self.indexed_edges.get(&event).cloned().unwrap_or_default();
        match event {
            Event::Completion { rank, operation } => awaited = self.before_completion(rank, operation),
            Event::Release { rank, operation } => {
                let process = self.ranks[&rank].process;
                for &node in &self.operation(rank, operation).predecessors {
                    awaited.push(Event::GroupNodeCompletion { process, node });
                }
            }
            Event::CollectiveStart { rank, operation } => {
                let is_issued = operation < self.ranks[&rank].snapshot.queue.collective_ends.len();
                awaited.push(if is_issued { Event::Release { rank, operation } } else { Event::NextCall { rank } });
                if let Some(previous) = operation.checked_sub(1) {
                    awaited.push(Event::Completion { rank, operation: previous });
                }
            }
            Event::CollectiveProgress { rank } => awaited = self.ways_to_progress(rank).unwrap_or_default(),
            Event::AllStarted { communicator, number } => {
                let members = RankId { communicator, rank: 0 }..=RankId { communicator, rank: usize::MAX };
                for (&member, _) in self.ranks.range(members) {
                    awaited.extend(self.start_of_collective(member, number));
                }
            }
            Event::NextCall { rank } => {
                let RankEntry { process, snapshot } = self.ranks[&rank];
                awaited.push(Event::ThreadReturn { process, thread: snapshot.calling_thread });
            }
            Event::Credit { rank, sender } => {
                // A further receive helps only if it finds a message. Those that are matched are in the index.
                if self.may_have_unmatched_messages(rank, sender) {
                    awaited.push(Event::NextCall { rank });
                }
            }
            Event::GroupNodeCompletion { .. } | Event::ThreadReturn { .. } => {}
        }
        awaited
    }

    fn before_completion(&self, rank: RankId, index: usize) -> Vec<Event> {
        let snapshot = self.ranks[&rank].snapshot;
        let operation = &snapshot.queue.operations[index];
        let mut awaited = Vec::new();
        if index >= snapshot.queue.collective_ends.len() {
            if !operation.predecessors.is_empty() {
                awaited.push(Event::Release { rank, operation: index });
            }
            if let Some(transfer) = operation.transfer {
                awaited.extend(self.awaited_by_transfer(snapshot, transfer));
            }
            return awaited;
        }
        let running = match &snapshot.running_collective {
            Some(running) if index == 0 => running,
            _ => return vec![Event::CollectiveStart { rank, operation: index }],
        };
        let Some(number) = snapshot.mark.collectives_begun.checked_sub(1) else { return awaited };
        if running.waits_for_all_ranks {
            return vec![Event::AllStarted { communicator: rank.communicator, number }];
        }
        for peer in &running.awaited_peers {
            if peer.is_reading {
                awaited.extend(self.start_of_collective(rank.peer(peer.rank), number));
            }
            awaited.extend(self.next_collective_step(rank, peer));
        }
        awaited
    }

    /// Returns the event before which a rank cannot start the collective with this sequence number.
    fn start_of_collective(&self, rank: RankId, number: u64) -> Option<Event> {
        let snapshot = self.snapshot(rank)?;
        if snapshot.collectives_sent > number {
            return None;
        }
        let operation = snapshot.queue.collective_ends.partition_point(|&end| end <= number);
        // A running call that takes several sequence numbers may get to this one by itself.
        let is_running = operation == 0 && snapshot.running_collective.is_some();
        (!is_running).then_some(Event::CollectiveStart { rank, operation })
    }

    /// Returns the event with which an awaited peer's collectives next move, if the wait is known to last until then.
    fn next_collective_step(&self, rank: RankId, awaited: &AwaitedPeerSnapshot) -> Option<Event> {
        let peer = self.snapshot(rank.peer(awaited.rank))?;
        if awaited.quiet_at != Some(peer.mark) {
            return None;
        }
        if peer.running_collective.is_some() && !peer.is_idle() {
            return Some(Event::CollectiveProgress { rank: peer.id });
        }
        self.start_of_collective(peer.id, peer.mark.collectives_begun)
    }

    /// Lists all events that could make a rank's running collective move. Returns `None` unless they are all known.
    fn ways_to_progress(&self, rank: RankId) -> Option<Vec<Event>> {
        let snapshot = self.snapshot(rank)?;
        let running = snapshot.running_collective.as_ref()?;
        let has_fused_calls = snapshot.collectives_sent > snapshot.mark.collectives_begun;
        if !running.awaits_only_peers || has_fused_calls {
            return None;
        }
        running.awaited_peers.iter().map(|peer| self.next_collective_step(rank, peer)).collect()
    }

    /// Returns the event on the peer that a send or a receive waits for.
    fn awaited_by_transfer(&self, own: &RankSnapshot, transfer: TransferSnapshot) -> Option<Event> {
        let peer = self.snapshot(own.id.peer(transfer.peer)).filter(|peer| peer.id != own.id)?;
        let next_call = Event::NextCall { rank: peer.id };
        match transfer.awaits {
            TransferWait::Message => has_read_all_packets(own, peer).then_some(next_call),
            TransferWait::Payload => self.release_of_other_end(peer.id, peer.id, own.id, transfer),
            // On a long link, a refund of the window could end this wait too. No correct program relies on that.
            TransferWait::ClearToSend => {
                let of_matched_receive = self.release_of_other_end(peer.id, own.id, peer.id, transfer);
                of_matched_receive.or(has_no_answer_coming(own, peer).then_some(next_call))
            }
            TransferWait::Credit => {
                has_no_answer_coming(own, peer).then_some(Event::Credit { rank: peer.id, sender: own.id })
            }
            TransferWait::Tile | TransferWait::Slot => {
                let is_send = transfer.awaits == TransferWait::Tile;
                let mut directions = peer.queue.idle_directions.iter();
                let other_end = directions.find(|it| it.peer == own.id.rank && it.is_send == is_send)?;
                match other_end.blocked_operation {
                    _ if other_end.tiles > transfer.announcement? => None,
                    Some(operation) if operation >= peer.queue.operations.len() => None,
                    Some(operation) => Some(Event::Release { rank: peer.id, operation }),
                    None => Some(next_call),
                }
            }
            TransferWait::ReceiveRelease | TransferWait::SendRelease => None,
        }
    }

    /// Returns the release of the operation that `owner` has at its end of an announced message.
    fn release_of_other_end(
        &self,
        owner: RankId,
        sender: RankId,
        receiver: RankId,
        transfer: TransferSnapshot,
    ) -> Option<Event> {
        let announcement = transfer.announcement?;
        let message = AnnouncedMessage { owner, sender: sender.rank, receiver: receiver.rank, announcement };
        Some(Event::Release { rank: owner, operation: *self.announced.get(&message)? })
    }

    fn may_have_unmatched_messages(&self, receiver: RankId, sender: RankId) -> bool {
        let receiver = self.ranks[&receiver].snapshot;
        let sender = self.ranks[&sender].snapshot;
        link(receiver, sender).has_unexpected_messages || !has_read_all_packets(receiver, sender)
    }
}

/// Returns the end that `own` has of its link to `peer`. A link that is not open has carried nothing.
fn link(own: &RankSnapshot, peer: &RankSnapshot) -> LinkSnapshot {
    let links = &own.queue.links;
    match links.binary_search_by_key(&peer.id.rank, |link| link.peer) {
        Ok(index) => links[index],
        Err(_) => LinkSnapshot::default(),
    }
}

/// An idle writer's packet count is unknown, and is taken to be 0. An idle rank waits only for its thread, so a wrong edge
/// to it causes at worst a warning.
fn has_read_all_packets(reader: &RankSnapshot, writer: &RankSnapshot) -> bool {
    link(reader, writer).packets_read >= link(writer, reader).packets_queued
}

/// Whether the receiver's posted receives have done all that they can for the sender's announced messages.
fn has_no_answer_coming(sender: &RankSnapshot, receiver: &RankSnapshot) -> bool {
    let is_expecting = link(receiver, sender).is_expecting || receiver.queue.has_any_source_receive;
    has_read_all_packets(sender, receiver) && (has_read_all_packets(receiver, sender) || !is_expecting)
}
