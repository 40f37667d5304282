//! Send and receive, matched first in, first out on source and tag.

mod peer;
mod transfer;

pub use peer::DATA_PACKET;
pub use transfer::{Receive, Transfer, serve_self};

use super::staging::PacketSlots;
use crate::error::{Error, Result, error};
use crate::health::{Need, Wait};
use crate::plan::links::Deadline;
use crate::sys::socket::PollSet;
use crate::transport::{Fabric, Link, Traffic};
use crate::types::Progress;
use peer::{Desk, Peer};
use std::sync::Arc;

pub struct Mailbox {
    fabric: Arc<Fabric>,
    desk: Desk,
    peers: Vec<Option<Box<Peer>>>,
    /// The peers that the current transfers involve.
    active: Vec<usize>,
    /// Where a receive from any source starts to look, so that no sender starves.
    turn: usize,
}

impl Mailbox {
    pub fn new(fabric: Arc<Fabric>) -> Self {
        let (desk, peers) = (Desk::new(fabric.rank), (0..fabric.ranks()).map(|_| None).collect());
        Self { fabric, desk, peers, active: Vec::new(), turn: 0 }
    }

    /// Makes all payloads pass through the slots.
    pub fn stage_through(&mut self, slots: PacketSlots) {
        self.desk.slots = Some(Box::new(slots));
    }

    pub fn slots(&mut self) -> Option<&mut PacketSlots> {
        self.desk.slots.as_deref_mut()
    }

    /// Starts a transfer with another rank.
    pub fn start(&mut self, transfer: Transfer) -> Result<()> {
        let seat = self.fabric.board.own_seat();
        seat.activity.note_message(transfer.message(), seat.journal.calls());
        match transfer {
            Transfer::Send { to, tag, buffer, .. } => {
                if let Ok(seat) = self.fabric.route(to)
                    && !self.fabric.board.seat(seat).fate.is_present()
                {
                    return self.fabric.board.loss_of(seat).map_or(Ok(()), Err);
                }
                let peer = self.activate(to)?.0;
                peer.latest = Some(transfer.message());
                peer.sends.push_back((tag, buffer));
            }
            Transfer::Receive(receive) => {
                let ranks = self.peers.len();
                self.turn = if self.turn + 1 < ranks { self.turn + 1 } else { 0 };
                let senders = receive.from.map_or(self.turn..self.turn + ranks, |from| from..from + 1);
                for sender in senders.map(|sender| if sender < ranks { sender } else { sender - ranks }) {
                    if receive.from.is_none() && self.peers[sender].is_none() {
                        continue;
                    }
                    let (peer, desk) = self.activate(sender)?;
                    if peer.serve_from_early(receive, desk)? {
                        return Ok(());
                    }
                }
                self.desk.unmatched.push_back(receive);
            }
        }
        Ok(())
    }

    fn activate(&mut self, rank: usize) -> Result<(&mut Peer, &mut Desk)> {
        let peer = match &mut self.peers[rank] {
            Some(peer) => peer,
            none => none.insert(Box::new(Peer::new(rank, self.fabric.open(rank, Traffic::Transfers)?))),
        };
        if !std::mem::replace(&mut peer.active, true) {
            self.active.push(rank);
        }
        Ok((peer, &mut self.desk))
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.active.is_empty() && self.desk.unmatched.is_empty()
    }

    /// After any progress the caller must wake the board's watchers.
    pub fn advance(&mut self) -> Result<Progress> {
        if self.desk.unmatched.iter().any(|receive| receive.from.is_none()) {
            for rank in self.fabric.peers() {
                if self.peers[rank].is_none() && self.fabric.has_called(rank) {
                    self.activate(rank)?;
                }
            }
        }
        let (mut moved, mut busy) = (false, false);
        for &rank in &self.active {
            let Some(peer) = &mut self.peers[rank] else { continue };
            let before = (peer.link.activity(), peer.is_busy());
            peer.advance(&mut self.desk)?;
            moved |= (peer.link.activity(), peer.is_busy()) != before;
            busy |= peer.is_busy();
        }
        if busy || !self.desk.unmatched.is_empty() {
            return Ok(Progress::moved_if(moved));
        }
        for rank in self.active.drain(..) {
            self.peers[rank].iter_mut().for_each(|peer| peer.active = false);
        }
        Ok(Progress::Done)
    }

    /// Adds what the transfers wait for.
    #[cold]
    pub fn describe_wait(&self, wait: &mut Wait) {
        let receive_from = |sender| {
            let receive = self.desk.unmatched.iter().find(|receive| receive.from == sender)?;
            Some(Transfer::Receive(*receive).message())
        };
        wait.any_source = receive_from(None);
        for (rank, peer) in self.active.iter().filter_map(|&rank| Some((rank, self.peers[rank].as_ref()?))) {
            let (standing, deadline) =
                (peer.link.standing(peer.needs_input(&self.desk)), Deadline::new(1, wait.budget_nanos));
            let reason = peer.reason(receive_from(Some(rank)));
            wait.needs.extend(reason.map(|reason| Need { peer: rank, reason, standing, deadline }));
        }
    }

    pub fn watch(&self, set: &mut PollSet) {
        let active = self.active.iter().filter_map(|&rank| self.peers[rank].as_ref());
        active.for_each(|peer| peer.link.watch(set, peer.needs_input(&self.desk)));
    }

    /// A departure that dooms the transfers, unless the next poll still finds something that the peer had sent.
    #[cold]
    pub fn obstacle(&mut self) -> Option<Error> {
        let needed = self.active.iter().filter_map(|&rank| {
            let is_named = self.desk.unmatched.iter().any(|receive| receive.from == Some(rank));
            self.peers[rank].as_ref().filter(|peer| is_named || peer.is_busy())?.link.loss()
        });
        if let Some(loss) = needed.into_iter().next() {
            return Some(loss);
        }
        self.desk.unmatched.iter().find(|receive| receive.from.is_none())?;
        // One peer that is still there is enough, so links are opened only as far as the first.
        let mut first = None;
        for rank in self.fabric.peers() {
            first = first.or(Some(self.activate(rank).map_or_else(Some, |(peer, _)| peer.link.loss())?));
        }
        let first = first.unwrap_or_else(|| error!(InvalidUsage, "there is only one rank"));
        Some(first.within("no rank is left to receive from"))
    }

    /// Gives up the links, for closing.
    pub fn take_links(&mut self) -> impl Iterator<Item = Box<dyn Link>> {
        self.active.clear();
        self.peers.iter_mut().filter_map(|peer| Some(peer.take()?.link))
    }
}
