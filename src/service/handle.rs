//! Starts the process's service thread, and lets other threads run commands on it.

use super::local_ranks::Id;
use super::runner::{OncePerProcess, Runner};
use super::state::{State, issued_secret};
use crate::config::Settings;
use crate::error::{Error, OrSystem, Result};
use crate::health::StatusAccess;
use crate::sys;
use crate::sys::socket::{Address, Doorbell};
use crate::transport::connection::Listener;
use crate::transport::connection::addresses::{Endpoint, offered_interfaces};
use crate::wire::handshake::Credentials;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

/// From where a TCP listener can be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Loopback,
    OtherHosts,
}

/// The handle of the process's service thread.
pub struct Service {
    /// See [`issued_secret`].
    key: [u8; 16],
    /// The random name of the thread's local listening socket.
    socket_token: u64,
    /// The name of the doorbell that the thread sleeps on.
    pub(super) doorbell_token: u64,
    doorbell: Arc<Doorbell>,
    runner: Runner,
}

impl Service {
    /// Returns the process's service, and starts its thread on the first call.
    pub fn get() -> Result<&'static Self> {
        static SERVICE: OncePerProcess<Service> = OncePerProcess::new();
        SERVICE.get_or_start(Self::start)
    }

    fn start() -> Result<Self> {
        let key = sys::random()?;
        let socket_token = u64::from_le_bytes(sys::random()?);
        let doorbell_token = !socket_token;
        let status_access = StatusAccess { token: socket_token, secret: sys::random()? };
        let listener = Listener::open(Address::Local(socket_token), status_access.file_name())?;
        let doorbell = Arc::new(Doorbell::bind(doorbell_token).or_system("open a local socket")?);
        let threads_doorbell = doorbell.clone();
        let runner = Runner::start(move || State::new(key, status_access.secret, listener, threads_doorbell))?;
        Ok(Self { key, socket_token, doorbell_token, doorbell, runner })
    }

    pub(super) fn wake(&self) {
        self.doorbell.ring(self.doorbell_token);
    }

    /// Returns the address at which processes on this host reach the service thread.
    pub fn local_address(&self) -> Address {
        Address::Local(self.socket_token)
    }

    /// Returns the credentials of a fresh rendezvous, whose root is this service.
    pub fn issue_credentials(&self) -> Result<Credentials> {
        let id = sys::random()?;
        Ok(Credentials { id, secret: issued_secret(&self.key, &id) })
    }

    /// Runs `command` on the service thread, and waits for its result.
    pub(super) fn call<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.runner.call(|| self.wake(), command)
    }

    /// As [`Self::call`], for a command that cannot fail. If the thread has ended, nothing is left to clean up.
    pub(super) fn clean_up(&self, command: impl FnOnce(&mut State) + Send + 'static) {
        let _ = self.call(|state| {
            command(state);
            Ok(())
        });
    }

    /// Fails a rendezvous whose root is this service, whether or not it has begun, unless it has ended.
    pub fn cancel_rendezvous(&self, id: Id, reason: Error) {
        self.clean_up(move |state| state.cancel_rendezvous(id, reason));
    }

    /// Makes the service thread listen on TCP, if it does not yet, and returns where.
    pub fn listen_on_tcp(&self, settings: &Settings, reach: Reach) -> Result<Vec<Endpoint>> {
        let port_on = |ip: Option<IpAddr>| {
            let allowed = settings.ports.clone();
            self.call(move |state| state.listener.listen_on_tcp(ip, allowed))
        };
        if reach == Reach::Loopback {
            let ip = Ipv4Addr::LOCALHOST.into();
            let address = SocketAddr::new(ip, port_on(Some(ip))?);
            return Ok(vec![Endpoint { address, speed: 0 }]);
        }
        let mut endpoints = Vec::new();
        for interface in offered_interfaces(settings)? {
            // If the user has chosen interfaces, the others get no listener. Otherwise one listener serves all.
            let ip = settings.interfaces.is_some().then_some(interface.address);
            endpoints.push(Endpoint::new(&interface, port_on(ip)?));
        }
        Ok(endpoints)
    }
}
