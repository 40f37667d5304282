//! The coordinator's event loop: admits the ranks, hands their frames on, and ends the session.
//!
//! The ranks open their connections in step. When all have sent the Join for one connection, each gets a Ready on it, and
//! goes on to the next. The session has *begun* once all have their connection for collectives. From then on, any
//! failure ends it for every rank.

use super::collectives::Collectives;
use super::listener::{JoinRequest, Listener};
use super::members::{Member, Members};
use super::transfers::Transfers;
use crate::backend::relay::connection::Frame;
use crate::backend::relay::payload::MemoryQuota;
use crate::backend::relay::protocol::{
    COLLECTIVE_CONNECTION, ConnectionIndex, OwnedFrame, abort_reason, connection_opened_by,
};
use crate::backend::relay::session_id::SessionId;
use crate::error::{Error, Result, ensure, error, name_ranks};
use crate::sys::Deadline;
use crate::sys::socket::{PollSet, Ready};
use crate::types::check_rank_count;
use crate::wire::{Header, MAX_PAYLOAD, Opcode};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

/// The longest sleep. A [`Deadline`] must be checked at least every 50 ms.
const MAX_SLEEP: Duration = Duration::from_millis(40);
/// How long the ranks have to read why the session has failed.
const ABORT_DELIVERY_TIMEOUT: Duration = Duration::from_secs(2);
/// Few frames of one connection are handled at a time, so that one rank cannot keep the others waiting.
const MAX_FRAMES_PER_ROUND: usize = 16;
/// The longest payload on a connection that has not had its Ready. It leaves room for the reason of an abort.
const MAX_PAYLOAD_BEFORE_READY: u64 = 4096;

/// The settings of a [`Coordinator`].
pub struct CoordinatorOptions {
    /// Where it listens. Port 0 stands for any free port.
    pub address: SocketAddr,
    /// The id that every rank must give.
    pub id: SessionId,
    /// The number of ranks in the session.
    pub ranks: usize,
    /// The most bytes of messages that it holds at a time.
    pub memory: usize,
    /// How long a collective may wait for a rank, until the ranks set another limit.
    pub timeout: Option<Duration>,
}

/// The server of one relay session. It authenticates nobody: whoever reaches its port and has the id can join.
pub struct Coordinator {
    listener: Listener,
    quota: MemoryQuota,
    members: Members,
    /// The connection that the ranks open next. All ranks have had their Ready on those before it.
    next_connection: ConnectionIndex,
    collectives: Collectives,
    transfers: Transfers,
}

impl Coordinator {
    /// Starts to listen. Ranks can connect from here on, and are served by [`Self::run`].
    pub fn bind(options: &CoordinatorOptions) -> Result<Self> {
        let &CoordinatorOptions { address, id, ranks, memory, timeout } = options;
        check_rank_count(ranks)?;
        let quota = MemoryQuota::new(memory);
        Ok(Self {
            listener: Listener::bind(address, quota.clone())?,
            members: Members::new(id, ranks),
            next_connection: COLLECTIVE_CONNECTION,
            collectives: Collectives::new(ranks, timeout, quota.clone()),
            transfers: Transfers::new(ranks, quota.clone()),
            quota,
        })
    }

    /// The address at which it listens, with the port that it has got.
    pub fn address(&self) -> Option<SocketAddr> {
        self.listener.address()
    }

    /// Serves the session. Returns when all ranks have gone, or with the error that they have been given.
    pub fn run(mut self) -> Result<()> {
        let Err(failure) = self.serve_session() else { return Ok(()) };
        let failure = self.members.add_addresses(&failure);
        self.abort_session(&failure);
        Err(failure)
    }

    fn has_begun(&self) -> bool {
        self.next_connection > COLLECTIVE_CONNECTION
    }

    fn serve_session(&mut self) -> Result<()> {
        while !self.has_begun() || !self.members.are_all_disconnected() {
            let ready = self.sleep();
            self.serve_round(&ready)?;
        }
        self.members.check_all_have_left()
    }

