//! The root's side of one rendezvous: rounds of all-gather among the ranks that have proved themselves.

use super::channel::Channel;
use crate::error::{Error, ErrorKind, Result, Subject, ensure, error, name_ranks};
use crate::sys::socket::{PollSet, Ready};
use crate::wire::Opcode;
use crate::wire::handshake::{Frame, Hello, PAYLOAD_LIMIT, Purpose};

struct Member {
    channel: Channel,
    alias: Option<usize>,
    contribution: Option<Vec<u8>>,
}

pub struct Session {
    members: Vec<Option<Member>>,
    round: usize,
    rounds: usize,
}

impl Session {
    pub fn new(&Hello { ranks, purpose, .. }: &Hello) -> Self {
        let rounds = if purpose == Purpose::Regroup { 4 } else { 3 };
        Self { members: (0..ranks).map(|_| None).collect(), round: 0, rounds }
    }

    pub fn is_full(&self) -> bool {
        self.members.iter().all(Option::is_some)
    }

    pub fn is_empty(&self) -> bool {
        self.members.iter().all(Option::is_none)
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
            self.members[rank].is_none() || (self.round == 0 && hello.alias.is_some()),
            InvalidUsage,
            "two callers claim to be rank {rank}; give each its own rank"
        );
        Ok(())
    }

    pub fn admit(&mut self, hello: &Hello, channel: Channel) {
        self.members[hello.rank] = Some(Member { channel, alias: hello.alias.map(usize::from), contribution: None });
    }

    /// The ranks that the current round waits for.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&rank| self.members[rank].as_ref().is_none_or(|it| it.contribution.is_none()))
    }

    /// Returns the last round's table once the session is complete. It is for the caller to send.
    pub fn poll(&mut self, ready: &Ready) -> Result<Option<Frame>> {
        let mut is_overdue = false;
        for (rank, place) in self.members.iter_mut().enumerate() {
            let Some(member) = place.as_mut().filter(|member| ready.contains(&member.channel.socket)) else { continue };
            let rank = member.alias.unwrap_or(rank);
            let frame = match member.channel.receive(PAYLOAD_LIMIT) {
                Ok(Some(frame)) => frame,
                Ok(None) => continue,
                // It may have hung up because another rank is lost. The communicator that they come from knows which.
                Err(_) if self.round == 0 && member.alias.is_some() => {
                    *place = None;
                    continue;
                }
                Err(cause) => {
                    return Err(error!(Remote, "rank {rank} left during init ({cause}); see its log")
                        .about(Subject::Lost(rank)));
                }
            };
            match frame.reason() {
                Some(reason) if reason.kind() == ErrorKind::InvalidUsage || reason.lost_rank().is_some() => {
                    return Err(reason);
                }
                Some(reason) => return Err(error!(Remote, "rank {rank} failed during init: {reason}")),
                // Each member keeps its own time, which does not run while it is stopped.
                None if frame.header.opcode == Opcode::SetTimeout => is_overdue = true,
                None => member.contribution = Some(frame.payload),
            }
        }
        if self.missing().next().is_some() {
            return if is_overdue { Err(absent(self.missing())) } else { Ok(None) };
        }
        let mut table = Vec::new();
        for contribution in self.members.iter_mut().flatten().filter_map(|member| member.contribution.take()) {
            table.extend((contribution.len() as u32).to_le_bytes());
            table.extend(contribution);
        }
        let table = Frame::from_service(Opcode::PeerEndpoint, table);
        self.round += 1;
        if self.round == self.rounds {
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
