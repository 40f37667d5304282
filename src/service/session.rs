//! The root's side of one rendezvous.
//!
//! A session is a fixed number of all-gather rounds among its members: the ranks that have proved the secret. In each
//! round every member sends one contribution, and the root then sends every member the table of all contributions. That
//! costs the root one connection for each rank, and traffic that grows with the square of their number.

use super::introduction;
use crate::error::{Blame, Error, ErrorKind, Result, ensure, error, name_ranks};
use crate::sys::socket::{PollSet, Ready};
use crate::transport::connection::FrameSocket;
use crate::transport::connection::codec::{Reader, push_sized};
use crate::transport::{Host, annotate_error};
use crate::types::FastMap;
use crate::wire::Opcode;
use crate::wire::handshake::{Frame, Hello, PAYLOAD_LIMIT, Purpose};
use std::io;
use std::time::{Duration, Instant};

/// A member sends its contribution to a round with this opcode. It is borrowed, so its own name means nothing here.
pub const CONTRIBUTION: Opcode = Opcode::PeerEndpoint;
/// A member says with this borrowed opcode that its init timeout has passed.
pub const TIMED_OUT: Opcode = Opcode::SetTimeout;

const INIT_ROUNDS: usize = 3;
/// A shrink has one more round, which commits it.
const SHRINK_ROUNDS: usize = INIT_ROUNDS + 1;
/// A conflict is reported after this long, even if some ranks have yet to say which host they are on.
const INTRODUCTION_TIMEOUT: Duration = Duration::from_millis(500);

struct Member {
    connection: FrameSocket,
    /// The rank that the member has asked to be.
    rank: usize,
    /// Its rank in the communicator that it comes from, if any. Errors name it by that number.
    parent_rank: Option<usize>,
    /// The root learns the host from the member's first contribution.
    host: Option<Host>,
    /// Its contribution to the current round.
    contribution: Option<Vec<u8>>,
    /// True if the member has reported that its init timeout has passed. Each member keeps its own time, which does not
    /// run while its process is stopped.
    has_timed_out: bool,
}

impl Member {
    fn new(hello: &Hello, connection: FrameSocket) -> Self {
        let parent_rank = hello.parent_rank.map(usize::from);
        Self { connection, rank: hello.rank, parent_rank, host: None, contribution: None, has_timed_out: false }
    }

    fn rank_in_messages(&self) -> usize {
        self.parent_rank.unwrap_or(self.rank)
    }

    fn receive(&mut self, ready: &Ready) -> io::Result<Option<Frame>> {
        if ready.contains(&self.connection.socket) { self.connection.receive(PAYLOAD_LIMIT) } else { Ok(None) }
    }

    /// Takes a contribution or a timeout. An abort gives the error that ends the session.
    fn handle_frame(&mut self, frame: Frame) -> Result<()> {
        if let Some(reason) = frame.reason() {
            let explains_itself = reason.kind() == ErrorKind::InvalidUsage || reason.lost_rank().is_some();
            if explains_itself {
                return Err(reason);
            }
            return Err(error!(Remote, "rank {} failed during init: {reason}", self.rank_in_messages()));
        }
        if frame.header.opcode == TIMED_OUT {
            self.has_timed_out = true;
            return Ok(());
        }
        if self.host.is_none() {
            // The other ranks report an introduction that is unreadable or of another version.
            self.host = introduction::decode(self.rank, &mut Reader::new(&frame.payload)).ok();
        }
        self.contribution = Some(frame.payload);
        Ok(())
    }
}

/// A contradiction between ranks, which ends the session. It shows in a hello, before the rank has said which host it
/// is on. So the session stays open for a moment, to name the hosts in the error.
struct Conflict {
    error: Error,
    /// The ranks that do not fit into the session.
    claimants: Vec<Member>,
    report_at: Instant,
}

