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
        step.put(step.cell(step.board.rank, reader, piece.len()), piece);
    }
}

#[inline(always)]
pub fn keep_own(step: &Step) {
    let me = step.board.rank;
    if step.schedule.writers.contains(me) {
        step.deliver(destination(step, me), piece_for(step, me));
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
    step.consume(
        folder,
        offset(step),
        #[inline(always)]
        |writer| destination(step, writer),
        #[inline(always)]
        |writer, len| piece_from(step, writer, len),
    );
}
