//! The service thread's event loop. It authenticates incoming connections and passes each to whoever serves its
//! purpose, and it polls the rendezvous sessions, the ranks' network tasks and the status queries.

use super::liveness::LivenessHolders;
use super::local_ranks::{AgreedRoot, Id, LocalRank, LocalRanks};
use super::session::{SessionKind, Sessions};
use crate::config::Encryption;
use crate::error::{OrSystem, Result, error};
use crate::health::StatusQuery;
use crate::sys::socket::{Address, Doorbell, PollSet, Ready, Socket};
use crate::transport::connection::{AnsweredChallenge, AuthenticatedConnection, Listener};
use crate::wire::handshake::{Denial, Denied, Hello, Keys, Purpose, digest};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A status query is polled at this interval, because answers in shared memory wake nobody.
const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Returns the secret of a rendezvous whose id this process has issued. Since the secret derives from the process's
/// `key`, an id that is never used costs nothing.
pub fn issued_secret(key: &[u8; 16], rendezvous_id: &Id) -> [u8; 16] {
    digest(&[key, rendezvous_id])
}

pub struct State {
    /// See [`issued_secret`].
    key: [u8; 16],
    /// The settings under which this process has issued ids that encrypt. See [`Self::encryption_number`].
    issued_encryptions: Vec<Encryption>,
    /// Whoever knows this secret may ask for the status of this process.
    status_secret: [u8; 16],
    pub listener: Listener,
    /// Other threads and processes ring this to wake the service thread.
    doorbell: Arc<Doorbell>,
    pub ranks: LocalRanks,
    pub liveness_holders: LivenessHolders,
    pub sessions: Sessions,
    status_queries: Vec<StatusQuery>,
}

/// The commands that other threads have the service thread run.
impl State {
    /// Returns the number of an encryption setting, from 1. An issued id starts with that number, or with 0 if its
    /// rendezvous does not encrypt.
    pub fn encryption_number(&mut self, encryption: Encryption) -> u32 {
        if let Some(index) = self.issued_encryptions.iter().position(|&issued| issued == encryption) {
            return index as u32 + 1;
        }
        self.issued_encryptions.push(encryption);
        self.issued_encryptions.len() as u32
    }

    /// Returns where the rank listens as the root of a rendezvous, if it is one.
    pub fn add_rank(&mut self, id: Id, keys: Keys, agreed_root: Option<AgreedRoot>) -> Result<Option<Address>> {
        let listening_at = agreed_root.as_ref().map(|root| self.listen_for_rendezvous(id, root)).transpose()?;
        let mut rank = LocalRank::new(keys);
        rank.agreed_rendezvous = agreed_root.map(|root| root.rendezvous_id);
        self.ranks.live.insert(id, rank);
        Ok(listening_at)
    }

    /// Listens at the first of the agreed addresses that is free.
    fn listen_for_rendezvous(&mut self, owner: Id, root: &AgreedRoot) -> Result<Address> {
        if self.ranks.agreed_root_of(root.rendezvous_id).is_none() {
            for &address in &root.addresses {
                match self.listener.sockets.listen_for_rendezvous(owner, address) {
                    Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {}
                    outcome => return outcome.map(|()| address).or_system(format_args!("listen at {address}")),
                }
            }
        }
        let place = &root.description;
        Err(error!(
            InvalidUsage,
            "{place} is in use: another caller claims to be rank 0, or another program has the port; see GXCL_COMM_ID"
        ))
    }

    pub fn remove_rank(&mut self, id: Id) {
        if let Some(rendezvous_id) = self.ranks.live.get(&id).and_then(|rank| rank.agreed_rendezvous) {
            self.listener.sockets.close_socket_of(id);
            self.sessions.end_without_root(rendezvous_id);
        }
        self.ranks.remove(id);
    }
}

/// The event loop, which alternates between [`State::add_to_poll_set`], a sleep, and [`State::step`].
impl State {
    pub fn new(key: [u8; 16], status_secret: [u8; 16], listener: Listener, doorbell: Arc<Doorbell>) -> Self {
        Self {
            key,
            issued_encryptions: Vec::new(),
            status_secret,
            listener,
            doorbell,
            ranks: LocalRanks::default(),
            liveness_holders: LivenessHolders::default(),
            sessions: Sessions::default(),
            status_queries: Vec::new(),
        }
    }

