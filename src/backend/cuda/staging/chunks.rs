//! Runs one collective as a series of smaller ones on slots in host memory.
//!
//! Each buffer of a collective is one block, or one block for each rank. Chunk k holds the kth *piece* of every block
//! of both buffers, so a call in place overwrites only what has been loaded. Chunks alternate between two pairs of
//! slots, which lets the kernel's copies overlap with the ranks' work. Every byte crosses the bus once on its way out,
//! and once on its way in.

use super::copier::Copier;
use super::slots::{ALIGNMENT, MAX_CHUNK_BYTES, Side, aligned_like, chunk_slot, scalar_slot};
use crate::backend::collective::{Collective, Origin, Scalar};
use crate::backend::cuda::commands::{StagingArea, SyncPoint};
use crate::reduce::COMPRESSION_BLOCK_BYTES;
use crate::schedule::{Layout, Span};
use crate::sys::{View, ViewMut};
use crate::types::{CollectiveKind, Descriptor, Operator};

/// A chunk is a quarter of the call, but long enough to hide the cost of its commands, and short enough to stay in
/// cache.
const CHUNKS_PER_CALL: usize = 4;
const MIN_CHUNK_BYTES: usize = 256 << 10;

/// What one pair of slots holds.
#[derive(Default)]
struct SlotPair {
    /// Where the chunk's pieces lie in the slots. They follow each other without gaps.
    layout: Layout,
    /// Once the kernel reaches this point, the chunk's input is loaded and the pair's previous output is unloaded.
    loaded: SyncPoint,
}

#[derive(Default)]
pub struct Chunks {
    piece_bytes: usize,
    count: usize,
    current: usize,
    pairs: [SlotPair; 2],
}

impl Chunks {
    /// Cuts a call into chunks, and starts to load the first two. `largest_block` is the largest of any rank, so all
    /// ranks cut alike.
    pub fn begin(&mut self, call: &Collective, ranks: usize, largest_block: usize, copier: &mut Copier) {
        let blocks = match call.descriptor.kind {
            CollectiveKind::AllReduce | CollectiveKind::Reduce | CollectiveKind::Broadcast => 1,
            _ => ranks,
        };
        let call_bytes = largest_block.saturating_mul(blocks);
        let chunk_bytes = (call_bytes / CHUNKS_PER_CALL).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        let is_compressed = call.descriptor.operator.is_some_and(Operator::is_compressed);
        let alignment = if is_compressed { COMPRESSION_BLOCK_BYTES } else { ALIGNMENT };
        self.piece_bytes = chunk_bytes / blocks / alignment * alignment;
        self.count = largest_block.div_ceil(self.piece_bytes).max(1);
        self.current = 0;

        if let Some(Scalar::At(scalar)) = call.scalar {
            let area = copier.area.clone();
            copier.copy(scalar_slot(&area), scalar);
        }
        for chunk in 0..self.count.min(2) {
            self.load(call, chunk, copier);
        }
    }

    pub fn is_current_loaded(&self, copier: &Copier) -> bool {
        copier.rings.has_reached(self.pairs[self.current % 2].loaded)
    }

