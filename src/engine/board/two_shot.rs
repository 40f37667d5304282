//! Large reduce and all-reduce: each rank folds one share of the buffer, and publishes the result.
//!
//! Steps come in fours: deal two pieces of every share, then spread their two results. A result is thus published a
//! full window after its inputs, and nobody waits in between. A rank reads 2 (n - 1) / n of the buffer from its peers,
//! as in a ring, but each element is folded in one pass, by the tree.

use super::step::Step;
use crate::engine::Collective;
use crate::plan::board::{Schedule, WINDOW, two_shot_share};
use crate::reduce::Folder;
use crate::sys::{Scratch, ViewMut};
use crate::transport::shm::Role;

/// Small enough to stay in L1.
const DETOUR_BYTES: usize = 16 << 10;

/// For the detour, or for the results of a rank that has no receive buffer.
pub fn scratch_bytes(call: &Collective, schedule: &Schedule) -> usize {
    if call.recv.is_empty() { WINDOW as usize * schedule.piece } else { DETOUR_BYTES }
}

fn deals(step: &Step) -> bool {
    step.index % (2 * WINDOW) < WINDOW
}

/// The offset and length of this step's piece of `owner`'s share.
fn piece_of(step: &Step, owner: usize) -> (usize, usize) {
    let bytes = step.call.descriptor.bytes();
    let share = two_shot_share(bytes, step.board.ranks());
    let number = step.index / (2 * WINDOW) * WINDOW + step.index % WINDOW;
    let end = bytes.min((owner + 1) * share);
    let start = end.min(owner * share + number as usize * step.schedule.piece);
    (start, step.schedule.piece.min(end - start))
}

/// Where this rank keeps its result between folding and publishing it.
fn own_result<'a>(step: &Step<'a>, scratch: &'a Scratch) -> ViewMut<'a> {
    let (start, len) = piece_of(step, step.board.rank);
    if !step.call.recv.is_empty() {
        return step.call.recv.slice(start, len);
    }
    let piece = step.schedule.piece;
    scratch.view().slice((step.index % WINDOW) as usize * piece, len)
}

pub fn publish(step: &Step, scratch: &Scratch) {
    let me = step.board.rank;
    if deals(step) && !step.lent.input {
        for reader in step.board.peers() {
            let (start, len) = piece_of(step, reader);
            step.cell(me, reader, len).copy_from(step.call.send.slice(start, len));
        }
    } else if !deals(step) && !step.lent.output {
        let result = own_result(step, scratch);
        step.tile(me, result.len()).copy_from(*result);
    }
}

pub fn consume(step: &Step, folder: &mut Folder, scratch: &Scratch) {
    let me = step.board.rank;
    if deals(step) {
        let (start, len) = piece_of(step, me);
        let kernel = step.call.kernel.expect("two shots are chosen only for reductions");
        let input = |rank| match rank == me {
            true => step.call.send.slice(start, len),
            false => step.borrowed(rank, Role::Input, start, len).unwrap_or_else(|| *step.cell(rank, me, len)),
        };
        if !step.lent.output || step.call.recv.overlaps(step.call.send) {
            return step.fold(folder, kernel, own_result(step, scratch), input);
        }
        // Peers may still hold this buffer's lines from the call before. A copy claims them far faster than a fold's
        // stores do.
        let detour = scratch.view().slice(0, DETOUR_BYTES);
        for at in (0..len).step_by(DETOUR_BYTES) {
            let part = detour.clip(0, len - at);
            folder.fold(kernel, part, |rank| input(rank).slice(at, part.len()));
            step.call.recv.slice(start + at, part.len()).copy_from(*part);
        }
    } else if !step.call.recv.is_empty() {
        for owner in step.board.peers() {
            let (start, len) = piece_of(step, owner);
            let result = step.borrowed(owner, Role::Output, start, len).unwrap_or_else(|| *step.tile(owner, len));
            step.deliver(step.call.recv.slice(start, len), result);
        }
    }
}