    /// Sends the failure to every rank, and gives them some time to read it and disconnect.
    fn abort_session(&mut self, failure: &Error) {
        self.members.send_abort(failure, self.collectives.sequence());
        let mut deadline = Deadline::after(Some(ABORT_DELIVERY_TIMEOUT));
        while !self.members.are_all_disconnected() && !deadline.has_passed() {
            self.sleep();
            self.members.flush_and_discard_input();
            self.listener.turn_away_all();
        }
    }

    /// Sleeps until a socket is ready, or for [`MAX_SLEEP`].
    fn sleep(&self) -> Ready {
        let mut set = PollSet::default();
        self.listener.add_to_poll_set(&mut set);
        self.members.add_to_poll_set(&mut set);
        set.wait(Some(MAX_SLEEP));
        set.ready()
    }

    /// Serves the sockets that are ready, and then checks that every call that waits can still complete.
    fn serve_round(&mut self, ready: &Ready) -> Result<()> {
        for rank in self.members.ranks() {
            for index in 0..self.members[rank].connection_count() {
                self.serve_connection(rank, index, ready)?;
            }
        }
        for join in self.listener.poll(ready) {
            self.admit_or_refuse(join);
        }
        if self.members.ranks().all(|rank| self.members[rank].has_opened(self.next_connection)) {
            self.members.send_ready(self.next_connection);
            self.next_connection += 1;
        }

        self.members.update_liveness();
        for rank in self.ranks_awaited_by_join() {
            self.members.check_alive(rank)?;
        }
        self.collectives.check_wait(&self.members)?;
        self.transfers.check_waits(&self.members)
    }

    /// The ranks that have yet to open the next connection. There are none unless some rank has opened it, since the
    /// coordinator is not told how many rails the ranks want.
    fn ranks_awaited_by_join(&self) -> impl Iterator<Item = usize> {
        let has_opened = |rank: usize| self.members[rank].has_opened(self.next_connection);
        let is_any_waiting = self.members.ranks().any(has_opened);
        self.members.ranks().filter(move |&rank| is_any_waiting && !has_opened(rank))
    }

    /// A Join that does not fit is answered with an abort on its own connection, and the session goes on.
    fn admit_or_refuse(&mut self, join: JoinRequest) {
        let JoinRequest { header, mut connection } = join;
        match self.check_join(&header) {
            Ok(()) => self.members[header.source as usize].add_connection(connection),
            Err(refusal) => {
                // The answer has the id and the size that the Join gave, or else its sender would not accept it.
                let answer = Header { source: 0, destination: header.source, flags: 0, ..header };
                connection.send(OwnedFrame::abort(answer, &self.members.add_addresses(&refusal)));
            }
        }
    }

    fn check_join(&self, join: &Header) -> Result<()> {
        let is_this_session = SessionId(join.id) == self.members.session_id();
        ensure!(is_this_session, InvalidUsage, "the coordinator serves another session; check the id");
        let ranks = self.members.count();
        ensure!(join.world as usize == ranks, InvalidUsage, "the session has {ranks} ranks, not {}", join.world);
        let rank = join.source as usize;
        let is_expected = connection_opened_by(join) == Some(self.next_connection)
            && !self.members[rank].has_opened(self.next_connection);
        ensure!(
            is_expected,
            InvalidUsage,
            "rank {rank} has joined the session already; give each process its own rank"
        );
        Ok(())
    }

    /// Writes and reads one connection of a rank, and handles the frames that arrive.
    fn serve_connection(&mut self, rank: usize, index: ConnectionIndex, ready: &Ready) -> Result<()> {
        let payload_limit = if index < self.next_connection { MAX_PAYLOAD } else { MAX_PAYLOAD_BEFORE_READY };
        for _ in 0..MAX_FRAMES_PER_ROUND {
            match self.members[rank].poll(index, ready, payload_limit) {
                Ok(None) => break,
                Ok(last_frame) if !self.has_begun() => self.remove_before_start(rank, last_frame),
                Err(_) if !self.has_begun() => self.remove_before_start(rank, None),
                Ok(Some(frame)) => self.on_frame(rank, index, frame)?,
                Err(cause) => match cause.kind() {
                    ErrorKind::OutOfMemory => return Err(self.quota_exceeded_by(rank)),
                    ErrorKind::InvalidData => return Err(error!(Remote, "from rank {rank}, {cause}")),
                    _ => self.members[rank].close_connection(index),
                },
            }
            // Only a growing payload is refused by the quota, so empty frames and the headers of replies are checked here.
            if self.has_begun() && self.quota.used_bytes() > self.quota.limit() {
                return Err(self.quota_exceeded_by(rank));
            }
        }
        Ok(())
    }

