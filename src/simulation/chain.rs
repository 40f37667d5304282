//! Random groups whose calls share memory, and the sequential model that says what they must leave there.
//!
//! Every rank has a few *segments* of memory, and each buffer is two neighbouring ones, so buffers overlap wholly or in
//! part. Random calls on those give every hazard: read after write, write after read, write after write, and the swap.
//! The model applies the calls one after the other to all ranks' memory. A segment always holds [`test_word`]s of one
//! factor, so the model keeps only that factor.

use super::local_group::{LocalCall, LocalGroup, test_word};
use super::rng::Rng;
use crate::types::CollectiveKind;
use std::ops::Range;

const SEGMENTS: usize = 5;
const SEGMENTS_PER_BUFFER: usize = 2;
const MAX_CALLS: usize = 6;

/// What all ranks do in one step of a chain. It reads the buffer that starts at segment `source`, and writes the one at
/// `target`.
#[derive(Clone, Copy)]
struct ChainCall {
    pattern: Pattern,
    source: usize,
    target: usize,
}

#[derive(Clone, Copy)]
enum Pattern {
    AllReduce,
    Reduce {
        root: usize,
    },
    Broadcast {
        root: usize,
    },
    /// Every rank sends to the rank so far ahead, and then receives. With a distance of 0 it sends to itself.
    Shift {
        distance: usize,
    },
    /// One rank sends to another, and the rest do nothing.
    Transfer {
        sender: usize,
        receiver: usize,
    },
}

/// The factors of one rank's segments.
type Factors = [u32; SEGMENTS];

impl ChainCall {
    fn random(rng: &mut Rng, ranks: usize) -> Self {
        let rank = rng.within(0..ranks);
        let distance = rng.within(0..ranks);
        let pattern = match rng.within(0..8) {
            0 | 1 => Pattern::AllReduce,
            2 => Pattern::Reduce { root: rank },
            3 => Pattern::Broadcast { root: rank },
            4 | 5 if distance > 0 => Pattern::Transfer { sender: rank, receiver: (rank + distance) % ranks },
            _ => Pattern::Shift { distance },
        };
        let starts = 0..SEGMENTS - SEGMENTS_PER_BUFFER + 1;
        let source = rng.within(starts.clone());
        let mut target = rng.within(starts);
        // The two buffers of one call must be the same or apart. A send to oneself and its receive are one call.
        let is_one_call = !matches!(pattern, Pattern::Shift { distance: 1.. } | Pattern::Transfer { .. });
        if is_one_call && source.abs_diff(target) < SEGMENTS_PER_BUFFER {
            target = source;
        }
        Self { pattern, source, target }
    }

    fn apply_to_model(self, model: &mut [Factors]) {
        let ranks = model.len();
        let before = model.to_vec();
        for segment in 0..SEGMENTS_PER_BUFFER {
            let input_of = |rank: usize| before[rank][self.source + segment];
            let sum = (0..ranks).map(input_of).fold(0, u32::wrapping_add);
            for (rank, factors) in model.iter_mut().enumerate() {
                factors[self.target + segment] = match self.pattern {
                    Pattern::AllReduce => sum,
                    Pattern::Reduce { root } if rank == root => sum,
                    Pattern::Broadcast { root } => input_of(root),
                    Pattern::Shift { distance } => input_of((rank + ranks - distance) % ranks),
                    Pattern::Transfer { sender, receiver } if rank == receiver => input_of(sender),
                    Pattern::Reduce { .. } | Pattern::Transfer { .. } => continue,
                };
            }
        }
    }

    fn local_calls(self, rank: usize, ranks: usize, segment_words: usize, tag: u64) -> Vec<LocalCall> {
        let count = SEGMENTS_PER_BUFFER * segment_words;
        let buffer_at = |segment: usize| segment * segment_words..segment * segment_words + count;
        let source = || buffer_at(self.source);
        let target = || buffer_at(self.target);
        let only_at = |root: usize, buffer: Range<usize>| if rank == root { buffer } else { 0..0 };
        let collective = |kind, root, send, recv| vec![LocalCall::Collective { kind, count, root, send, recv }];
        let send = |to| LocalCall::Send { to, tag, buffer: source() };
        let receive = |from| LocalCall::Receive { from: Some(from), tag, buffer: target() };
        match self.pattern {
            Pattern::AllReduce => collective(CollectiveKind::AllReduce, 0, source(), target()),
            Pattern::Reduce { root } => collective(CollectiveKind::Reduce, root, source(), only_at(root, target())),
            Pattern::Broadcast { root } => {
                collective(CollectiveKind::Broadcast, root, only_at(root, source()), target())
            }
            Pattern::Shift { distance } => {
                vec![send((rank + distance) % ranks), receive((rank + ranks - distance) % ranks)]
            }
            Pattern::Transfer { sender, receiver } if rank == sender => vec![send(receiver)],
            Pattern::Transfer { sender, receiver } if rank == receiver => vec![receive(sender)],
            Pattern::Transfer { .. } => Vec::new(),
        }
    }
}

/// A group of calls that share memory. All ranks derive the same calls from the seed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chain {
    pub seed: u64,
    /// A buffer has about so many words.
    pub count: usize,
}

impl Chain {
    /// All its sends and receives have the same `tag`, so they must also match in the order of their issue.
    pub fn on_rank(self, rank: usize, ranks: usize, tag: u64) -> LocalGroup {
        let mut rng = Rng::new(self.seed);
        let segment_words = self.count.div_ceil(SEGMENTS_PER_BUFFER);
        let mut model: Vec<Factors> = (0..ranks).map(|_| std::array::from_fn(|_| rng.word() as u32)).collect();
        let initial = words_of(model[rank], segment_words);
        let mut calls = Vec::new();
        for _ in 0..rng.within(2..MAX_CALLS + 1) {
            let call = ChainCall::random(&mut rng, ranks);
            call.apply_to_model(&mut model);
            calls.extend(call.local_calls(rank, ranks, segment_words, tag));
        }
        LocalGroup { calls, writable: 0..initial.len(), initial, expected: words_of(model[rank], segment_words) }
    }
}

fn words_of(factors: Factors, segment_words: usize) -> Vec<u32> {
    let mut words = Vec::with_capacity(SEGMENTS * segment_words);
    for factor in factors {
        words.extend((0..segment_words).map(|index| test_word(factor, 0, index)));
    }
    words
}
