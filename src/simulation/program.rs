//! The steps of a simulated program, and what each of its groups must leave in memory.

use super::chain::Chain;
use super::local_group::{LocalCall, LocalGroup, UNUSED, test_word};
use super::rng::Rng;
use crate::backend::BlockCounts;
use crate::types::CollectiveKind;
use std::ops::Range;
use std::time::Duration;

/// So many unused words lie between a group's input and its output.
const GAP_WORDS: usize = 16;
/// Lone sends and receives have this tag, and no other calls do. So a receive from any source matches only those.
const LONE_TRANSFER_TAG: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The program makes no call for this time, and the background thread has the communicator.
    Compute(Duration),
    /// Issues a group, and waits for it.
    Block(Group),
    /// Issues a group as a request.
    Start(Group),
    /// Waits for one of the outstanding requests, if there are any. `choice` is taken modulo their number.
    Wait { choice: usize },
}

/// Counts are in words. Roots and distances are taken modulo the number of ranks, so they stay valid after a shrink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Collective {
        kind: CollectiveKind,
        count: usize,
        root: usize,
    },
    /// A send to the rank so far ahead, and a receive from the rank as far behind.
    Shift {
        distance: usize,
        count: usize,
    },
    Chain(Chain),
    Send {
        to: usize,
        count: usize,
    },
    Receive {
        from: Option<usize>,
        count: usize,
    },
}

pub const BARRIER: Group = Group::Collective { kind: CollectiveKind::Barrier, count: 0, root: 0 };

impl Group {
    /// Returns a group that all ranks can issue alike, and whose buffers have up to about `max_count` words.
    pub fn random(rng: &mut Rng, ranks: usize, max_count: usize) -> Self {
        use CollectiveKind::*;
        let count = rng.pick(&[1, 9, 300, 9000, 40_000, 150_000]).min(max_count) + rng.within(0..3);
        let block = count.div_ceil(ranks);
        let root = rng.within(0..ranks);
        let rooted = |kind, count| Self::Collective { kind, count, root };
        let unrooted = |kind, count| Self::Collective { kind, count, root: 0 };
        // Large jobs leave out the last kinds, some of which connect all pairs of ranks.
        let kinds = if ranks > 16 { 7 } else { 16 };
        match rng.within(0..kinds) {
            0 => BARRIER,
            1 => rooted(Broadcast, count),
            2 => Self::Shift { distance: rng.within(1..ranks), count },
            3 => unrooted(AllGather, block),
            4 | 5 | 7 => unrooted(AllReduce, count),
            8 => rooted(Reduce, count),
            9 => unrooted(ReduceScatter, block),
            10 => unrooted(AlltoAll, block),
            11 => rooted(Gather, block),
            12 => rooted(Scatter, block),
            _ => Self::Chain(Chain { seed: rng.word(), count: count.min(40_000) }),
        }
    }

    /// Whether every rank of the communicator issues it.
    pub fn involves_all_ranks(self) -> bool {
        !matches!(self, Self::Send { .. } | Self::Receive { .. })
    }

    /// Returns one rank's part. `number` counts the groups so far that involve all ranks, and makes their data differ.
    pub fn on_rank(self, rank: usize, ranks: usize, number: usize) -> LocalGroup {
        let data = TestData { salt: number };
        // Outstanding groups then sometimes share a tag, and sometimes do not.
        let tag = LONE_TRANSFER_TAG + 1 + number as u64 % 2;
        // The ranks do not count lone transfers alike, and a receive may not know its sender. So all carry the same
        // data.
        let lone_message = |count| TestData { salt: 0 }.input_of(0, 0..count).collect();
        match self {
            Self::Collective { kind, count, root } => {
                let root = root % ranks;
                let blocks = BlockCounts::of(kind, ranks, rank == root);
                let input = data.input_of(rank, 0..blocks.send * count).collect();
                let output = if blocks.recv == 0 { Vec::new() } else { data.output(kind, count, root, rank, ranks) };
                with_separate_buffers(input, output, |send, recv| {
                    vec![LocalCall::Collective { kind, count, root, send, recv }]
                })
            }
            Self::Shift { distance, count } => {
                let to = (rank + distance) % ranks;
                let from = (rank + ranks - distance % ranks) % ranks;
                let input = data.input_of(rank, 0..count).collect();
                with_separate_buffers(input, data.input_of(from, 0..count).collect(), |send, recv| {
                    vec![
                        LocalCall::Send { to, tag, buffer: send },
                        LocalCall::Receive { from: Some(from), tag, buffer: recv },
                    ]
                })
            }
            Self::Chain(chain) => chain.on_rank(rank, ranks, tag),
            Self::Send { to, count } => with_separate_buffers(lone_message(count), Vec::new(), |buffer, _| {
                vec![LocalCall::Send { to, tag: LONE_TRANSFER_TAG, buffer }]
            }),
            Self::Receive { from, count } => with_separate_buffers(Vec::new(), lone_message(count), |_, buffer| {
                vec![LocalCall::Receive { from, tag: LONE_TRANSFER_TAG, buffer }]
            }),
        }
    }
}

/// The inputs of all ranks in one group. Rank r's words have the factor r + 1.
#[derive(Clone, Copy)]
struct TestData {
    salt: usize,
}

impl TestData {
    fn words(self, factor: usize, indices: Range<usize>) -> impl Iterator<Item = u32> {
        indices.map(move |index| test_word(factor as u32, self.salt, index))
    }

    fn input_of(self, rank: usize, indices: Range<usize>) -> impl Iterator<Item = u32> {
        self.words(rank + 1, indices)
    }

    /// Returns the output of a collective, on a rank that has one.
    fn output(self, kind: CollectiveKind, count: usize, root: usize, rank: usize, ranks: usize) -> Vec<u32> {
        let first_block = 0..count;
        let own_block = rank * count..(rank + 1) * count;
        let gathered = |block: Range<usize>| (0..ranks).flat_map(|from| self.input_of(from, block.clone())).collect();
        let summed = |block| self.words(ranks * (ranks + 1) / 2, block).collect();
        match kind {
            CollectiveKind::Broadcast => self.input_of(root, first_block).collect(),
            CollectiveKind::Scatter => self.input_of(root, own_block).collect(),
            CollectiveKind::AllGather | CollectiveKind::Gather => gathered(first_block),
            CollectiveKind::AlltoAll => gathered(own_block),
            CollectiveKind::ReduceScatter => summed(own_block),
            _ => summed(first_block),
        }
    }
}

/// Makes a group that reads one buffer and writes another. `calls` is told where the two lie.
fn with_separate_buffers(
    input: Vec<u32>,
    output: Vec<u32>,
    calls: impl FnOnce(Range<usize>, Range<usize>) -> Vec<LocalCall>,
) -> LocalGroup {
    let send = 0..input.len();
    let recv = send.end + GAP_WORDS..send.end + GAP_WORDS + output.len();
    let mut initial = input;
    initial.resize(recv.end, UNUSED);
    let mut expected = initial.clone();
    expected[recv.clone()].copy_from_slice(&output);
    LocalGroup { calls: calls(send, recv.clone()), initial, expected, writable: recv }
}
