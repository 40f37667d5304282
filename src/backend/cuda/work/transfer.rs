//! A send, a receive or a local copy, as the kernel takes it.

use super::buffers::BufferMap;
use super::group::GpuGroup;
use crate::backend::cuda::commands::{MAX_GROUP_RANKS, TRANSFER_BUFFER_BYTES, TRANSFER_SLOTS, TRANSFER_WORDS};
use crate::sys::View;

/// The sends to one member of the group, or the receives from it. The kernel carries those in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Direction {
    pub member: usize,
    pub is_send: bool,
}

impl Direction {
    /// Lists the directions to and from the other members.
    pub fn all_of(group: GpuGroup) -> impl Iterator<Item = Self> {
        group.peers().flat_map(|member| [false, true].map(|is_send| Self { member, is_send }))
    }

    pub fn index(self) -> usize {
        if self.is_send { MAX_GROUP_RANKS + self.member } else { self.member }
    }
}

/// The addresses are the GPU's. Only a local copy has both.
#[derive(Clone, Copy)]
pub struct KernelTransfer {
    pub direction: Direction,
    pub to: u64,
    pub from: u64,
    pub len: usize,
}

impl KernelTransfer {
    pub fn new(direction: Direction, buffer: View, buffers: &BufferMap) -> Self {
        let address = buffers.gpu_address(buffer);
        let (to, from) = if direction.is_send { (0, address) } else { (address, 0) };
        Self { direction, to, from, len: buffer.len() }
    }

    pub fn words(self) -> [u64; TRANSFER_WORDS] {
        [self.to, self.from, (self.len << 8 | self.direction.index()) as u64]
    }

    /// Returns about how many tiles the kernel cuts the message into.
    pub fn tiles(self, group: GpuGroup) -> usize {
        self.len.div_ceil(TRANSFER_BUFFER_BYTES / TRANSFER_SLOTS / group.size)
    }
}
