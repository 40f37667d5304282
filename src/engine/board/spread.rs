//! Each writer publishes its block once, and every reader copies it out or folds it with the others.
//!
//! This is broadcast, gather, all-gather and barrier, and the one-shot reduce and all-reduce. A writer copies its
//! block once however many read it, and a small call takes a single exchange of cache lines.

use super::step::Step;
use crate::reduce::Folder;
use crate::sys::{View, ViewMut};
use crate::transport::shm::Role;
use crate::types::Kind;

#[inline(always)]
fn offset(step: &Step) -> usize {
    step.index as usize * step.schedule.piece
}

#[inline(always)]
fn own_piece<'a>(step: &Step<'a>) -> View<'a> {
    step.call.send.clip(offset(step), step.schedule.piece)
}

/// Where this step's piece of `writer`'s block belongs.
#[inline(always)]
fn destination<'a>(step: &Step<'a>, writer: usize) -> ViewMut<'a> {
    let call = step.call;
    let block = if call.descriptor.kind == Kind::Broadcast { call.recv } else { call.recv_block(writer) };
    block.clip(offset(step), step.schedule.piece)
}

#[inline(always)]
pub fn publish(step: &Step) {
    if !step.lent.input {
        let piece = own_piece(step);
        step.put(step.tile(step.board.rank, piece.len()), piece);
    }
}

#[inline(always)]
pub fn keep_own(step: &Step) {
    if !step.call.send.is_empty() && !step.call.recv.is_empty() {
        step.deliver(destination(step, step.board.rank), own_piece(step));
    }
}

#[inline(always)]
fn piece_from<'a>(step: &Step<'a>, writer: usize, len: usize) -> View<'a> {
    match step.borrowed(writer, Role::Input, offset(step), len) {
        _ if writer == step.board.rank => own_piece(step),
        Some(in_place) => in_place,
        None => *step.tile(writer, len),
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
