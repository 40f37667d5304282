//! A coordinator of either make, with ranks of either.

use crate::{ours, theirs};
use gxcl::relay::{Coordinator, CoordinatorOptions, SessionId};
use ruccl::rank::{TcpRendezvousServer, UniqueId};
use std::time::Duration;

pub const RANKS: usize = 3;
pub const ID: [u8; 16] = *b"beside each othr";
pub const SILENCE_MS: u64 = 3000;

pub type Failure = String;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Broadcast,
    Reduce,
    AllReduce,
    AllReduceMax,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
    AllToAllV,
}

impl Step {
    pub const ALL: [Self; 10] = {
        use Step::*;
        [Broadcast, Reduce, AllReduce, AllReduceMax, AllGather, ReduceScatter, Gather, Scatter, AllToAll, AllToAllV]
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub step: Step,
    /// Of one block.
    pub count: usize,
    pub root: usize,
}

/// What a rank sends to each in an AllToAllV.
pub fn varied_counts(from: usize, count: usize) -> [usize; RANKS] {
    std::array::from_fn(|to| [count, 0, count / 2, 1][(from + 2 * to) % 4])
}

/// Dropping one leaves the session.
pub trait Rank {
    /// `input` has a block for each rank, of which a call may need only the first.
    fn call(&self, case: Case, input: &[f32]) -> Result<Vec<f32>, Failure>;
    fn barrier(&self) -> Result<(), Failure>;
    fn send(&self, values: &[f32], to: usize, tag: u64) -> Result<(), Failure>;
    fn receive(&self, count: usize, from: Option<usize>, tag: u64) -> Result<(Vec<f32>, usize), Failure>;
    /// What a program does to stay in the session without calls.
    fn idle(&self) -> Result<(), Failure>;
    fn set_timeout(&self, millis: u64) -> Result<(), Failure>;
    fn abort(&self);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Ours,
    Theirs,
}

#[derive(Clone, Copy, Debug)]
pub struct Team {
    pub server: Server,
    /// The ranks that are gxcl's.
    pub ours: &'static [usize],
}

impl Team {
    /// Returns the coordinator's verdict.
    pub fn run(self, body: impl Fn(&dyn Rank, usize) + Sync) -> Result<(), Failure> {
        let address = "127.0.0.1:0".parse().unwrap();
        let (address, server) = if self.server == Server::Ours {
            let options =
                CoordinatorOptions { address, id: SessionId(ID), ranks: RANKS, memory: 1 << 30, timeout: None };
            let server = Coordinator::bind(&options).unwrap();
            (server.address().unwrap(), std::thread::spawn(|| server.run().map_err(|it| it.to_string())))
        } else {
            let server = TcpRendezvousServer::bind(address, UniqueId::from_bytes(ID), RANKS).unwrap();
            let server = server.with_heartbeat_timeout(Duration::from_millis(SILENCE_MS)).unwrap();
            (server.local_addr().unwrap(), std::thread::spawn(|| server.run().map_err(|it| it.to_string())))
        };
        std::thread::scope(|scope| {
            for number in 0..RANKS {
                let body = &body;
                scope.spawn(move || match self.ours.contains(&number) {
                    true => body(&ours::join(address, number), number),
                    false => body(&theirs::join(address, number), number),
                });
            }
        });
        server.join().unwrap()
    }
}
