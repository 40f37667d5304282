//! `GXCL_TIMELINE`: turns a rank's operations, and the ranges that its program names, into events.

use crate::error::Result;
use crate::sys::{clock, identity, lock};
use crate::timeline::{EventKind, Header, OpenEvent, TimelineWriter, Transfer};
use crate::transport::Host;
use crate::types::{Descriptor, FastMap, Message};
use std::fmt::{Display, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

/// Messages are numbered for this many combinations of peer, direction and tag, so a tag for each cannot use up memory.
const MAX_MESSAGE_SERIES: usize = 1 << 16;
/// Beyond this, the oldest range is left open for good. A program that has so many does not end them.
const MAX_OPEN_RANGES: usize = 1 << 10;

pub struct CallTimeline(Mutex<State>);

struct State {
    writer: TimelineWriter,
    collectives: u64,
    /// Counts the messages by peer, by whether they are sends, and by tag.
    messages: FastMap<(usize, bool, u64), u64>,
    /// Each has its thread, and the innermost ones are last.
    open_ranges: Vec<(u32, OpenEvent)>,
    /// It is kept to save allocations.
    name: String,
}

fn own_thread() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

impl CallTimeline {
    /// `init_start` is a reading of [`clock::monotonic`] from before the rank first spoke to its peers, if it has done so.
    pub fn open(folder: &Path, id: [u8; 16], rank: usize, ranks: usize, init_start: Option<Duration>) -> Result<Self> {
        let host = Host::new([0; 16], rustix::system::uname().nodename().to_bytes());
        let wall_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let header = Header {
            communicator: u128::from_le_bytes(id) as u64,
            rank,
            ranks,
            host: host.name().to_owned(),
            process: std::process::id(),
            clock: identity::clock_id(),
            init_start: init_start.map(|time| time.as_nanos() as u64),
            init_end: clock::monotonic().as_nanos() as u64,
            wall_time: wall_time.as_nanos() as u64,
        };
        Ok(Self(Mutex::new(State {
            writer: TimelineWriter::create(folder, &header)?,
            collectives: 0,
            messages: FastMap::default(),
            open_ranges: Vec::new(),
            name: String::new(),
        })))
    }

    #[cold]
    pub(super) fn start_collective(&self, call: Descriptor, bytes: usize) -> OpenEvent {
        let state = &mut *lock(&self.0);
        let number = state.collectives;
        state.collectives += 1;
        let root = call.kind.has_root().then_some(call.root as usize);
        let kind =
            EventKind::Collective { number, bytes: bytes as u64, waits_for_all: call.waits_for_all_ranks(), root };
        state.start(kind, call)
    }

    #[cold]
    pub(super) fn start_transfer(&self, message: Message) -> OpenEvent {
        let state = &mut *lock(&self.0);
        let transfer = state.number(message);
        state.start(if message.is_send { EventKind::Send(transfer) } else { EventKind::Receive(transfer) }, message)
    }

    /// `message` is that of a send or a receive, with the sender that a receive has found.
    #[cold]
    pub(super) fn end_call(&self, mut event: OpenEvent, message: Option<Message>, has_failed: bool) {
        let state = &mut *lock(&self.0);
        if let (EventKind::Receive(Transfer { peer: None, .. }), Some(message)) = (event.kind, message) {
            event.kind = EventKind::Receive(state.number(message));
        }
        state.writer.end(event, has_failed);
    }

    pub fn push_range(&self, name: &str) {
        let thread = own_thread();
        let state = &mut *lock(&self.0);
        if state.open_ranges.len() == MAX_OPEN_RANGES {
            state.open_ranges.remove(0);
        }
        let event = state.writer.start(EventKind::Range { thread }, name);
        state.open_ranges.push((thread, event));
    }

    /// Ends the calling thread's innermost range, if it has one.
    pub fn pop_range(&self) {
        let thread = own_thread();
        let state = &mut *lock(&self.0);
        if let Some(index) = state.open_ranges.iter().rposition(|&(owner, _)| owner == thread) {
            let (_, event) = state.open_ranges.remove(index);
            state.writer.end(event, false);
        }
    }
}

impl State {
    fn start(&mut self, kind: EventKind, call: impl Display) -> OpenEvent {
        self.name.clear();
        write!(self.name, "{call}").expect("a string takes any text");
        self.writer.start(kind, &self.name)
    }

    /// Gives a message the next number of its series, if its peer is known.
    fn number(&mut self, Message { is_send, peer, bytes, tag }: Message) -> Transfer {
        let mut number = None;
        if let Some(series) = peer.map(|peer| (peer, is_send, tag))
            && (self.messages.len() < MAX_MESSAGE_SERIES || self.messages.contains_key(&series))
        {
            let count = self.messages.entry(series).or_default();
            number = Some(*count);
            *count += 1;
        }
        Transfer { peer, tag, bytes: bytes as u64, number }
    }
}
