//! The one thread that gxcl keeps in a process. It sleeps until someone dials, and blocks on nothing else but an RDMA
//! card's setup. It is the root of the process's unique ids, hands out boards, holds the lifelines of the process's ranks, makes
//! their connections, and answers for them.

mod door;
#[cfg_attr(test, path = "../../simulation/runner.rs")]
pub mod runner;
mod state;
mod surveys;

use super::addresses::{self, Endpoint};
use super::channel::Channel;
use super::errands::Errands;
use super::roster::Roster;
use super::status::Sign;
use crate::bootstrap::upgrade::Offer;
use crate::config::Settings;
use crate::error::{Error, OrSystem, Result};
use crate::sys;
use crate::sys::interfaces::Interface;
use crate::sys::socket::{Address, Doorbell, Socket};
use crate::transport::Fabric;
use crate::transport::shm::Board;
use crate::transport::tcp::Switchboard;
use crate::wire::handshake::{Credentials, digest};
use door::Door;
use runner::Runner;
use state::{Rank, State};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

type Id = [u8; 16];

pub struct Service {
    /// The secret of every id that this process issues derives from it, so an unused id costs nothing.
    key: [u8; 16],
    token: u64,
    doorbell: Arc<Doorbell>,
    runner: Runner,
}

impl Service {
    pub fn get() -> Result<&'static Self> {
        runner::once_a_process(Self::start)
    }

    fn start() -> Result<Self> {
        let (key, token) = (sys::random()?, u64::from_le_bytes(sys::random()?));
        let sign = Sign { token, secret: sys::random()? };
        let door = Door::open(sign)?;
        let doorbell = Arc::new(Doorbell::bind(!token).or_system("open a local socket")?);
        let theirs = doorbell.clone();
        let runner = Runner::start(move || State::new(key, door, theirs))?;
        Ok(Self { key, token, doorbell, runner })
    }

    fn wake(&self) {
        self.doorbell.ring(!self.token);
    }

    pub fn address(&self) -> Address {
        Address::Local(self.token)
    }

    /// The credentials of a new rendezvous with this service as its root.
    pub fn issue(&self) -> Result<Credentials> {
        let id = sys::random()?;
        Ok(Credentials { id, secret: digest(&[&self.key, &id]) })
    }

    /// Runs `command` on the service thread, and waits for it.
    fn call<T: Send + 'static>(&self, command: impl FnOnce(&mut State) -> Result<T> + Send + 'static) -> Result<T> {
        self.runner.call(|| self.wake(), command)
    }

    pub fn cancel(&self, id: Id, reason: Error) {
        let _ = self.call(move |state| {
            state.cancel(id, reason);
            Ok(())
        });
    }

    /// Listens on TCP, if it does not yet, and returns where. Without `beyond_loopback`, that is loopback alone.
    pub fn listen(&self, settings: &Settings, beyond_loopback: bool) -> Result<Vec<Endpoint>> {
        let port_at = |ip| {
            let ports = settings.ports.clone();
            self.call(move |state| state.door.port_at(ip, ports))
        };
        if !beyond_loopback {
            let ip = Ipv4Addr::LOCALHOST.into();
            return Ok(vec![Endpoint { address: SocketAddr::new(ip, port_at(Some(ip))?), speed: 0 }]);
        }
        // Interfaces that the user has not chosen get no listener.
        let offer = |it: &Interface| Ok(Endpoint::new(it, port_at(settings.interfaces.as_ref().map(|_| it.address))?));
        addresses::usable(settings)?.iter().map(offer).collect()
    }

    /// Lets those who know `credentials` reach a rank of this process. With `root`, the rank is also the root of a
    /// rendezvous at an agreed address, until that ends.
    pub fn register(&'static self, credentials: Credentials, root: Option<(Id, Socket)>) -> Result<Registration> {
        self.call(move |state| {
            state.add(credentials, root);
            Ok(())
        })?;
        Ok(Registration { service: self, id: credentials.id })
    }
}

/// A rank's entry in the service. Dropping it lets go of the rank's lifeline.
pub struct Registration {
    service: &'static Service,
    id: Id,
}

impl Registration {
    fn update(&self, change: impl FnOnce(&mut Rank) -> Result<()> + Send + 'static) -> Result<()> {
        let id = self.id;
        self.service.call(move |state| state.ranks.get_mut(&id).map_or(Ok(()), change))
    }

    /// Keeps a connection open until its other end has had the last frame.
    pub fn close_gently(&self, channel: Channel) {
        let _ = self.service.call(|state| {
            state.close_gently(channel);
            Ok(())
        });
    }

    pub fn hold_lifeline(&self, board: Arc<Board>) -> Result<()> {
        let doorbell = !self.service.token;
        self.update(move |rank| board.hold_lifeline(doorbell).map(|held| rank.lifeline = Some(held)))
    }

    pub fn open_switchboard(
        &self,
        id: Id,
        rank: usize,
        ranks: usize,
        board: Arc<Board>,
        offer: Option<Offer>,
    ) -> Result<Arc<Switchboard>> {
        let service = self.service;
        let ours = Arc::new(Switchboard::new(id, rank, ranks, board, Box::new(|| service.wake())));
        let theirs = ours.clone();
        self.update(|rank| {
            rank.errands = Some(Errands::new(theirs, offer.map(Arc::new)));
            Ok(())
        })?;
        Ok(ours)
    }

    /// Ends the handing out of the board. The call also waits for the service to finish telling the other ranks that
    /// init is complete, so this process may then exit at once.
    pub fn finish_init(&self, fabric: Arc<Fabric>, roster: Arc<Roster>) -> Result<()> {
        self.update(|rank| {
            (rank.board, rank.fabric) = (None, Some(fabric));
            if let Some(errands) = &mut rank.errands {
                errands.roster = Some(roster);
            }
            Ok(())
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let id = self.id;
        let _ = self.service.call(move |state| {
            state.remove(id);
            Ok(())
        });
    }
}
