//! The service thread's event loop. It authenticates incoming connections and passes each to whoever serves its
//! purpose, and it polls the rendezvous sessions, the ranks' network tasks and the status queries.

use super::local_ranks::{AgreedRoot, Id, LocalRank, LocalRanks};
use super::session::Session;
use crate::error::{Blame, Error, OrSystem, Result, error, name_ranks};
use crate::health::StatusQuery;
use crate::sys::clock;
use crate::sys::socket::{Doorbell, PollSet, Ready, Socket};
use crate::transport::connection::{AnsweredChallenge, FrameSocket, Listener};
use crate::types::FastMap;
use crate::wire::handshake::{Credentials, Frame, Hello, Purpose, Transcript, digest};
use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A status query is polled at this interval, because answers in shared memory wake nobody.
const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The other end of a finished connection has this long to close it.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(30);
/// This many ended sessions are remembered, to tell a rank that comes late why it cannot join.
const REMEMBERED_SESSIONS: usize = 256;

/// Returns the secret of a rendezvous whose id this process has issued. Since the secret derives from the process's
/// `key`, an id that is never used costs nothing.
pub fn issued_secret(key: &[u8; 16], rendezvous_id: &Id) -> [u8; 16] {
    digest(&[key, rendezvous_id])
}

struct EndedSession {
    id: Id,
    /// What a rank that comes late is told.
    refusal: Error,
}

/// A connection that has been given its last frame. The other end must close first, since a reset from this end could
/// discard that frame.
struct ClosingConnection {
    connection: FrameSocket,
    close_at: Instant,
}

impl ClosingConnection {
    fn is_finished(&mut self, ready: &Ready, now: Instant) -> bool {
        now >= self.close_at || (ready.contains(&self.connection.socket) && self.connection.poll_closed())
    }
}

pub struct State {
    /// See [`issued_secret`].
    key: [u8; 16],
    /// Whoever knows this secret may ask for the status of this process.
    status_secret: [u8; 16],
    pub listener: Listener,
    /// Other threads and processes ring this to wake the service thread.
    doorbell: Arc<Doorbell>,
    pub ranks: LocalRanks,
    sessions: FastMap<Id, Session>,
    /// The oldest comes first.
    ended_sessions: VecDeque<EndedSession>,
    status_queries: Vec<StatusQuery>,
    /// The oldest comes first.
    closing: Vec<ClosingConnection>,
}

/// The commands that other threads have the service thread run.
impl State {
    pub fn add_rank(&mut self, credentials: Credentials, agreed_root: Option<AgreedRoot>) {
        let mut rank = LocalRank::new(credentials.secret);
        if let Some(root) = agreed_root {
            rank.agreed_rendezvous = Some(root.rendezvous_id);
            self.listener.add_socket_of(credentials.id, root.socket);
        }
        self.ranks.live.insert(credentials.id, rank);
    }

    pub fn remove_rank(&mut self, id: Id) {
        if let Some(rendezvous_id) = self.ranks.live.get(&id).and_then(|rank| rank.agreed_rendezvous) {
            let failure = error!(Remote, "rank 0 left during init; see its log").blaming(Blame::LostRank(0));
            self.end_session(rendezvous_id, Err(failure));
        }
        self.ranks.remove(id);
    }

    /// Fails a rendezvous, whether or not it has begun, unless it has ended.
    pub fn cancel_rendezvous(&mut self, id: Id, reason: Error) {
        if self.find_ended_session(id).is_none() {
            self.end_session(id, Err(reason));
        }
    }

    /// Keeps a connection open until its other end has had the last frame.
    pub fn close_after_peer(&mut self, connection: FrameSocket) {
        self.closing.push(ClosingConnection { connection, close_at: clock::now() + CLOSING_TIMEOUT });
    }
}

