//! All rendezvous whose root is this process: those under way, and those that have just ended.

use super::delivery::Delivery;
use super::rounds::Session;
use crate::error::{Blame, Error, error, name_ranks};
use crate::log;
use crate::service::closing::ClosingConnections;
use crate::service::local_ranks::Id;
use crate::sys::socket::{PollSet, Ready};
use crate::transport::connection::AuthenticatedConnection;
use crate::types::FastMap;
use crate::wire::handshake::{Denial, Hello, Purpose};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

/// This many ended sessions are remembered, to tell a rank that comes late why it cannot join.
const REMEMBERED_SESSIONS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    /// Its id works only once.
    OfUniqueId,
    /// Its address and its id serve the next init too, perhaps in another process.
    AtAgreedAddress,
    /// It may be tried again, with the same id.
    Shrink,
}

impl SessionKind {
    /// Returns `None` unless the purpose is to join a rendezvous.
    pub fn of(purpose: Purpose) -> Option<Self> {
        match purpose {
            Purpose::Rendezvous => Some(Self::OfUniqueId),
            Purpose::AgreedRendezvous => Some(Self::AtAgreedAddress),
            Purpose::Shrink => Some(Self::Shrink),
            _ => None,
        }
    }
}

struct Running {
    kind: SessionKind,
    session: Session,
}

struct Delivering {
    id: Id,
    kind: SessionKind,
    delivery: Delivery,
}

struct Ended {
    id: Id,
    /// What a rank that comes late is told.
    refusal: Error,
}

/// The methods that end a session take `release_address`, which gets the id of a session at an agreed address. They call it
/// before the ranks of this host are told, since the next init of one of those may need the address.
#[derive(Default)]
pub struct Sessions {
    running: FastMap<Id, Running>,
    delivering: Vec<Delivering>,
    /// The oldest comes first.
    ended: VecDeque<Ended>,
    pub closing: ClosingConnections,
}

