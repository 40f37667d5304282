//! Version 1 of the file format. A file is a series of records of 192 bytes, each eight little-endian words and a text.
//!
//! The first record is the header. The others form a ring of events, in which the newest replace the oldest. A text is
//! UTF-8, and is padded with zeros. A time is in nanoseconds of the host's monotonic clock.
//!
//! | Record | Words | Text |
//! |---|---|---|
//! | header | `GXTL` and the version; rank and ranks; process id; communicator id; clock id; start of the init; end of the init; wall time at that end | host name |
//! | event | serial number; start; end; kind and flags; number; bytes; peer, root or thread; tag | name |
//!
//! Two values that share a word take 32 bits each, the first the low ones. A serial number counts from 1, and is 0 in a
//! record that holds no event. An end is 0 while the event lasts. A number, a peer and a root are stored plus
//! one, so that 0 can mean none.

use crate::error::{Result, ensure};

pub const FILE_EXTENSION: &str = "gxtl";

pub(super) const WORDS: usize = 8;
pub(super) const TEXT_BYTES: usize = 128;
pub(super) const RECORD_BYTES: usize = 8 * WORDS + TEXT_BYTES;
/// With this many records a file has 24 MiB.
pub(super) const MAX_RECORDS: usize = 1 << 17;

const MAGIC: u32 = u32::from_le_bytes(*b"GXTL");
const VERSION: u32 = 1;

/// The kinds of event, which take the low byte of their word. The flags follow.
const RANGE: u64 = 0;
const COLLECTIVE: u64 = 1;
const SEND: u64 = 2;
const RECEIVE: u64 = 3;
const HAS_FAILED: u64 = 1 << 8;
const WAITS_FOR_ALL: u64 = 1 << 9;

/// Says whose events a file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// It is the same on all ranks of a communicator.
    pub communicator: u64,
    pub rank: usize,
    pub ranks: usize,
    pub host: String,
    pub process: u32,
    /// Files that agree on this have their times from the same clock.
    pub clock: u64,
    /// No rank's init ends before every rank's has started. A rank in a relay session has no such start.
    pub init_start: Option<u64>,
    pub init_end: u64,
    /// What the host took for the time at the end of the init, in nanoseconds since 1970.
    pub wall_time: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// The program's name for a range, or else the call with its arguments. It is cut to 128 bytes.
    pub name: String,
    pub start: u64,
    /// This is `None` if the event had not ended when the rank stopped, or when the file was read.
    pub end: Option<u64>,
    pub has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Range {
        thread: u32,
    },
    Collective {
        /// A call has the same number on all ranks.
        number: u64,
        bytes: u64,
        /// Whether no rank can finish the call before every rank has started it.
        waits_for_all: bool,
        root: Option<usize>,
    },
    Send(Transfer),
    Receive(Transfer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// A receive from any source has none until it ends.
    pub peer: Option<usize>,
    pub tag: u64,
    pub bytes: u64,
    /// Counts the messages with this sender, receiver and tag. So a send has the number of its receive.
    pub number: Option<u64>,
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn unpair(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

fn plus_one(value: Option<u64>) -> u64 {
    value.map_or(0, |value| value + 1)
}

impl Header {
    pub(super) fn words(&self) -> [u64; WORDS] {
        [
            pair(MAGIC, VERSION),
            pair(self.rank as u32, self.ranks as u32),
            self.process.into(),
            self.communicator,
            self.clock,
            self.init_start.unwrap_or(0),
            self.init_end,
            self.wall_time,
        ]
    }

    pub(super) fn from_words(words: [u64; WORDS], host: String) -> Result<Self> {
        let [format, ranks, process, communicator, clock, init_start, init_end, wall_time] = words;
        let (magic, version) = unpair(format);
        ensure!(magic == MAGIC, InvalidArgument, "it is not a timeline that gxcl has recorded");
        ensure!(version == VERSION, InvalidArgument, "it has version {version}, and this gxcl reads {VERSION}");
        let (rank, ranks) = unpair(ranks);
        ensure!(rank < ranks, InvalidArgument, "it is damaged: it is of rank {rank} among {ranks}");
        Ok(Self {
            communicator,
            rank: rank as usize,
            ranks: ranks as usize,
            host,
            process: process as u32,
            clock,
            init_start: (init_start != 0).then_some(init_start),
            init_end,
            wall_time,
        })
    }
}

/// Returns the words of an event's record, without its serial number.
pub(super) fn event_words(kind: EventKind, start: u64, end: Option<u64>, has_failed: bool) -> [u64; WORDS - 1] {
    let of_transfer = |code, Transfer { peer, tag, bytes, number }| {
        [code, plus_one(number), bytes, plus_one(peer.map(|peer| peer as u64)), tag]
    };
    let [code, number, bytes, peer_or_thread, tag] = match kind {
        EventKind::Range { thread } => [RANGE, 0, 0, thread.into(), 0],
        EventKind::Collective { number, bytes, waits_for_all, root } => {
            let root = plus_one(root.map(|root| root as u64));
            [COLLECTIVE | if waits_for_all { WAITS_FOR_ALL } else { 0 }, number + 1, bytes, root, 0]
        }
        EventKind::Send(transfer) => of_transfer(SEND, transfer),
        EventKind::Receive(transfer) => of_transfer(RECEIVE, transfer),
    };
    [start, end.unwrap_or(0), code | if has_failed { HAS_FAILED } else { 0 }, number, bytes, peer_or_thread, tag]
}

impl Event {
    /// Returns `None` if the words make no sense.
    pub(super) fn from_words(words: [u64; WORDS - 1], name: String) -> Option<Self> {
        let [start, end, code, number, bytes, peer_or_thread, tag] = words;
        let number = number.checked_sub(1);
        let transfer = Transfer { peer: (peer_or_thread as usize).checked_sub(1), tag, bytes, number };
        let kind = match code & 0xff {
            RANGE => EventKind::Range { thread: peer_or_thread as u32 },
            COLLECTIVE => EventKind::Collective {
                number: number?,
                bytes,
                waits_for_all: code & WAITS_FOR_ALL != 0,
                root: transfer.peer,
            },
            SEND => EventKind::Send(transfer),
            RECEIVE => EventKind::Receive(transfer),
            _ => return None,
        };
        let end = (end != 0).then_some(end);
        end.is_none_or(|end| end >= start).then_some(Self {
            kind,
            name,
            start,
            end,
            has_failed: code & HAS_FAILED != 0,
        })
    }
}
