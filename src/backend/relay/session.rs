//! A rank's connections to the coordinator: joining the session, heartbeats, and leaving.
//!
//! A rank opens its connections one at a time. It sends a Join on each, and the coordinator answers with a Ready once all
//! ranks have opened that connection.

use super::connection::{Activity, Connection, Frame};
use super::dialer::Dialer;
use super::payload::MemoryQuota;
use super::protocol::{COLLECTIVE_CONNECTION, ConnectionIndex, FIRST_RAIL, OwnedFrame, abort_reason, opening_header};
use super::session_id::SessionId;
use crate::error::{Error, Result, error};
use crate::sys::socket::{PollSet, Socket};
use crate::sys::{clock, wait_until};
use crate::wire::{Header, MAX_PAYLOAD, Opcode};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
/// A shorter liveness timeout is raised to this, so that a late heartbeat does not count as silence.
pub const MIN_LIVENESS_TIMEOUT: Duration = HEARTBEAT_INTERVAL.saturating_mul(4);
/// No more heartbeats than this wait for their echoes, so that they do not pile up for a frozen coordinator.
const MAX_UNECHOED_HEARTBEATS: u64 = 16;
/// How long a rank that leaves waits for the coordinator to take its last frames.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(250);

pub struct SessionOptions {
    pub id: SessionId,
    pub rank: usize,
    pub ranks: usize,
    pub rails: usize,
    /// gxcl's coordinator takes the rank for lost after this long without a sign of life. The heartbeats tell it so.
    pub liveness_timeout: Option<Duration>,
}

/// The coordinator's answer to a request.
pub struct Reply {
    pub connection: ConnectionIndex,
    pub frame: Frame,
}

impl Reply {
    /// The error to report if no request waits for this reply.
    pub fn unexpected(&self) -> Error {
        let Header { opcode, sequence, .. } = self.frame.header;
        error!(Remote, "the coordinator sent {opcode:?} {sequence}, which answers no request")
    }
}

/// Numbers a rank's heartbeats, from 0.
pub type HeartbeatNumber = u64;

struct SessionConnection {
    connection: Connection,
    /// Why nothing more arrives on it. That is an error only for a call that needs this connection.
    end_cause: Option<io::Error>,
}

pub struct Session {
    options: SessionOptions,
    dialer: Dialer,
    connections: Vec<SessionConnection>,
    /// How many connections have had their Ready. That is also the index of the one that is being opened.
    ready_count: usize,
    replies: VecDeque<Reply>,
    heartbeats_sent: u64,
    heartbeats_echoed: u64,
    next_heartbeat: Instant,
    /// Why the session has ended: the coordinator's abort, or a fault in what it sent.
    failure: Option<Error>,
    has_left: bool,
}

impl Session {
    /// Nothing is sent before the first [`Self::poll`].
    pub fn new(dialer: Dialer, options: SessionOptions) -> Self {
        Self {
            options,
            dialer,
            connections: Vec::new(),
            ready_count: 0,
            replies: VecDeque::new(),
            heartbeats_sent: 0,
            heartbeats_echoed: 0,
            next_heartbeat: clock::now(),
            failure: None,
            has_left: false,
        }
    }

    pub fn coordinator_address(&self) -> SocketAddr {
        self.dialer.address()
    }

    /// Whether all ranks have opened all their connections.
    pub fn has_joined(&self) -> bool {
        self.ready_count >= FIRST_RAIL + self.options.rails
    }

    /// Says what an init that is not complete is waiting for.
    pub fn describe_join(&self) -> String {
        self.dialer.describe_wait()
    }

    /// The connection for the sends and receives that have this tag.
    pub fn rail_for(&self, tag: u64) -> ConnectionIndex {
        FIRST_RAIL + (tag % self.options.rails as u64) as usize
    }

    /// The header of an empty frame from this rank.
    pub fn header(&self, opcode: Opcode) -> Header {
        let SessionOptions { id: SessionId(id), rank, ranks, .. } = self.options;
        Header::new(opcode, id, rank as u32, ranks as u32)
    }

    pub fn send(&mut self, index: ConnectionIndex, frame: OwnedFrame) {
        self.connections[index].connection.send(frame);
    }

    pub fn has_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Takes the oldest of the replies that [`Self::poll`] has collected.
    pub fn next_reply(&mut self) -> Option<Reply> {
        self.replies.pop_front()
    }

