//! What runs on the service thread: telling members from strangers, and serving the members.

use super::Id;
use super::door::{Door, Stranger};
use super::surveys::Request;
use crate::bootstrap::channel::Channel;
use crate::bootstrap::errands::Errands;
use crate::bootstrap::roster::ROOT_PREFIX;
use crate::bootstrap::session::Session;
use crate::error::{Error, OrSystem, Result, Subject, ensure, error};
use crate::sys::socket::{Doorbell, PollSet, Ready, Socket};
use crate::sys::{MemoryFile, clock};
use crate::transport::Fabric;
use crate::transport::shm::{Board, HeldLifeline};
use crate::wire::handshake::{Credentials, Frame, Hello, Purpose, Transcript, digest};
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Answers on the board ring no bell.
const SURVEY_TICK: Duration = Duration::from_millis(5);
const CLOSING_LIMIT: Duration = Duration::from_secs(30);
/// Ended sessions and ranks that are remembered, to tell a latecomer why it cannot join.
const REMEMBERED: usize = 256;

pub struct Rank {
    pub secret: [u8; 16],
    /// The id of the rendezvous at an agreed address that this rank is the root of.
    root: Option<Id>,
    pub board: Option<MemoryFile>,
    pub lifeline: Option<HeldLifeline>,
    pub errands: Option<Errands>,
    /// Set when init is complete.
    pub fabric: Option<Arc<Fabric>>,
}

pub struct State {
    key: [u8; 16],
    pub door: Door,
    doorbell: Arc<Doorbell>,
    pub ranks: BTreeMap<Id, Rank>,
    sessions: BTreeMap<Id, Session>,
    ended: VecDeque<(Id, Error)>,
    /// Ranks that have gone, with their secrets.
    departed: VecDeque<(Id, [u8; 16], Error)>,
    requests: Vec<Request>,
    /// Channels that have had their last frame. The other end closes first, since a reset could discard that.
    closing: Vec<(Channel, Instant)>,
}

impl State {
    pub fn new(key: [u8; 16], door: Door, doorbell: Arc<Doorbell>) -> Self {
        let (ranks, sessions, ended, departed, requests, closing) = Default::default();
        Self { key, door, doorbell, ranks, sessions, ended, departed, requests, closing }
    }

    pub fn add(&mut self, Credentials { id, secret }: Credentials, root: Option<(Id, Socket)>) {
        let (root, listener) = root.unzip();
        self.ranks.insert(id, Rank { secret, root, board: None, lifeline: None, errands: None, fabric: None });
        self.door.listeners.extend(listener.map(|listener| (Some(id), listener)));
    }

    pub fn remove(&mut self, id: Id) {
        if let Some(root) = self.ranks.get(&id).and_then(|rank| rank.root) {
            self.end_session(root, Err(error!(Remote, "rank 0 left during init; see its log").about(Subject::Lost(0))));
        }
        let farewell =
            self.ranks.remove(&id).and_then(|rank| Some((id, rank.secret, rank.errands?.switchboard.farewell()?)));
        self.departed.extend(farewell);
        self.departed.drain(..self.departed.len().saturating_sub(REMEMBERED));
    }

    /// Ends the rendezvous of an id, whether or not it has begun, unless it is over.
    pub fn cancel(&mut self, id: Id, reason: Error) {
        if self.ended.iter().all(|ended| ended.0 != id) {
            self.end_session(id, Err(reason));
        }
    }

    pub fn close_gently(&mut self, channel: Channel) {
        self.closing.push((channel, clock::now() + CLOSING_LIMIT));
    }

    /// Fills `set` with what to sleep on, and returns until when.
    pub fn watch(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        set.clear();
        set.add(&*self.doorbell, false);
        self.closing.iter().for_each(|(channel, _)| channel.watch(set));
        self.sessions.values().for_each(|session| session.watch(set));
        let due = [
            self.door.watch(set),
            self.requests.first().map(|_| now + SURVEY_TICK),
            self.closing.first().map(|it| it.1),
        ];
        self.ranks
            .values()
            .filter_map(|rank| rank.errands.as_ref()?.watch(set, now))
            .chain(due.into_iter().flatten())
            .min()
    }

