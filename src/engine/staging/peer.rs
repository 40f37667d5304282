//! Collectives that the kernels carry out among themselves, by writing into each other's scratch memory.
//!
//! One shot sends every rank the whole input, (n - 1) x bytes, and meets once for each tile. Two shots send
//! 2 (n - 1) / n x bytes, and meet twice. `exchange` in `cuda/kernel.cu` is the other end.

use super::Copier;
use crate::engine::Collective;
use crate::transport::gpu::Command;
use crate::types::{Descriptor, ElementType, Kind, Operator};

pub const MOST_RANKS: usize = 8;
/// What the ranks together write for one lane of one rank in a round.
pub const REGION_BYTES: usize = 256 << 10;
const TWO_SHOT_BYTES: usize = 256 << 10;
/// A smaller piece is not worth a lane.
const LEAST_PIECE: usize = 2 << 10;

/// The kernel's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Algorithm {
    OneShot = 2,
    TwoShot,
    ReduceScatter,
    AllGather,
}

fn format(element: ElementType) -> Option<usize> {
    [ElementType::F32, ElementType::F16, ElementType::Bf16].iter().position(|&known| known == element)
}

pub fn can_carry(call: &Descriptor) -> bool {
    let can_fold = format(call.element).is_some() && matches!(call.operator, Some(Operator::Sum | Operator::Average));
    let is_known =
        call.kind == Kind::AllGather || (can_fold && matches!(call.kind, Kind::AllReduce | Kind::ReduceScatter));
    is_known && !call.is_empty()
}

/// All ranks must give the same number of lanes.
pub fn queue(call: &Collective, ranks: usize, lanes: usize, copier: &mut Copier) {
    let (descriptor, bytes) = (&call.descriptor, call.descriptor.bytes());
    let algorithm = match descriptor.kind {
        Kind::AllGather => Algorithm::AllGather,
        Kind::ReduceScatter => Algorithm::ReduceScatter,
        _ if ranks > 2 && bytes >= TWO_SHOT_BYTES => Algorithm::TwoShot,
        _ => Algorithm::OneShot,
    };
    let share = if algorithm == Algorithm::TwoShot { bytes.div_ceil(ranks) } else { bytes };
    let piece = share.div_ceil(lanes).next_multiple_of(128).clamp(LEAST_PIECE, REGION_BYTES / ranks / 128 * 128);
    let (lanes, averages) = (lanes.min(share.div_ceil(piece)), descriptor.operator == Some(Operator::Average));
    let format = format(descriptor.element).unwrap_or(0);
    let order = (algorithm as usize | format << 3 | usize::from(averages) << 5 | lanes << 8 | piece << 16) as u64;
    let [to, from] = [*call.recv, call.send].map(|buffer| copier.area.translate(buffer.address()));
    (0..lanes).for_each(|lane| copier.rings.queue(lane, Command { order, to, from, len: bytes as u64 }));
}