    /// Joins, or sends a heartbeat if one is due, and then writes and reads what it can. It fails once the session has
    /// ended. The replies that came before the end can still be taken.
    pub fn poll(&mut self) -> Result<()> {
        if !self.has_left {
            if !self.has_joined() {
                self.continue_join()?;
            } else if self.is_heartbeat_due() {
                self.send_heartbeat();
            }
        }
        for index in 0..self.connections.len() {
            self.connections[index].connection.flush();
            self.receive_frames(index);
        }
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    /// Opens one connection at a time, because ruCCL's coordinator ends at any connection that it does not expect.
    fn continue_join(&mut self) -> Result<()> {
        if let Some(opening) = self.connections.get(self.ready_count) {
            if opening.connection.socket().peer_address().is_some() {
                self.dialer.record_success();
            }
            if self.dialer.should_give_up_attempt() {
                self.connections.clear();
            }
        } else if !self.connections.is_empty() {
            let socket = self.dialer.connect_again()?;
            self.send_join(socket);
        } else if let Some(socket) = self.dialer.try_next_address()? {
            self.send_join(socket);
        }
        Ok(())
    }

    fn send_join(&mut self, socket: Socket) {
        let index = self.connections.len();
        let connection = Connection::new(socket, MemoryQuota::unlimited());
        self.connections.push(SessionConnection { connection, end_cause: None });
        let join = opening_header(self.header(Opcode::Join), index);
        self.send(index, OwnedFrame::without_payload(join));
        if index == FIRST_RAIL {
            // The coordinator must know this rank's liveness timeout before any rank's init is complete.
            self.send_heartbeat();
        }
    }

    fn is_heartbeat_due(&self) -> bool {
        clock::now() >= self.next_heartbeat && self.heartbeats_sent < self.heartbeats_echoed + MAX_UNECHOED_HEARTBEATS
    }

    /// The heartbeat's tag is the liveness timeout in milliseconds, or 0 if there is none.
    pub fn send_heartbeat(&mut self) -> HeartbeatNumber {
        let number = self.heartbeats_sent;
        let tag = match self.options.liveness_timeout {
            Some(timeout) => timeout.max(MIN_LIVENESS_TIMEOUT).as_millis() as u64,
            None => 0,
        };
        let header = Header { sequence: number, tag, ..self.header(Opcode::Heartbeat) };
        self.send(FIRST_RAIL, OwnedFrame::without_payload(header));
        self.heartbeats_sent += 1;
        self.next_heartbeat = clock::now() + HEARTBEAT_INTERVAL;
        number
    }

    pub fn has_echo_of(&self, heartbeat: HeartbeatNumber) -> bool {
        self.heartbeats_echoed > heartbeat
    }

    /// Handles the frames that have arrived on one connection.
    fn receive_frames(&mut self, index: ConnectionIndex) {
        while let Some(SessionConnection { connection, end_cause: None }) = self.connections.get_mut(index) {
            match connection.receive(MAX_PAYLOAD) {
                Ok(Some(frame)) => self.on_frame(index, frame),
                Ok(None) => break,
                Err(cause) => self.on_connection_end(index, cause),
            }
        }
    }

    fn on_frame(&mut self, index: ConnectionIndex, frame: Frame) {
        let header = frame.header;
        let is_for_this_rank = SessionId(header.id) == self.options.id
            && header.world as usize == self.options.ranks
            && header.destination as usize == self.options.rank;
        if !is_for_this_rank {
            self.fail(error!(Remote, "the coordinator sent a frame of another session or rank"));
            return;
        }
        match header.opcode {
            // An abort without an error code is ruCCL's, whose text does not say where it comes from.
            Opcode::Abort if header.tag == 0 => {
                self.fail(abort_reason(&header, &frame.payload).with_context("the coordinator has ended the session"));
            }
            Opcode::Abort => self.fail(abort_reason(&header, &frame.payload)),
            Opcode::Ready if index == self.ready_count => {
                self.ready_count += 1;
                self.dialer.record_success();
            }
            Opcode::Heartbeat => self.heartbeats_echoed += 1,
            _ => self.replies.push_back(Reply { connection: index, frame }),
        }
    }

    fn on_connection_end(&mut self, index: ConnectionIndex, cause: io::Error) {
        let is_unreadable_frame = matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::OutOfMemory);
        let may_redial = self.ready_count == 0 && !is_unreadable_frame && self.failure.is_none();
        if may_redial {
            self.dialer.record_failure(cause);
            self.connections.clear();
            return;
        }
        if is_unreadable_frame || !self.has_joined() {
            self.fail(self.coordinator_is_lost(&cause));
        }
        self.connections[index].end_cause = Some(cause);
    }

