//! One collective as a series of smaller ones. Chunk k holds the kth piece of every block of the two buffers, so a call
//! in place overwrites only what it has loaded. Chunks alternate between two pairs of slots.

use super::Copier;
use crate::engine::{Collective, Scalar};
use crate::plan::{Layout, Span};
use crate::sys::{View, ViewMut};
use crate::transport::gpu::{Mark, StagingArea};
use crate::types::{Descriptor, Kind};

/// A chunk is a quarter of the call, within these bounds: long enough to hide its commands, and still in cache.
const CHUNK_BYTES: [usize; 2] = [256 << 10, 1 << 20];
/// Pieces are multiples of the kernel's widest load, which also holds whole elements.
const GRAIN: usize = 16;
const SLOT_STRIDE: usize = CHUNK_BYTES[1] + (16 << 10);
pub const BYTES: usize = 4 * SLOT_STRIDE;

const SEND: usize = 0;
const RECV: usize = 1;

fn slot(area: &StagingArea, chunk: usize, side: usize) -> ViewMut<'_> {
    area.slots().slice((chunk % 2 * 2 + side) * SLOT_STRIDE, CHUNK_BYTES[1] + GRAIN)
}

/// For use between calls.
pub fn first_slots(area: &StagingArea) -> [ViewMut<'_>; 2] {
    [SEND, RECV].map(|side| slot(area, 0, side))
}

pub fn scalar_slot(area: &StagingArea) -> ViewMut<'_> {
    area.slots().slice(SLOT_STRIDE - GRAIN, GRAIN)
}

/// The chunk that has a pair of slots.
#[derive(Default)]
struct Chunk {
    /// Of the pieces in the slots, where they follow each other.
    layout: Layout,
    /// When this is done, its input is in, and the output of the chunk before it in these slots is out.
    ready: Mark,
}

#[derive(Default)]
pub struct Chunks {
    piece: usize,
    count: usize,
    current: usize,
    pairs: [Chunk; 2],
}

/// The blocks of one of the call's buffers.
fn blocks<'a>(call: &'a Collective, side: usize) -> impl Iterator<Item = Span> + use<'a> {
    let (bytes, len) = (call.descriptor.bytes(), [call.send.len(), call.recv.len()][side]);
    let varied = call.layout.map(|layout| [&layout.send, &layout.recv][side]);
    let count = varied.map_or(len.checked_div(bytes).unwrap_or(0), Vec::len);
    (0..count).map(move |rank| varied.map_or(Span { offset: rank * bytes, len: bytes }, |spans| spans[rank]))
}

/// The part of a slot that a chunk uses. It is aligned as the buffer is, so that the kernel can copy in wide units.
fn filled<'a>(slot: ViewMut<'a>, buffer: View, pieces: &[Span]) -> ViewMut<'a> {
    slot.slice(buffer.address() % GRAIN, pieces.last().map_or(0, |last| last.offset + last.len))
}

impl Chunks {
    /// The result is the same on every rank, since it rests only on what they have agreed on.
    pub fn begin(&mut self, call: &Collective, ranks: usize, largest_block: usize, copier: &mut Copier) {
        let is_single = matches!(call.descriptor.kind, Kind::AllReduce | Kind::Reduce | Kind::Broadcast);
        let blocks = if is_single { 1 } else { ranks };
        let bytes = (largest_block.saturating_mul(blocks) / 4).clamp(CHUNK_BYTES[0], CHUNK_BYTES[1]);
        (self.piece, self.current) = (bytes / blocks / GRAIN * GRAIN, 0);
        self.count = largest_block.div_ceil(self.piece).max(1);
        (0..self.count.min(2)).for_each(|chunk| self.load(call, chunk, copier));
    }

    /// Where a chunk's pieces lie in one of the call's buffers.
    fn pieces<'a>(&self, call: &'a Collective, chunk: usize, side: usize) -> impl Iterator<Item = Span> + use<'a> {
        let (start, piece) = (chunk * self.piece, self.piece);
        blocks(call, side).map(move |Span { offset, len }| Span {
            offset: offset + start.min(len),
            len: len.saturating_sub(start).min(piece),
        })
    }

    fn load(&mut self, call: &Collective, chunk: usize, copier: &mut Copier) {
        for side in [SEND, RECV] {
            let mut end = 0;
            let packed = self.pieces(call, chunk, side).map(|Span { len, .. }| {
                end += len;
                Span { offset: end - len, len }
            });
            let layout = &mut self.pairs[chunk % 2].layout;
            let spans = if side == SEND { &mut layout.send } else { &mut layout.recv };
            spans.clear();
            spans.extend(packed);
        }
        let area = copier.area.clone();
        let slot = filled(slot(&area, chunk, SEND), call.send, &self.pairs[chunk % 2].layout.send);
        for_each_run(self.pieces(call, chunk, SEND), |run, at| {
            copier.copy(slot.slice(at, run.len), call.send.slice(run.offset, run.len));
        });
        self.pairs[chunk % 2].ready = copier.rings.mark();
    }

    pub fn is_ready(&self, copier: &Copier) -> bool {
        copier.rings.has_done(self.pairs[self.current % 2].ready)
    }

    pub fn current<'a>(&'a self, call: &'a Collective, area: &'a StagingArea) -> Collective<'a> {
        let (layout, whole) = (&self.pairs[self.current % 2].layout, &call.descriptor);
        let bytes = whole.bytes().saturating_sub(self.current * self.piece).min(self.piece);
        Collective {
            descriptor: Descriptor { count: bytes / whole.element.bytes(), ..*whole },
            send: *filled(slot(area, self.current, SEND), call.send, &layout.send),
            recv: filled(slot(area, self.current, RECV), *call.recv, &layout.recv),
            kernel: call.kernel,
            scalar: call.scalar.map(|scalar| match scalar {
                Scalar::At(at) => Scalar::At(*scalar_slot(area).slice(0, at.len())),
                Scalar::Bits(bits) => Scalar::Bits(bits),
            }),
            layout: call.layout.map(|_| layout),
            whole: Some(whole),
        }
    }

    /// Unloads the current chunk, and loads the next but one. Returns whether there is a next.
    pub fn turn_over(&mut self, call: &Collective, copier: &mut Copier) -> bool {
        let (area, chunk) = (copier.area.clone(), self.current);
        let slot = filled(slot(&area, chunk, RECV), *call.recv, &self.pairs[chunk % 2].layout.recv);
        let is_there = call.descriptor.kind == Kind::Broadcast && call.send.overlaps(*call.recv);
        for_each_run(self.pieces(call, chunk, RECV).filter(|_| !is_there), |run, at| {
            copier.copy(call.recv.slice(run.offset, run.len), *slot.slice(at, run.len));
        });
        if chunk + 2 < self.count {
            self.load(call, chunk + 2, copier);
        }
        self.current += 1;
        self.current < self.count
    }
}

/// Joins pieces that follow each other in the buffer, and gives each run with its offset in the slot.
fn for_each_run(pieces: impl Iterator<Item = Span>, mut action: impl FnMut(Span, usize)) {
    let (mut run, mut at) = (Span::default(), 0);
    for piece in pieces.filter(|piece| piece.len > 0) {
        if run.len > 0 && run.offset + run.len != piece.offset {
            action(run, at);
            at += std::mem::take(&mut run).len;
        }
        run = Span { offset: piece.offset - run.len, len: run.len + piece.len };
    }
    if run.len > 0 {
        action(run, at);
    }
}
