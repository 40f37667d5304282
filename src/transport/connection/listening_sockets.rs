//! The sockets at which a process listens, and the choice of their ports.

use crate::error::{OrSystem, Result, error};
use crate::sys::socket::{Address, Socket};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

struct ListeningSocket {
    socket: Socket,
    /// It is `None` for a local socket.
    port: Option<Port>,
    /// It is set if the socket was opened for a rendezvous. Other sockets last as long as the process.
    owners: Option<Owners>,
}

/// The ranks that are each the root of a rendezvous at one agreed address. The socket closes after the last of them.
struct Owners {
    address: Address,
    ids: Vec<[u8; 16]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Port {
    /// `None` stands for all addresses.
    ip: Option<IpAddr>,
    number: u16,
    /// The index of the only interface that the socket serves, if it is bound to one.
    interface: Option<u32>,
}

impl Port {
    fn covers(&self, ip: Option<IpAddr>) -> bool {
        self.interface.is_none() && (self.ip == ip || self.ip.is_none())
    }
}

/// Says where a rank wants to be dialed.
#[derive(Clone)]
pub struct PortRequest {
    /// `None` stands for all addresses.
    pub ip: Option<IpAddr>,
    /// `None` allows any port.
    pub allowed: Option<RangeInclusive<u16>>,
    /// True if the host's other ranks need all other allowed ports. The port of a rendezvous is then kept open, and used.
    pub are_ports_scarce: bool,
}

pub struct ListeningSockets {
    all: Vec<ListeningSocket>,
}

impl ListeningSockets {
    pub fn new(local_socket: Socket) -> Self {
        Self { all: vec![ListeningSocket { socket: local_socket, port: None, owners: None }] }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, index: usize) -> &Socket {
        &self.all[index].socket
    }

    /// Returns an allowed port at which the process listens from now on. It opens one if there is none yet.
    pub fn listen_on_tcp(&mut self, request: &PortRequest) -> Result<u16> {
        if let Some(number) = self.keep_open_port(request, request.are_ports_scarce) {
            return Ok(number);
        }
        // Port 0 lets the kernel choose.
        for number in request.allowed.clone().unwrap_or(0..=0) {
            match self.open_port(request.ip, number, None) {
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {}
                outcome => return outcome.or_system("listen on TCP"),
            }
        }
        let shortage = || error!(System, "every port is in use; widen GXCL_PORT_RANGE: a process needs one");
        self.keep_open_port(request, true).ok_or_else(shortage)
    }

    /// Finds an open port that serves the request, and makes it last as long as the process.
    fn keep_open_port(&mut self, request: &PortRequest, may_belong_to_rendezvous: bool) -> Option<u16> {
        for listening in &mut self.all {
            if let Some(port) = listening.port
                && port.covers(request.ip)
                && request.allowed.as_ref().is_none_or(|allowed| allowed.contains(&port.number))
                && (listening.owners.is_none() || may_belong_to_rendezvous)
            {
                listening.owners = None;
                return Some(port.number);
            }
        }
        None
    }

    fn open_port(&mut self, ip: Option<IpAddr>, number: u16, owners: Option<Owners>) -> io::Result<u16> {
        let socket = match ip {
            Some(ip) => Socket::listen(Address::Tcp((ip, number).into()))?,
            None => Socket::listen_anywhere(number)?,
        };
        let number = socket.local_address().map_or(0, |address| address.port());
        self.all.push(ListeningSocket { socket, port: Some(Port { ip, number, interface: None }), owners });
        Ok(number)
    }

    /// Makes the connections to `address` that come in through an interface answer through it too. The process must
    /// listen at that address already.
    pub fn listen_on_interface(&mut self, address: SocketAddr, interface: u32) -> io::Result<()> {
        let port = Port { ip: Some(address.ip()), number: address.port(), interface: Some(interface) };
        if self.all.iter().any(|listening| listening.port == Some(port)) {
            return Ok(());
        }
        let serves_address = |other: Port| other.number == port.number && other.covers(port.ip);
        let first = self.all.iter().find(|listening| listening.port.is_some_and(serves_address));
        let socket = first.ok_or(io::ErrorKind::NotFound)?.socket.listen_on_interface_too(address, interface)?;
        self.all.push(ListeningSocket { socket, port: Some(port), owners: None });
        Ok(())
    }

    /// Listens at an agreed address until [`Self::close_socket_of`] is called for the rank with the id `owner`. An
    /// unspecified IP address stands for all. If the process listens at that port anyway, nothing needs to be opened.
    pub fn listen_for_rendezvous(&mut self, owner: [u8; 16], address: Address) -> io::Result<()> {
        let mut all_owners = self.all.iter_mut().filter_map(|listening| listening.owners.as_mut());
        if let Some(owners) = all_owners.find(|owners| owners.address == address) {
            owners.ids.push(owner);
            return Ok(());
        }
        let owners = Some(Owners { address, ids: vec![owner] });
        let Address::Tcp(tcp) = address else {
            self.all.push(ListeningSocket { socket: Socket::listen(address)?, port: None, owners });
            return Ok(());
        };
        let ip = Some(tcp.ip()).filter(|ip| !ip.is_unspecified());
        let serves_address = |port: Port| port.number == tcp.port() && (ip.is_none() || port.covers(ip));
        if !self.all.iter().any(|listening| listening.owners.is_none() && listening.port.is_some_and(serves_address)) {
            self.open_port(ip, tcp.port(), owners)?;
        }
        Ok(())
    }

    pub fn close_socket_of(&mut self, owner: [u8; 16]) {
        self.all.retain_mut(|listening| {
            let Some(owners) = &mut listening.owners else { return true };
            owners.ids.retain(|&id| id != owner);
            !owners.ids.is_empty()
        });
    }
}
