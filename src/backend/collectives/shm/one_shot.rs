//! The one-shot algorithm: each writer publishes its block once, and every reader copies it out or reduces it with the
//! others.
//!
//! It runs broadcast, gather, all-gather and barrier, and small reduce and all-reduce. A writer copies its block once,
//! however many ranks read it, and a reader reads one block from each writer. A small call takes a single exchange of
//! cache lines.

use super::step::Step;
use crate::reduce::Reducer;
use crate::sys::{View, ViewMut};
use crate::transport::shm::BufferRole;
use crate::types::CollectiveKind;

/// Where this step's piece starts in each block.
#[inline(always)]
fn piece_offset(step: &Step) -> usize {
    step.index as usize * step.schedule.piece_bytes
}

#[inline(always)]
fn own_piece<'a>(step: &Step<'a>) -> View<'a> {
    step.call.send.clip(piece_offset(step), step.schedule.piece_bytes)
}

/// Where this rank finds the `len` bytes of `writer`'s piece.
#[inline(always)]
fn piece_from<'a>(step: &Step<'a>, writer: usize, len: usize) -> View<'a> {
    if writer == step.segment.rank {
        return own_piece(step);
    }
    match step.mapped_buffer(writer, BufferRole::Input, piece_offset(step), len) {
        Some(piece) => piece,
        None => *step.data_buffer(writer, len),
    }
}

/// Where `writer`'s piece belongs in the receive buffer.
#[inline(always)]
fn destination<'a>(step: &Step<'a>, writer: usize) -> ViewMut<'a> {
    let call = step.call;
    let block = if call.descriptor.kind == CollectiveKind::Broadcast { call.recv } else { call.recv_block(writer) };
    block.clip(piece_offset(step), step.schedule.piece_bytes)
}

/// Copies this rank's piece to the segment, unless peers read it directly.
#[inline(always)]
pub(super) fn publish(step: &Step) {
    if !step.offered.input {
        let piece = own_piece(step);
        step.copy_to_segment(step.data_buffer(step.segment.rank, piece.len()), piece);
    }
}

/// In a call that only moves data, copies this rank's piece to its own receive buffer.
#[inline(always)]
pub(super) fn copy_own_piece(step: &Step) {
    if !step.call.send.is_empty() && !step.call.recv.is_empty() {
        step.copy_to_output(destination(step, step.segment.rank), own_piece(step));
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
