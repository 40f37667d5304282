//! The root's side of one rendezvous: rounds of all-gather among the ranks that have proved themselves.

use super::channel::Channel;
use crate::error::{Error, ErrorKind, Result, ensure, error, name_ranks};
use crate::sys::socket::{PollSet, Ready};
use crate::wire::Opcode;
use crate::wire::handshake::{Frame, Hello, PAYLOAD_LIMIT};
use std::time::{Duration, Instant};

const ROUNDS: usize = 3;

struct Member {
    channel: Channel,
    contribution: Option<Vec<u8>>,
}

pub struct Session {
    members: Vec<Option<Member>>,
    round: usize,
    /// When the least patient member gives up.
    pub deadline: Option<Instant>,
}

impl Session {
    pub fn new(ranks: usize) -> Self {
        Self { members: (0..ranks).map(|_| None).collect(), round: 0, deadline: None }
    }

    pub fn is_full(&self) -> bool {
        self.members.iter().all(Option::is_some)
    }

    /// Whether the rank has a place here.
    pub fn check(&self, hello: &Hello) -> Result<()> {
        let Hello { rank, ranks, .. } = *hello;
        let (first, expected) = (self.members.iter().position(Option::is_some).unwrap_or(0), self.members.len());
        ensure!(
            ranks == expected,
            InvalidUsage,
            "the world sizes differ: rank {first} gave {expected} ranks, but rank {rank} gave {ranks}; all must give the same"
        );
        ensure!(
            self.members[rank].is_none(),
            InvalidUsage,
            "two callers claim to be rank {rank}; give each its own rank"
        );
        Ok(())
    }

    pub fn admit(&mut self, hello: &Hello, channel: Channel, now: Instant) {
        let deadline = (hello.patience > 0).then(|| now + Duration::from_millis(hello.patience.into()));
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        self.members[hello.rank] = Some(Member { channel, contribution: None });
    }

    /// Returns the last round's table once the session is complete. It is for the caller to send.
    pub fn poll(&mut self, ready: &Ready, now: Instant) -> Result<Option<Frame>> {
        for (rank, member) in self.members.iter_mut().enumerate() {
            let Some(member) = member.as_mut().filter(|member| ready.contains(&member.channel.socket)) else {
                continue;
            };
            let received = member.channel.receive(PAYLOAD_LIMIT);
            let left = |cause| error!(Remote, "rank {rank} left during init ({cause}); see its log");
            if let Some(frame) = received.map_err(left)? {
                if let Some(reason) = frame.reason() {
                    return Err(match reason.kind() {
                        ErrorKind::InvalidUsage => reason,
                        _ => error!(Remote, "rank {rank} failed during init: {reason}"),
                    });
                }
                member.contribution = Some(frame.payload);
            }
        }
        let missing = |&rank: &usize| self.members[rank].as_ref().is_none_or(|member| member.contribution.is_none());
        let mut missing = (0..self.members.len()).filter(missing).peekable();
        if missing.peek().is_some() {
            return if self.deadline.is_some_and(|deadline| now >= deadline) { Err(absent(missing)) } else { Ok(None) };
        }
        let mut table = Vec::new();
        for contribution in self.members.iter_mut().flatten().filter_map(|member| member.contribution.take()) {
            table.extend((contribution.len() as u32).to_le_bytes());
            table.extend(contribution);
        }
        let table = Frame::from_service(Opcode::PeerEndpoint, table);
        self.round += 1;
        if self.round == ROUNDS {
            return Ok(Some(table));
        }
        let table = table.encode();
        self.members.iter_mut().flatten().for_each(|member| member.channel.send(table.clone()));
        Ok(None)
    }

    pub fn watch(&self, set: &mut PollSet) {
        self.members.iter().flatten().for_each(|member| member.channel.watch(set));
    }

    pub fn into_channels(self) -> impl Iterator<Item = Channel> {
        self.members.into_iter().flatten().map(|member| member.channel)
    }
}

pub fn absent(ranks: impl Iterator<Item = usize>) -> Error {
    let ranks = name_ranks(ranks);
    error!(
        Timeout,
        "init timed out waiting for {ranks}; check that it started with the same id, or raise GXCL_INIT_TIMEOUT_MS"
    )
}
