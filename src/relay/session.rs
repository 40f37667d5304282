//! A rank's connections to the coordinator: joining, heartbeats, and leaving.

use super::line::{Frame, Line, Meter};
use super::{SessionId, abort, reason};
use crate::error::{Error, OrSystem, Result, error};
use crate::sys::clock;
use crate::sys::socket::{Address, PollSet, Socket};
use crate::wire::{Flags, Header, MAX_PAYLOAD, Opcode};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

pub const HEARTBEAT: Duration = Duration::from_millis(200);
/// For the coordinator to take a rank's last frames.
const PARTING: Duration = Duration::from_millis(250);
const REDIAL: Duration = Duration::from_millis(50);
/// With several addresses, how long one may take to connect.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Session {
    /// Of an empty frame from this rank.
    pub blank: Header,
    addresses: Vec<SocketAddr>,
    rails: usize,
    /// For collectives, and then the rails. With why nothing more comes on each, which matters only to a call that needs it.
    lines: Vec<(Line, Option<String>)>,
    /// The lines that have had their Ready.
    joined: usize,
    dials: usize,
    dialed_at: Option<Instant>,
    has_connected: bool,
    last_refusal: Option<io::Error>,
    /// With their lines.
    pub replies: VecDeque<(usize, Frame)>,
    /// A gxcl coordinator takes a rank for silent after this long without a heartbeat.
    lease: Option<Duration>,
    beats: u64,
    echoes: u64,
    next_beat: Instant,
    /// The coordinator's, or a fault in what it sent.
    ending: Option<Error>,
    has_parted: bool,
}

impl Session {
    pub fn new(
        addresses: Vec<SocketAddr>,
        id: SessionId,
        [rank, ranks]: [usize; 2],
        rails: usize,
        lease: Option<Duration>,
    ) -> Self {
        Self {
            blank: Header::new(Opcode::Join, id.0, rank as u32, ranks as u32),
            addresses,
            rails,
            lines: Vec::new(),
            joined: 0,
            dials: 0,
            dialed_at: None,
            has_connected: false,
            last_refusal: None,
            replies: VecDeque::new(),
            lease,
            beats: 0,
            echoes: 0,
            next_beat: clock::now(),
            ending: None,
            has_parted: false,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[self.dials.saturating_sub(1) % self.addresses.len()]
    }

    pub fn is_joined(&self) -> bool {
        self.joined > self.rails
    }

    pub fn line_for(&self, tag: u64) -> usize {
        1 + (tag % self.rails as u64) as usize
    }

    /// What an init that is not complete is waiting for.
    pub fn hindrance(&self) -> String {
        let address = self.address();
        match &self.last_refusal {
            _ if self.has_connected => format!("the coordinator at {address} has not seen all ranks join"),
            Some(cause) => format!("no coordinator answers at {address}: {cause}"),
            None => format!("no coordinator answers at {address}"),
        }
    }

    /// One connection at a time, since ruCCL's coordinator ends at any that it does not expect.
    fn dial(&mut self, now: Instant) -> Result<()> {
        let since = self.dialed_at.map_or(Duration::MAX, |at| now - at);
        if let Some((line, _)) = self.lines.get_mut(self.joined) {
            self.has_connected |= line.socket.peer_address().is_some();
            if !self.has_connected && self.addresses.len() > 1 && since > PATIENCE {
                self.lines.pop();
            }
            return Ok(());
        } else if self.joined == 0 && since < REDIAL {
            return Ok(());
        }
        (self.dials, self.dialed_at) = (self.dials + usize::from(self.joined == 0), Some(now));
        match Socket::connect(Address::Tcp(self.address())) {
            Err(cause) if self.joined > 0 || cause.raw_os_error() == Some(libc::EMFILE) => {
                Err(cause).or_system("connect to the coordinator")?
            }
            Err(cause) => self.last_refusal = Some(cause),
            Ok(socket) => {
                let (flags, tag) = self.joined.checked_sub(1).map_or((0, 0), |rail| (Flags::P2P_CHANNEL, rail as u64));
                self.lines.push((Line::new(socket, Meter::new(usize::MAX)), None));
                self.send(self.joined, (Header { flags, tag, ..self.blank }, Vec::new()));
                // So that the coordinator has the lease before any rank's init is complete.
                if self.joined == 1 {
                    self.beat(now);
                }
            }
        }
        Ok(())
    }

    fn beat(&mut self, now: Instant) {
        let tag = self.lease.map_or(0, |lease| lease.max(4 * HEARTBEAT).as_millis() as u64);
        self.send(1, (Header { opcode: Opcode::Heartbeat, sequence: self.beats, tag, ..self.blank }, Vec::new()));
        (self.beats, self.next_beat) = (self.beats + 1, now + HEARTBEAT);
    }

    pub fn send(&mut self, line: usize, frame: (Header, Vec<u8>)) {
        self.lines[line].0.send_owned(frame);
    }

    /// Moves what can be moved. It fails once the session has ended.
    pub fn pump(&mut self, now: Instant) -> Result<()> {
        if !self.is_joined() && !self.has_parted {
            self.dial(now)?;
        } else if now >= self.next_beat && self.echoes + 16 > self.beats && !self.has_parted {
            self.beat(now);
        }
        for index in 0..self.lines.len() {
            self.lines[index].0.flush();
            while let Some((line, None)) = self.lines.get_mut(index) {
                match line.receive(MAX_PAYLOAD) {
                    Ok(Some(frame)) => self.take(index, frame),
                    Ok(None) => break,
                    Err(cause) => self.lose(index, cause),
                }
            }
        }
        self.ending.clone().map_or(Ok(()), Err)
    }

    fn take(&mut self, line: usize, frame: Frame) {
        let (Header { opcode, id, world, destination, .. }, ours) = (frame.header, self.blank);
        let ending = match opcode {
            _ if (id, world, destination) != (ours.id, ours.world, ours.source) => {
                error!(Remote, "the coordinator sent a frame of another session or rank")
            }
            Opcode::Abort if frame.header.tag == 0 => {
                reason(&frame.header, &frame.payload).within("the coordinator has ended the session")
            }
            Opcode::Abort => reason(&frame.header, &frame.payload),
            Opcode::Ready if line == self.joined => return (self.joined, self.has_connected) = (line + 1, true),
            Opcode::Heartbeat => return self.echoes += 1,
            _ => return self.replies.push_back((line, frame)),
        };
        self.ending.get_or_insert(ending);
    }

    fn lose(&mut self, line: usize, cause: io::Error) {
        let is_fault = matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::OutOfMemory);
        if self.joined == 0 && !is_fault && self.ending.is_none() {
            (self.last_refusal, self.has_connected) = (Some(cause), false);
            return self.lines.clear();
        }
        self.lines[line].1 = Some(cause.to_string());
        if is_fault || !self.is_joined() {
            self.ending = self.ending.take().or(self.loss(line));
        }
    }

