//! Runs a relay session whose coordinator and ranks may each come from either library.

use crate::rank::{Failure, ID, RANKS, Rank};
use crate::{gxcl_rank, ruccl_rank};
use gxcl::relay::{Coordinator, CoordinatorOptions, SessionId};
use ruccl::rank::{TcpRendezvousServer, UniqueId};
use std::net::SocketAddr;
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// ruCCL's coordinator is told to end a session in which a rank is silent for longer than this.
pub const HEARTBEAT_TIMEOUT_MS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Gxcl,
    Ruccl,
}

#[derive(Clone, Copy, Debug)]
pub struct Session {
    pub coordinator: Library,
    /// The other ranks are ruCCL's.
    pub gxcl_ranks: &'static [usize],
}

impl Session {
    /// Runs `body` on a thread for each rank, with the rank's number. Returns the coordinator's result.
    pub fn run(self, body: impl Fn(&dyn Rank, usize) + Sync) -> Result<(), Failure> {
        let (address, coordinator) = self.start_coordinator();
        thread::scope(|scope| {
            for number in 0..RANKS {
                let body = &body;
                scope.spawn(move || {
                    if self.gxcl_ranks.contains(&number) {
                        body(&gxcl_rank::join(address, number), number);
                    } else {
                        body(&ruccl_rank::join(address, number), number);
                    }
                });
            }
        });
        coordinator.join().unwrap()
    }

    fn start_coordinator(self) -> (SocketAddr, JoinHandle<Result<(), Failure>>) {
        let address = "127.0.0.1:0".parse().unwrap();
        match self.coordinator {
            Library::Gxcl => {
                let options =
                    CoordinatorOptions { address, id: SessionId(ID), ranks: RANKS, memory: 1 << 30, timeout: None };
                let server = Coordinator::bind(&options).unwrap();
                (server.address().unwrap(), thread::spawn(|| server.run().map_err(|failure| failure.to_string())))
            }
            Library::Ruccl => {
                let server = TcpRendezvousServer::bind(address, UniqueId::from_bytes(ID), RANKS).unwrap();
                let server = server.with_heartbeat_timeout(Duration::from_millis(HEARTBEAT_TIMEOUT_MS)).unwrap();
                (server.local_addr().unwrap(), thread::spawn(|| server.run().map_err(|failure| failure.to_string())))
            }
        }
    }
}
