use super::report::Report;
use super::shm::{Board, Departure, LaneLink};
use super::tcp::{Switchboard, TcpLink};
use super::{Link, Traffic};
use crate::error::{Error, Result};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// Stands for a question to a peer. An answer to it was made after it was asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

#[derive(Clone)]
pub enum Answer {
    Report(Arc<Report>),
    /// The peer has let go of the communicator. With the error of a call that needs it.
    Gone(Error),
    /// One of the two processes lacks what a connection takes.
    Failed(Error),
}

/// What a communicator shares with the rendezvous of its children.
#[derive(Default)]
pub struct Succession {
    /// Ranks that were found lost in one.
    pub lost: Mutex<Vec<usize>>,
    /// The communicator has been aborted, which ends them too.
    pub is_aborted: AtomicBool,
}

/// One rank's ways to reach the others.
pub struct Fabric {
    /// The communicator's public id.
    pub id: [u8; 16],
    pub rank: usize,
    /// A label for each rank. Ranks with the same label share a board.
    pub hosts: Vec<usize>,
    pub board: Arc<Board>,
    /// `None` if all ranks are on the board.
    pub network: Option<Arc<Switchboard>>,
    pub succession: Succession,
}

impl Fabric {
    pub fn ranks(&self) -> usize {
        self.hosts.len()
    }

    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let (rank, ranks) = (self.rank, self.ranks());
        (1..ranks).map(move |step| (rank + step) % ranks)
    }

    /// The way to a peer: its seat on the board, or the network.
    pub fn route(&self, peer: usize) -> Result<usize, &Arc<Switchboard>> {
        match &self.network {
            None => Ok(peer),
            Some(network) if self.hosts[peer] != self.hosts[self.rank] => Err(network),
            Some(_) => Ok(self.board.seat_of(peer)),
        }
    }

    /// At most once for each peer and traffic.
    pub fn open(&self, peer: usize, traffic: Traffic) -> Result<Box<dyn Link>> {
        Ok(match self.route(peer) {
            Ok(seat) => Box::new(LaneLink::open(self.board.clone(), seat, traffic)?),
            Err(network) => Box::new(TcpLink::open(network.clone(), peer, traffic)?),
        })
    }

    /// Whether `peer` has opened its link for transfers to this rank.
    pub fn has_called(&self, peer: usize) -> bool {
        self.route(peer).map_or_else(|network| network.has_called(peer), |seat| self.board.has_called(seat))
    }

    /// Asks a peer's service thread how the peer is doing. If this rank has departed, the question says so.
    pub fn ask(&self, peer: usize) -> Ticket {
        self.route(peer).map_or_else(|network| network.ask(peer), |seat| Ticket(self.board.ping(seat)))
    }

    /// The same without a heartbeat, so that the answer of a peer on the board is there at once.
    pub fn glance(&self, peer: usize) -> Ticket {
        self.route(peer).map_or_else(|network| network.ask(peer), |_| Ticket::default())
    }

    pub fn answer(&self, peer: usize, ticket: Ticket) -> Option<Answer> {
        match self.route(peer) {
            Err(network) => network.answer(peer, ticket),
            Ok(seat) if self.board.is_gone(seat) => self.board.loss_of(seat).map(Answer::Gone),
            Ok(seat) => (self.board.has_echoed(seat, ticket.0))
                .then(|| Answer::Report(Arc::new(Report::read(self.board.seat(seat), |_| Default::default())))),
        }
    }

    /// Tells the peers that this rank takes no further part, unless it has said so already.
    pub fn depart(&self, departure: &Departure) {
        self.board.depart(departure);
        self.network.iter().for_each(|network| network.close(departure));
    }

    /// For people.
    pub fn transports(&self, has_rdma: bool) -> String {
        let shares_a_board = self.network.is_none() || (1..self.ranks()).any(|rank| self.hosts[rank] != rank);
        let network = self.network.as_ref().map(|_| if has_rdma { "rdma" } else { "tcp" });
        shares_a_board.then_some("shm").into_iter().chain(network).collect::<Vec<_>>().join(", ")
    }
}
