//! The server of one session. It runs on one thread, and waits for no rank.

mod collectives;
mod seat;
mod transfers;

use super::line::{Frame, Line, Meter};
use super::{MOST_RAILS, SessionId, abort, reason};
use crate::error::{Error, OrSystem, Result, ensure, error, name_ranks};
use crate::health::Stopwatch;
use crate::sys::clock;
use crate::sys::socket::{Address, PollSet, Ready, Socket};
use crate::types::MAX_RANKS;
use crate::wire::{Flags, Header, MAX_PAYLOAD, Opcode};
use collectives::Collectives;
use seat::{Seat, Seats};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;
use transfers::Transfers;

/// Connections that have yet to join. Beyond this many the oldest is dropped.
const MOST_STRANGERS: usize = 256;
const STRANGER_LIMIT: Duration = Duration::from_secs(10);
/// For the ranks to read why the session has ended.
const PARTING: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(40);

pub struct CoordinatorOptions {
    pub address: SocketAddr,
    pub id: SessionId,
    pub ranks: usize,
    /// The most bytes of messages that it holds at a time.
    pub memory: usize,
    /// How long a collective may wait for a rank, until the ranks set another limit.
    pub timeout: Option<Duration>,
}

pub struct Coordinator {
    listener: Socket,
    meter: Meter,
    /// With the time of their coming.
    strangers: VecDeque<(Line, Duration)>,
    seats: Seats,
    /// The lines, from the first, that all ranks have joined.
    open_lines: usize,
    collectives: Collectives,
    transfers: Transfers,
    stopwatch: Stopwatch,
}

impl Coordinator {
    pub fn bind(options: &CoordinatorOptions) -> Result<Self> {
        let &CoordinatorOptions { address, id, ranks, memory, timeout } = options;
        ensure!(
            (1..=MAX_RANKS).contains(&ranks),
            InvalidArgument,
            "{ranks} ranks are out of range: give 1 to {MAX_RANKS}"
        );
        let meter = Meter::new(memory);
        Ok(Self {
            listener: Socket::listen(Address::Tcp(address)).or_system(format_args!("listen at {address}"))?,
            strangers: VecDeque::new(),
            seats: Seats::new(id, ranks),
            open_lines: 0,
            collectives: Collectives::new(ranks, timeout, meter.clone()),
            transfers: Transfers::new(ranks, meter.clone()),
            stopwatch: Stopwatch::default(),
            meter,
        })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.listener.local_address()
    }

    /// Returns when all ranks have gone, or with the error that they have been given.
    pub fn run(mut self) -> Result<()> {
        let failure = loop {
            let (ready, now) = self.sleep();
            match self.serve(&ready, now) {
                Ok(()) if self.open_lines > 0 && self.seats.all.iter().all(Seat::has_closed) => {
                    return self.seats.verdict();
                }
                Ok(()) => {}
                Err(failure) => break failure,
            }
        };
        self.seats.abort(&failure, self.collectives.number());
        let deadline = self.stopwatch.read(clock::now()) + PARTING;
        while !self.seats.all.iter().all(Seat::has_closed) && self.sleep().1 < deadline {
            self.seats.all.iter_mut().for_each(Seat::discard_input);
            self.accept(Duration::ZERO);
            self.strangers.clear();
        }
        Err(failure)
    }

    fn sleep(&mut self) -> (Ready, Duration) {
        let mut set = PollSet::default();
        set.add(&self.listener, false);
        let lines = self.seats.all.iter().flat_map(|seat| seat.lines.iter().flatten());
        lines.chain(self.strangers.iter().map(|stranger| &stranger.0)).for_each(|line| line.watch(&mut set));
        set.wait(Some(TICK));
        (set.ready(), self.stopwatch.read(clock::now()))
    }

    fn accept(&mut self, now: Duration) {
        // A few at a time, so that those already here get to join before they are crowded out.
        for _ in 0..MOST_STRANGERS / 8 {
            match self.listener.accept() {
                Ok(Some(socket)) => self.strangers.push_back((Line::new(socket, self.meter.clone()), now)),
                Ok(None) => break,
                // Most likely there is no descriptor left.
                Err(_) => return drop(self.strangers.pop_front().ok_or_else(|| clock::sleep(TICK))),
            }
        }
        self.strangers.drain(..self.strangers.len().saturating_sub(MOST_STRANGERS));
    }

    fn serve(&mut self, ready: &Ready, now: Duration) -> Result<()> {
        for rank in 0..self.seats.all.len() {
            for index in 0..self.seats.all[rank].lines.len() {
                self.hear(rank, index, ready, now)?;
            }
        }
        if ready.contains(&self.listener) {
            self.accept(now);
        }
        for (mut line, since) in std::mem::take(&mut self.strangers) {
            match if since == now || ready.contains(&line.socket) { line.receive(0) } else { Ok(None) } {
                Ok(Some(join)) if join.header.opcode == Opcode::Join => self.admit(join.header, line),
                Ok(None) if now < since + STRANGER_LIMIT => self.strangers.push_back((line, since)),
                _ => {}
            }
        }
        if self.seats.all.iter().all(|seat| seat.has_joined(self.open_lines)) {
            self.seats.welcome(self.open_lines);
            self.open_lines += 1;
        }
        let absent = (0..self.seats.all.len()).filter(|&rank| !self.seats.all[rank].has_joined(self.open_lines));
        if absent.clone().count() < self.seats.all.len() {
            self.seats.require(absent, now)?;
        }
        self.collectives.check(&self.seats, now)?;
        self.transfers.check(&self.seats, now)
    }

