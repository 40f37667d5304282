//! The rounds of one rendezvous, from its first member to its last table or its error.

use super::member::Member;
use super::protocol::{Reminders, TABLE, TIMED_OUT, WAIT_REPORT, init_timed_out};
use crate::error::{Blame, Error, ErrorKind, Result, ensure, error, name_ranks};
use crate::service::introduction;
use crate::sys::socket::{PollSet, Ready};
use crate::transport::connection::FrameSocket;
use crate::transport::connection::codec::{Reader, push_sized};
use crate::transport::{Host, annotate_error};
use crate::types::FastMap;
use crate::wire::handshake::{Frame, Hello, PAYLOAD_LIMIT, Purpose};
use std::sync::Arc;
use std::time::{Duration, Instant};

const INIT_ROUNDS: u64 = 4;
/// A shrink has one more round, which commits it.
const SHRINK_ROUNDS: u64 = INIT_ROUNDS + 1;
/// A conflict is reported after this long, even if some ranks have yet to say which host they are on.
const INTRODUCTION_TIMEOUT: Duration = Duration::from_millis(500);
/// Anyone can cause a denial, so only this many are remembered.
const MAX_DENIALS: usize = 4;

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
    finished_rounds: u64,
    total_rounds: u64,
    /// The table of the last finished round, for a member that has lost it in a reset.
    last_table: Option<Arc<[u8]>>,
    conflict: Option<Conflict>,
    /// Describes the dialers that have asked for this rendezvous, and have failed to prove the keys.
    denials: Vec<String>,
    started_at: Instant,
    reminders: Reminders,
}

impl Session {
    /// Makes a session of the size that its first rank asks for.
    pub fn new(hello: &Hello, now: Instant) -> Self {
        let total_rounds = if hello.purpose == Purpose::Shrink { SHRINK_ROUNDS } else { INIT_ROUNDS };
        Self {
            members: (0..hello.ranks).map(|_| None).collect(),
            finished_rounds: 0,
            total_rounds,
            last_table: None,
            conflict: None,
            denials: Vec::new(),
            started_at: now,
            reminders: Reminders::default(),
        }
    }

    /// Whether all ranks that had arrived have left again.
    pub fn is_abandoned(&self) -> bool {
        self.conflict.is_none() && self.members.iter().all(Option::is_none)
    }

    /// Whether `hello` comes from a member that has dialed again.
    pub fn has_member(&self, hello: &Hello) -> bool {
        self.members.get(hello.rank).and_then(Option::as_ref).is_some_and(|member| member.is_sender_of(hello))
    }