pub struct Session {
    /// One entry for each rank, which is `None` until that rank has arrived.
    members: Vec<Option<Member>>,
    finished_rounds: usize,
    total_rounds: usize,
    conflict: Option<Conflict>,
}

impl Session {
    /// Makes a session of the size that its first rank asks for.
    pub fn new(hello: &Hello) -> Self {
        let total_rounds = if hello.purpose == Purpose::Shrink { SHRINK_ROUNDS } else { INIT_ROUNDS };
        Self { members: (0..hello.ranks).map(|_| None).collect(), finished_rounds: 0, total_rounds, conflict: None }
    }

    /// Whether all ranks that had arrived have left again.
    pub fn is_abandoned(&self) -> bool {
        self.conflict.is_none() && self.members.iter().all(Option::is_none)
    }

    /// Refuses a rank that contradicts a session which is complete without it. Any other rank may be admitted.
    pub fn check_admission(&self, hello: &Hello) -> Result<()> {
        let is_complete = self.conflict.is_none() && self.members.iter().all(Option::is_some);
        if is_complete { self.check_fit(hello) } else { Ok(()) }
    }

    /// Adds a rank. If it contradicts the others, the session will fail, since the root cannot tell who is right.
    pub fn admit(&mut self, hello: &Hello, connection: FrameSocket, now: Instant) {
        let member = Member::new(hello, connection);
        match self.check_fit(hello) {
            Ok(()) => self.members[hello.rank] = Some(member),
            Err(error) => {
                let first_conflict = Conflict { error, claimants: Vec::new(), report_at: now + INTRODUCTION_TIMEOUT };
                self.conflict.get_or_insert(first_conflict).claimants.push(member);
            }
        }
    }

    fn check_fit(&self, hello: &Hello) -> Result<()> {
        let Hello { rank, ranks, .. } = *hello;
        let expected = self.members.len();
        let first = self.members.iter().position(Option::is_some).unwrap_or(0);
        ensure!(
            ranks == expected,
            InvalidUsage,
            "the world sizes differ: rank {first} gave {expected} ranks, but rank {rank} gave {ranks}; all must give the same"
        );
        // A rank that comes from another communicator may give up in the first round, and come again.
        let may_replace = self.finished_rounds == 0 && hello.parent_rank.is_some();
        ensure!(
            self.members[rank].is_none() || may_replace,
            InvalidUsage,
            "two callers claim to be rank {rank}; give each its own rank"
        );
        Ok(())
    }

    /// Returns the ranks that the current round waits for.
    pub fn missing_ranks(&self) -> impl Iterator<Item = usize> {
        let has_contributed =
            |rank: usize| self.members[rank].as_ref().is_some_and(|member| member.contribution.is_some());
        (0..self.members.len()).filter(move |&rank| !has_contributed(rank))
    }

    /// Returns the members and the claimants.
    fn participants(&self) -> impl Iterator<Item = &Member> {
        let claimants = self.conflict.iter().flat_map(|conflict| &conflict.claimants);
        self.members.iter().flatten().chain(claimants)
    }