    fn admit(&mut self, join: Header, mut line: Line) {
        let (rank, ranks) = (join.source as usize, self.seats.all.len());
        let index = if join.flags & Flags::P2P_CHANNEL == 0 { 0 } else { join.tag.min(MOST_RAILS) as usize + 1 };
        let check = || {
            ensure!(join.id == self.seats.id.0, InvalidUsage, "the coordinator serves another session; check the id");
            ensure!(join.world as usize == ranks, InvalidUsage, "the session has {ranks} ranks, not {}", join.world);
            let is_free =
                index == self.open_lines && !self.seats.all[rank].has_joined(index) && index as u64 <= MOST_RAILS;
            ensure!(
                is_free,
                InvalidUsage,
                "rank {rank} has joined the session already; give each process its own rank"
            );
            Ok(())
        };
        match check() {
            Ok(()) => self.seats.all[rank].lines.push(Some(line)),
            Err(refusal) => {
                line.send_owned(abort(Header { source: 0, destination: join.source, flags: 0, ..join }, &refusal))
            }
        }
    }

    fn hear(&mut self, rank: usize, index: usize, ready: &Ready, now: Duration) -> Result<()> {
        // A few at a time, so that one rank cannot keep the others waiting.
        for _ in 0..16 {
            let seat = &mut self.seats.all[rank];
            let Some(Some(line)) =
                seat.lines.get_mut(index).filter(|it| it.as_ref().is_some_and(|it| ready.contains(&it.socket)))
            else {
                break;
            };
            let before = line.signs_of_life;
            let heard = (line.flush(), line.receive(if index < self.open_lines { MAX_PAYLOAD } else { 4096 })).1;
            if line.signs_of_life != before {
                seat.heard_at = now;
            }
            match heard {
                Ok(None) => break,
                // Until the session has begun, a rank may give up and another take its place.
                other if self.open_lines == 0 => self.dismiss(rank, other.ok().flatten()),
                Ok(Some(frame)) => self.act(rank, index, frame, now)?,
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => return Err(self.shortage(rank)),
                Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                    return Err(error!(Remote, "from rank {rank}, {cause}"));
                }
                Err(_) => seat.lines[index] = None,
            }
            if self.meter.held() > self.meter.limit && self.open_lines > 0 {
                return Err(self.shortage(rank));
            }
        }
        Ok(())
    }

    fn shortage(&self, rank: usize) -> Error {
        let limit = self.meter.limit;
        error!(
            Remote,
            "with what rank {rank} has sent, the coordinator would hold over {limit} bytes; send less at a time, or raise its --memory"
        )
    }

    /// A rank's own reason, with what only the coordinator knows.
    fn account(&self, rank: usize, abort: &Frame) -> Error {
        let has_joined = |seat: &Seat| seat.has_joined(self.open_lines);
        let is_joining = self.seats.all.iter().any(has_joined);
        let unjoined = (0..self.seats.all.len()).filter(|&rank| is_joining && !has_joined(&self.seats.all[rank]));
        let absent = name_ranks(unjoined.chain(self.collectives.absent()).filter(|&absent| absent != rank));
        let waits = if absent.is_empty() { String::new() } else { format!(" (it was waiting for {absent})") };
        let is_waiting = is_joining || self.collectives.absent().all(|absent| absent != rank);
        reason(&abort.header, &abort.payload)
            .within(format_args!("rank {rank} has given up{}", if is_waiting { &waits } else { "" }))
    }

    fn dismiss(&mut self, rank: usize, last: Option<Frame>) {
        if let Some(last) = last.filter(|frame| frame.header.opcode == Opcode::Abort) {
            let frame = abort(self.seats.reply(Opcode::Abort, rank), &self.account(rank, &last));
            self.seats.send_owned(rank, 0, frame);
        }
        self.seats.all[rank] = Seat::default();
    }

    fn act(&mut self, rank: usize, line: usize, frame: Frame, now: Duration) -> Result<()> {
        let Header { opcode, id, source, world, sequence, tag, .. } = frame.header;
        let is_own = (id, source as usize, world as usize) == (self.seats.id.0, rank, self.seats.all.len());
        ensure!(is_own, Remote, "rank {rank} sent a frame of another session or rank");
        match opcode {
            Opcode::Abort => Err(self.account(rank, &frame)),
            _ if line == 0 => self.collectives.submit(frame, &mut self.seats, now),
            Opcode::Send | Opcode::Receive => self.transfers.submit(line, frame, &mut self.seats),
            Opcode::Leave => {
                self.seats.all[rank].has_left = true;
                Ok(())
            }
            Opcode::Heartbeat => {
                self.seats.all[rank].lease = (tag > 0).then(|| Duration::from_millis(tag));
                self.seats.send(rank, line, Header { source, sequence, ..self.seats.reply(opcode, rank) }, &[]);
                Ok(())
            }
            _ => Err(error!(Remote, "rank {rank} sent {opcode:?} on a rail, where it has no place")),
        }
    }
}