    /// Takes the new connection of a member, and sends it the table that it has missed, if any.
    pub fn readmit(&mut self, hello: &Hello, connection: FrameSocket) {
        let member = self.members[hello.rank].as_mut().expect("the hello is a member's");
        member.replace_connection(connection);
        if hello.resumption.received < self.finished_rounds
            && let Some(table) = &self.last_table
        {
            member.send(table.clone());
        }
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
            Err(error) => self.begin_conflict(error, now).claimants.push(member),
        }
    }

    fn begin_conflict(&mut self, error: Error, now: Instant) -> &mut Conflict {
        self.conflict.get_or_insert(Conflict { error, claimants: Vec::new(), report_at: now + INTRODUCTION_TIMEOUT })
    }

    /// Makes the session fail because of a rank that could not be admitted, unless it is complete without that rank.
    pub fn fail_soon(&mut self, error: Error, now: Instant) {
        if self.members.iter().any(Option::is_none) {
            self.begin_conflict(error, now);
        }
    }

    pub fn note_denial(&mut self, description: String) {
        if self.denials.len() < MAX_DENIALS && !self.denials.contains(&description) {
            self.denials.push(description);
        }
    }

    /// Says what the session waits for, and what it has seen.
    pub fn describe_wait(&self) -> String {
        let arrived = self.members.iter().flatten().count();
        let missing = name_ranks(self.missing_ranks());
        let mut text = format!("{arrived} of {} ranks have arrived, and it waits for {missing}", self.members.len());
        if !self.denials.is_empty() {
            text += &format!("; it has refused {}", self.denials.join(", and "));
        }
        text
    }

    /// If it is time to remind the user of the wait, returns how long that has lasted.
    pub fn reminder(&mut self, now: Instant) -> Option<Duration> {
        let waited = now - self.started_at;
        // A reminder is this late only if the process has been stopped, and that time is no wait.
        let was_stopped = waited > self.reminders.next() + Duration::from_secs(1);
        (self.reminders.is_due(waited) && !was_stopped).then_some(waited)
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
    pub fn add_to_poll_set(&self, set: &mut PollSet) -> Instant {
        let report_at = self.conflict.as_ref().map(|conflict| conflict.report_at);
        let members_due = self.participants().filter_map(|participant| participant.add_to_poll_set(set));
        members_due.chain(report_at).fold(self.started_at + self.reminders.next(), Instant::min)
    }

    /// Advances the session. Once it has ended, this returns the last round's table, which no member has been sent,
    /// or an error for [`Self::fail`].
    pub fn poll(&mut self, ready: &Ready, now: Instant) -> Result<Option<Arc<[u8]>>> {
        if self.conflict.is_some() {
            self.poll_conflict(ready, now)?;
            return Ok(None);
        }
        self.receive_from_members(ready, now)?;
        if self.missing_ranks().next().is_none() {
            return Ok(self.finish_round());
        }
        if self.members.iter().flatten().any(|member| member.has_timed_out) {
            return Err(init_timed_out(self.missing_ranks()));
        }
        Ok(None)
    }

    fn receive_from_members(&mut self, ready: &Ready, now: Instant) -> Result<()> {
        let mut asking_ranks = Vec::new();
        for entry in &mut self.members {
            let Some(member) = entry else { continue };
            match member.receive(ready, now) {
                Ok(None) => {}
                Ok(Some(frame)) if frame.header.opcode == WAIT_REPORT => asking_ranks.push(member.rank),
                Ok(Some(frame)) => handle_frame(member, frame, self.finished_rounds)?,
                // It may have left because another rank is lost, so it is not blamed. The members' watchdogs find the cause.
                Err(_) if self.finished_rounds == 0 && member.parent_rank.is_some() => *entry = None,
                Err(cause) => {
                    let rank = member.rank_in_messages();
                    let failure = error!(Remote, "rank {rank} left during init ({cause}); see its log");
                    return Err(failure.blaming(Blame::LostRank(rank)));
                }
            }
        }
        if !asking_ranks.is_empty() && self.missing_ranks().next().is_some() {
            let text = self.describe_wait().bytes().take(PAYLOAD_LIMIT).collect();
            let report = Frame::from_service(WAIT_REPORT, text).encode();
            for rank in asking_ranks {
                self.members[rank].as_mut().expect("the member has just asked").send(report.clone());
            }
        }
        Ok(())
    }

    /// Fails with the conflict's error once all hosts are known, or as soon as anything else goes wrong.
    fn poll_conflict(&mut self, ready: &Ready, now: Instant) -> Result<()> {
        let Some(conflict) = &mut self.conflict else { return Ok(()) };
        // Without a claimant, the conflict waits for its whole time, so that more ranks can arrive and hear of it.
        let mut are_all_introduced = !conflict.claimants.is_empty();
        for participant in self.members.iter_mut().flatten().chain(&mut conflict.claimants) {
            let is_still_there = match participant.receive(ready, now) {
                Ok(None) => true,
                Ok(Some(frame)) => handle_frame(participant, frame, self.finished_rounds).is_ok(),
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
    fn finish_round(&mut self) -> Option<Arc<[u8]>> {
        let mut payload = Vec::new();
        for member in self.members.iter_mut().flatten() {
            push_sized(&mut payload, &member.contribution.take().expect("every member has contributed"));
            member.has_timed_out = false;
        }
        let table = Frame::from_service(TABLE, payload).encode();
        self.finished_rounds += 1;
        if self.finished_rounds == self.total_rounds {
            return Some(table);
        }
        for member in self.members.iter_mut().flatten() {
            member.send(table.clone());
        }
        self.last_table = Some(table);
        None
    }

    pub fn into_members(self) -> Vec<Member> {
        self.members.into_iter().flatten().collect()
    }

    /// Sends every participant the error, and returns their connections.
    pub fn fail(self, failure: &Error) -> Vec<FrameSocket> {
        // An error names the hosts other than its reader's, so each host gets a frame of its own.
        let mut frames_by_host = FastMap::default();
        for participant in self.participants() {
            let abort = || Frame::abort(&self.with_hosts(failure, participant.host.as_ref())).encode();
            frames_by_host.entry(participant.host.clone()).or_insert_with(abort);
        }
        let claimants = self.conflict.into_iter().flat_map(|conflict| conflict.claimants);
        let mut connections = Vec::new();
        for mut participant in self.members.into_iter().flatten().chain(claimants) {
            participant.send(frames_by_host[&participant.host].clone());
            connections.extend(participant.into_connection());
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

/// Takes a member's contribution or timeout. An abort gives the error that ends the session.
fn handle_frame(member: &mut Member, frame: Frame, round: u64) -> Result<()> {
    if let Some(reason) = frame.reason() {
        let explains_itself = reason.kind() == ErrorKind::InvalidUsage || reason.lost_rank().is_some();
        if explains_itself {
            return Err(reason);
        }
        return Err(error!(Remote, "rank {} failed during init: {reason}", member.rank_in_messages()));
    }
    // A member that has dialed again repeats what it last sent, and that may belong to a finished round.
    if frame.header.sequence != round || frame.header.opcode == WAIT_REPORT {
        return Ok(());
    }
    if frame.header.opcode == TIMED_OUT {
        member.has_timed_out = true;
        return Ok(());
    }
    if member.host.is_none() {
        // The other ranks report an introduction that is unreadable or of another version.
        member.host = introduction::decode(member.rank, &mut Reader::new(&frame.payload)).ok();
    }
    member.contribution = Some(frame.payload);
    Ok(())
}