    /// Forgets a rank that gives up before the session has begun, so that another process can take its place.
    fn remove_before_start(&mut self, rank: usize, last_frame: Option<Frame>) {
        if let Some(frame) = last_frame
            && frame.header.opcode == Opcode::Abort
        {
            let explanation = self.members.add_addresses(&self.explain_abort(rank, &frame));
            let answer = OwnedFrame::abort(self.members.header_to(rank, Opcode::Abort), &explanation);
            self.members[rank].send(COLLECTIVE_CONNECTION, answer);
        }
        self.members[rank] = Member::default();
    }

    fn on_frame(&mut self, rank: usize, index: ConnectionIndex, frame: Frame) -> Result<()> {
        let header = frame.header;
        let is_from_this_rank = SessionId(header.id) == self.members.session_id()
            && header.world as usize == self.members.count()
            && header.source as usize == rank;
        ensure!(is_from_this_rank, Remote, "rank {rank} sent a frame of another session or rank");
        match header.opcode {
            Opcode::Abort => return Err(self.explain_abort(rank, &frame)),
            _ if index == COLLECTIVE_CONNECTION => self.collectives.on_request(frame, &mut self.members)?,
            Opcode::Send => self.transfers.on_send(index, frame, &mut self.members)?,
            Opcode::Receive => self.transfers.on_receive(index, frame, &mut self.members)?,
            Opcode::Leave => self.members[rank].has_left = true,
            Opcode::Heartbeat => self.on_heartbeat(rank, index, &header),
            other => return Err(error!(Remote, "rank {rank} sent {other:?} on a rail, where it has no place")),
        }
        Ok(())
    }

    /// Echoes a heartbeat. Its tag is the rank's liveness timeout in milliseconds, or 0 if there is none.
    fn on_heartbeat(&mut self, rank: usize, index: ConnectionIndex, heartbeat: &Header) {
        let Header { source, sequence, tag, .. } = *heartbeat;
        let timeout = if tag == 0 { None } else { Some(Duration::from_millis(tag)) };
        self.members[rank].set_liveness_timeout(timeout);
        let echo = Header { source, sequence, ..self.members.header_to(rank, Opcode::Heartbeat) };
        self.members[rank].send_parts(index, echo, &[]);
    }

    /// Adds to a rank's reason for aborting what only the coordinator knows: the ranks that it was waiting for.
    fn explain_abort(&self, rank: usize, abort: &Frame) -> Error {
        let is_join_under_way = self.ranks_awaited_by_join().next().is_some();
        // A rank that has not made the current collective call was not waiting in it.
        let was_waiting = is_join_under_way || self.collectives.awaited_ranks().all(|awaited| awaited != rank);
        let awaited_ranks = self.ranks_awaited_by_join().chain(self.collectives.awaited_ranks());
        let awaited = name_ranks(awaited_ranks.filter(|&awaited| awaited != rank));

        let reason = abort_reason(&abort.header, &abort.payload);
        if was_waiting && !awaited.is_empty() {
            reason.with_context(format_args!("rank {rank} has given up (it was waiting for {awaited})"))
        } else {
            reason.with_context(format_args!("rank {rank} has given up"))
        }
    }

    fn quota_exceeded_by(&self, rank: usize) -> Error {
        let limit = self.quota.limit();
        error!(
            Remote,
            "with what rank {rank} has sent, the coordinator would hold over {limit} bytes; send less at a time, or \
             raise its --memory"
        )
    }
}