/// The event loop, which alternates between [`State::add_to_poll_set`], a sleep, and [`State::step`].
impl State {
    pub fn new(key: [u8; 16], status_secret: [u8; 16], listener: Listener, doorbell: Arc<Doorbell>) -> Self {
        Self {
            key,
            status_secret,
            listener,
            doorbell,
            ranks: LocalRanks::default(),
            sessions: FastMap::default(),
            ended_sessions: VecDeque::new(),
            status_queries: Vec::new(),
            closing: Vec::new(),
        }
    }

    /// Fills `set` with what to sleep on, and returns when to wake at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        let mut earliest = None;
        let mut wake_by = |due: Option<Instant>| earliest = due.into_iter().chain(earliest).min();
        set.clear();
        set.add(&*self.doorbell, false);
        for closing in &self.closing {
            closing.connection.add_to_poll_set(set);
            wake_by(Some(closing.close_at));
        }
        for session in self.sessions.values() {
            wake_by(session.add_to_poll_set(set));
        }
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
        for rank in self.ranks.live.values() {
            if let Some(liveness_guard) = &rank.liveness_guard {
                liveness_guard.echo();
            }
        }
        for answered in self.listener.take_answers(ready, now) {
            self.authenticate(answered, now);
        }
        let descriptor_shortage = self.listener.accept(ready, now);
        self.poll_sessions(descriptor_shortage, ready, now);
        for rank in self.ranks.live.values_mut() {
            if let Some(network_tasks) = &mut rank.network_tasks {
                network_tasks.poll(ready, now);
            }
        }
        for query in self.status_queries.extract_if(.., |query| query.is_complete(now)) {
            self.closing.push(ClosingConnection { connection: query.reply(), close_at: now + CLOSING_TIMEOUT });
        }
        self.closing.retain_mut(|closing| !closing.is_finished(ready, now));
    }

    /// A `descriptor_shortage` fails every session, because the connection that was refused may have been for any.
    fn poll_sessions(&mut self, descriptor_shortage: Option<Error>, ready: &Ready, now: Instant) {
        let mut ended = Vec::new();
        for (&id, session) in &mut self.sessions {
            let progress = match &descriptor_shortage {
                Some(shortage) => Err(shortage.clone()),
                None => session.poll(ready, now),
            };
            if let Some(outcome) = progress.transpose() {
                ended.push((id, outcome));
            }
        }
        for (id, outcome) in ended {
            self.end_session(id, outcome);
        }
        self.sessions.retain(|_, session| !session.is_abandoned());
    }

    /// Sends a session's ranks its last table or its error, and decides what a rank that comes later is told.
    fn end_session(&mut self, id: Id, outcome: Result<Frame>) {
        if let Some(root_id) = self.ranks.agreed_root_of(id) {
            // An agreed address is given up before anyone is told, since the next init may use it again.
            self.listener.close_socket_of(root_id);
            self.ranks.live.get_mut(&root_id).expect("the root was just found").agreed_rendezvous = None;
        } else if self.ranks.shrink_root_of(id).is_none() {
            // An issued id works only once. A shrink may be tried again, with the same id.
            self.remember_ended_session(id, &outcome);
        }
        if let Some(session) = self.sessions.remove(&id) {
            for connection in session.end(&outcome) {
                self.close_after_peer(connection);
            }
        }
    }

    fn remember_ended_session(&mut self, id: Id, outcome: &Result<Frame>) {
        let refusal = match outcome {
            Ok(_) => error!(InvalidUsage, "this unique id has been used, and all its ranks are taken; make a new id"),
            Err(failure) => failure.clone(),
        };
        self.ended_sessions.push_back(EndedSession { id, refusal });
        if self.ended_sessions.len() > REMEMBERED_SESSIONS {
            self.ended_sessions.pop_front();
        }
    }

    fn find_ended_session(&self, id: Id) -> Option<&EndedSession> {
        self.ended_sessions.iter().find(|ended| ended.id == id)
    }
}