impl Sessions {
    /// Adds what to sleep on, and returns when to poll at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        let running_due = self.running.values().map(|running| running.session.add_to_poll_set(set)).min();
        let delivering_due = self.delivering.iter().map(|ending| ending.delivery.add_to_poll_set(set, now)).min();
        [running_due, delivering_due, self.closing.add_to_poll_set(set)].into_iter().flatten().min()
    }

    fn find_ended(&self, id: Id) -> Option<&Ended> {
        self.ended.iter().find(|ended| ended.id == id)
    }

    fn session_for(&mut self, hello: &Hello, kind: SessionKind, now: Instant) -> &mut Session {
        &mut self.running.entry(hello.id).or_insert_with(|| Running { kind, session: Session::new(hello, now) }).session
    }

    /// Takes a rank that has proved the keys of a rendezvous.
    pub fn admit(&mut self, incoming: AuthenticatedConnection, kind: SessionKind, now: Instant) {
        let hello = *incoming.hello();
        let Some(incoming) = self.readmit(incoming) else { return };
        if let Some(ended) = self.find_ended(hello.id) {
            return incoming.refuse(&ended.refusal);
        }
        if hello.resumption.received > 0 {
            return incoming.refuse(&error!(Remote, "the rendezvous has ended without this rank; check the network"));
        }
        if kind == SessionKind::AtAgreedAddress && self.delivering.iter().any(|ending| ending.id == hello.id) {
            // The rank is already in its next init, and will dial again.
            return;
        }
        let session = self.session_for(&hello, kind, now);
        if let Err(refusal) = session.check_admission(&hello) {
            return incoming.refuse(&refusal);
        }
        if let Some(connection) = incoming.welcome(Vec::new()) {
            session.admit(&hello, connection, now);
        }
    }

    /// Takes a member that has dialed again after a reset. Any other connection is returned.
    fn readmit(&mut self, incoming: AuthenticatedConnection) -> Option<AuthenticatedConnection> {
        let hello = *incoming.hello();
        if let Some(running) = self.running.get_mut(&hello.id).filter(|running| running.session.has_member(&hello)) {
            running.session.readmit(&hello, incoming.welcome(Vec::new())?);
            return None;
        }
        let is_its_delivery = |ending: &&mut Delivering| ending.id == hello.id && ending.delivery.has_member(&hello);
        if let Some(ending) = self.delivering.iter_mut().find(is_its_delivery) {
            ending.delivery.readmit(&hello, incoming.welcome(Vec::new())?);
            return None;
        }
        Some(incoming)
    }

    /// Notes a dialer that has failed to prove the keys, for the reminders of its rendezvous.
    pub fn note_denial(&mut self, hello: &Hello, denial: Denial, from: Option<SocketAddr>) {
        if let Some(running) = self.running.get_mut(&hello.id) {
            let from = from.map_or("this host".to_owned(), |address| address.ip().to_string());
            running.session.note_denial(format!("a claim to be rank {} from {from} ({denial})", hello.rank));
        }
    }

    /// Fails the rendezvous of a rank that has proved the secret, but differs in whether it encrypts.
    pub fn note_other_encryption(&mut self, hello: &Hello, kind: SessionKind, now: Instant) {
        if self.find_ended(hello.id).is_none() && !self.delivering.iter().any(|ending| ending.id == hello.id) {
            let rank = hello.parent_rank.map_or(hello.rank, usize::from);
            let remedy = "give every rank the same GXCL_ENCRYPTION, or make the same call of gxclSetEncryption";
            let failure = error!(InvalidUsage, "rank {rank} differs from the job in its use of encryption; {remedy}");
            self.session_for(hello, kind, now).fail_soon(failure, now);
        }
    }

    /// A `descriptor_shortage` fails every session, because the connection that was refused may have been for any.
    pub fn poll(
        &mut self,
        descriptor_shortage: Option<Error>,
        ready: &Ready,
        now: Instant,
        release_address: &mut dyn FnMut(Id),
    ) {
        let mut outcomes = Vec::new();
        for (&id, Running { session, .. }) in &mut self.running {
            let progress = match &descriptor_shortage {
                Some(shortage) => Err(shortage.clone()),
                None => session.poll(ready, now),
            };
            if let Some(outcome) = progress.transpose() {
                outcomes.push((id, outcome));
            }
        }
        for (id, outcome) in outcomes {
            let Running { kind, session } = self.running.remove(&id).expect("the session has just been polled");
            match outcome {
                Ok(table) => {
                    let used = error!(
                        InvalidUsage,
                        "this unique id has been used, and all its ranks are taken; make a new id"
                    );
                    self.remember(id, kind, used);
                    let delivery =
                        Delivery::begin(table, session.into_members(), kind == SessionKind::AtAgreedAddress, now);
                    self.delivering.push(Delivering { id, kind, delivery });
                }
                Err(failure) => self.fail(id, kind, Some(session), failure, release_address),
            }
        }
        self.running.retain(|_, running| !running.session.is_abandoned());
        for ending in self.delivering.extract_if(.., |ending| ending.delivery.poll(ready, now)) {
            if ending.kind == SessionKind::AtAgreedAddress {
                release_address(ending.id);
            }
            self.closing.extend(ending.delivery.finish());
        }
        self.closing.poll(ready, now);
    }

    fn fail(
        &mut self,
        id: Id,
        kind: SessionKind,
        session: Option<Session>,
        failure: Error,
        release_address: &mut dyn FnMut(Id),
    ) {
        if kind == SessionKind::AtAgreedAddress {
            release_address(id);
        }
        if let Some(session) = session {
            self.closing.extend(session.fail(&failure));
        }
        self.remember(id, kind, failure);
    }

    fn remember(&mut self, id: Id, kind: SessionKind, refusal: Error) {
        if kind == SessionKind::OfUniqueId {
            self.ended.push_back(Ended { id, refusal });
            if self.ended.len() > REMEMBERED_SESSIONS {
                self.ended.pop_front();
            }
        }
    }

    /// Fails the rendezvous of a unique id, whether or not it has begun, unless it has ended.
    pub fn cancel(&mut self, id: Id, reason: Error) {
        if self.find_ended(id).is_none() {
            let session = self.running.remove(&id).map(|running| running.session);
            self.fail(id, SessionKind::OfUniqueId, session, reason, &mut |_| ());
        }
    }

    /// Ends the rendezvous at an agreed address, whose root has left. The address must have been released.
    pub fn end_without_root(&mut self, id: Id) {
        if let Some(Running { session, .. }) = self.running.remove(&id) {
            let failure = error!(Remote, "rank 0 left during init; see its log").blaming(Blame::LostRank(0));
            self.closing.extend(session.fail(&failure));
        }
        for ending in self.delivering.extract_if(.., |ending| ending.id == id) {
            self.closing.extend(ending.delivery.finish());
        }
    }

    /// Tells the user of the sessions that have waited long. If `is_rank_joining`, a rank of this process does that.
    pub fn remind(&mut self, is_rank_joining: impl Fn() -> bool, now: Instant) {
        for Running { session, .. } in self.running.values_mut() {
            if let Some(waited) = session.reminder(now)
                && !is_rank_joining()
            {
                let seconds = waited.as_secs();
                let wait = session.describe_wait();
                log::alert(format_args!("the rendezvous in this process has waited for {seconds} s: {wait}"));
            }
        }
    }

    /// Returns the lines of `gxcl status` about the sessions.
    pub fn describe(&self) -> String {
        let line = |running: &Running| {
            format!("init: the rendezvous in this process waits for {}\n", name_ranks(running.session.missing_ranks()))
        };
        self.running.values().map(line).collect()
    }
}
