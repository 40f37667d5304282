//! Setting up RDMA beside a new connection.
//!
//! There are four rounds, in each of which both ends send one frame: their outlets; their queue pair; that it is
//! connected; that a write has gone through. A frame may instead say why its sender cannot go on. Both ends then stop
//! after the same round, and keep to TCP if both allow it.

use super::channel::Channel;
use crate::error::{Result, error};
use crate::log;
use crate::sys::socket::PollSet;
use crate::transport::Traffic;
use crate::transport::rdma::{Outlet, Outlets, Pipe, PipeAddress, Post};
use crate::transport::tcp::Conduit;
use crate::wire::Opcode;
use crate::wire::handshake::{Frame, PAYLOAD_LIMIT};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For the first write. It allows three of the card's tries, at their default of 4.3 s.
const PROBE_LIMIT: Duration = Duration::from_secs(15);

/// What a rank brings to each upgrade.
pub struct Offer {
    pub outlets: Outlets,
    pub allows_tcp: bool,
}

enum Round {
    Outlets,
    Queues(Pipe, Outlet, Post),
    Connected(Pipe, Outlet),
    /// This end's frame waits for its write, until the time given.
    Probing(Pipe, Outlet, Instant),
    Probed(Pipe, Outlet),
    /// This end has said why it cannot go on.
    Failed(String),
}

pub struct Upgrade {
    pub peer: usize,
    pub traffic: Traffic,
    rank: usize,
    offer: Arc<Offer>,
    channel: Channel,
    round: Round,
}

/// An upgrade goes on, or has given the link's conduit.
pub enum Outcome {
    Pending(Box<Upgrade>),
    Over(Result<Conduit>),
}

impl Upgrade {
    pub fn begin(rank: usize, peer: usize, traffic: Traffic, offer: Arc<Offer>, channel: Channel) -> Box<Self> {
        let posts: Vec<_> = offer.outlets.all.iter().flat_map(|outlet| outlet.post().encode()).collect();
        let mut upgrade = Box::new(Self { peer, traffic, rank, offer, channel, round: Round::Outlets });
        upgrade.say(Ok((Round::Outlets, posts)));
        upgrade
    }

    fn say(&mut self, step: Result<(Round, Vec<u8>), String>) {
        let (is_sound, allows_tcp) = (step.is_ok(), self.offer.allows_tcp);
        let (round, payload) = step.unwrap_or_else(|cause| (Round::Failed(cause.clone()), cause.into_bytes()));
        let payload = [is_sound.into(), allows_tcp.into()].into_iter().chain(payload).take(PAYLOAD_LIMIT).collect();
        self.channel.send(Frame::from_service(Opcode::PeerEndpoint, payload).encode());
        self.round = round;
    }

    /// Returns when to poll at the latest.
    pub fn watch(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        let is_probing = matches!(self.round, Round::Probing(..));
        if !is_probing {
            self.channel.watch(set);
        }
        is_probing.then(|| now + Duration::from_micros(200))
    }

    pub fn poll(mut self: Box<Self>, now: Instant) -> Outcome {
        loop {
            let round = std::mem::replace(&mut self.round, Round::Outlets);
            if let Round::Probing(mut pipe, outlet, limit) = round {
                pipe.poll();
                match pipe.check() {
                    Ok(()) if pipe.is_idle() => self.say(Ok((Round::Probed(pipe, outlet), Vec::new()))),
                    Ok(()) if now < limit => {
                        return Outcome::Pending(Box::new(Self {
                            round: Round::Probing(pipe, outlet, limit),
                            ..*self
                        }));
                    }
                    Ok(()) => self.say(Err(format!("a write from {outlet} gets no answer"))),
                    Err(cause) => self.say(Err(format!("a write from {outlet} has failed: {cause}"))),
                }
                continue;
            }
            let frame = match self.channel.receive(PAYLOAD_LIMIT) {
                Ok(Some(frame)) => frame,
                Ok(None) => return Outcome::Pending(Box::new(Self { round, ..*self })),
                // The link will find the connection closed, and ask why.
                Err(_) => return Outcome::Over(Ok(Conduit::new(self.channel.socket, None))),
            };
            let (&[is_sound, allows_tcp], theirs) = frame.payload.split_first_chunk().unwrap_or((&[0; 2], &[]));
            match round {
                Round::Failed(cause) => return self.give_up(true, &cause, allows_tcp == 1),
                _ if is_sound != 1 => return self.give_up(false, &String::from_utf8_lossy(theirs), allows_tcp == 1),
                Round::Outlets => self.say(self.open(theirs)),
                Round::Queues(pipe, outlet, post) => self.say(self.connect(pipe, outlet, post, theirs)),
                Round::Connected(mut pipe, outlet) => {
                    pipe.probe();
                    self.round = Round::Probing(pipe, outlet, now + PROBE_LIMIT);
                }
                Round::Probed(pipe, outlet) | Round::Probing(pipe, outlet, _) => {
                    log::info(format_args!("rank {} reaches rank {} by RDMA, from {outlet}", self.rank, self.peer));
                    return Outcome::Over(Ok(Conduit::new(self.channel.socket, Some(pipe))));
                }
            }
        }
    }

    fn open(&self, theirs: &[u8]) -> Result<(Round, Vec<u8>), String> {
        let outlets = &self.offer.outlets.all;
        let ours: Vec<_> = outlets.iter().map(Outlet::post).collect();
        let theirs: Vec<_> = theirs.as_chunks().0.iter().map(Post::decode).collect();
        let choice = match self.rank < self.peer {
            true => Post::choose(&ours, &theirs, self.rank + self.peer),
            false => Post::choose(&theirs, &ours, self.rank + self.peer).map(|[theirs, ours]| [ours, theirs]),
        };
        let [own, other] = choice.ok_or("the two have no ports of one kind and address family")?;
        let pipe = Pipe::new(outlets[own].port).map_err(|failure| failure.to_string())?;
        let PipeAddress { queue, key, ring } = pipe.address();
        let words = [queue.into(), key.into(), ring].map(u64::to_le_bytes).concat();
        Ok((Round::Queues(pipe, outlets[own], theirs[other]), words))
    }

    fn connect(&self, mut pipe: Pipe, outlet: Outlet, post: Post, theirs: &[u8]) -> Result<(Round, Vec<u8>), String> {
        let words = <[_; 3]>::try_from(theirs.as_chunks().0).map_err(|_| "the peer's queue pair is unreadable")?;
        let [queue, key, ring] = words.map(u64::from_le_bytes);
        let (address, settings) =
            (PipeAddress { queue: queue as u32, key: key as u32, ring }, &self.offer.outlets.settings);
        let connected = pipe.connect(address, outlet.path_to(post, address.queue, settings), post.largest_message);
        connected.map(|()| (Round::Connected(pipe, outlet), Vec::new())).map_err(|failure| failure.to_string())
    }

    fn give_up(self, is_ours: bool, cause: &str, peer_allows_tcp: bool) -> Outcome {
        let (rank, peer, at) = (self.rank, self.peer, if is_ours { self.rank } else { self.peer });
        let failure = format!("rank {rank} cannot reach rank {peer} by RDMA; on rank {at}: {cause}");
        if self.offer.allows_tcp && peer_allows_tcp {
            log::warn(format_args!("{failure}; using TCP"));
            return Outcome::Over(Ok(Conduit::new(self.channel.socket, None)));
        }
        Outcome::Over(Err(error!(System, "{failure}; or allow tcp in GXCL_TRANSPORTS")))
    }
}