    /// Returns the collective that carries out the current chunk.
    pub fn current<'a>(&'a self, call: &'a Collective, area: &'a StagingArea) -> Collective<'a> {
        let whole = &call.descriptor;
        let bytes = whole.bytes().saturating_sub(self.current * self.piece_bytes).min(self.piece_bytes);
        let scalar = match call.scalar {
            Some(Scalar::At(scalar)) => Some(Scalar::At(*scalar_slot(area).slice(0, scalar.len()))),
            other => other,
        };
        Collective {
            descriptor: Descriptor { count: bytes / whole.element.bytes(), ..*whole },
            send: *self.used_slot(area, self.current, Side::Send, call.send),
            recv: self.used_slot(area, self.current, Side::Recv, *call.recv),
            kernel: call.kernel,
            scalar,
            layout: call.layout.and(Some(&self.pairs[self.current % 2].layout)),
            origin: Origin::Step,
        }
    }

    /// Starts to unload the current chunk, and to load the next chunk that uses its slots. Returns whether any chunk is
    /// left.
    pub fn finish_current(&mut self, call: &Collective, copier: &mut Copier) -> bool {
        let is_root_in_place = call.descriptor.kind == CollectiveKind::Broadcast && call.send.overlaps(*call.recv);
        if !is_root_in_place {
            self.unload(call, self.current, copier);
        }
        if self.current + 2 < self.count {
            self.load(call, self.current + 2, copier);
        }
        self.current += 1;
        self.current < self.count
    }

    fn load(&mut self, call: &Collective, chunk: usize, copier: &mut Copier) {
        let send_pieces = self.pieces(call, chunk, Side::Send);
        let recv_pieces = self.pieces(call, chunk, Side::Recv);
        let layout = &mut self.pairs[chunk % 2].layout;
        pack(send_pieces, &mut layout.send);
        pack(recv_pieces, &mut layout.recv);

        let area = copier.area.clone();
        let slot = self.used_slot(&area, chunk, Side::Send, call.send);
        for_each_run(self.pieces(call, chunk, Side::Send), |run, slot_offset| {
            copier.copy(slot.slice(slot_offset, run.len), call.send.slice(run.offset, run.len));
        });
        self.pairs[chunk % 2].loaded = copier.rings.sync_point();
    }

    fn unload(&self, call: &Collective, chunk: usize, copier: &mut Copier) {
        let area = copier.area.clone();
        let slot = self.used_slot(&area, chunk, Side::Recv, *call.recv);
        for_each_run(self.pieces(call, chunk, Side::Recv), |run, slot_offset| {
            copier.copy(call.recv.slice(run.offset, run.len), *slot.slice(slot_offset, run.len));
        });
    }

    /// Returns where a chunk's pieces lie in one of the call's buffers.
    fn pieces<'a>(&self, call: &'a Collective, chunk: usize, side: Side) -> impl Iterator<Item = Span> + use<'a> {
        let piece_bytes = self.piece_bytes;
        let start = chunk * piece_bytes;
        blocks(call, side).map(move |block| Span {
            offset: block.offset + start.min(block.len),
            len: block.len.saturating_sub(start).min(piece_bytes),
        })
    }

    /// Returns the part of a slot that holds a chunk's pieces of `buffer`.
    fn used_slot<'a>(&self, area: &'a StagingArea, chunk: usize, side: Side, buffer: View) -> ViewMut<'a> {
        let pieces = spans_of(&self.pairs[chunk % 2].layout, side);
        let len = pieces.last().map_or(0, |last| last.offset + last.len);
        aligned_like(buffer, chunk_slot(area, chunk, side), len)
    }
}

fn spans_of(layout: &Layout, side: Side) -> &[Span] {
    match side {
        Side::Send => &layout.send,
        Side::Recv => &layout.recv,
    }
}

/// Returns where the blocks lie in one of the call's buffers.
fn blocks<'a>(call: &'a Collective, side: Side) -> impl Iterator<Item = Span> + use<'a> {
    let block_bytes = call.descriptor.bytes();
    let variable_blocks = call.layout.map(|layout| spans_of(layout, side));
    let buffer_bytes = match side {
        Side::Send => call.send.len(),
        Side::Recv => call.recv.len(),
    };
    let count = match variable_blocks {
        Some(spans) => spans.len(),
        None => buffer_bytes.checked_div(block_bytes).unwrap_or(0),
    };
    (0..count).map(move |index| match variable_blocks {
        Some(spans) => spans[index],
        None => Span { offset: index * block_bytes, len: block_bytes },
    })
}

/// Sets `packed` to where the pieces lie when they follow each other without gaps.
fn pack(pieces: impl Iterator<Item = Span>, packed: &mut Vec<Span>) {
    packed.clear();
    let mut offset = 0;
    for piece in pieces {
        packed.push(Span { offset, len: piece.len });
        offset += piece.len;
    }
}

/// Joins pieces that follow each other in the buffer into runs, and calls `action` with each run and its offset in the
/// slot.
fn for_each_run(pieces: impl Iterator<Item = Span>, mut action: impl FnMut(Span, usize)) {
    let mut pieces = pieces.filter(|piece| piece.len > 0).peekable();
    let mut slot_offset = 0;
    while let Some(mut run) = pieces.next() {
        while let Some(next) = pieces.next_if(|next| next.offset == run.offset + run.len) {
            run.len += next.len;
        }
        action(run, slot_offset);
        slot_offset += run.len;
    }
}
