//! The first step of a staged AlltoAllv, in which the ranks tell each other the sizes of their blocks. It borrows the
//! slots of the first chunk, which are free until then.

use super::slots::{Side, chunk_slot};
use crate::backend::collective::{Collective, Origin};
use crate::backend::collectives::alltoallv_counts::check_incoming_blocks;
use crate::backend::cuda::commands::StagingArea;
use crate::error::Result;
use crate::types::{CollectiveKind, Descriptor, ElementType};

/// Each rank sends each peer these two words: the size of its block for that peer, and the size of its largest block.
const COUNT_WORDS: usize = 2;
const BLOCK_WORD: usize = 0;
const LARGEST_BLOCK_WORD: usize = 1;

/// Writes what this rank sends in [`exchange_of_counts`].
pub fn write_counts(area: &StagingArea, call: &Collective, ranks: usize) {
    let outgoing = chunk_slot(area, 0, Side::Send);
    let largest_block = (0..ranks).map(|peer| call.send_span(peer).len).max().unwrap_or(0);
    for peer in 0..ranks {
        outgoing.set_word(COUNT_WORDS * peer + BLOCK_WORD, call.send_span(peer).len as u64);
        outgoing.set_word(COUNT_WORDS * peer + LARGEST_BLOCK_WORD, largest_block as u64);
    }
}

pub fn exchange_of_counts(area: &StagingArea, ranks: usize) -> Collective<'_> {
    let descriptor = Descriptor::new(CollectiveKind::AlltoAll, ElementType::U64, COUNT_WORDS);
    let buffer = |side| chunk_slot(area, 0, side).slice(0, descriptor.bytes() * ranks);
    Collective {
        origin: Origin::Step,
        ..Collective::without_reduction(descriptor, *buffer(Side::Send), buffer(Side::Recv))
    }
}

/// Checks what [`exchange_of_counts`] has brought, and returns the size of the largest block of any rank.
pub fn check_counts(area: &StagingArea, call: &Collective, rank: usize, ranks: usize) -> Result<usize> {
    let incoming = chunk_slot(area, 0, Side::Recv);
    let word_from = |peer: usize, word: usize| incoming.word(COUNT_WORDS * peer + word) as usize;
    check_incoming_blocks(call, rank, ranks, |peer| word_from(peer, BLOCK_WORD))?;
    Ok((0..ranks).map(|peer| word_from(peer, LARGEST_BLOCK_WORD)).max().unwrap_or(0))
}
