//! Where the slots lie in a staging area.
//!
//! Four slots for chunks come first: an input and an output for the even chunks, and the same for the odd ones. A rank
//! with a GPU has the slots for packets after those.

use crate::backend::cuda::commands::{DEVICE_SLOT_BYTES, StagingArea};
use crate::backend::p2p::DATA_PACKET_BYTES;
use crate::sys::{View, ViewMut};

/// The kernel's widest load. It also holds a whole number of elements of any type.
pub const ALIGNMENT: usize = 16;
pub const MAX_CHUNK_BYTES: usize = 1 << 20;
pub const PACKET_SLOTS: usize = 16;

const CHUNK_STRIDE: usize = MAX_CHUNK_BYTES + (16 << 10);
const PACKET_STRIDE: usize = DATA_PACKET_BYTES + (4 << 10);

/// The room for slots on a rank without a GPU.
pub const HOST_SLOT_BYTES: usize = 4 * CHUNK_STRIDE;
const _: () = assert!(HOST_SLOT_BYTES + PACKET_SLOTS * PACKET_STRIDE <= DEVICE_SLOT_BYTES);

/// One of the two buffers of a collective.
#[derive(Clone, Copy)]
pub enum Side {
    Send = 0,
    Recv = 1,
}

/// Returns the whole slot for one side of a chunk.
pub fn chunk_slot(area: &StagingArea, chunk: usize, side: Side) -> ViewMut<'_> {
    let index = chunk % 2 * 2 + side as usize;
    area.slots().slice(index * CHUNK_STRIDE, MAX_CHUNK_BYTES + ALIGNMENT)
}

/// Returns the room for the factor of a pre-multiplied sum, which is in the padding after the first slot.
pub fn scalar_slot(area: &StagingArea) -> ViewMut<'_> {
    area.slots().slice(CHUNK_STRIDE - ALIGNMENT, ALIGNMENT)
}

/// Returns the part of a packet slot that holds `packet`.
pub fn packet_slot<'a>(area: &'a StagingArea, index: usize, packet: View) -> ViewMut<'a> {
    let slot = area.slots().slice(HOST_SLOT_BYTES + index * PACKET_STRIDE, PACKET_STRIDE);
    aligned_like(packet, slot, packet.len())
}

/// Returns `len` bytes of a slot that are aligned as `buffer` is, so that the kernel can copy in wide units.
pub fn aligned_like<'a>(buffer: View, slot: ViewMut<'a>, len: usize) -> ViewMut<'a> {
    slot.slice(buffer.address() % ALIGNMENT, len)
}