    pub fn step(&mut self, ready: &Ready, now: Instant) {
        self.doorbell.silence();
        self.ranks.values().filter_map(|rank| rank.lifeline.as_ref()).for_each(HeldLifeline::echo);
        for (stranger, answer) in self.door.hear_strangers(ready, now) {
            self.greet(stranger, &answer, now);
        }
        let shortage = self.door.accept(ready, now);
        let outcome = |session: &mut Session| shortage.clone().map(Err).or_else(|| session.poll(ready).transpose());
        for (id, outcome) in
            self.sessions.iter_mut().filter_map(|(id, it)| Some((*id, outcome(it)?))).collect::<Vec<_>>()
        {
            self.end_session(id, outcome);
        }
        self.sessions.retain(|_, session| !session.is_empty());
        self.ranks.values_mut().filter_map(|rank| rank.errands.as_mut()).for_each(|errands| errands.poll(ready, now));
        let replies = self.requests.extract_if(.., |request| request.is_complete(now)).map(Request::reply);
        self.closing.extend(replies.map(|channel| (channel, now + CLOSING_LIMIT)));
        self.closing
            .retain_mut(|(channel, limit)| now < *limit && (!ready.contains(&channel.socket) || channel.awaits_end()));
    }

    /// The rank of this process at which a regrouping of this id meets.
    fn regrouping_at(&self, id: &Id) -> Option<&Rank> {
        self.ranks.iter().find(|(own, _)| own[..ROOT_PREFIX] == id[..ROOT_PREFIX]).map(|(_, rank)| rank)
    }

    fn secret_for(&self, hello: &Hello, socket: &Socket) -> Option<[u8; 16]> {
        match hello.purpose {
            Purpose::Rendezvous => {
                let root = self.ranks.values().find(|rank| rank.root == Some(hello.id));
                Some(root.map_or_else(|| digest(&[&self.key, &hello.id]), |rank| rank.secret))
            }
            Purpose::Regroup => self.regrouping_at(&hello.id).map(|rank| rank.secret),
            Purpose::Status => socket.peer_is_own_user().then_some(self.door.sign.secret),
            _ => (self.ranks.get(&hello.id).map(|rank| rank.secret))
                .or_else(|| Some(self.departed.iter().find(|it| it.0 == hello.id)?.1)),
        }
    }

    fn greet(&mut self, Stranger { mut channel, nonce, .. }: Stranger, answer: &Frame, now: Instant) {
        let Some(transcript) = Transcript::verify(answer, nonce, |hello| self.secret_for(hello, &channel.socket))
        else {
            let remedy = "give every rank the same id and GXCL_SECRET";
            return channel
                .send(Frame::denial(&error!(InvalidUsage, "this rank's id or secret was refused; {remedy}")).encode());
        };
        let hello = &transcript.hello;
        let outcome = match (hello.purpose, self.departed.iter().find(|it| it.0 == hello.id)) {
            (_, Some((.., farewell))) => Err(farewell.clone()),
            (Purpose::Board, _) => self.pass_board(&transcript, &mut channel),
            (Purpose::Status, _) => {
                channel.send(transcript.welcome().encode());
                return self.requests.push(Request::new(channel, self.ranks.values(), self.sessions.values(), now));
            }
            (Purpose::Rendezvous | Purpose::Regroup, _) => match self.check_place(hello) {
                Ok(()) => {
                    channel.send(transcript.welcome().encode());
                    return self.sessions.entry(hello.id).or_insert_with(|| Session::new(hello)).admit(hello, channel);
                }
                refusal => refusal,
            },
            _ => {
                let errands = self.ranks.get_mut(&hello.id).and_then(|rank| rank.errands.as_mut());
                return errands.map_or((), |errands| errands.answer(&transcript, channel));
            }
        };
        if let Err(refusal) = outcome {
            channel.send(Frame::abort(&refusal).encode());
        }
    }

    fn pass_board(&mut self, transcript: &Transcript, channel: &mut Channel) -> Result<()> {
        let rank = self.ranks.get_mut(&transcript.hello.id).expect("its secret was found");
        ensure!(rank.fabric.is_none(), InvalidUsage, "that communicator's init is over, and it has no seat left");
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
            self.door.listeners.retain(|listener| listener.0 != Some(owner));
        } else if self.regrouping_at(&id).is_none() {
            let used =
                || error!(InvalidUsage, "this unique id has been used, and all its ranks are taken; make a new id");
            self.ended.push_back((id, outcome.as_ref().err().cloned().unwrap_or_else(used)));
            self.ended.drain(..self.ended.len().saturating_sub(REMEMBERED));
        }
        let last = outcome.unwrap_or_else(|failure| Frame::abort(&failure)).encode();
        for mut channel in self.sessions.remove(&id).into_iter().flat_map(Session::into_channels) {
            channel.send(last.clone());
            self.close_gently(channel);
        }
    }
}
