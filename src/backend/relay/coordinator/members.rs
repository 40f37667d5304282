//! The ranks as the coordinator sees them: their connections, their addresses, and whether each is still there.

use crate::backend::relay::connection::{Connection, Frame};
use crate::backend::relay::payload::SharedBytes;
use crate::backend::relay::protocol::{COLLECTIVE_CONNECTION, ConnectionIndex, OwnedFrame, opening_header};
use crate::backend::relay::session_id::SessionId;
use crate::error::{Blame, Error, Result, error};
use crate::sys::Deadline;
use crate::sys::socket::{PollSet, Ready};
use crate::transport::{ExitReason, annotate_error};
use crate::wire::{Header, MAX_PAYLOAD, Opcode};
use std::io;
use std::ops::{Index, IndexMut, Range};
use std::time::Duration;

/// One rank of the session. The default is a rank that has not joined.
#[derive(Default)]
pub struct Member {
    /// The connections that it has opened, by [`ConnectionIndex`]. One that has closed since is `None`.
    connections: Vec<Option<Connection>>,
    /// The IP address that it connected from, as text, unless that is a loopback address.
    remote_address: Option<String>,
    /// It has sent a Leave. Its connections may still be open.
    pub has_left: bool,
    /// Runs from its last sign of life. It is `None` unless its heartbeats state a timeout, and ruCCL's do not.
    liveness: Option<Deadline>,
    /// The liveness timeout, if that had expired at the last [`Members::update_liveness`].
    silent_for: Option<Duration>,
}

impl Member {
    /// How many connections it has opened, including those that have closed since.
    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn has_opened(&self, index: ConnectionIndex) -> bool {
        index < self.connections.len()
    }

    /// Whether none of its connections is open. Only then has everything that it sent been read.
    pub fn is_disconnected(&self) -> bool {
        self.connections.iter().all(Option::is_none)
    }

    pub fn add_connection(&mut self, connection: Connection) {
        if self.connections.is_empty()
            && let Some(address) = connection.socket().peer_address()
            && !address.ip().is_loopback()
        {
            self.remote_address = Some(address.ip().to_string());
        }
        self.connections.push(Some(connection));
    }

    pub fn close_connection(&mut self, index: ConnectionIndex) {
        self.connections[index] = None;
    }

    fn connection(&mut self, index: ConnectionIndex) -> Option<&mut Connection> {
        self.connections.get_mut(index)?.as_mut()
    }

    /// Does [`Connection::send`], unless the connection has closed.
    pub fn send(&mut self, index: ConnectionIndex, frame: OwnedFrame) {
        if let Some(connection) = self.connection(index) {
            connection.send(frame);
        }
    }

    /// Does [`Connection::send_parts`], unless the connection has closed.
    pub fn send_parts(&mut self, index: ConnectionIndex, header: Header, parts: &[SharedBytes]) {
        if let Some(connection) = self.connection(index) {
            connection.send_parts(header, parts);
        }
    }

    /// If the connection is open and ready, writes what it can and then does [`Connection::receive`].
    pub fn poll(&mut self, index: ConnectionIndex, ready: &Ready, payload_limit: u64) -> io::Result<Option<Frame>> {
        let Some(connection) = self.connection(index) else { return Ok(None) };
        if !ready.contains(connection.socket()) {
            return Ok(None);
        }
        let signs_before = connection.activity().signs_of_life;
        connection.flush();
        let received = connection.receive(payload_limit);
        if connection.activity().signs_of_life != signs_before
            && let Some(liveness) = &mut self.liveness
        {
            liveness.restart();
        }
        received
    }

    /// Sets how long the rank may be silent from here on. `None` is no limit.
    pub fn set_liveness_timeout(&mut self, timeout: Option<Duration>) {
        self.liveness = timeout.map(|timeout| Deadline::after(Some(timeout)));
    }
}

/// All ranks of the session, indexed by rank.
pub struct Members {
    id: SessionId,
    members: Vec<Member>,
}

impl Index<usize> for Members {
    type Output = Member;

    fn index(&self, rank: usize) -> &Member {
        &self.members[rank]
    }
}

impl IndexMut<usize> for Members {
    fn index_mut(&mut self, rank: usize) -> &mut Member {
        &mut self.members[rank]
    }
}

