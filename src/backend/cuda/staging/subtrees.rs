//! An all-reduce across hosts in which the GPUs of each group reduce among themselves first.
//!
//! Each chunk takes three stages, and those of neighbouring chunks overlap:
//!
//! 1. The kernels reduce-scatter the chunk, so each member gets a share of the group's partial result in a slot.
//! 2. The host all-reduces that share with the same member of the other groups, which form its rail.
//! 3. The kernels all-gather the shares into the receive buffers.
//!
//! A group is a subtree of the reduction tree, and its partial results stay in f32, so the bits are the usual ones. With g
//! members, only 1/g of the buffer crosses each GPU's bus to its host, and each CPU reduces only that much.

use super::slots::{ALIGNMENT, MAX_CHUNK_BYTES, Side, chunk_slot};
use crate::backend::collective::{Collective, Origin};
use crate::backend::cuda::commands::StagingArea;
use crate::backend::cuda::kernel_path::{CallNumber, KernelPath};
use crate::backend::cuda::work::{BufferMap, GpuGroup, KernelCall, Region};
use crate::reduce::{Encoding, Encodings, operator_of_stage};
use crate::sys::ViewMut;
use crate::types::{CollectiveKind, Descriptor};

/// A share is an eighth of what the member handles in all, but long enough to hide the cost of its stages.
const CHUNKS_PER_CALL: usize = 8;
const MIN_SHARE_BYTES: usize = 128 << 10;

/// What the chunks need of the path that runs them.
pub struct SubtreeContext<'a> {
    pub area: &'a StagingArea,
    pub buffers: &'a BufferMap,
    pub kernels: &'a mut KernelPath,
    pub history_hash: u64,
}

/// One chunk, in bytes of the caller's buffers.
struct Chunk {
    offset: usize,
    len: usize,
    /// The shares are this long, except that the last ones are cut off at the end of the chunk.
    share_len: usize,
    own_share_len: usize,
}

pub struct SubtreeChunks {
    group: GpuGroup,
    /// How many times larger a partial result is than an element.
    widening: usize,
    chunk_bytes: usize,
    count: usize,
    current: usize,
    /// The reduce-scatters of the current chunk and the next, by their parity.
    reductions: [CallNumber; 2],
    /// The latest all-gather.
    pub last_gather: CallNumber,
}

impl SubtreeChunks {
    /// Cuts a call into chunks, and has the kernel reduce the first two.
    pub fn begin(call: &Collective, context: &mut SubtreeContext) -> Self {
        let Descriptor { element, operator, .. } = call.descriptor;
        let partial = Encodings::of(element, operator.expect("an all-reduce has an operator")).partial;
        let widening = partial.bytes(1) / Encoding::Plain(element).bytes(1);
        let group = context.kernels.group;
        let even_share = call.descriptor.bytes() / group.size / CHUNKS_PER_CALL;
        let share_bytes = even_share.next_multiple_of(ALIGNMENT).clamp(MIN_SHARE_BYTES, MAX_CHUNK_BYTES / widening);
        let chunk_bytes = share_bytes * group.size;
        let mut chunks = Self {
            group,
            widening,
            chunk_bytes,
            count: call.descriptor.bytes().div_ceil(chunk_bytes),
            current: 0,
            reductions: Default::default(),
            last_gather: CallNumber::default(),
        };
        for index in 0..chunks.count.min(2) {
            chunks.reduce(call, index, context);
        }
        chunks
    }

    pub fn is_current_reduced(&self, kernels: &KernelPath) -> bool {
        kernels.has_completed(self.reductions[self.current % 2])
    }

    /// Returns the all-reduce on the rail that finishes the current chunk's share.
    pub fn current<'a>(&self, call: &Collective<'a>, area: &'a StagingArea) -> Collective<'a> {
        let len = self.chunk(call, self.current).own_share_len;
        Collective {
            descriptor: Descriptor { count: len / call.descriptor.element.bytes(), ..call.descriptor },
            send: *chunk_slot(area, self.current, Side::Send).slice(0, len * self.widening),
            recv: chunk_slot(area, self.current, Side::Recv).slice(0, len),
            origin: Origin::RailStep,
            ..*call
        }
    }

    /// Has the kernel gather the current chunk, and then reduce the next chunk that uses its slots. Returns whether any
    /// chunk is left.
    pub fn finish_current(&mut self, call: &Collective, context: &mut SubtreeContext) -> bool {
        self.gather(call, self.current, context);
        if self.current + 2 < self.count {
            self.reduce(call, self.current + 2, context);
        }
        self.current += 1;
        self.current < self.count
    }

    fn chunk(&self, call: &Collective, index: usize) -> Chunk {
        let offset = index * self.chunk_bytes;
        let len = (call.descriptor.bytes() - offset).min(self.chunk_bytes);
        let share_len = len.div_ceil(self.group.size).next_multiple_of(ALIGNMENT);
        Chunk {
            offset,
            len,
            share_len,
            own_share_len: len.saturating_sub(self.group.member * share_len).min(share_len),
        }
    }

    fn reduce(&mut self, call: &Collective, index: usize, context: &mut SubtreeContext) {
        let chunk = self.chunk(call, index);
        // An average is divided at the end, on the rail.
        let operator = call.descriptor.operator.map(|operator| match call.scalar {
            Some(_) => operator,
            None => operator_of_stage(operator, false),
        });
        let descriptor = Descriptor { operator, ..chunk.descriptor_of(CollectiveKind::ReduceScatter, call) };
        let input = chunk.part_of(context.buffers.gpu_address(call.send));
        let output = chunk.own_share_in(chunk_slot(context.area, index, Side::Send), context.area);
        let mut reduction = KernelCall::new(&descriptor, input, output, self.group);
        reduction.set_scalar(call.scalar, context.buffers);
        if self.widening > 1 {
            reduction.keep_f32();
        }
        self.reductions[index % 2] = context.kernels.queue_call(reduction, context.history_hash);
    }

    fn gather(&mut self, call: &Collective, index: usize, context: &mut SubtreeContext) {
        let chunk = self.chunk(call, index);
        let input = chunk.own_share_in(chunk_slot(context.area, index, Side::Recv), context.area);
        let output = chunk.part_of(context.buffers.gpu_address(*call.recv));
        let gather = KernelCall::new(&chunk.descriptor_of(CollectiveKind::AllGather, call), input, output, self.group);
        self.last_gather = context.kernels.queue_call(gather, context.history_hash);
    }
}

impl Chunk {
    /// Describes a collective among the group, whose blocks are the shares.
    fn descriptor_of(&self, kind: CollectiveKind, call: &Collective) -> Descriptor {
        Descriptor { kind, operator: None, count: self.share_len / call.descriptor.element.bytes(), ..call.descriptor }
    }

    fn part_of(&self, buffer_address: u64) -> Region {
        Region { address: buffer_address + self.offset as u64, len: self.len }
    }

    fn own_share_in(&self, slot: ViewMut, area: &StagingArea) -> Region {
        Region { address: area.to_device_address(slot.address()), len: self.own_share_len }
    }
}
