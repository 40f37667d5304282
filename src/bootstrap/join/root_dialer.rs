//! Dials the root of a rendezvous. Meanwhile it looks up the root's host name, and a way to be called back.

use crate::bootstrap::agreed_address::{AgreedAddress, AgreedHost};
use crate::bootstrap::rendezvous::Root;
use crate::error::Result;
use crate::service::Service;
use crate::sys::name_lookup::NameLookup;
use crate::sys::socket::{Address, PollSet};
use crate::transport::connection::{Dialer, Path, RetryPolicy, Welcome};
use crate::wire::handshake::{Hello, Keys};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

/// A name is looked up again after this long, also once it resolves: it may still lead to a host's former address.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(500);

struct HostName {
    name: String,
    ports: Vec<u16>,
    lookup: Option<NameLookup>,
    next_lookup_at: Option<Instant>,
    /// The outcome of the last lookup that has ended.
    outcome: Option<io::Result<()>>,
}

pub struct RootDialer {
    pub dialer: Dialer,
    host_name: Option<HostName>,
}

fn paths_to(ips: &[IpAddr], ports: &[u16]) -> Vec<Path> {
    let paths_at = |&port: &u16| ips.iter().map(move |&ip| Address::Tcp(SocketAddr::new(ip, port)).into());
    ports.iter().flat_map(paths_at).collect()
}

impl RootDialer {
    /// Dials a root that may have yet to listen.
    pub fn until_listening(paths: Vec<Path>, hello: Hello, keys: Keys) -> Self {
        Self { dialer: Dialer::new(paths, hello, keys, RetryPolicy::UntilListening), host_name: None }
    }

    /// Also dials the host of `address`, whenever that has addresses.
    pub fn add_host(&mut self, address: &AgreedAddress) {
        match &address.host {
            AgreedHost::Addresses(ips) => self.dialer.add_paths(paths_to(ips, &address.ports)),
            AgreedHost::Name(name) => {
                let name = name.clone();
                let ports = address.ports.clone();
                self.host_name = Some(HostName { name, ports, lookup: None, next_lookup_at: None, outcome: None });
            }
        }
    }

    /// Dials a root that is known to listen, or to have listened, along `paths`.
    pub fn for_running_root(
        root: &Root,
        paths: Vec<Path>,
        hello: Hello,
        keys: Keys,
        policy: RetryPolicy,
    ) -> Result<Self> {
        let mut dialer = Dialer::new(paths, hello, keys, policy);
        // The maker of an id may be on a host that accepts no connections, and be a peer in another communicator.
        if let Root::IdMaker { addresses, .. } = root
            && let Some(&service) = addresses.first()
            && !Service::is_on_this_host(service)?
            && let Some(route) = Service::get()?.callback_route_to(service)?
        {
            dialer.add_callback_route(route);
        }
        Ok(Self { dialer, host_name: None })
    }

    pub fn poll(&mut self, now: Instant) -> Result<Option<Welcome>> {
        if let Some(host_name) = &mut self.host_name
            && let Some(ips) = host_name.poll(now)?
        {
            self.dialer.add_paths(paths_to(&ips, &host_name.ports));
        }
        self.dialer.poll(now)
    }

    /// Says what has become of the name and of each address, for a message.
    pub fn describe(&self) -> String {
        match &self.host_name {
            Some(HostName { name, outcome: None, .. }) => format!("no name server has answered for {name}"),
            Some(HostName { name, outcome: Some(Err(cause)), .. }) => format!("{name} does not resolve ({cause})"),
            Some(HostName { name, .. }) => format!("for {name}, {}", self.dialer.describe_attempts()),
            None => self.dialer.describe_attempts(),
        }
    }

    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        self.dialer.add_to_poll_set(set);
    }
}

impl HostName {
    /// Returns the addresses of a lookup that has just succeeded.
    fn poll(&mut self, now: Instant) -> Result<Option<Vec<IpAddr>>> {
        let Some(lookup) = &self.lookup else {
            if self.next_lookup_at.is_none_or(|due| now >= due) {
                self.lookup = Some(NameLookup::start(self.name.clone())?);
            }
            return Ok(None);
        };
        let Some(outcome) = lookup.poll() else { return Ok(None) };
        self.lookup = None;
        self.next_lookup_at = Some(now + LOOKUP_INTERVAL);
        let ips = outcome.as_ref().ok().cloned();
        self.outcome = Some(outcome.map(drop));
        Ok(ips)
    }
}
