//! Each writer publishes a block for each reader, which copies it out or folds it with the others that it gets.
//!
//! This is scatter, all-to-all and reduce-scatter. Every byte crosses once. A step reads the same offsets that it
//! has already published, so all-to-all works in place.

use super::step::Step;
use crate::reduce::Folder;
use crate::sys::{View, ViewMut};
use crate::transport::shm::Role;
use crate::types::Kind;

#[inline(always)]
fn offset(step: &Step) -> usize {
    let steps_of_counts = u64::from(step.call.descriptor.kind == Kind::AlltoAllv);
    (step.index - steps_of_counts) as usize * step.schedule.piece
}

#[inline(always)]
fn piece_for<'a>(step: &Step<'a>, reader: usize) -> View<'a> {
    step.call.send_block(reader).clip(offset(step), step.schedule.piece)
}

#[inline(always)]
fn destination<'a>(step: &Step<'a>, writer: usize) -> ViewMut<'a> {
    let call = step.call;
    let block = if call.descriptor.kind == Kind::Scatter { call.recv } else { call.recv_block(writer) };
    block.clip(offset(step), step.schedule.piece)
}

#[inline(always)]
pub fn publish(step: &Step) {
    if step.lent.input {
        return;
    }
    for reader in step.board.peers() {
        let piece = piece_for(step, reader);
        step.cell(step.board.rank, reader, piece.len()).copy_from(piece);
    }
}

#[inline(always)]
pub fn keep_own(step: &Step) {
    if step.schedule.writers.contains(step.board.rank) {
        step.deliver(destination(step, step.board.rank), piece_for(step, step.board.rank));
    }
}

#[inline(always)]
fn piece_from<'a>(step: &Step<'a>, writer: usize, len: usize) -> View<'a> {
    let me = step.board.rank;
    match step.borrowed(writer, Role::Input, step.call.send_span(me).offset + offset(step), len) {
        _ if writer == me => piece_for(step, me),
        Some(in_place) => in_place,
        None => *step.cell(writer, me, len),
    }
}

#[inline(always)]
pub fn consume(step: &Step, folder: &mut Folder) {
    if let Some(kernel) = step.call.kernel {
        let output = step.call.recv.clip(offset(step), step.schedule.piece);
        return folder.fold(
            kernel,
            output,
            #[inline(always)]
            |rank| piece_from(step, rank, output.len()),
        );
    }
    for writer in step.board.peers() {
        if step.schedule.writers.contains(writer) {
            let target = destination(step, writer);
            step.deliver(target, piece_from(step, writer, target.len()));
        }
    }
}
