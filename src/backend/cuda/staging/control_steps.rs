//! The small collectives by which the ranks agree on how to carry out a call. They borrow the slots of the first chunk,
//! which are free before and after the call's data.

use super::slots::{Side, chunk_slot};
use crate::backend::collective::Collective;
use crate::backend::collectives::alltoallv_counts::check_incoming_blocks;
use crate::backend::cuda::commands::StagingArea;
use crate::error::Result;
use crate::reduce::Kernels;
use crate::sys::ViewMut;
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator};

/// In the exchange of counts, each rank sends each peer these two words: the size of its block for that peer, and the
/// size of its largest block.
const COUNT_WORDS: usize = 2;
const BLOCK_WORD: usize = 0;
const LARGEST_BLOCK_WORD: usize = 1;

/// Returns an all-reduce that leaves the least of the ranks' votes in the first byte of `buffer`. `whole` is the call
/// that the vote is a step of.
pub fn vote<'a>(buffer: ViewMut<'a>, whole: Option<&'a Descriptor>) -> Collective<'a> {
    let descriptor = Descriptor {
        kind: CollectiveKind::AllReduce,
        element: ElementType::U8,
        operator: Some(Operator::Min),
        root: 0,
        count: 1,
        layout_hash: 0,
    };
    let byte = buffer.slice(0, 1);
    let kernel = Kernels::best().get(ElementType::U8, Operator::Min);
    Collective { kernel, whole, ..Collective::without_reduction(descriptor, *byte, byte) }
}

/// Returns the buffer for the vote of a call.
pub fn vote_buffer(area: &StagingArea) -> ViewMut<'_> {
    chunk_slot(area, 0, Side::Recv)
}

/// Writes what this rank sends in [`exchange_of_counts`].
pub fn write_counts(area: &StagingArea, call: &Collective, ranks: usize) {
    let outgoing = chunk_slot(area, 0, Side::Send);
    let largest_block = (0..ranks).map(|peer| call.send_span(peer).len).max().unwrap_or(0);
    for peer in 0..ranks {
        outgoing.set_word(COUNT_WORDS * peer + BLOCK_WORD, call.send_span(peer).len as u64);
        outgoing.set_word(COUNT_WORDS * peer + LARGEST_BLOCK_WORD, largest_block as u64);
    }
}

/// Returns the first step of an AlltoAllv.
pub fn exchange_of_counts<'a>(area: &'a StagingArea, whole: &'a Descriptor, ranks: usize) -> Collective<'a> {
    all_to_all_of_words(area, whole, ranks, COUNT_WORDS)
}

/// Checks what [`exchange_of_counts`] has brought, and returns the size of the largest block of any rank.
pub fn check_counts(area: &StagingArea, call: &Collective, rank: usize, ranks: usize) -> Result<usize> {
    let incoming = chunk_slot(area, 0, Side::Recv);
    let word_from = |peer: usize, word: usize| incoming.word(COUNT_WORDS * peer + word) as usize;
    check_incoming_blocks(call, rank, ranks, |peer| word_from(peer, BLOCK_WORD))?;
    Ok((0..ranks).map(|peer| word_from(peer, LARGEST_BLOCK_WORD)).max().unwrap_or(0))
}

/// Returns a step that moves nothing, and only counts in the rank's sequence of calls.
pub fn empty_step<'a>(area: &'a StagingArea, whole: &'a Descriptor, ranks: usize) -> Collective<'a> {
    all_to_all_of_words(area, whole, ranks, 0)
}

fn all_to_all_of_words<'a>(area: &'a StagingArea, whole: &'a Descriptor, ranks: usize, count: usize) -> Collective<'a> {
    let descriptor = Descriptor {
        kind: CollectiveKind::AlltoAll,
        element: ElementType::U64,
        operator: None,
        root: 0,
        count,
        layout_hash: 0,
    };
    let buffer = |side| chunk_slot(area, 0, side).slice(0, descriptor.bytes() * ranks);
    Collective {
        whole: Some(whole),
        ..Collective::without_reduction(descriptor, *buffer(Side::Send), buffer(Side::Recv))
    }
}
