//! Finds out at which peers this rank can open a TCP connection.
//!
//! The library hides that, since a peer that cannot be dialed calls back. So these are plain connections, which are closed
//! at once.

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, connect, socket_with, sockopt};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

/// This covers the kernel's first repeat of a lost connection request, even on a link of a second's round trip.
const LIMIT: Duration = Duration::from_millis(2500);

/// The outcome of dialing. Of the outcomes at a peer's addresses, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dial {
    /// This host or a router has no route, or a firewall has said so.
    NoRoute,
    NoAnswer,
    Refused,
    Connected,
}

impl Dial {
    fn of(result: Result<(), Errno>) -> Self {
        match result {
            Ok(()) => Self::Connected,
            Err(Errno::CONNREFUSED | Errno::ACCESS | Errno::PERM) => Self::Refused,
            Err(Errno::TIMEDOUT) => Self::NoAnswer,
            Err(_) => Self::NoRoute,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::NoRoute => "no route",
            Self::NoAnswer => "no answer",
            Self::Refused => "refused",
            Self::Connected => "yes",
        }
    }
}

struct Attempt {
    peer: usize,
    socket: OwnedFd,
}

/// Dials all addresses at once, and returns the outcome for each peer. A peer without addresses has none.
pub fn try_all(peers: &[Vec<SocketAddr>]) -> Result<Vec<Option<Dial>>> {
    let own_interfaces = gxcl::host::interfaces()?;
    // An address that this host has too, such as that of docker0, would lead here and not to the peer.
    let is_own = |address: &SocketAddr| own_interfaces.iter().any(|own| own.address == address.ip());
    let mut outcomes = vec![None; peers.len()];
    let mut attempts = Vec::new();
    for (peer, addresses) in peers.iter().enumerate() {
        for address in addresses {
            outcomes[peer] = outcomes[peer].max(Some(Dial::NoRoute));
            if is_own(address) {
                continue;
            }
            match start(address) {
                Ok(socket) => attempts.push(Attempt { peer, socket }),
                Err(shortage @ (Errno::MFILE | Errno::NFILE)) => return Err(shortage.into()),
                Err(error) => outcomes[peer] = outcomes[peer].max(Some(Dial::of(Err(error)))),
            }
        }
    }

    let deadline = Instant::now() + LIMIT;
    while !attempts.is_empty()
        && let Some(time_left) = deadline.checked_duration_since(Instant::now())
    {
        let mut have_ended = wait_for_any(&attempts, time_left)?.into_iter();
        for Attempt { peer, socket } in attempts.extract_if(.., |_| have_ended.next() == Some(true)) {
            outcomes[peer] = outcomes[peer].max(Some(Dial::of(sockopt::socket_error(&socket)?)));
        }
        attempts.retain(|attempt| outcomes[attempt.peer] != Some(Dial::Connected));
    }
    for Attempt { peer, .. } in attempts {
        outcomes[peer] = outcomes[peer].max(Some(Dial::NoAnswer));
    }
    Ok(outcomes)
}

fn start(address: &SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    match connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

/// Returns for each attempt whether it has ended.
fn wait_for_any(attempts: &[Attempt], limit: Duration) -> Result<Vec<bool>> {
    let mut watched: Vec<_> = attempts.iter().map(|attempt| PollFd::new(&attempt.socket, PollFlags::OUT)).collect();
    match poll(&mut watched, Some(&Timespec::try_from(limit)?)) {
        Ok(_) | Err(Errno::INTR) => Ok(watched.iter().map(|socket| !socket.revents().is_empty()).collect()),
        Err(error) => Err(error.into()),
    }
}
