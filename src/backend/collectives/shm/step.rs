//! What the algorithms share: where the bytes of one step are, and how to copy and reduce them.

use super::call_state::{OfferedBuffers, ShmCallState};
use crate::backend::Collective;
use crate::reduce::{Kernel, Reducer};
use crate::schedule::peer_index;
use crate::schedule::shm::{RankSet, ShmAlgorithm, ShmSchedule};
use crate::sys::cache::CopyMethod;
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
    /// True if the cache lines that this rank writes are likely to be in a reader's cache.
    pub overwrites_readers_lines: bool,
    /// The fast path has none, which lets the compiler drop all code for large buffers from it.
    pub peer_mappings: Option<&'a PeerMappings>,
}

impl<'a> Step<'a> {
    /// Step `index` of a call that starts at `first_step`, outside the fast path.
    #[inline(always)]
    pub fn new(
        segment: &'a Segment,
        peer_mappings: &'a PeerMappings,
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
            overwrites_readers_lines: false,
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

    /// Copies a piece of the send buffer to the segment.
    #[inline(always)]
    pub fn copy_to_segment(&self, target: ViewMut, piece: View) {
        let should_stream = self.overwrites_readers_lines && self.segment.segment.prefers_streaming_stores;
        let mut method = CopyMethod::for_lines_read_by_peer(piece.len(), should_stream);
        if method.is_none() && self.call.kernel.is_none() {
            // The readers take these lines next, so they should stay in cache.
            let may_stream = false;
            method = self.large_buffer_copy_method(may_stream);
        }
        target.copy_with_method(method, piece);
    }

    /// Copies a piece to its place in the receive buffer.
    #[inline(always)]
    pub fn copy_to_output(&self, target: ViewMut, piece: View) {
        let may_stream = match self.schedule.algorithm {
            // Where data flows one way, a rank that only reads has bandwidth to spare.
            _ if self.schedule.writers != RankSet::All => false,
            ShmAlgorithm::OneShot => true,
            // A call in place has just read the target's lines.
            ShmAlgorithm::Scatter => !self.call.send.overlaps(*self.call.recv),
            ShmAlgorithm::TwoShot => false,
        };
        target.copy_with_method(self.large_buffer_copy_method(may_stream), piece);
    }

    /// The way of copying that suits the size of the call's buffers, or `None` for a plain copy.
    #[inline(always)]
    fn large_buffer_copy_method(&self, may_stream: bool) -> Option<CopyMethod> {
        let is_fast_path = self.peer_mappings.is_none();
        if is_fast_path {
            None
        } else {
            CopyMethod::for_buffer(self.call.recv.len().max(self.call.send.len()), may_stream)
        }
    }

    /// Reduces every rank's input into `output`.
    #[inline(always)]
    pub fn reduce(&self, reducer: &mut Reducer, kernel: Kernel, output: ViewMut, input_of: impl Fn(usize) -> View<'a>) {
        // Two ranks swap their data buffers, so each writes in the next rotation the lines that it reads here.
        let swaps_buffers =
            self.segment.ranks() == 2 && !self.schedule.is_inline && self.schedule.writers == RankSet::All;
        let peer = self.segment.rank ^ 1;
        let prefetches_for_write = swaps_buffers
            && self.segment.segment.prefers_write_prefetch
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