/// What happens to a connection that has answered its challenge.
impl State {
    fn authenticate(&mut self, answered: AnsweredChallenge, now: Instant) {
        let AnsweredChallenge { mut connection, nonce, answer } = answered;
        match Transcript::verify(&answer, nonce, |hello| self.secret_for(hello, &connection.socket)) {
            Some(transcript) => self.serve(&transcript, connection, now),
            None => {
                let remedy = "give every rank the same id and GXCL_SECRET";
                let denial = error!(InvalidUsage, "this rank's id or secret was refused; {remedy}");
                connection.send(Frame::denial(&denial).encode());
            }
        }
    }

    /// Returns the secret that a connection with this hello must prove, or `None` if it may not connect at all.
    fn secret_for(&self, hello: &Hello, socket: &Socket) -> Option<[u8; 16]> {
        match hello.purpose {
            Purpose::Rendezvous => match self.ranks.agreed_root_of(hello.id) {
                Some(root_id) => self.ranks.secret_of(root_id),
                None => Some(issued_secret(&self.key, &hello.id)),
            },
            Purpose::Shrink => self.ranks.secret_of(self.ranks.shrink_root_of(hello.id)?),
            Purpose::Status => socket.peer_is_own_user().then_some(self.status_secret),
            _ => self.ranks.secret_of(hello.id),
        }
    }

    fn serve(&mut self, transcript: &Transcript, mut connection: FrameSocket, now: Instant) {
        let hello = &transcript.hello;
        if let Some(exited) = self.ranks.find_exited(hello.id) {
            connection.send(Frame::abort(&exited.exit_notice).encode());
            return;
        }
        match hello.purpose {
            Purpose::Rendezvous | Purpose::Shrink => self.admit_to_session(transcript, connection, now),
            Purpose::Segment => {
                if let Err(refusal) = self.pass_segment(transcript, &mut connection) {
                    connection.send(Frame::abort(&refusal).encode());
                }
            }
            Purpose::Status => self.start_status_query(transcript, connection, now),
            _ => {
                if let Some(rank) = self.ranks.live.get_mut(&hello.id)
                    && let Some(network_tasks) = &mut rank.network_tasks
                {
                    network_tasks.accept(transcript, connection);
                }
            }
        }
    }

    fn admit_to_session(&mut self, transcript: &Transcript, mut connection: FrameSocket, now: Instant) {
        let hello = &transcript.hello;
        if let Some(ended) = self.find_ended_session(hello.id) {
            connection.send(Frame::abort(&ended.refusal).encode());
            return;
        }
        let session = self.sessions.entry(hello.id).or_insert_with(|| Session::new(hello));
        if let Err(refusal) = session.check_admission(hello) {
            connection.send(Frame::abort(&refusal).encode());
            return;
        }
        connection.send(transcript.welcome().encode());
        session.admit(hello, connection, now);
    }

    fn pass_segment(&mut self, transcript: &Transcript, connection: &mut FrameSocket) -> Result<()> {
        let rank = self.ranks.live.get_mut(&transcript.hello.id).expect("its secret was found");
        let file = rank.segment_file(transcript.hello.ranks)?;
        connection.send_with_descriptor(&transcript.welcome(), file.as_fd()).or_system("pass shared memory to a rank")
    }

    fn start_status_query(&mut self, transcript: &Transcript, mut connection: FrameSocket, now: Instant) {
        connection.send(transcript.welcome().encode());
        let fabrics = self.ranks.live.values().filter_map(|rank| rank.fabric.as_ref());
        let query = StatusQuery::new(connection, fabrics, self.describe_inits(), now);
        self.status_queries.push(query);
    }

    /// Returns the lines of `gxcl status` about the inits that are under way.
    fn describe_inits(&self) -> String {
        let mut text = String::new();
        let joining = self.ranks.live.values().filter(|rank| rank.fabric.is_none()).count();
        if joining > 0 {
            text += &format!("init: this process has {joining} of its ranks in a rendezvous\n");
        }
        for session in self.sessions.values() {
            let missing = name_ranks(session.missing_ranks());
            text += &format!("init: the rendezvous in this process waits for {missing}\n");
        }
        text
    }
}
