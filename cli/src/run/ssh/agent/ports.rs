//! Chooses the job's ports on the first host, and answers the other hosts' probes until rank 0 takes over.

use crate::run::ssh::protocol::Ports;
use anyhow::{Context, Result, bail};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// So many ports are asked of the kernel before giving up, if no range is set.
const ATTEMPTS_WITHOUT_RANGE: usize = 16;

pub struct Reservation {
    /// A port is free between our listener and rank 0's. These keep other jobs' agents from choosing it then.
    _locks: Vec<UnixListener>,
    responder: Option<Responder>,
}

/// A listener, and the thread that sends the token to whoever connects.
struct Responder {
    listener: Arc<TcpListener>,
    thread: JoinHandle<()>,
}

struct FreePort {
    number: u16,
    listener: TcpListener,
    lock: UnixListener,
}

impl Reservation {
    pub fn make(token: String, needs_store: bool) -> Result<(Self, Ports)> {
        let addresses = offered_addresses()?;
        // A job that is confined to loopback opens no port to other hosts.
        let only_address = addresses.iter().all(IpAddr::is_loopback).then_some(addresses[0]);
        let rendezvous = find_free_port(only_address)?;
        let store = if needs_store { Some(find_free_port(only_address)?) } else { None };
        let ports = Ports {
            addresses: addresses.iter().map(IpAddr::to_string).collect(),
            rendezvous: rendezvous.number,
            store: store.as_ref().map(|store| store.number),
        };
        let mut locks = vec![rendezvous.lock];
        locks.extend(store.map(|store| store.lock));
        Ok((Self { _locks: locks, responder: Some(Responder::start(rendezvous.listener, token)) }, ports))
    }

    /// Frees the port for rank 0.
    pub fn stop_listening(&mut self) {
        if let Some(Responder { listener, thread }) = self.responder.take() {
            // This makes the thread's accept fail.
            let _ = net::shutdown(&listener, net::Shutdown::Both);
            let _ = thread.join();
        }
    }
}

impl Responder {
    fn start(listener: TcpListener, token: String) -> Self {
        let listener = Arc::new(listener);
        let shared = Arc::clone(&listener);
        let thread = thread::spawn(move || {
            loop {
                match shared.accept() {
                    Ok((mut connection, _)) => _ = connection.write_all(token.as_bytes()),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(_) => return,
                }
            }
        });
        Self { listener, thread }
    }
}

/// Returns the addresses that rank 0 will offer, or loopback on a host that has no other.
fn offered_addresses() -> Result<Vec<IpAddr>> {
    let mut addresses: Vec<_> = gxcl::host::offered_interfaces()?.iter().map(|interface| interface.address).collect();
    if addresses.is_empty() {
        addresses.push(Ipv4Addr::LOCALHOST.into());
    }
    Ok(addresses)
}

fn find_free_port(only_address: Option<IpAddr>) -> Result<FreePort> {
    let candidates: Vec<u16> = match gxcl::host::port_range()? {
        // The ranks take their own ports from the bottom of the range, perhaps before rank 0 has opened this one.
        Some(range) => range.rev().collect(),
        None => vec![0; ATTEMPTS_WITHOUT_RANGE],
    };
    for candidate in candidates {
        let listener = match listen(only_address, candidate) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
            other => other.context("cannot listen on TCP")?,
        };
        let number = listener.local_addr()?.port();
        // Like a port, an abstract socket's name belongs to the network namespace, and is freed when its owner dies.
        let name = unix::SocketAddr::from_abstract_name(format!("gxcl-run-port-{number}"))?;
        match UnixListener::bind_addr(&name) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            other => return Ok(FreePort { number, listener, lock: other.context("cannot reserve a port")? }),
        }
    }
    bail!("every port is in use; widen GXCL_PORT_RANGE")
}

fn listen(only_address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    if let Some(address) = only_address {
        return TcpListener::bind((address, port));
    }
    match listen_on_both_families(port) {
        // The host may have no IPv6.
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
        other => other,
    }
}

/// The standard library would leave it to a setting of the host whether IPv4 is served too.
fn listen_on_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_ipv6_v6only(&socket, false)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    net::listen(&socket, libc::SOMAXCONN)?;
    Ok(socket.into())
}
