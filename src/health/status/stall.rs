//! The record that a rank publishes while its operations make no progress.

use super::flight_recorder::RecordedCall;
use crate::types::Message;
use std::time::Duration;

/// The collective operation that a rank is in. Sends and receives may be under way beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CollectiveState {
    #[default]
    Idle,
    /// The rank is in the latest call of its flight recorder.
    Collective,
    Finalize,
    /// The rank is in the rendezvous of a split or a grow.
    Rendezvous,
}

impl CollectiveState {
    /// Every state, in the order of their numbers.
    const ALL: [Self; 4] = [Self::Idle, Self::Collective, Self::Finalize, Self::Rendezvous];
}

/// An edge of the wait-for graph among ranks. The rank that publishes it cannot finish its call unless `peer` makes
/// progress, and no data is in flight between the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitEdge {
    pub peer: usize,
    /// The edge holds only while the peer's progress count has this value.
    pub peer_progress_count: u64,
    /// It is this rank's collective operation that waits, and not a send or a receive.
    pub is_from_collective: bool,
    /// The peer has issued the collective that this rank needs. So only what holds up the peer's collectives holds up
    /// this rank, and a stuck send or receive of the peer's does not.
    pub is_to_collective: bool,
}

/// What a rank tells its peers and `gxcl status` about a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    /// The stall lasts for as long as the rank's progress count has this value.
    pub progress_count: u64,
    /// Grows with each stall check, and so shows that the rank still polls.
    pub check_count: u64,
    /// The time since the call first had to wait.
    pub waited: Duration,
    pub collective_state: CollectiveState,
    /// An upper bound on the number of collective calls that the rank will have begun once its queue is empty.
    pub collectives_issued: u64,
    /// One of the sends and receives that wait.
    pub message: Option<Message>,
    /// The first few of the `awaited_count` ranks that the rank waits for.
    pub awaited: [u16; 4],
    pub awaited_count: usize,
    /// The rank at the end of the chain of waits, if that one has not made its call or does not answer.
    pub absent_rank: Option<usize>,
    pub edge: Option<WaitEdge>,
}

const IS_FROM_COLLECTIVE: u64 = 1 << 0;
const IS_TO_COLLECTIVE: u64 = 1 << 1;

impl Stall {
    pub const WORDS: usize = 14;

    pub(super) fn words(&self) -> [u64; Self::WORDS] {
        let [head, bytes, tag] = self.message.map_or([0; 3], |message| message.words());
        let [edge_peer, edge_progress_count, edge_flags] = encode_edge(self.edge);
        [
            self.progress_count,
            self.check_count,
            self.waited.as_millis() as u64,
            self.collective_state as u64,
            self.collectives_issued,
            head,
            bytes,
            tag,
            encode_four_ranks(self.awaited),
            self.awaited_count as u64,
            encode_optional_rank(self.absent_rank),
            edge_peer,
            edge_progress_count,
            edge_flags,
        ]
    }

    pub(super) fn from_words(words: [u64; Self::WORDS]) -> Option<Self> {
        let [progress_count, check_count, waited, collective_state, collectives_issued, rest @ ..] = words;
        let [head, bytes, tag, awaited, awaited_count, absent_rank, edge @ ..] = rest;
        Some(Self {
            progress_count,
            check_count,
            waited: Duration::from_millis(waited),
            collective_state: *CollectiveState::ALL.get(collective_state as usize)?,
            collectives_issued,
            message: Message::from_words([head, bytes, tag]),
            awaited: decode_four_ranks(awaited),
            awaited_count: awaited_count as usize,
            absent_rank: decode_optional_rank(absent_rank),
            edge: decode_edge(edge),
        })
    }
}

fn encode_optional_rank(rank: Option<usize>) -> u64 {
    rank.map_or(0, |rank| rank as u64 + 1)
}

fn decode_optional_rank(word: u64) -> Option<usize> {
    (word as usize).checked_sub(1)
}

fn encode_four_ranks(ranks: [u16; 4]) -> u64 {
    let mut word = 0;
    for (index, rank) in ranks.into_iter().enumerate() {
        word |= u64::from(rank) << (16 * index);
    }
    word
}

fn decode_four_ranks(word: u64) -> [u16; 4] {
    std::array::from_fn(|index| (word >> (16 * index)) as u16)
}

fn encode_edge(edge: Option<WaitEdge>) -> [u64; 3] {
    let Some(edge) = edge else { return [0; 3] };
    let mut flags = 0;
    if edge.is_from_collective {
        flags |= IS_FROM_COLLECTIVE;
    }
    if edge.is_to_collective {
        flags |= IS_TO_COLLECTIVE;
    }
    [encode_optional_rank(Some(edge.peer)), edge.peer_progress_count, flags]
}

fn decode_edge([peer, peer_progress_count, flags]: [u64; 3]) -> Option<WaitEdge> {
    Some(WaitEdge {
        peer: decode_optional_rank(peer)?,
        peer_progress_count,
        is_from_collective: flags & IS_FROM_COLLECTIVE != 0,
        is_to_collective: flags & IS_TO_COLLECTIVE != 0,
    })
}

/// Names a rank's collective operation for a message. The result is empty if the rank is in none.
pub fn describe_call(collective_state: CollectiveState, latest_collective: Option<&RecordedCall>) -> String {
    match collective_state {
        CollectiveState::Idle => String::new(),
        CollectiveState::Collective => match latest_collective {
            Some(latest) => latest.call.to_string(),
            // The votes of that test come before the first call, and are not recorded.
            None => "the test of the GPUs at init".to_owned(),
        },
        CollectiveState::Finalize => "CommFinalize".to_owned(),
        CollectiveState::Rendezvous => "the rendezvous of CommSplit or CommGrow".to_owned(),
    }
}
