//! Accepts connections, and holds each until it has sent a Join. Whatever else connects does the session no harm.

use crate::backend::relay::connection::Connection;
use crate::backend::relay::payload::MemoryQuota;
use crate::error::{OrSystem, Result};
use crate::sys::socket::{Address, PollSet, Ready, Socket};
use crate::sys::{Deadline, clock};
use crate::wire::{Header, Opcode};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

/// If more connections than this have yet to send a Join, the oldest is dropped.
const MAX_UNJOINED: usize = 256;
/// Few are accepted at a time, so that those already here can send their Join before newer ones push them out.
const MAX_ACCEPTS_PER_ROUND: usize = MAX_UNJOINED / 8;
/// A connection is dropped if it has not sent a Join within this time.
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after an accept that has failed, so that a lack of descriptors does not make the coordinator spin.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(40);

/// A connection that has sent its Join.
pub struct JoinRequest {
    pub header: Header,
    pub connection: Connection,
}

struct UnjoinedConnection {
    connection: Connection,
    deadline: Deadline,
    /// It was accepted after the last sleep, which therefore says nothing about its input.
    is_just_accepted: bool,
}

pub struct Listener {
    socket: Socket,
    quota: MemoryQuota,
    /// The oldest is first.
    unjoined: VecDeque<UnjoinedConnection>,
}

impl Listener {
    pub fn bind(address: SocketAddr, quota: MemoryQuota) -> Result<Self> {
        let socket = Socket::listen(Address::Tcp(address)).or_system(format_args!("listen at {address}"))?;
        Ok(Self { socket, quota, unjoined: VecDeque::new() })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.socket.local_address()
    }

    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        set.add(&self.socket, false);
        for unjoined in &self.unjoined {
            unjoined.connection.add_to_poll_set(set);
        }
    }

    /// Returns the connections whose Join has arrived. It drops those that send anything else, close, or take too long.
    pub fn poll(&mut self, ready: &Ready) -> Vec<JoinRequest> {
        if ready.contains(&self.socket) {
            self.accept();
        }
        let mut joins = Vec::new();
        for mut unjoined in std::mem::take(&mut self.unjoined) {
            let may_have_input = unjoined.is_just_accepted || ready.contains(unjoined.connection.socket());
            unjoined.is_just_accepted = false;
            // A Join has no payload, so nothing is allocated for a connection that is not a rank's.
            let received = if may_have_input { unjoined.connection.receive(0) } else { Ok(None) };
            match received {
                Ok(Some(frame)) if frame.header.opcode == Opcode::Join => {
                    joins.push(JoinRequest { header: frame.header, connection: unjoined.connection });
                }
                Ok(None) if !unjoined.deadline.has_passed() => self.unjoined.push_back(unjoined),
                _ => {}
            }
        }
        joins
    }

    /// Closes the connections that have not joined, and those that wait to be accepted.
    pub fn turn_away_all(&mut self) {
        self.accept();
        self.unjoined.clear();
    }

    fn accept(&mut self) {
        for _ in 0..MAX_ACCEPTS_PER_ROUND {
            match self.socket.accept() {
                Ok(Some(socket)) => self.hold(socket),
                Ok(None) => return,
                Err(_) => return self.free_a_descriptor(),
            }
        }
    }

    fn hold(&mut self, socket: Socket) {
        if self.unjoined.len() == MAX_UNJOINED {
            self.unjoined.pop_front();
        }
        self.unjoined.push_back(UnjoinedConnection {
            connection: Connection::new(socket, self.quota.clone()),
            deadline: Deadline::after(Some(JOIN_TIMEOUT)),
            is_just_accepted: true,
        });
    }

    /// An accept most likely fails because no descriptor is left. This frees one, or else pauses.
    fn free_a_descriptor(&mut self) {
        let oldest = self.unjoined.pop_front();
        if oldest.is_none() {
            clock::sleep(ACCEPT_RETRY_PAUSE);
        }
    }
}
