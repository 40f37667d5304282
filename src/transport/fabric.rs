use super::shm::{Board, Departure, LaneLink};
use super::tcp::{Switchboard, TcpLink};
use super::{Link, Traffic};
use crate::error::Result;
use std::sync::Arc;

/// One rank's ways to reach the others.
pub struct Fabric {
    pub rank: usize,
    /// A label for each rank. Ranks with the same label share a board.
    pub hosts: Vec<usize>,
    pub board: Arc<Board>,
    /// `None` if all ranks are on the board.
    pub network: Option<Arc<Switchboard>>,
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
            Err(network) => Box::new(TcpLink::open(network.clone(), peer, traffic)),
        })
    }

    /// Whether `peer` has opened its link for transfers to this rank.
    pub fn has_called(&self, peer: usize) -> bool {
        self.route(peer).map_or_else(|network| network.has_called(peer), |seat| self.board.has_called(seat))
    }

    /// Tells the peers that this rank takes no further part, unless it has said so already.
    pub fn depart(&self, departure: &Departure) {
        self.board.depart(departure);
        self.network.iter().for_each(|network| network.close(departure));
    }

    /// For people.
    pub fn transports(&self) -> &'static str {
        let shares_a_board = (1..self.ranks()).any(|rank| self.hosts[rank] != rank);
        match (&self.network, shares_a_board) {
            (None, _) => "shm",
            (Some(_), true) => "shm, tcp",
            (Some(_), false) => "tcp",
        }
    }
}
