//! The scatter algorithm: each writer publishes a different block for each reader, which copies it out or reduces it
//! with the others that it gets.
//!
//! It runs scatter, all-to-all and reduce-scatter. Every byte passes through the segment once. A step overwrites only
//! those offsets of each block that it has already published, so all-to-all works in place.

use super::step::Step;
use crate::reduce::Reducer;
use crate::sys::{View, ViewMut};
use crate::transport::shm::BufferRole;
use crate::types::CollectiveKind;

/// Where this step's piece starts in each block.
#[inline(always)]
fn piece_offset(step: &Step) -> usize {
    // An AlltoAllv spends its first step on the counts.
    let first_data_step = u64::from(step.call.descriptor.kind == CollectiveKind::AlltoAllv);
    (step.index - first_data_step) as usize * step.schedule.piece_bytes
}

#[inline(always)]
fn own_piece_for<'a>(step: &Step<'a>, reader: usize) -> View<'a> {
    step.call.send_block(reader).clip(piece_offset(step), step.schedule.piece_bytes)
}

/// Where this rank finds the `len` bytes of `writer`'s piece for it.
#[inline(always)]
fn piece_from<'a>(step: &Step<'a>, writer: usize, len: usize) -> View<'a> {
    let rank = step.segment.rank;
    if writer == rank {
        return own_piece_for(step, rank);
    }
    // Buffers are read directly only in calls whose send buffers have the same layout on all ranks.
    let offset = step.call.send_span(rank).offset + piece_offset(step);
    match step.mapped_buffer(writer, BufferRole::Input, offset, len) {
        Some(piece) => piece,
        None => *step.section(writer, rank, len),
    }
}

/// Where `writer`'s piece belongs in the receive buffer.
#[inline(always)]
fn destination<'a>(step: &Step<'a>, writer: usize) -> ViewMut<'a> {
    let call = step.call;
    let block = if call.descriptor.kind == CollectiveKind::Scatter { call.recv } else { call.recv_block(writer) };
    block.clip(piece_offset(step), step.schedule.piece_bytes)
}

/// Copies this rank's piece for each peer to the segment, unless peers read them directly.
#[inline(always)]
pub(super) fn publish(step: &Step) {
    if step.offered.input {
        return;
    }
    for reader in step.segment.peers() {
        let piece = own_piece_for(step, reader);
        step.copy_to_segment(step.section(step.segment.rank, reader, piece.len()), piece);
    }
}

/// In a call that only moves data, copies this rank's piece for itself to its receive buffer.
#[inline(always)]
pub(super) fn copy_own_piece(step: &Step) {
    let rank = step.segment.rank;
    if step.schedule.writers.contains(rank) {
        step.copy_to_output(destination(step, rank), own_piece_for(step, rank));
    }
}

#[inline(always)]
pub(super) fn consume(step: &Step, reducer: &mut Reducer) {
    step.reduce_or_copy(
        reducer,
        piece_offset(step),
        #[inline(always)]
        |writer| destination(step, writer),
        #[inline(always)]
        |writer, len| piece_from(step, writer, len),
    );
}
