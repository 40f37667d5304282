//! Send and receive, matched first in, first out on source and tag.

mod peer;
mod transfer;

pub use transfer::{Receive, Transfer, serve_self};

use crate::error::{Error, Result, error};
use crate::transport::shm::{Board, LaneLink};
use crate::types::Progress;
use peer::{Desk, Peer};
use std::sync::Arc;

pub struct Mailbox {
    board: Arc<Board>,
    desk: Desk,
    peers: Vec<Option<Box<Peer>>>,
    /// The peers that the current transfers involve.
    active: Vec<usize>,
    /// Where a receive from any source starts to look, so that no sender starves.
    turn: usize,
}

impl Mailbox {
    pub fn new(board: Arc<Board>) -> Self {
        let desk = Desk::new(board.rank);
        Self { peers: (0..board.ranks()).map(|_| None).collect(), board, desk, active: Vec::new(), turn: 0 }
    }

    /// Starts a transfer with another rank.
    pub fn start(&mut self, transfer: Transfer) -> Result<()> {
        match transfer {
            Transfer::Send { to, tag, buffer } => {
                if !self.board.seat(to).fate.is_present() {
                    return self.board.loss_of(to).map_or(Ok(()), Err);
                }
                self.activate(to)?.0.sends.push_back((tag, buffer));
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
            none => none.insert(Box::new(Peer::new(rank, Box::new(LaneLink::open(&self.board, rank)?)))),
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
            for rank in self.board.peers() {
                if self.peers[rank].is_none() && self.board.has_called(rank) {
                    self.activate(rank)?;
                }
            }
        }
        let (mut moved, mut busy) = (false, false);
        for &rank in &self.active {
            let Some(peer) = &mut self.peers[rank] else { continue };
            let before = peer.link.activity();
            peer.advance(&mut self.desk)?;
            moved |= peer.link.activity() != before;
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

    /// The sender that must be told that its message did not fit.
    pub fn refused_sender(&self) -> Option<usize> {
        self.desk.refused
    }

    /// A departure that dooms the transfers, unless the next poll still finds something that the peer had sent.
    #[cold]
    pub fn obstacle(&self) -> Option<Error> {
        let needed = |&rank: &usize| {
            self.peers[rank].as_ref().is_some_and(|peer| peer.is_busy())
                || self.desk.unmatched.iter().any(|receive| receive.from == Some(rank))
        };
        self.active.iter().copied().filter(needed).find_map(|rank| self.board.loss_of(rank)).or_else(|| {
            self.desk.unmatched.iter().find(|receive| receive.from.is_none())?;
            let losses = self.board.peers().map(|rank| self.board.loss_of(rank)).collect::<Option<Vec<_>>>()?;
            let first = losses.into_iter().next().unwrap_or_else(|| error!(InvalidUsage, "there is only one rank"));
            Some(first.within("no rank is left to receive from"))
        })
    }
}
