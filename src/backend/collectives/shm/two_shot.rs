//! The two-shot algorithm, for large reduce and all-reduce: each rank reduces one share of the buffer, and publishes
//! the result.
//!
//! Steps come in fours. The first two scatter the inputs of two pieces of every share, and the other two publish the
//! results of those pieces. A result is thus published a full window after its inputs, and no rank waits in between. A
//! rank reads 2 (n - 1) / n of the buffer from its peers, as in a ring, but each element is reduced in one pass, in the
//! order of the tree.

use super::step::Step;
use crate::backend::Collective;
use crate::reduce::Reducer;
use crate::schedule::Span;
use crate::schedule::shm::{ShmSchedule, WINDOW, is_two_shot_result_step, two_shot_share};
use crate::sys::{Scratch, ViewMut};
use crate::transport::shm::BufferRole;

/// The size of the buffer through which results go to a receive buffer that peers read directly. It fits in L1.
const BOUNCE_BUFFER_BYTES: usize = 16 << 10;

/// A rank that has no receive buffer needs scratch memory for its results. Any other needs it as the bounce buffer.
pub(super) fn scratch_bytes(call: &Collective, schedule: &ShmSchedule) -> usize {
    if call.recv.is_empty() { WINDOW as usize * schedule.piece_bytes } else { BOUNCE_BUFFER_BYTES }
}

/// Where this step's piece of `owner`'s share lies in the buffers. It is the same in the step of a piece's inputs and
/// in the step of its result.
fn piece_of(step: &Step, owner: usize) -> Span {
    let bytes = step.call.descriptor.bytes();
    let piece_bytes = step.schedule.piece_bytes;
    let share_bytes = two_shot_share(bytes, step.segment.ranks());
    let share_end = bytes.min((owner + 1) * share_bytes);
    let piece_number = step.index / (2 * WINDOW) * WINDOW + step.index % WINDOW;
    let offset = share_end.min(owner * share_bytes + piece_number as usize * piece_bytes);
    Span { offset, len: piece_bytes.min(share_end - offset) }
}

/// Where this rank keeps the result of its piece from when it is reduced until it is published.
fn own_result<'a>(step: &Step<'a>, scratch: &'a Scratch) -> ViewMut<'a> {
    let Span { offset, len } = piece_of(step, step.segment.rank);
    if step.call.recv.is_empty() {
        scratch.view().slice((step.index % WINDOW) as usize * step.schedule.piece_bytes, len)
    } else {
        step.call.recv.slice(offset, len)
    }
}

/// Copies the step's inputs or its result to the segment, unless peers read them directly.
pub(super) fn publish(step: &Step, scratch: &Scratch) {
    let rank = step.segment.rank;
    if is_two_shot_result_step(step.index) {
        if !step.offered.output {
            let result = own_result(step, scratch);
            step.copy_to_segment(step.data_buffer(rank, result.len()), *result);
        }
    } else if !step.offered.input {
        for reader in step.segment.peers() {
            let Span { offset, len } = piece_of(step, reader);
            step.copy_to_segment(step.section(rank, reader, len), step.call.send.slice(offset, len));
        }
    }
}

pub(super) fn consume(step: &Step, reducer: &mut Reducer, scratch: &Scratch) {
    if !is_two_shot_result_step(step.index) {
        reduce_own_piece(step, reducer, scratch);
    } else if !step.call.recv.is_empty() {
        gather_results(step);
    }
}

fn reduce_own_piece(step: &Step, reducer: &mut Reducer, scratch: &Scratch) {
    let rank = step.segment.rank;
    let Span { offset, len } = piece_of(step, rank);
    let kernel = step.call.kernel.expect("two shots are chosen only for reductions");
    let input_of = |writer| {
        if writer == rank {
            return step.call.send.slice(offset, len);
        }
        step.mapped_buffer(writer, BufferRole::Input, offset, len).unwrap_or_else(|| *step.section(writer, rank, len))
    };
    if !step.offered.output || step.call.recv.overlaps(step.call.send) {
        return step.reduce(reducer, kernel, own_result(step, scratch), input_of);
    }
    // Peers may still hold the receive buffer's cache lines from the call before. A copy takes them back far faster
    // than the stores of a reduction do.
    let bounce_buffer = scratch.view().slice(0, BOUNCE_BUFFER_BYTES);
    for start in (0..len).step_by(BOUNCE_BUFFER_BYTES) {
        let result = bounce_buffer.clip(0, len - start);
        reducer.reduce(kernel, result, |writer| input_of(writer).slice(start, result.len()));
        step.copy_to_output(step.call.recv.slice(offset + start, result.len()), *result);
    }
}

/// Copies each peer's result to the receive buffer.
fn gather_results(step: &Step) {
    for owner in step.segment.peers() {
        let Span { offset, len } = piece_of(step, owner);
        let mapped = step.mapped_buffer(owner, BufferRole::Output, offset, len);
        let result = mapped.unwrap_or_else(|| *step.data_buffer(owner, len));
        step.copy_to_output(step.call.recv.slice(offset, len), result);
    }
}
