//! What the algorithms share: where the bytes of one step are, and how to copy and reduce them.

use super::call_state::{OfferedBuffers, ShmCallState};
use super::copy_tuning::CopyStrategy;
use super::reply_buffer::ReplyBuffer;
use crate::backend::Collective;
use crate::reduce::{Kernel, Reducer};
use crate::schedule::peer_index;
use crate::schedule::shm::{RankSet, ShmSchedule};
use crate::sys::{View, ViewMut};
use crate::transport::shm::{BufferRole, PeerMappings, Segment, SegmentView};

/// One step of one call, as one rank sees it.
pub(super) struct Step<'a> {
    pub segment: SegmentView<'a>,
    pub call: &'a Collective<'a>,
    pub schedule: &'a ShmSchedule,
    pub offered: OfferedBuffers,
    /// Counts the steps of this call, from 0.
    pub index: u64,
    /// Counts the steps of all calls, and so selects the step header and the data buffer.
    pub number: u64,
    pub strategy: CopyStrategy,
    pub uses_reply_buffer: bool,
    /// The fast path has none, which lets the compiler drop all code for large buffers from it.
    pub peer_mappings: Option<&'a PeerMappings>,
}

impl<'a> Step<'a> {
    /// Step `index` of a call that starts at `first_step`, outside the fast path. Its strategy is the plain one.
    #[inline(always)]
    pub fn new(
        segment: &'a Segment,
        peer_mappings: &'a PeerMappings,
        reply_buffer: &ReplyBuffer,
        call: &'a Collective<'a>,
        state: &'a ShmCallState,
        first_step: u64,
        index: u64,
    ) -> Self {
        Self {
            segment: segment.view(),
            call,
            schedule: &state.schedule,
            offered: state.offered,
            index,
            number: first_step + index,
            strategy: CopyStrategy::PLAIN,
            uses_reply_buffer: reply_buffer.is_used_in(first_step + index),
            peer_mappings: Some(peer_mappings),
        }
    }

    /// The payload of `writer`'s step header.
    #[inline(always)]
    pub fn header_payload(&self, writer: usize) -> ViewMut<'a> {
        self.segment.rank_slot(writer).step_header(self.number).payload()
    }

    /// Where `writer` puts `len` bytes for all readers.
    #[inline(always)]
    pub fn data_buffer(&self, writer: usize, len: usize) -> ViewMut<'a> {
        if self.schedule.is_inline {
            return self.header_payload(writer).slice(0, len);
        }
        let offset = match self.schedule.writers {
            RankSet::Only(_) if self.uses_reply_buffer => self.segment.geometry.reply_buffer_offset(),
            // Every root writes to rank 0's buffer, so one that has just been a reader finds it in its own cache.
            RankSet::Only(_) => self.segment.geometry.owned_buffer_offset(self.number, 0),
            _ => self.segment.geometry.buffer_offset(self.number, writer),
        };
        self.segment.data_buffers(offset, len)
    }

    /// Where `writer` puts `len` bytes for `reader` alone.
    #[inline(always)]
    pub fn section(&self, writer: usize, reader: usize, len: usize) -> ViewMut<'a> {
        if self.schedule.is_inline {
            return self.header_payload(writer).slice(peer_index(writer, reader) * self.schedule.piece_bytes, len);
        }
        self.segment.data_buffers(self.segment.geometry.section_offset(self.number, writer, reader), len)
    }

    /// `len` bytes at `offset` of a buffer of `owner`, if this rank reads that buffer directly.
    #[inline(always)]
    pub fn mapped_buffer(&self, owner: usize, role: BufferRole, offset: usize, len: usize) -> Option<View<'a>> {
        Some(self.peer_mappings?.buffer(owner, role)?.clip(offset, len))
    }

    /// Copies a piece to the segment.
    #[inline(always)]
    pub fn copy_to_segment(&self, target: ViewMut, piece: View) {
        target.copy_with_method(self.strategy.to_segment, piece);
    }

    /// Copies a piece to its place in the receive buffer.
    #[inline(always)]
    pub fn copy_to_output(&self, target: ViewMut, piece: View) {
        target.copy_with_method(self.strategy.to_output, piece);
    }

    /// Reduces every rank's input into `output`.
    #[inline(always)]
    pub fn reduce(&self, reducer: &mut Reducer, kernel: Kernel, output: ViewMut, input_of: impl Fn(usize) -> View<'a>) {
        // Two ranks swap their data buffers, so each writes in the next rotation the lines that it reads here.
        let swaps_buffers =
            self.segment.ranks() == 2 && !self.schedule.is_inline && self.schedule.writers == RankSet::All;
        let peer = self.segment.rank ^ 1;
        let prefetches_for_write = swaps_buffers
            && self.strategy.prefetches_for_write
            && self.mapped_buffer(peer, BufferRole::Input, 0, 0).is_none();
        reducer.reduce_some(kernel, self.segment.ranks(), prefetches_for_write.then_some(peer), output, input_of);
    }

    /// Consumes the writers' pieces, where `piece_from(writer, len)` finds each. A reduction combines them into the
    /// receive buffer at `offset`. Any other call copies each peer's piece to `destination(writer)`.
    #[inline(always)]
    pub fn reduce_or_copy(
        &self,
        reducer: &mut Reducer,
        offset: usize,
        destination: impl Fn(usize) -> ViewMut<'a>,
        piece_from: impl Fn(usize, usize) -> View<'a>,
    ) {
        if let Some(kernel) = self.call.kernel {
            let output = self.call.recv.clip(offset, self.schedule.piece_bytes);
            return self.reduce(
                reducer,
                kernel,
                output,
                #[inline(always)]
                |rank| piece_from(rank, output.len()),
            );
        }
        for writer in self.segment.peers() {
            if self.schedule.writers.contains(writer) {
                let target = destination(writer);
                self.copy_to_output(target, piece_from(writer, target.len()));
            }
        }
    }
}
