//! The first step of an AlltoAllv, in which the ranks agree on their counts.
//!
//! Each rank's step header carries the size of its largest block, which fixes the number of data steps, and the balance
//! of its counts, by which every rank checks all pairs. The counts themselves go in the data buffer, where they are
//! read only to name a pair that differs.

use super::step::Step;
use crate::backend::collectives::alltoallv_counts::{self, BlockSize};
use crate::error::Result;
use crate::sys::ViewMut;
use crate::types::CollectiveKind;

// These are indices of 64-bit words in the payload of a step header.
const BALANCE_WORD: usize = 0;
const LARGEST_BLOCK_WORD: usize = 1;

/// One rank's counts in its data buffer. For each peer it has two words: the bytes sent, and the bytes expected.
struct CountTable<'a> {
    words: ViewMut<'a>,
}

impl<'a> CountTable<'a> {
    fn of(step: &Step<'a>, rank: usize) -> Self {
        Self { words: step.data_buffer(rank, 2 * size_of::<u64>() * step.segment.ranks()) }
    }

    fn set(&self, peer: usize, sent_bytes: usize, expected_bytes: usize) {
        self.words.set_word(2 * peer, sent_bytes as u64);
        self.words.set_word(2 * peer + 1, expected_bytes as u64);
    }

    fn sent_bytes(&self, peer: usize) -> usize {
        self.words.word(2 * peer) as usize
    }

    fn expected_bytes(&self, peer: usize) -> usize {
        self.words.word(2 * peer + 1) as usize
    }
}

#[inline(always)]
pub(super) fn is_counts_step(step: &Step) -> bool {
    step.index == 0 && step.call.descriptor.kind == CollectiveKind::AlltoAllv
}

fn largest_sent_block(step: &Step) -> usize {
    (0..step.segment.ranks()).map(|peer| step.call.send_block(peer).len()).max().unwrap_or(0)
}

pub(super) fn publish(step: &Step) {
    let rank = step.segment.rank;
    let ranks = step.segment.ranks();
    let table = CountTable::of(step, rank);
    for peer in 0..ranks {
        table.set(peer, step.call.send_block(peer).len(), step.call.recv_block(peer).len());
    }
    let payload = step.header_payload(rank);
    payload.set_word(BALANCE_WORD, alltoallv_counts::balance(step.call, rank, ranks));
    payload.set_word(LARGEST_BLOCK_WORD, largest_sent_block(step) as u64);
}

/// Checks the counts of all ranks, and returns the size of the largest block of any rank.
pub(super) fn consume(step: &Step) -> Result<usize> {
    let ranks = step.segment.ranks();
    if ranks == 1 {
        // A rank without peers has published nothing.
        return Ok(largest_sent_block(step));
    }
    let block_size = |sender, receiver| BlockSize {
        sender: step.segment.segment.global_rank(sender),
        sent_bytes: CountTable::of(step, sender).sent_bytes(receiver),
        receiver: step.segment.segment.global_rank(receiver),
        expected_bytes: CountTable::of(step, receiver).expected_bytes(sender),
    };
    alltoallv_counts::check_balances(ranks, |rank| step.header_payload(rank).word(BALANCE_WORD), block_size)?;
    let largest_blocks = (0..ranks).map(|rank| step.header_payload(rank).word(LARGEST_BLOCK_WORD));
    Ok(largest_blocks.max().unwrap_or(0) as usize)
}
