//! Finds an address at which this host reaches the first host, by connecting to it.
//!
//! An address counts only if the job's token comes back, since one such as `docker0`'s can lead to another host.

use crate::run::ssh::protocol::Probe;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// Each address gets this long before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(100);
/// This covers the kernel's first three repeats of a lost connection request.
const TIMEOUT: Duration = Duration::from_secs(8);

pub fn find_address(probe: &Probe) -> Option<String> {
    let own: Vec<IpAddr> = probe.addresses.iter().filter_map(|address| address.parse().ok()).collect();
    if let Some(found) = first_to_answer(&own, probe) {
        return Some(found.to_string());
    }
    let resolved = (probe.name.as_str(), probe.port).to_socket_addrs().ok()?;
    // Loopback would confine the job to one host.
    let is_new = |address: &IpAddr| !own.contains(address) && !address.is_loopback();
    let by_name: Vec<IpAddr> = resolved.map(|address| address.ip()).filter(is_new).collect();
    first_to_answer(&by_name, probe).map(|found| found.to_string())
}

fn first_to_answer(addresses: &[IpAddr], probe: &Probe) -> Option<IpAddr> {
    let (sender, outcomes) = mpsc::channel();
    for &address in addresses {
        let sender = sender.clone();
        let target = SocketAddr::new(address, probe.port);
        let token = probe.token.clone();
        thread::spawn(move || {
            let has_answered = answers_with(target, &token).unwrap_or(false);
            let _ = sender.send(has_answered.then_some(address));
        });
        if let Ok(Some(found)) = outcomes.recv_timeout(HEAD_START) {
            return Some(found);
        }
    }
    drop(sender);
    outcomes.iter().flatten().next()
}

fn answers_with(target: SocketAddr, token: &str) -> io::Result<bool> {
    let mut connection = TcpStream::connect_timeout(&target, TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    let mut answer = vec![0; token.len()];
    connection.read_exact(&mut answer)?;
    Ok(answer == token.as_bytes())
}