    /// Adds what to sleep on, and returns when to poll at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet) -> Option<Instant> {
        for participant in self.participants() {
            participant.connection.add_to_poll_set(set);
        }
        self.conflict.as_ref().map(|conflict| conflict.report_at)
    }

    /// Advances the session. Once it has ended, this returns the last round's table or an error, for [`Self::end`].
    pub fn poll(&mut self, ready: &Ready, now: Instant) -> Result<Option<Frame>> {
        if self.conflict.is_some() {
            self.poll_conflict(ready, now)?;
            return Ok(None);
        }
        self.receive_from_members(ready)?;
        if self.missing_ranks().next().is_none() {
            return Ok(self.finish_round());
        }
        if self.members.iter().flatten().any(|member| member.has_timed_out) {
            return Err(init_timed_out(self.missing_ranks()));
        }
        Ok(None)
    }

    fn receive_from_members(&mut self, ready: &Ready) -> Result<()> {
        for entry in &mut self.members {
            let Some(member) = entry else { continue };
            match member.receive(ready) {
                Ok(None) => {}
                Ok(Some(frame)) => member.handle_frame(frame)?,
                // It may have left because another rank is lost, so it is not blamed. The members' watchdogs find the cause.
                Err(_) if self.finished_rounds == 0 && member.parent_rank.is_some() => *entry = None,
                Err(cause) => {
                    let rank = member.rank_in_messages();
                    let failure = error!(Remote, "rank {rank} left during init ({cause}); see its log");
                    return Err(failure.blaming(Blame::LostRank(rank)));
                }
            }
        }
        Ok(())
    }

    /// Fails with the conflict's error once all hosts are known, or as soon as anything else goes wrong.
    fn poll_conflict(&mut self, ready: &Ready, now: Instant) -> Result<()> {
        let Some(conflict) = &mut self.conflict else { return Ok(()) };
        let mut are_all_introduced = true;
        for participant in self.members.iter_mut().flatten().chain(&mut conflict.claimants) {
            let is_still_there = match participant.receive(ready) {
                Ok(None) => true,
                Ok(Some(frame)) => participant.handle_frame(frame).is_ok(),
                Err(_) => false,
            };
            if !is_still_there {
                return Err(conflict.error.clone());
            }
            are_all_introduced &= participant.contribution.is_some();
        }
        if are_all_introduced || now >= conflict.report_at {
            return Err(conflict.error.clone());
        }
        Ok(())
    }

    /// Sends every member the round's table. The last round's table is returned instead.
    fn finish_round(&mut self) -> Option<Frame> {
        let mut payload = Vec::new();
        for member in self.members.iter_mut().flatten() {
            push_sized(&mut payload, &member.contribution.take().expect("every member has contributed"));
            member.has_timed_out = false;
        }
        let table = Frame::from_service(Opcode::PeerEndpoint, payload);
        self.finished_rounds += 1;
        if self.finished_rounds == self.total_rounds {
            return Some(table);
        }
        let encoded = table.encode();
        for member in self.members.iter_mut().flatten() {
            member.connection.send(encoded.clone());
        }
        None
    }

    /// Sends every participant the last table or the error, and returns their connections.
    pub fn end(self, outcome: &Result<Frame>) -> Vec<FrameSocket> {
        // An error names the hosts other than its reader's, so each host gets a frame of its own.
        let table = outcome.as_ref().map(Frame::encode);
        let mut frames_by_host = FastMap::default();
        for participant in self.participants() {
            frames_by_host.entry(participant.host.clone()).or_insert_with(|| match &table {
                Ok(table) => table.clone(),
                Err(failure) => Frame::abort(&self.with_hosts(failure, participant.host.as_ref())).encode(),
            });
        }
        let claimants = self.conflict.into_iter().flat_map(|conflict| conflict.claimants);
        let mut connections = Vec::new();
        for mut participant in self.members.into_iter().flatten().chain(claimants) {
            participant.connection.send(frames_by_host[&participant.host].clone());
            connections.push(participant.connection);
        }
        connections
    }

    /// Adds the hosts of the ranks that `failure` names, for a reader on `readers_host`.
    fn with_hosts(&self, failure: &Error, readers_host: Option<&Host>) -> Error {
        annotate_error(failure, |rank| self.describe_remote_host_of(rank, readers_host?))
    }

    /// Names the host of `rank`, or the hosts of all that claim to be `rank`, unless that is only the reader's host.
    fn describe_remote_host_of(&self, rank: usize, readers_host: &Host) -> Option<String> {
        let member = self.members.get(rank).and_then(Option::as_ref);
        let claimants = self.conflict.iter().flat_map(|conflict| &conflict.claimants);
        let mut hosts: Vec<&Host> = Vec::new();
        for candidate in member.into_iter().chain(claimants) {
            // A rank whose number differs in the parent communicator is skipped. Its peers know its host from there.
            let is_named = candidate.rank == rank && candidate.rank_in_messages() == rank;
            if is_named && let Some(host) = &candidate.host {
                hosts.push(host);
            }
        }
        if hosts.iter().all(|&host| host == readers_host) {
            return None;
        }
        let mut names: Vec<_> = hosts.into_iter().map(Host::name).collect();
        names.sort_unstable();
        names.dedup();
        Some(names.join(" and on host "))
    }
}

