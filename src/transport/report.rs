//! What a rank tells a peer about itself. A peer on its board reads it there; one on the network gets it from the
//! rank's service thread, as a heartbeat.

use super::shm::{Departure, Entry, Seat};
use crate::error::Error;
use crate::types::Message;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

/// The bytes that one end of a network link has written and read. A lane has nothing in flight, and counts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub sent: u64,
    pub received: u64,
    /// The end waits for input.
    pub is_reading: bool,
}

impl Flow {
    /// Whether this end waits for bytes that the other has sent.
    pub fn awaits_bytes_of(self, other: Self) -> bool {
        self.is_reading && self.received < other.sent
    }
}

/// What a rank does beside sends and receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Task {
    #[default]
    None,
    /// The latest of its journal.
    Collective,
    Finalize,
    /// The rendezvous of a split or a grow.
    Join,
}

/// A rank has found that it cannot finish while `peer` stays as it was in `epoch`, and that nothing is in flight
/// between the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub peer: usize,
    pub epoch: u64,
    /// It is the rank's task that is held up, and not a send or a receive.
    pub holds_task: bool,
    /// The peer has the awaited collective in hand, so only what holds up the peer's task holds up this rank.
    pub needs_task: bool,
}

/// A call that is getting nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    pub epoch: u64,
    /// Grows for as long as the rank keeps polling.
    pub looks: u64,
    /// Since the call first had to wait.
    pub waited: Duration,
    pub task: Task,
    /// At least the count of collective calls that the rank will have made when its group ends.
    pub horizon: u64,
    pub message: Option<Message>,
    /// The first few of `awaited_count` ranks.
    pub awaited: [u16; 4],
    pub awaited_count: usize,
    /// The rank at the end of the chain, if that has not made its call.
    pub absent: Option<usize>,
    pub edge: Option<Edge>,
}

fn word_of(rank: Option<usize>) -> u64 {
    rank.map_or(0, |rank| rank as u64 + 1)
}

fn rank_in(word: u64) -> Option<usize> {
    (word as usize).checked_sub(1)
}

impl Stall {
    pub const WORDS: usize = 14;

    pub fn words(&self) -> [u64; Self::WORDS] {
        let [head, bytes, tag] = self.message.map_or([0; 3], |message| message.words());
        let flags = self.edge.map_or(0, |edge| u64::from(edge.holds_task) | u64::from(edge.needs_task) << 1);
        [
            self.epoch,
            self.looks,
            self.waited.as_millis() as u64,
            self.task as u64,
            self.horizon,
            head,
            bytes,
            tag,
            self.awaited.iter().rev().fold(0, |word, &rank| word << 16 | u64::from(rank)),
            self.awaited_count as u64,
            word_of(self.absent),
            word_of(self.edge.map(|edge| edge.peer)),
            self.edge.map_or(0, |edge| edge.epoch),
            flags,
        ]
    }

    pub fn from_words(words: [u64; Self::WORDS]) -> Option<Self> {
        let [epoch, looks, waited, task, horizon, head, bytes, tag, awaited, count, absent, peer, theirs, flags] =
            words;
        let edge = |peer| Edge { peer, epoch: theirs, holds_task: flags & 1 != 0, needs_task: flags & 2 != 0 };
        Some(Self {
            epoch,
            looks,
            waited: Duration::from_millis(waited),
            task: *[Task::None, Task::Collective, Task::Finalize, Task::Join].get(task as usize)?,
            horizon,
            message: Message::from_words([head, bytes, tag]),
            awaited: std::array::from_fn(|index| (awaited >> (16 * index)) as u16),
            awaited_count: count as usize,
            absent: rank_in(absent),
            edge: rank_in(peer).map(edge),
        })
    }
}