    /// Only the first failure counts.
    fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
    }

    fn coordinator_is_lost(&self, cause: &io::Error) -> Error {
        let address = self.coordinator_address();
        error!(Remote, "the coordinator at {address} is lost ({cause}); see its log, and whether a rank has left")
    }

    /// Fails if a connection has ended for which `is_needed` is true.
    pub fn check_connections(&self, is_needed: impl Fn(ConnectionIndex) -> bool) -> Result<()> {
        for (index, entry) in self.connections.iter().enumerate() {
            if let Some(cause) = &entry.end_cause
                && is_needed(index)
            {
                return Err(self.coordinator_is_lost(cause));
            }
        }
        Ok(())
    }

    /// The activity of all connections together.
    pub fn activity(&self) -> Activity {
        let mut total = Activity::default();
        for entry in &self.connections {
            let activity = entry.connection.activity();
            total.signs_of_life += activity.signs_of_life;
            total.data_bytes += activity.data_bytes;
        }
        total
    }

    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        for entry in &self.connections {
            if entry.end_cause.is_none() {
                entry.connection.add_to_poll_set(set);
            }
        }
    }

    /// Leaves the session, which goes on for the other ranks. It blocks for [`LEAVE_TIMEOUT`] at most.
    pub fn leave(&mut self) {
        if !self.begin_leaving() {
            return;
        }
        let first_connection = if self.has_joined() { FIRST_RAIL } else { COLLECTIVE_CONNECTION };
        let leave = OwnedFrame::without_payload(self.header(Opcode::Leave));
        self.send_on_all_from(first_connection, &leave);
        // Closing a connection with an echo still to come would reset it.
        self.poll_until_ended_or(|session| {
            let is_flushed = session.connections.iter().all(|entry| entry.connection.is_flushed());
            is_flushed && session.heartbeats_echoed >= session.heartbeats_sent
        });
    }

    /// Ends the session for all ranks. It blocks for [`LEAVE_TIMEOUT`] at most.
    ///
    /// Returns the error with which the coordinator answers, if that comes in time.
    pub fn abort(&mut self, reason: &Error) -> Option<Error> {
        if !self.begin_leaving() {
            return None;
        }
        // An abort belongs on the rails, unless it would wait on each of them behind a long message.
        let has_idle_rail = self.connections.iter().skip(FIRST_RAIL).any(|rail| rail.connection.is_flushed());
        let first_connection = if self.has_joined() && has_idle_rail { FIRST_RAIL } else { COLLECTIVE_CONNECTION };
        let abort = OwnedFrame::abort(self.header(Opcode::Abort), reason);
        self.send_on_all_from(first_connection, &abort);
        self.poll_until_ended_or(|_| false);
        self.failure.clone()
    }

    /// Marks the rank as having left, and returns whether the coordinator has yet to be told.
    fn begin_leaving(&mut self) -> bool {
        let must_tell_coordinator = !self.has_left && self.failure.is_none() && self.dialer.has_connected();
        self.has_left = true;
        must_tell_coordinator
    }

    fn send_on_all_from(&mut self, first: ConnectionIndex, frame: &OwnedFrame) {
        for index in first..self.connections.len() {
            self.send(index, frame.clone());
        }
    }

    /// Polls until the session or all its connections have ended, `is_done` holds, or [`LEAVE_TIMEOUT`] has passed.
    fn poll_until_ended_or(&mut self, is_done: impl Fn(&Self) -> bool) {
        wait_until(Some(LEAVE_TIMEOUT), || {
            let has_failed = self.poll().is_err();
            has_failed || self.connections.iter().all(|entry| entry.end_cause.is_some()) || is_done(self)
        });
    }

    /// Closes the connections, after [`Self::leave`] or [`Self::abort`].
    pub fn close(&mut self) {
        self.connections.clear();
    }
}