    pub fn loss(&self, line: usize) -> Option<Error> {
        let (cause, address) = (self.lines[line].1.as_ref()?, self.address());
        Some(error!(Remote, "the coordinator at {address} is lost ({cause}); see its log, and whether a rank has left"))
    }

    /// Counts that grow with any sign of the coordinator, and with any payload.
    pub fn activity(&self) -> [u64; 2] {
        self.lines
            .iter()
            .fold([0; 2], |[signs, bytes], (line, _)| [signs + line.signs_of_life, bytes + line.payload_bytes])
    }

    pub fn watch(&self, set: &mut PollSet) {
        self.lines.iter().filter(|(_, loss)| loss.is_none()).for_each(|(line, _)| line.watch(set));
    }

    /// Leaves, or with a failure ends the session. Returns the coordinator's account of that, if it gives one in time.
    pub fn part(&mut self, failure: Option<&Error>) -> Option<Error> {
        if std::mem::replace(&mut self.has_parted, true) || self.ending.is_some() || !self.has_connected {
            return None;
        }
        let (blank, deadline) = (self.blank, clock::now() + PARTING);
        let frame = failure.map_or((Header { opcode: Opcode::Leave, ..blank }, Vec::new()), |it| abort(blank, it));
        // An abort belongs on the rails, unless it would wait there behind a long message.
        let is_held_up = failure.is_some() && self.lines.iter().skip(1).all(|(line, _)| !line.is_flushed());
        (usize::from(self.is_joined() && !is_held_up)..self.lines.len())
            .for_each(|line| self.send(line, frame.clone()));
        // Closing a connection with an echo still to come would reset it.
        let is_over = |it: &Self| {
            let is_quiet =
                failure.is_none() && it.echoes >= it.beats && it.lines.iter().all(|(line, _)| line.is_flushed());
            is_quiet || it.lines.iter().all(|(_, loss)| loss.is_some())
        };
        while self.pump(clock::now()).is_ok() && !is_over(self) && clock::now() < deadline {
            clock::sleep(Duration::from_micros(200));
        }
        self.ending.clone()
    }

    pub fn close(&mut self) {
        self.lines.clear();
    }
}