pub struct Report {
    /// Grows with any progress, and is odd while a call is known to be under way.
    pub epoch: u64,
    /// The latest collective calls, oldest first.
    pub entries: Vec<Entry>,
    /// The latest sends and receives, each with the count of collective calls before it.
    pub messages: Vec<(u64, Message)>,
    /// See [`Seat::done`].
    pub done: u64,
    /// Over links, the count of collective calls that it may have sent data of. A convoy is ahead of the journal.
    pub reach: u64,
    pub since_last_call: Duration,
    pub stall: Option<Stall>,
    pub departure: Option<Departure>,
    /// Names the shrink that the rank is in, or 0.
    pub regrouping: u64,
    /// Names the latest shrink that it was ready to finish.
    pub prepared: u64,
    /// Of its links to the rank that asked, by traffic.
    pub flows: [Flow; 2],
}

impl Report {
    /// No encoded report is longer.
    pub const LIMIT: usize = 8 << 10;

    /// `flows` gets the epoch, and is called last, so that it misses no byte that the rest of the report implies.
    pub fn read(seat: &Seat, flows: impl FnOnce(u64) -> [Flow; 2]) -> Self {
        let (activity, departure) = (&seat.activity, seat.fate.read());
        let (stall, entries, epoch) = (activity.stall(), seat.journal.entries(), activity.epoch());
        Self {
            epoch,
            reach: activity.reach.load(Acquire),
            entries,
            messages: activity.messages(),
            done: seat.done.get(),
            since_last_call: activity.since_last_call(),
            stall: stall.filter(|stall| stall.epoch == epoch && departure.is_none()),
            departure,
            regrouping: activity.regrouping.load(Acquire),
            prepared: activity.prepared.load(Acquire),
            flows: flows(epoch),
        }
    }

    /// The count of collective calls that the rank has begun.
    pub fn calls(&self) -> u64 {
        self.entries.last().map_or(0, |entry| entry.number.saturating_add(1))
    }

    pub fn encode(&self) -> Vec<u8> {
        let failure = if let Some(Departure::Failed(error)) = &self.departure { Some(error) } else { None };
        let mut words = vec![
            self.epoch,
            self.done,
            self.reach,
            self.since_last_call.as_millis() as u64,
            self.regrouping,
            self.prepared,
        ];
        words.extend([self.departure.as_ref().map_or(0, Departure::code).into(), failure.map_or(0, Error::code)]);
        words.extend([self.entries.len(), self.messages.len(), self.stall.iter().len()].map(|count| count as u64));
        words.extend(self.flows.iter().flat_map(|flow| [flow.sent, flow.received, flow.is_reading.into()]));
        words.extend(self.entries.iter().flat_map(|entry| [entry.number].into_iter().chain(entry.words())));
        words.extend(self.messages.iter().flat_map(|(calls, message)| [*calls].into_iter().chain(message.words())));
        words.extend(self.stall.iter().flat_map(Stall::words));
        words.into_iter().flat_map(u64::to_le_bytes).chain(failure.map_or("", Error::message).bytes()).collect()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
            let words = bytes.split_off(..8 * N)?.as_chunks().0;
            Some(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
        }
        let bytes = &mut bytes;
        let [epoch, done, reach, since_last_call, regrouping, prepared, departure, failure, entries, messages, stalls] =
            take(bytes)?;
        let mut flow =
            || take(bytes).map(|[sent, received, reading]| Flow { sent, received, is_reading: reading != 0 });
        let flows = [flow()?, flow()?];
        let entry = |_| Entry::from_words(take::<1>(bytes)?[0], take(bytes)?);
        let entries = (0..entries).map(entry).collect::<Option<_>>()?;
        let message = |_| Some((take::<1>(bytes)?[0], Message::from_words(take(bytes)?)?));
        let messages = (0..messages).map(message).collect::<Option<_>>()?;
        let stall = if stalls == 0 { None } else { Some(Stall::from_words(take(bytes)?)?) };
        let departure = Departure::from_code(departure as u32, || Error::from_peer(failure, bytes));
        let since_last_call = Duration::from_millis(since_last_call);
        Some(Self {
            epoch,
            entries,
            messages,
            done,
            reach,
            since_last_call,
            stall,
            departure,
            regrouping,
            prepared,
            flows,
        })
    }
}
