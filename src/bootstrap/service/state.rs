//! What runs on the service thread: listening, telling members from strangers, and serving the members.

use super::{Command, Id};
use crate::bootstrap::channel::Channel;
use crate::bootstrap::errands::Errands;
use crate::bootstrap::session::Session;
use crate::error::{Error, OrSystem, Result, error};
use crate::sys::socket::{Address, Doorbell, PollSet, Ready, Socket};
use crate::sys::{self, MemoryFile};
use crate::transport::shm::{Board, HeldLifeline};
use crate::wire::handshake::{self, Credentials, Frame, Hello, Nonce, PAYLOAD_LIMIT, Purpose, Transcript, digest};
use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Connections that have yet to prove themselves. Beyond this many the oldest is dropped; a real rank dials again.
const MAX_STRANGERS: usize = 256;
const STRANGER_LIMIT: Duration = Duration::from_secs(10);
/// Dialers pause and stagger by the clock.
const ERRAND_TICK: Duration = Duration::from_millis(5);
/// Ended sessions and ranks that are remembered, to tell a latecomer why it cannot join.
const REMEMBERED: usize = 256;

pub struct Rank {
    pub secret: [u8; 16],
    /// The id of the rendezvous at an agreed address that this rank is the root of.
    root: Option<Id>,
    pub board: Option<MemoryFile>,
    pub lifeline: Option<HeldLifeline>,
    pub errands: Option<Errands>,
}

struct Stranger {
    channel: Channel,
    nonce: Nonce,
    since: Instant,
}

#[derive(Default)]
pub struct State {
    key: [u8; 16],
    /// With the rank that each belongs to, if any.
    listeners: Vec<(Option<Id>, Socket)>,
    /// A descriptor to give up when none is left, so that a caller can be told so.
    spare: Option<MemoryFile>,
    pub ranks: HashMap<Id, Rank>,
    strangers: VecDeque<Stranger>,
    sessions: HashMap<Id, Session>,
    ended: VecDeque<(Id, Error)>,
    /// Ranks that have gone, with their secrets.
    departed: VecDeque<(Id, [u8; 16], Error)>,
    /// The TCP listeners' ports, by address; `None` is all addresses.
    ports: Vec<(Option<IpAddr>, u16)>,
    /// Channels whose last frame has yet to leave.
    closing: Vec<Channel>,
}

impl State {
    pub fn new(key: [u8; 16], listener: Socket, spare: MemoryFile) -> Self {
        Self { key, listeners: vec![(None, listener)], spare: Some(spare), ..Self::default() }
    }

    pub fn add(&mut self, credentials: Credentials, root: Option<(Id, Socket)>) {
        let (root, listener) = root.unzip();
        self.ranks.insert(
            credentials.id,
            Rank { secret: credentials.secret, root, board: None, lifeline: None, errands: None },
        );
        self.listeners.extend(listener.map(|listener| (Some(credentials.id), listener)));
    }

    pub fn remove(&mut self, id: Id) {
        if let Some(root) = self.ranks.get(&id).and_then(|rank| rank.root) {
            self.end_session(root, Err(error!(Remote, "rank 0 left during init; see its log")));
        }
        let farewell =
            self.ranks.remove(&id).and_then(|rank| Some((id, rank.secret, rank.errands?.switchboard.farewell()?)));
        self.departed.extend(farewell);
        self.departed.drain(..self.departed.len().saturating_sub(REMEMBERED));
    }

    pub fn serve(mut self, doorbell: &Doorbell, commands: &mpsc::Receiver<Command>) {
        let mut set = PollSet::default();
        loop {
            set.clear();
            set.add(doorbell, false);
            self.listeners.iter().for_each(|(_, listener)| set.add(listener, false));
            self.strangers
                .iter()
                .map(|it| &it.channel)
                .chain(&self.closing)
                .for_each(|channel| channel.watch(&mut set));
            self.sessions.values().for_each(|session| session.watch(&mut set));
            let busy: Vec<_> =
                self.ranks.values().filter_map(|rank| rank.errands.as_ref()).filter(|it| it.is_busy()).collect();
            busy.iter().for_each(|errands| errands.watch(&mut set));
            let tick = (!busy.is_empty()).then(|| Instant::now() + ERRAND_TICK);
            let oldest = self.strangers.front().map(|stranger| stranger.since + STRANGER_LIMIT);
            let deadline =
                self.sessions.values().filter_map(|session| session.deadline).chain(oldest).chain(tick).min();
            set.wait(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())));

