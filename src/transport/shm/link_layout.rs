//! The memory of a link in the shared segment. Each direction has a control block followed by a ring of bytes.

use crate::sys::PAGE;
use crossbeam_utils::CachePadded;
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// At most this many chunks can be unread in one direction.
pub(super) const CHUNK_HEADERS: u64 = 64;
/// A chunk up to this size travels in its header, and takes no room in the ring.
pub(super) const INLINE_CHUNK_BYTES: usize = 96;
/// Chunks start at multiples of this in the ring.
pub(super) const CHUNK_ALIGNMENT: usize = 128;
// A chunk that is cut off at the end of the ring must be too long to travel inline, or the ring would never wrap.
const _: () = assert!(INLINE_CHUNK_BYTES < CHUNK_ALIGNMENT);

/// Announces one chunk of a packet, and repeats the packet's envelope.
#[repr(C, align(128))]
pub(super) struct ChunkHeader {
    /// The number of the chunk plus one. It is stored last, and publishes the chunk.
    pub sequence: AtomicU64,
    pub tag: AtomicU64,
    pub envelope_bytes: AtomicU64,
    pub packet_kind: AtomicU32,
    pub chunk_bytes: AtomicU32,
    pub inline_data: UnsafeCell<[u8; INLINE_CHUNK_BYTES]>,
}

/// What the reader has finished with, and the writer may therefore use again. Both counts only grow.
#[repr(C)]
pub(super) struct Consumed {
    pub chunks: AtomicU64,
    pub ring_bytes: AtomicU64,
}

#[repr(C)]
pub(super) struct ControlBlock {
    pub headers: [ChunkHeader; CHUNK_HEADERS as usize],
    pub consumed: CachePadded<Consumed>,
}

/// The size of one ring, a power of two. It holds all the eager messages that may be unreceived, and is larger where
/// few links share the memory.
pub(super) fn ring_bytes(ranks: usize) -> usize {
    if ranks <= 8 { 256 << 10 } else { 128 << 10 }
}

/// The size of one direction.
pub(super) fn queue_bytes(ranks: usize) -> usize {
    size_of::<ControlBlock>() + ring_bytes(ranks)
}

/// The size of one link, with both its directions.
pub(super) fn link_bytes(ranks: usize) -> usize {
    (2 * queue_bytes(ranks)).next_multiple_of(PAGE)
}
