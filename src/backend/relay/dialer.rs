//! Finds the coordinator. It may start after the rank, and only one of the addresses of its host name may reach it.

use crate::error::{OrSystem, Result, error};
use crate::sys::Deadline;
use crate::sys::socket::{Address, Socket};
use std::fmt::Display;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// The least time between two attempts to connect.
const REDIAL_INTERVAL: Duration = Duration::from_millis(50);
/// How long an attempt may take to connect, if there are other addresses to try.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Tries the coordinator's addresses in turn, for a rank's first connection. The rails use the address that has worked.
pub struct Dialer {
    addresses: Vec<SocketAddr>,
    /// The index of the address that is being tried, or that has worked.
    current: usize,
    /// Runs from the start of the latest attempt. It is `None` before the first.
    attempt_deadline: Option<Deadline>,
    /// Whether the latest attempt has reached a listener, and has not failed since.
    has_connected: bool,
    last_failure: Option<io::Error>,
}

impl Dialer {
    /// Resolves `address`, which is `host:port`. It does not connect yet.
    pub fn new(address: &str) -> Result<Self> {
        let unusable = |cause: &dyn Display| {
            error!(InvalidArgument, "{address:.200?} is no coordinator's host:port or [ipv6]:port: {cause}")
        };
        let addresses: Vec<_> = address.trim().to_socket_addrs().map_err(|cause| unusable(&cause))?.collect();
        if addresses.first().is_none_or(|first| first.port() == 0) {
            return Err(unusable(&"it has no port"));
        }
        Ok(Self { addresses, current: 0, attempt_deadline: None, has_connected: false, last_failure: None })
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[self.current]
    }

    pub fn has_connected(&self) -> bool {
        self.has_connected
    }

    /// Starts to connect to the next address. Returns `None` if it is too soon for that, or the attempt fails at once.
    pub fn try_next_address(&mut self) -> Result<Option<Socket>> {
        if let Some(last_attempt) = &mut self.attempt_deadline {
            if last_attempt.elapsed() < REDIAL_INTERVAL {
                return Ok(None);
            }
            self.current = (self.current + 1) % self.addresses.len();
        }
        self.attempt_deadline = Some(Deadline::after(Some(CONNECT_TIMEOUT)));
        match Socket::connect(Address::Tcp(self.address())) {
            Ok(socket) => Ok(Some(socket)),
            // No other address would help a process that has run out of descriptors.
            Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
                Err(cause).or_system("connect to the coordinator")
            }
            Err(cause) => {
                self.record_failure(cause);
                Ok(None)
            }
        }
    }

    /// Starts a further connection to the address that has worked.
    pub fn connect_again(&self) -> Result<Socket> {
        Socket::connect(Address::Tcp(self.address())).or_system("connect to the coordinator")
    }

    /// Whether the latest attempt has taken so long that the next address should have its turn.
    pub fn should_give_up_attempt(&mut self) -> bool {
        let has_other_addresses = self.addresses.len() > 1;
        has_other_addresses && !self.has_connected && self.attempt_deadline.as_mut().is_some_and(Deadline::has_passed)
    }

    pub fn record_success(&mut self) {
        self.has_connected = true;
    }

    pub fn record_failure(&mut self, cause: io::Error) {
        self.has_connected = false;
        self.last_failure = Some(cause);
    }

    /// Says what an init that is not complete is waiting for.
    pub fn describe_wait(&self) -> String {
        let address = self.address();
        if self.has_connected {
            return format!("the coordinator at {address} has not seen all ranks join");
        }
        match &self.last_failure {
            Some(cause) => format!("no coordinator answers at {address}: {cause}"),
            None => format!("no coordinator answers at {address}"),
        }
    }
}
