//! The number, sizes and offsets of the data buffers in a shared segment.

use crate::reduce::COMPRESSION_BLOCK_BYTES;
use crate::schedule::layout::peer_index;
use crate::sys::cache::LINE_BYTES;

/// A rank has this many step headers, and uses them in rotation.
pub const HEADERS_PER_RANK: u64 = 16;
/// A rank has this many data buffers, and uses them in rotation.
pub const BUFFERS_PER_RANK: u64 = 4;
/// A rank's writing runs at most this many steps ahead of its reading. It is half the number of data buffers, so that a
/// peer's sequence flag also proves that the peer has read the buffer that is written next.
pub const WINDOW: u64 = BUFFERS_PER_RANK / 2;
/// Data up to this size travels in the step header itself.
pub const INLINE_BYTES: usize = 104;

/// A rank writes about this much in a step: enough to hide the cost of a flag, and little enough to stay in L2.
pub const DATA_BUFFER_BYTES: usize = 256 << 10;
/// No piece that goes through a data buffer is longer.
pub const MAX_PIECE_BYTES: usize = 64 << 10;
/// Buffers are cut at multiples of this, which keeps cache lines and the blocks of a compressed sum whole.
pub const PIECE_ALIGNMENT: usize = COMPRESSION_BLOCK_BYTES;
/// Shorter sections lie side by side, without padding.
const MIN_PADDED_SECTION_BYTES: usize = 4096;
const PADDING_LINES: usize = 4;

/// The sizes of the data buffers and their sections, which depend only on the number of ranks.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub ranks: usize,
    section_bytes: usize,
    /// The distance from the start of one section to the start of the next.
    section_stride: usize,
    buffer_bytes: usize,
}

impl Geometry {
    #[inline(always)]
    pub fn new(ranks: usize) -> Self {
        let peers = ranks.max(2) - 1;
        let equal_part = DATA_BUFFER_BYTES / peers / PIECE_ALIGNMENT * PIECE_ALIGNMENT;
        let section_bytes = equal_part.clamp(PIECE_ALIGNMENT, MAX_PIECE_BYTES);
        // The stride is an odd number of lines, so that the inputs of one reduction fall into different cache sets.
        let is_padded = section_bytes >= MIN_PADDED_SECTION_BYTES;
        let padded_lines = (section_bytes / LINE_BYTES + PADDING_LINES) | 1;
        let section_stride = if is_padded { padded_lines * LINE_BYTES } else { section_bytes };
        Self { ranks, section_bytes, section_stride, buffer_bytes: peers * section_stride }
    }

    /// The most that a writer can publish for one reader in a step.
    #[inline(always)]
    pub fn section_bytes(&self) -> usize {
        self.section_bytes
    }

    /// The size of one data buffer.
    #[inline(always)]
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// The size of all the data buffers of one rank.
    #[inline(always)]
    pub fn bytes_per_rank(&self) -> usize {
        BUFFERS_PER_RANK as usize * self.buffer_bytes
    }

    /// The offset of the one further data buffer that two ranks have, behind those of the ranks.
    #[inline(always)]
    pub fn reply_buffer_offset(&self) -> usize {
        self.ranks * self.bytes_per_rank()
    }

    /// The size of that buffer, which is 0 for any other number of ranks.
    pub fn reply_buffer_bytes(&self) -> usize {
        if self.ranks == 2 { self.buffer_bytes } else { 0 }
    }

    /// The size of all data buffers together.
    pub fn total_bytes(&self) -> usize {
        self.reply_buffer_offset() + self.reply_buffer_bytes()
    }

    /// The offset of the data buffer that `owner` has for `step`.
    #[inline(always)]
    pub fn owned_buffer_offset(&self, step: u64, owner: usize) -> usize {
        (owner * BUFFERS_PER_RANK as usize + (step % BUFFERS_PER_RANK) as usize) * self.buffer_bytes
    }

    /// The offset at which `writer` puts what all ranks read in `step`.
    ///
    /// Writing lines that a peer has just read costs a round of invalidations, and writing lines that one has just read
    /// oneself costs none. So on every other rotation, ranks 2k and 2k + 1 swap their buffers.
    #[inline(always)]
    pub fn buffer_offset(&self, step: u64, writer: usize) -> usize {
        let owner = writer ^ usize::from(is_swapped(step));
        self.owned_buffer_offset(step, if owner < self.ranks { owner } else { writer })
    }

    /// The offset at which `writer` puts what only `reader` reads in `step`. On every other rotation the two swap their
    /// sections, for the reason given at [`Self::buffer_offset`].
    #[inline(always)]
    pub fn section_offset(&self, step: u64, writer: usize, reader: usize) -> usize {
        let (owner, other) = if is_swapped(step) { (reader, writer) } else { (writer, reader) };
        self.owned_buffer_offset(step, owner) + peer_index(owner, other) * self.section_stride
    }
}

/// Whether `step` belongs to an odd rotation through the data buffers.
#[inline(always)]
fn is_swapped(step: u64) -> bool {
    step / BUFFERS_PER_RANK % 2 == 1
}
