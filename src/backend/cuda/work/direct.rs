//! The work of a direct launch, which the kernel gets in its arguments.

use super::buffers::BufferMap;
use super::call::KernelCall;
use super::group::GpuGroup;
use super::transfer::{Direction, KernelTransfer};
use crate::backend::cuda::commands::TRANSFER_WORDS;
use crate::backend::operation::{Call, Operation};

/// Sends and receives get only this many blocks, because a receive holds its blocks for as long as it waits, and a
/// program may post one on each of many communicators.
const MAX_TRANSFER_BLOCKS: usize = 8;

/// How many blocks take each role in a launch. A launch is proxied if it has blocks that copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchBlocks {
    pub copy: usize,
    pub collective: usize,
    /// This is a power of two, or 0.
    pub transfer: usize,
}

impl LaunchBlocks {
    pub fn total(self) -> usize {
        self.copy + self.collective + self.transfer
    }

    /// Takes blocks from the largest roles until there are at most `limit`, or each role has only one.
    pub fn limited_to(mut self, limit: usize) -> Self {
        while self.total() > limit {
            match self.copy.max(self.collective).max(self.transfer) {
                0 | 1 => break,
                most if most == self.copy => self.copy -= 1,
                most if most == self.collective => self.collective -= 1,
                _ => self.transfer /= 2,
            }
        }
        self
    }
}

#[derive(Clone, Default)]
pub struct DirectWork {
    pub call_count: usize,
    pub call_words: Vec<u64>,
    pub transfers: Vec<[u64; TRANSFER_WORDS]>,
    /// The blocks that the work could use.
    pub blocks: LaunchBlocks,
}

impl DirectWork {
    /// Returns `None` if an operation needs the proxy thread. All buffers must be ones that the GPU can reach.
    pub fn of(operations: &[Operation], group: GpuGroup, buffers: &BufferMap) -> Option<Self> {
        let mut work = Self::default();
        for Operation { call, dependencies, .. } in operations {
            let is_carried = group.carries(call) || (group.is_whole && matches!(call, Call::Copy(_)));
            if !is_carried || dependencies.is_some() {
                return None;
            }
            match call {
                Call::Collective(call) => work.add_call(&KernelCall::of(&call.get(), group, buffers)),
                _ => work.add_transfer(transfer_of(call, group, buffers)?, group),
            }
        }
        (!operations.is_empty()).then_some(work)
    }

    pub fn add_call(&mut self, call: &KernelCall) {
        self.call_count += 1;
        self.call_words.extend(call.words());
        self.blocks.collective = self.blocks.collective.max(call.channels()).max(1);
    }

    pub fn add_transfer(&mut self, transfer: KernelTransfer, group: GpuGroup) {
        self.transfers.push(transfer.words());
        let blocks = transfer.tiles(group).clamp(1, group.max_channels.min(MAX_TRANSFER_BLOCKS));
        self.blocks.transfer = self.blocks.transfer.max(1 << blocks.ilog2());
    }

    /// Returns the room that the work takes in the kernel's arguments.
    pub fn word_count(&self) -> usize {
        self.call_words.len() + TRANSFER_WORDS * self.transfers.len()
    }
}

/// Returns `None` for a receive whose sender the host must choose or store.
fn transfer_of(call: &Call, group: GpuGroup, buffers: &BufferMap) -> Option<KernelTransfer> {
    match call {
        Call::Send(send) => {
            Some(KernelTransfer::new(Direction { member: send.to, is_send: true }, send.buffer.view(), buffers))
        }
        Call::Receive(receive) if receive.source.len() == 0 => Some(KernelTransfer::new(
            Direction { member: receive.from?, is_send: false },
            receive.buffer.view(),
            buffers,
        )),
        Call::Copy(copy) if copy.source.len() == 0 => {
            let send =
                KernelTransfer::new(Direction { member: group.member, is_send: true }, copy.from.view(), buffers);
            Some(KernelTransfer { to: buffers.gpu_address(copy.to.view()), ..send })
        }
        _ => None,
    }
}

#[test]
fn a_launch_that_lacks_room_keeps_a_block_for_each_role() {
    let wanted = LaunchBlocks { copy: 1, collective: 32, transfer: 16 };
    assert_eq!(wanted.limited_to(64), wanted);
    assert_eq!(wanted.limited_to(20), LaunchBlocks { copy: 1, collective: 11, transfer: 8 });
    assert_eq!(wanted.limited_to(2), LaunchBlocks { copy: 1, collective: 1, transfer: 1 });
}