            let (ready, now) = (set.ready(), Instant::now());
            doorbell.silence();
            self.hear_strangers(&ready, now);
            self.accept(&ready, now);
            let outcomes =
                self.sessions.iter_mut().filter_map(|(id, it)| Some((*id, it.poll(&ready, now).transpose()?)));
            for (id, outcome) in outcomes.collect::<Vec<_>>() {
                self.end_session(id, outcome);
            }
            self.ranks.values_mut().filter_map(|rank| rank.errands.as_mut()).for_each(|errands| errands.poll(now));
            self.closing.retain_mut(|channel| channel.receive(PAYLOAD_LIMIT).is_ok() && !channel.is_flushed());
            commands.try_iter().for_each(|command| command(&mut self));
        }
    }

    pub fn port_at(&mut self, ip: Option<IpAddr>, allowed: Option<RangeInclusive<u16>>) -> Result<u16> {
        let fits = |port: &u16| allowed.as_ref().is_none_or(|allowed| allowed.contains(port));
        if let Some(&(_, port)) = self.ports.iter().find(|(at, port)| (*at == ip || at.is_none()) && fits(port)) {
            return Ok(port);
        }
        let listen = |port| {
            ip.map_or_else(|| Socket::listen_anywhere(port), |ip| Socket::listen(Address::Tcp((ip, port).into())))
        };
        let is_taken =
            |it: &std::io::Result<_>| it.as_ref().is_err_and(|cause| cause.kind() == std::io::ErrorKind::AddrInUse);
        let listener = allowed.unwrap_or(0..=0).map(listen).find(|it| !is_taken(it));
        let listener = listener
            .ok_or_else(|| error!(System, "every port is in use; widen GXCL_PORT_RANGE: a process needs one"))?;
        let listener = listener.or_system("listen on TCP")?;
        let port = listener.local_address().map_or(0, |address| address.port());
        self.listeners.push((None, listener));
        self.ports.push((ip, port));
        Ok(port)
    }

    fn accept(&mut self, ready: &Ready, now: Instant) {
        let mut failure = None;
        for (_, listener) in self.listeners.iter().filter(|(_, listener)| ready.contains(listener)) {
            // A few at a time, so that those already here get to answer before they are crowded out.
            for _ in 0..MAX_STRANGERS / 8 {
                match (listener.accept(), sys::random()) {
                    (Ok(Some(socket)), Ok(nonce)) => {
                        let mut channel = Channel::new(socket);
                        channel.send(handshake::challenge(nonce).encode());
                        self.strangers.push_back(Stranger { channel, nonce, since: now });
                    }
                    (Err(cause), _) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                        // Only once the strangers have had a moment to become members or leave.
                        match self.strangers.front() {
                            Some(oldest) if now > oldest.since + STRANGER_LIMIT / 10 => {
                                drop(self.strangers.pop_front())
                            }
                            Some(_) => std::thread::sleep(Duration::from_millis(1)),
                            None => failure = Self::turn_away(listener, &mut self.spare, cause),
                        }
                        break;
                    }
                    _ => break,
                }
            }
        }
        self.strangers.drain(..self.strangers.len().saturating_sub(MAX_STRANGERS));
        if let Some(failure) = failure {
            for id in self.sessions.keys().copied().collect::<Vec<_>>() {
                self.end_session(id, Err(failure.clone()));
            }
        }
    }

    /// Tells one caller that this process is out of descriptors.
    fn turn_away(listener: &Socket, spare: &mut Option<MemoryFile>, cause: std::io::Error) -> Option<Error> {
        let failure = Err::<(), _>(cause).or_system("accept a rank's connection at the rendezvous").err()?;
        *spare = None;
        let accepted = listener.accept();
        let turned_away =
            accepted.map(|socket| socket.map(|it| Channel::new(it).send(Frame::abort(&failure).encode())));
        *spare = MemoryFile::create("gxcl-spare").ok();
        // The kernel reports the shortage before it looks whether anyone is waiting.
        (!matches!(turned_away, Ok(None))).then_some(failure)
    }

    fn hear_strangers(&mut self, ready: &Ready, now: Instant) {
        for mut stranger in std::mem::take(&mut self.strangers) {
            let heard = if ready.contains(&stranger.channel.socket) { stranger.channel.receive(64) } else { Ok(None) };
            match heard {
                Ok(Some(answer)) => self.greet(stranger, &answer, now),
                Ok(None) if now < stranger.since + STRANGER_LIMIT => self.strangers.push_back(stranger),
                _ => {}
            }
        }
    }

    fn secret_for(&self, hello: &Hello) -> Option<[u8; 16]> {
        if hello.purpose == Purpose::Rendezvous {
            let root = self.ranks.values().find(|rank| rank.root == Some(hello.id));
            return Some(root.map_or_else(|| digest(&[&self.key, &hello.id]), |rank| rank.secret));
        }
        self.ranks
            .get(&hello.id)
            .map(|rank| rank.secret)
            .or_else(|| Some(self.departed.iter().find(|it| it.0 == hello.id)?.1))
    }

    fn greet(&mut self, Stranger { mut channel, nonce, .. }: Stranger, answer: &Frame, now: Instant) {
        let Some(transcript) = Transcript::verify(answer, nonce, |hello| self.secret_for(hello)) else {
            let remedy = "give every rank the same id and GXCL_SECRET";
            return channel
                .send(Frame::denial(&error!(InvalidUsage, "this rank's id or secret was refused; {remedy}")).encode());
        };
        let hello = &transcript.hello;
        let outcome = match (hello.purpose, self.departed.iter().find(|it| it.0 == hello.id)) {
            (_, Some((.., farewell))) => Err(farewell.clone()),
            (Purpose::Board, _) => self.pass_board(&transcript, &mut channel),
            (Purpose::Rendezvous, _) => match self.check_place(hello) {
                Ok(()) => {
                    channel.send(transcript.welcome().encode());
                    return self
                        .sessions
                        .entry(hello.id)
                        .or_insert_with(|| Session::new(hello.ranks))
                        .admit(hello, channel, now);
                }
                refusal => refusal,
            },
            _ => {
                return self.ranks[&hello.id]
                    .errands
                    .iter()
                    .zip([channel])
                    .for_each(|(it, channel)| it.answer(&transcript, channel));
            }
        };
        if let Err(refusal) = outcome {
            channel.send(Frame::abort(&refusal).encode());
        }
    }

    fn pass_board(&mut self, transcript: &Transcript, channel: &mut Channel) -> Result<()> {
        let rank = self.ranks.get_mut(&transcript.hello.id).expect("its secret was found");
        let board = match &mut rank.board {
            Some(board) => board,
            none => none.insert(Board::create(transcript.hello.ranks)?),
        };
        channel.pass(&transcript.welcome(), board.as_fd()).or_system("pass shared memory to a rank")
    }

    /// A rank that contradicts the others ends the rendezvous, unless that is complete without it.
    fn check_place(&mut self, hello: &Hello) -> Result<()> {
        if let Some((_, why)) = self.ended.iter().find(|ended| ended.0 == hello.id) {
            return Err(why.clone());
        }
        let Some(session) = self.sessions.get(&hello.id) else { return Ok(()) };
        let (checked, is_full) = (session.check(hello), session.is_full());
        if let (Err(conflict), false) = (&checked, is_full) {
            self.end_session(hello.id, Err(conflict.clone()));
        }
        checked
    }

    fn end_session(&mut self, id: Id, outcome: Result<Frame>) {
        // An agreed address is given up before anyone is told, since the next init may use it again.
        if let Some((&owner, rank)) = self.ranks.iter_mut().find(|(_, rank)| rank.root == Some(id)) {
            rank.root = None;
            self.listeners.retain(|listener| listener.0 != Some(owner));
        } else {
            let used =
                || error!(InvalidUsage, "this unique id has been used, and all its ranks are taken; make a new id");
            self.ended.push_back((id, outcome.as_ref().err().cloned().unwrap_or_else(used)));
            self.ended.drain(..self.ended.len().saturating_sub(REMEMBERED));
        }
        let last = outcome.unwrap_or_else(|failure| Frame::abort(&failure)).encode();
        for mut channel in self.sessions.remove(&id).into_iter().flat_map(Session::into_channels) {
            channel.send(last.clone());
            self.closing.push(channel);
        }
    }
}