    /// Fills `set` with what to sleep on, and returns when to wake at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        let mut earliest = None;
        let mut wake_by = |due: Option<Instant>| earliest = due.into_iter().chain(earliest).min();
        set.clear();
        set.add(&*self.doorbell, false);
        wake_by(self.sessions.add_to_poll_set(set, now));
        wake_by(self.listener.add_to_poll_set(set));
        if !self.status_queries.is_empty() {
            wake_by(Some(now + STATUS_POLL_INTERVAL));
        }
        for rank in self.ranks.live.values() {
            if let Some(network_tasks) = &rank.network_tasks {
                wake_by(network_tasks.add_to_poll_set(set, now));
            }
        }
        earliest
    }

    /// Does all the work that can be done without blocking.
    pub fn step(&mut self, ready: &Ready, now: Instant) {
        self.doorbell.drain();
        for liveness_mutex in self.ranks.live.values().filter_map(|rank| rank.liveness_mutex.as_ref()) {
            liveness_mutex.echo();
        }
        for answered in self.listener.take_answers(ready, now) {
            self.authenticate(answered, now);
        }
        let descriptor_shortage = self.listener.accept(ready, now);
        self.sessions.poll(descriptor_shortage, ready, now, &mut |rendezvous_id| {
            if let Some(root_id) = self.ranks.end_agreed_rendezvous(rendezvous_id) {
                self.listener.sockets.close_socket_of(root_id);
            }
        });
        self.sessions.remind(|| self.ranks.joining_count() > 0, now);
        for network_tasks in self.ranks.live.values_mut().filter_map(|rank| rank.network_tasks.as_mut()) {
            for callback in network_tasks.poll(ready, now) {
                self.listener.challenge(callback, now);
            }
        }
        let answered_queries = self.status_queries.extract_if(.., |query| query.is_complete(now));
        self.sessions.closing.extend(answered_queries.map(StatusQuery::reply));
    }
}

/// What happens to a connection that has answered its challenge.
impl State {
    fn authenticate(&mut self, answered: AnsweredChallenge, now: Instant) {
        let from = answered.peer_address();
        let mut keys = None;
        let outcome = answered.authenticate(|hello, socket| {
            keys = self.keys_for(hello, socket);
            keys
        });
        match outcome {
            Ok(incoming) => self.serve(incoming, now),
            Err(Denied { denial, hello: Some(hello) }) => {
                self.sessions.note_denial(&hello, denial, from);
                let ends_rendezvous = match denial {
                    // Anyone can prove an empty secret, and an outsider must not be able to end a job that has a key.
                    Denial::EncryptionRequired => keys.is_some_and(|keys| !keys.has_empty_secret()),
                    // This dialer has all that it would need to join.
                    Denial::EncryptionUnwanted => true,
                    _ => false,
                };
                if ends_rendezvous && let Some(kind) = SessionKind::of(hello.purpose) {
                    self.sessions.note_other_encryption(&hello, kind, now);
                }
            }
            Err(Denied { hello: None, .. }) => {}
        }
    }

    /// Returns the keys that a connection with this hello must prove, or `None` if it may not connect at all.
    fn keys_for(&self, hello: &Hello, socket: &Socket) -> Option<Keys> {
        match hello.purpose {
            Purpose::Rendezvous => self.issued_keys(&hello.id),
            Purpose::AgreedRendezvous => self.ranks.keys_of(self.ranks.agreed_root_of(hello.id)?),
            Purpose::Shrink => self.ranks.keys_of(self.ranks.shrink_root_of(hello.id)?),
            Purpose::Status => socket.peer_is_own_user().then(|| Keys::new(self.status_secret, None)),
            _ => self.ranks.keys_of(hello.id),
        }
    }

    fn issued_keys(&self, id: &Id) -> Option<Keys> {
        let encryption = match u32::from_le_bytes(*id.first_chunk()?).checked_sub(1) {
            Some(index) => Some(self.issued_encryptions.get(index as usize)?),
            None => None,
        };
        Some(Keys::new(issued_secret(&self.key, id), encryption.map(Encryption::key)))
    }

    fn serve(&mut self, incoming: AuthenticatedConnection, now: Instant) {
        let hello = *incoming.hello();
        if let Some(kind) = SessionKind::of(hello.purpose) {
            return self.sessions.admit(incoming, kind, now);
        }
        if hello.purpose == Purpose::Status {
            return self.start_status_query(incoming, now);
        }
        if let Some(exited) = self.ranks.find_exited(hello.id) {
            return incoming.refuse(&exited.exit_notice);
        }
        let rank = self.ranks.live.get_mut(&hello.id).expect("its keys were found");
        if hello.purpose == Purpose::Segment {
            match rank.segment_file(hello.ranks) {
                Ok(file) => incoming.welcome_with_descriptor(file.as_fd()),
                Err(refusal) => incoming.refuse(&refusal),
            }
        } else if let Some(network_tasks) = &mut rank.network_tasks {
            network_tasks.accept(incoming, now);
        }
    }

    fn start_status_query(&mut self, incoming: AuthenticatedConnection, now: Instant) {
        let Some(connection) = incoming.welcome(Vec::new()) else { return };
        let fabrics = self.ranks.live.values().filter_map(|rank| rank.fabric.as_ref());
        let query = StatusQuery::new(connection, fabrics, self.describe_inits(), now);
        self.status_queries.push(query);
    }

    /// Returns the lines of `gxcl status` about the inits that are under way.
    fn describe_inits(&self) -> String {
        let mut text = String::new();
        let joining = self.ranks.joining_count();
        if joining > 0 {
            text += &format!("init: this process has {joining} of its ranks in a rendezvous\n");
        }
        text + &self.sessions.describe()
    }
}
