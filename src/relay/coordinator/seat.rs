//! The ranks' connections, and whether each rank is still there.

use crate::error::{Error, Result, Subject, error};
use crate::relay::line::{Line, Piece};
use crate::relay::{SessionId, abort};
use crate::transport::shm::Departure;
use crate::wire::{Flags, Header, MAX_PAYLOAD, Opcode};
use std::time::Duration;

#[derive(Default)]
pub struct Seat {
    /// For collectives, and then the rails. `None` once closed.
    pub lines: Vec<Option<Line>>,
    pub has_left: bool,
    /// How long it may be silent, as its heartbeats say. ruCCL's say nothing.
    pub lease: Option<Duration>,
    pub heard_at: Duration,
}

impl Seat {
    pub fn has_joined(&self, line: usize) -> bool {
        self.lines.len() > line
    }

    /// Only then has all that it sent been read.
    pub fn has_closed(&self) -> bool {
        self.lines.iter().all(Option::is_none)
    }

    /// Closing a connection that holds unread bytes would reset it, and lose what has yet to leave.
    pub fn discard_input(&mut self) {
        for line in &mut self.lines {
            line.take_if(|line| (line.flush(), line.receive(MAX_PAYLOAD)).1.is_err());
        }
    }
}

pub struct Seats {
    pub id: SessionId,
    pub all: Vec<Seat>,
}

impl Seats {
    pub fn new(id: SessionId, ranks: usize) -> Self {
        Self { id, all: (0..ranks).map(|_| Seat::default()).collect() }
    }

    /// An empty one.
    pub fn reply(&self, opcode: Opcode, rank: usize) -> Header {
        Header { destination: rank as u32, ..Header::new(opcode, self.id.0, 0, self.all.len() as u32) }
    }

    fn line(&mut self, rank: usize, line: usize) -> Option<&mut Line> {
        self.all[rank].lines.get_mut(line)?.as_mut()
    }

    pub fn send(&mut self, rank: usize, line: usize, header: Header, payload: &[Piece]) {
        self.line(rank, line).into_iter().for_each(|line| line.send(header, payload));
    }

    pub fn send_owned(&mut self, rank: usize, line: usize, frame: (Header, Vec<u8>)) {
        if let Some(line) = self.line(rank, line) {
            line.send_owned(frame);
        }
    }

    pub fn welcome(&mut self, line: usize) {
        let (flags, tag) = line.checked_sub(1).map_or((0, 0), |rail| (Flags::P2P_CHANNEL, rail as u64));
        (0..self.all.len())
            .for_each(|rank| self.send(rank, line, Header { flags, tag, ..self.reply(Opcode::Ready, rank) }, &[]));
    }

    /// `sequence` is that of the collective that is next, or under way.
    pub fn abort(&mut self, failure: &Error, sequence: u64) {
        for rank in 0..self.all.len() {
            for line in 0..self.all[rank].lines.len() {
                let header =
                    Header { sequence: if line == 0 { sequence } else { 0 }, ..self.reply(Opcode::Abort, rank) };
                self.send_owned(rank, line, abort(header, failure));
            }
        }
    }

    /// The error of a call that needs the rank, if that has gone or is silent.
    pub fn loss(&self, rank: usize, now: Duration) -> Option<Error> {
        let seat @ Seat { lines, has_left, lease, heard_at } = &self.all[rank];
        if !lines.is_empty() && seat.has_closed() {
            return Some(if *has_left { Departure::Destroyed } else { Departure::Died }.into_error(rank));
        }
        let millis = lease.filter(|&lease| now >= heard_at.saturating_add(lease))?.as_millis();
        let silence = error!(
            Timeout,
            "rank {rank} has been silent for {millis} ms: it is stopped or cut off; see its host and the network"
        );
        Some(silence.about(Subject::Lost(rank)))
    }

    pub fn require(&self, mut ranks: impl Iterator<Item = usize>, now: Duration) -> Result<()> {
        ranks.find_map(|rank| self.loss(rank, now)).map_or(Ok(()), Err)
    }

    /// Once all have gone.
    pub fn verdict(&self) -> Result<()> {
        let absconder = self.all.iter().position(|seat| !seat.has_left);
        absconder.map_or(Ok(()), |rank| {
            Err(error!(Remote, "the process of rank {rank} has ended without leaving the session"))
        })
    }
}
