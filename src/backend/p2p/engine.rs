//! All sends and receives of one rank.

use super::context::{Context, PacketStaging};
use super::peer::Peer;
use super::posted::PostedReceives;
use super::spare_payloads::SparePayloads;
use crate::backend::operation::Call;
use crate::backend::queue::{OperationId, Queue};
use crate::error::{Error, Result, error};
use crate::health::deadlock::{LinkSnapshot, TransferSnapshot, TransferWait};
use crate::health::{AwaitedPeer, Fabric, PeerLocation, PeerWait, WaitDescription, WaitReason};
use crate::schedule::links::HopTimeout;
use crate::sys::socket::PollSet;
use crate::transport::{Link, Traffic};
use crate::types::FastMap;
use std::sync::Arc;

pub struct PointToPoint {
    peers: Peers,
    posted: PostedReceives,
    spare_payloads: SparePayloads,
    /// Where the next receive from any source starts to look, so that no sender starves.
    first_sender: usize,
    /// The operations that have finished. The back end takes them from here.
    pub finished: Vec<OperationId>,
}

struct Peers {
    fabric: Arc<Fabric>,
    /// A peer's link is opened at its first use.
    by_rank: Vec<Option<Box<Peer>>>,
    /// The ranks of the peers that need polling.
    active: Vec<usize>,
}

impl Peers {
    fn activate(&mut self, rank: usize) -> Result<&mut Peer> {
        let peer = match &mut self.by_rank[rank] {
            Some(peer) => peer,
            vacant => vacant.insert(Box::new(Peer::new(rank, self.fabric.open(rank, Traffic::PointToPoint)?))),
        };
        if !peer.is_active {
            peer.is_active = true;
            self.active.push(rank);
        }
        Ok(peer)
    }

    fn active(&self) -> impl Iterator<Item = (usize, &Peer)> {
        self.active.iter().filter_map(|&rank| Some((rank, self.by_rank[rank].as_deref()?)))
    }

    /// The ranks that a receive may take a message from, starting at `first` if it takes any.
    fn possible_senders(&self, source: Option<usize>, first: usize) -> impl Iterator<Item = usize> + use<> {
        let ranks = self.by_rank.len();
        let unwrapped = match source {
            Some(sender) => sender..sender + 1,
            None => first..first + ranks,
        };
        unwrapped.map(move |sender| if sender < ranks { sender } else { sender - ranks })
    }
}

impl PointToPoint {
    pub fn new(fabric: Arc<Fabric>) -> Self {
        let by_rank = (0..fabric.ranks()).map(|_| None).collect();
        Self {
            peers: Peers { fabric, by_rank, active: Vec::new() },
            posted: PostedReceives::default(),
            spare_payloads: SparePayloads::default(),
            first_sender: 0,
            finished: Vec::new(),
        }
    }