/// Returns the error of an init that has waited too long for the `missing` ranks.
pub fn init_timed_out(missing: impl Iterator<Item = usize>) -> Error {
    let ranks = name_ranks(missing);
    error!(
        Timeout,
        "init timed out waiting for {ranks}; check that it started with the same id, or raise GXCL_INIT_TIMEOUT_MS"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::socket::{Address, Socket};

    /// Admits a rank that has sent its introduction, and returns the rank's end of the connection.
    fn arrive(session: &mut Option<Session>, rank: usize, ranks: usize, host: &str) -> FrameSocket {
        let address = Address::Local(u64::from_le_bytes(crate::sys::random().unwrap()));
        let listener = Socket::listen(address).unwrap();
        let mut ranks_end = FrameSocket::new(Socket::connect(address).unwrap());
        let roots_end = FrameSocket::new(listener.accept().unwrap().unwrap());
        let introduction = introduction::encode(&Host::new([0; 16], host.as_bytes()));
        ranks_end.send(Frame::from_service(Opcode::PeerEndpoint, introduction).encode());

        let hello = Hello { id: [0; 16], purpose: Purpose::Rendezvous, rank, ranks, parent_rank: None };
        session.get_or_insert_with(|| Session::new(&hello)).admit(&hello, roots_end, Instant::now());
        ranks_end
    }

    /// Runs a session until it fails, and returns the message that each of `ranks` receives.
    fn failures(session: Option<Session>, ranks: Vec<FrameSocket>) -> Vec<String> {
        let mut session = session.unwrap();
        let mut set = PollSet::default();
        let failure = loop {
            set.clear();
            session.add_to_poll_set(&mut set);
            if let Err(failure) = session.poll(&set.ready(), Instant::now()) {
                break failure;
            }
        };
        let _connections = session.end(&Err(failure));
        let message_of = |mut rank: FrameSocket| rank.receive(PAYLOAD_LIMIT).unwrap().unwrap().reason().unwrap();
        ranks.into_iter().map(|rank| message_of(rank).to_string()).collect()
    }

    #[test]
    fn ranks_that_differ_in_size_are_told_the_other_host() {
        let mut session = None;
        let ranks = vec![arrive(&mut session, 0, 3, "a"), arrive(&mut session, 4, 5, "b")];
        let messages = failures(session, ranks);
        assert!(messages[0].ends_with("the same (rank 4 is on host b)"), "{messages:?}");
        assert!(messages[1].ends_with("the same (rank 0 is on host a)"), "{messages:?}");
    }

    #[test]
    fn a_duplicate_rank_is_reported_with_both_hosts() {
        let mut session = None;
        let ranks = vec![arrive(&mut session, 1, 3, "a"), arrive(&mut session, 1, 3, "b")];
        for message in failures(session, ranks) {
            assert!(message.ends_with("its own rank (rank 1 is on host a and on host b)"), "{message}");
        }
    }

    #[test]
    fn the_host_of_a_rank_that_leaves_is_named_on_other_hosts_only() {
        let mut session = None;
        let ranks = vec![arrive(&mut session, 0, 4, "a"), arrive(&mut session, 1, 4, "b")];
        drop(arrive(&mut session, 2, 4, "b"));
        let messages = failures(session, ranks);
        assert!(messages[0].ends_with("see its log (rank 2 is on host b)"), "{messages:?}");
        assert!(messages[1].ends_with("see its log"), "{messages:?}");
    }
}