impl Members {
    pub fn new(id: SessionId, ranks: usize) -> Self {
        Self { id, members: (0..ranks).map(|_| Member::default()).collect() }
    }

    pub fn session_id(&self) -> SessionId {
        self.id
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn ranks(&self) -> Range<usize> {
        0..self.count()
    }

    pub fn are_all_disconnected(&self) -> bool {
        self.members.iter().all(Member::is_disconnected)
    }

    /// The header of an empty frame from the coordinator to `rank`.
    pub fn header_to(&self, rank: usize, opcode: Opcode) -> Header {
        let header = Header::new(opcode, self.id.0, 0, self.count() as u32);
        Header { destination: rank as u32, ..header }
    }

    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        for member in &self.members {
            for connection in member.connections.iter().flatten() {
                connection.add_to_poll_set(set);
            }
        }
    }

    /// Tells every rank that all have opened this connection.
    pub fn send_ready(&mut self, index: ConnectionIndex) {
        for rank in self.ranks() {
            let header = opening_header(self.header_to(rank, Opcode::Ready), index);
            self[rank].send_parts(index, header, &[]);
        }
    }

    /// Sends the failure on every connection. `collective_sequence` is that of the collective that is next or under way.
    pub fn send_abort(&mut self, failure: &Error, collective_sequence: u64) {
        for rank in self.ranks() {
            for index in 0..self[rank].connection_count() {
                let sequence = if index == COLLECTIVE_CONNECTION { collective_sequence } else { 0 };
                let header = Header { sequence, ..self.header_to(rank, Opcode::Abort) };
                self[rank].send(index, OwnedFrame::abort(header, failure));
            }
        }
    }

    /// Writes what it can on every connection, drops a frame that has arrived, and closes the connection at its end.
    ///
    /// Closing a connection that holds unread bytes would reset it, and lose the output that has yet to leave.
    pub fn flush_and_discard_input(&mut self) {
        for slot in self.members.iter_mut().flat_map(|member| &mut member.connections) {
            let Some(connection) = slot else { continue };
            connection.flush();
            if connection.receive(MAX_PAYLOAD).is_err() {
                *slot = None;
            }
        }
    }

    /// Finds the ranks that are silent. It must run in every round, since a [`Deadline`] counts only while it is checked.
    pub fn update_liveness(&mut self) {
        for member in &mut self.members {
            member.silent_for = None;
            if let Some(liveness) = &mut member.liveness
                && liveness.has_passed()
            {
                member.silent_for = liveness.limit();
            }
        }
    }

    /// Fails if the rank has joined and then disconnected.
    pub fn check_connected(&self, rank: usize) -> Result<()> {
        let member = &self[rank];
        if member.has_opened(COLLECTIVE_CONNECTION) && member.is_disconnected() {
            let reason = if member.has_left { ExitReason::Destroyed } else { ExitReason::Died };
            return Err(reason.into_error(rank));
        }
        Ok(())
    }

    /// Fails if the rank has disconnected or is silent. Call it for each rank that a call is waiting for.
    pub fn check_alive(&self, rank: usize) -> Result<()> {
        self.check_connected(rank)?;
        let Some(timeout) = self[rank].silent_for else { return Ok(()) };
        let millis = timeout.as_millis();
        let silence = error!(
            Timeout,
            "rank {rank} has been silent for {millis} ms: it is stopped or cut off; see its host and the network"
        );
        Err(silence.blaming(Blame::LostRank(rank)))
    }

    /// Gives the result of a session whose ranks have all disconnected: it has failed if any did so without a Leave.
    pub fn check_all_have_left(&self) -> Result<()> {
        match self.members.iter().position(|member| !member.has_left) {
            Some(rank) => Err(error!(Remote, "the process of rank {rank} has ended without leaving the session")),
            None => Ok(()),
        }
    }

    /// Appends the addresses of the ranks that the message names, as in ` (rank 2 is on host 10.0.0.7)`. The protocol
    /// carries no host names. A rank that connected over loopback, or has not connected, is left out.
    pub fn add_addresses(&self, error: &Error) -> Error {
        annotate_error(error, |rank| self.members.get(rank)?.remote_address.as_deref())
    }
}