    fn peers_and_context<'a>(
        &'a mut self,
        queue: &'a Queue,
        staging: Option<&'a mut dyn PacketStaging>,
    ) -> (&'a mut Peers, Context<'a>) {
        let Self { peers, posted, spare_payloads, finished, .. } = self;
        let context = Context { rank: peers.fabric.rank, queue, posted, spare_payloads, staging, finished };
        (peers, context)
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.peers.active.is_empty() && self.posted.is_empty()
    }

    /// Takes on a send to another rank, or a receive.
    pub fn post<'a>(
        &'a mut self,
        id: OperationId,
        queue: &'a Queue,
        staging: Option<&'a mut dyn PacketStaging>,
    ) -> Result<()> {
        match &queue.operation(id).call {
            Call::Send(_) => self.post_send(id, queue),
            _ => self.post_receive(id, queue, staging),
        }
    }

    fn post_send(&mut self, id: OperationId, queue: &Queue) -> Result<()> {
        let send = queue.send(id);
        let fabric = &self.peers.fabric;
        fabric.own_status().note_transfer(send.message());
        if let PeerLocation::InSegment(local_rank) = fabric.locate(send.to)
            && let Some(error) = fabric.status_table().known_exit_error_of(local_rank)
        {
            return Err(error);
        }
        let peer = self.peers.activate(send.to)?;
        peer.latest_send = Some(send.message());
        peer.sender.post(id);
        Ok(())
    }

    fn post_receive<'a>(
        &'a mut self,
        id: OperationId,
        queue: &'a Queue,
        staging: Option<&'a mut dyn PacketStaging>,
    ) -> Result<()> {
        let receive = queue.receive(id);
        self.peers.fabric.own_status().note_transfer(receive.message());
        self.first_sender += 1;
        if self.first_sender == self.peers.by_rank.len() {
            self.first_sender = 0;
        }
        let senders = self.peers.possible_senders(receive.from, self.first_sender);
        let (peers, mut context) = self.peers_and_context(queue, staging);
        for sender in senders {
            // A receive from any source opens no links. A peer that sends opens its own.
            if receive.from.is_none() && peers.by_rank[sender].is_none() {
                continue;
            }
            let peer = peers.activate(sender)?;
            if peer.receiver.match_unexpected(id, &mut peer.outbox, &mut context)? {
                return Ok(());
            }
        }
        context.posted.post(receive.from, receive.tag, id);
        Ok(())
    }

    /// Lets a send or a receive that was blocked use its buffer.
    pub fn release<'a>(
        &'a mut self,
        id: OperationId,
        queue: &'a Queue,
        staging: Option<&'a mut dyn PacketStaging>,
    ) -> Result<()> {
        let (peers, mut context) = self.peers_and_context(queue, staging);
        if let Call::Send(send) = &queue.operation(id).call {
            let peer = peers.activate(send.to)?;
            peer.sender.release(id, queue, &mut peer.outbox);
            return Ok(());
        }
        for sender in peers.possible_senders(queue.receive(id).from, 0) {
            if let Some(peer) = &mut peers.by_rank[sender]
                && peer.receiver.release(id, &mut peer.outbox, &mut context)
            {
                peers.activate(sender)?;
                break;
            }
        }
        Ok(())
    }

    /// Returns whether anything moved. If so, the caller must wake the peers that sleep on shared memory.
    pub fn advance<'a>(&'a mut self, queue: &'a Queue, staging: Option<&'a mut dyn PacketStaging>) -> Result<bool> {
        let (peers, mut context) = self.peers_and_context(queue, staging);
        if context.posted.oldest_from(None).is_some() {
            for rank in peers.fabric.peers() {
                if peers.by_rank[rank].is_none() && peers.fabric.has_opened_p2p_link(rank) {
                    peers.activate(rank)?;
                }
            }
        }
        let mut moved = false;
        for &rank in &peers.active {
            let Some(peer) = &mut peers.by_rank[rank] else { continue };
            let progress_before = peer.link.progress_count();
            peer.advance(&mut context)?;
            moved |= peer.link.progress_count() != progress_before;
        }
        peers.active.retain(|&rank| {
            let Some(peer) = &mut peers.by_rank[rank] else { return false };
            peer.is_active = peer.needs_polling(context.posted);
            peer.is_active
        });
        Ok(moved)
    }

    /// Gives up the receives that no message has matched.
    pub fn take_unmatched_receives(&mut self) -> Vec<OperationId> {
        self.posted.remove_all()
    }

    /// Adds what the sends and receives wait for.
    #[cold]
    pub fn describe_wait(&self, queue: &Queue, wait: &mut WaitDescription) {
        wait.any_source_receive = self.posted.oldest_from(None).map(|receive| queue.receive(receive).message());
        for (rank, peer) in self.peers.active() {
            // This also tells the peer whether this end is reading, so it is needed even if nothing waits for that
            // peer.
            let link_status = peer.link.link_status(peer.needs_input(&self.posted));
            if let Some(reason) = peer.reason_for_wait(queue, &self.posted) {
                let hop_timeout = HopTimeout::new(1, wait.hop_budget_nanos);
                // The peer's receive may be blocked behind its part of another call of this group, which looks the same
                // from here as a receive that it has not called.
                let may_wait_for_group = matches!(reason, WaitReason::Unmatched(_))
                    && peer.sender.awaiting_receive().is_some_and(|send| queue.has_others_in_group(send));
                let progress_count = (!may_wait_for_group).then(|| peer.link.progress_count());
                wait.peer_waits.push(PeerWait { peer: rank, reason, link_status, hop_timeout, progress_count });
            }
        }
    }

    /// Adds the peers that the sends and receives wait for, for the counters.
    pub fn list_awaited(&self, queue: &Queue, awaits_requests: bool, awaited: &mut Vec<AwaitedPeer>) {
        for (rank, peer) in self.peers.active() {
            let receive = self.posted.oldest_from(Some(rank));
            let is_posted_ahead = !awaits_requests && receive.is_some_and(|id| queue.operation(id).request.is_some());
            if is_posted_ahead && !peer.is_needed() {
                continue;
            }
            if let Some(reason) = peer.reason_for_wait(queue, &self.posted) {
                awaited.push(AwaitedPeer { peer: rank, has_arrived: matches!(reason, WaitReason::Matched(_)) });
            }
        }
    }

    /// Says what each send and receive needs from its peer, for the deadlock search. Those that need nothing, and the
    /// unmatched receives from any source, are left out.
    pub fn transfer_snapshots(&self, queue: &Queue) -> FastMap<OperationId, TransferSnapshot> {
        let mut transfers = FastMap::default();
        for receive in self.posted.operations() {
            if let Some(peer) = queue.receive(receive).from {
                transfers.insert(receive, TransferSnapshot { peer, announcement: None, awaits: TransferWait::Message });
            }
        }
        for (rank, peer) in self.peers.by_rank.iter().enumerate() {
            let Some(peer) = peer else { continue };
            peer.sender.describe_sends(rank, queue, &mut transfers);
            peer.receiver.describe_receives(&mut transfers);
        }
        transfers
    }

    pub fn link_snapshots(&self) -> Vec<LinkSnapshot> {
        self.peers.by_rank.iter().flatten().map(|peer| peer.link_snapshot(&self.posted)).collect()
    }

    pub fn has_any_source_receive(&self) -> bool {
        self.posted.oldest_from(None).is_some()
    }

    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        for (_, peer) in self.peers.active() {
            peer.link.add_to_poll_set(set, peer.needs_input(&self.posted));
        }
    }

    /// The exit of a peer that some operation needs. The next poll may still find what the peer had sent.
    #[cold]
    pub fn pending_error(&mut self) -> Option<Error> {
        for (rank, peer) in self.peers.active() {
            let is_needed = peer.is_needed() || self.posted.oldest_from(Some(rank)).is_some();
            if is_needed && let Some(error) = peer.link.peer_error() {
                return Some(error);
            }
        }
        self.posted.oldest_from(None)?;
        // A receive from any source can still complete while one peer lives.
        let mut first_error = None;
        for rank in self.peers.fabric.peers() {
            let error = match self.peers.activate(rank) {
                Ok(peer) => peer.link.peer_error(),
                Err(error) => Some(error),
            };
            let is_alive = error.is_none();
            if is_alive {
                return None;
            }
            first_error = first_error.or(error);
        }
        let error = first_error.unwrap_or_else(|| error!(InvalidUsage, "there is only one rank"));
        Some(error.with_context("no rank is left to receive from"))
    }

    /// Gives up the links, for closing.
    pub fn take_links(&mut self) -> impl Iterator<Item = Box<dyn Link>> {
        self.peers.active.clear();
        self.posted.remove_all();
        self.peers.by_rank.iter_mut().filter_map(|peer| Some(peer.take()?.link))
    }
}
