//! The operations of one launch on one communicator, which a proxied launch keeps until its kernel announces them.
#![allow(unsafe_code)]

use super::commands::MAX_COPY_CHANNELS;
use super::device::Context;
use super::device::memory::MemoryKind;
use super::work::{BufferMap, DirectWork, GpuGroup, LaunchBlocks};
use crate::backend::buffer::Buffer;
use crate::backend::collective::Scalar;
use crate::backend::operation::{Call, Operation};
use crate::backend::order::{AccessMode, for_each_access};
use crate::backend::shared_state::SharedState;
use crate::backend::transfer::{LocalCopy, ReceiveCall, SendCall};
use crate::error::{Result, ensure};
use crate::sys::View;
use std::ops::Range;
use std::sync::Arc;

/// A proxied launch gets one block for every this many bytes.
const BYTES_PER_BLOCK: usize = 32 << 10;

pub struct Batch {
    pub operations: Vec<Operation>,
    pub buffers: Arc<BufferMap>,
    /// Whether the GPU can reach all of the callers' buffers.
    is_reachable: bool,
    /// Whether the caller waits for the batch to end, as it must for pageable memory, a split or a finalize.
    pub caller_waits: bool,
    /// Whether the kernel holds up its stream until the batch ends. Otherwise the kernel ends at once.
    pub stream_waits: bool,
    pub is_captured: bool,
    /// How often a graph has run it.
    replays: u64,
}

/// Where the buffers of a batch live.
#[derive(Default)]
struct BufferLocations {
    buffers: BufferMap,
    /// The outputs that the GPU can reach, by its own addresses.
    outputs: Vec<Range<usize>>,
    has_pinned: bool,
    has_pageable: bool,
    has_unreachable: bool,
}

impl Batch {
    /// Also returns the outputs that the kernel must poison if the batch fails. The context must be current.
    pub fn new(
        operations: Vec<Operation>,
        shared: &SharedState,
        context: Context,
        group: Option<GpuGroup>,
        is_captured: bool,
    ) -> Result<(Self, Vec<Range<usize>>)> {
        let mut locations = BufferLocations::default();
        for operation in &operations {
            for buffer in callers_buffers(operation) {
                locations.add(buffer, context.memory_kind(buffer, is_captured)?, &operation.call, shared);
            }
        }
        let BufferLocations { mut buffers, mut outputs, has_pinned, has_pageable, has_unreachable } = locations;
        merge(&mut buffers.on_device);
        buffers.pinned.sort_unstable();
        merge(&mut outputs);
        let has_split = operations.iter().any(|operation| matches!(operation.call, Call::Split(_)));
        let has_finalize = operations.iter().any(|operation| matches!(operation.call, Call::Finalize));
        let caller_waits = has_pageable || has_split || has_finalize;
        let needs_kernel = group.is_some_and(|group| operations.iter().any(|it| group.takes_part_in(&it.call)));
        let stream_waits = !caller_waits || has_pinned || !buffers.on_device.is_empty() || needs_kernel;
        ensure!(
            !(has_split && stream_waits),
            InvalidUsage,
            "a split or a grow cannot share a group with calls on a stream; use two groups"
        );
        ensure!(
            !(caller_waits && is_captured),
            InvalidUsage,
            "a graph can hold neither calls on pageable memory nor a split or a finalize; use device, managed or \
             pinned memory"
        );
        let buffers = Arc::new(buffers);
        let is_reachable = !has_unreachable;
        Ok((Self { operations, buffers, is_reachable, caller_waits, stream_waits, is_captured, replays: 0 }, outputs))
    }

    /// Returns the work for a direct launch, unless the batch needs the proxy thread.
    pub fn direct_work(&self, group: GpuGroup) -> Option<DirectWork> {
        if self.is_reachable { DirectWork::of(&self.operations, group, &self.buffers) } else { None }
    }

    /// Returns the blocks that a proxied launch could use.
    pub fn proxied_blocks(&self, group: Option<GpuGroup>) -> LaunchBlocks {
        let mut blocks = LaunchBlocks::default();
        let mut staged_bytes = 0;
        for Operation { call, .. } in &self.operations {
            match group.filter(|group| group.takes_part_in(call)) {
                Some(group) if call.runs_in_order() => {
                    let wanted = (call.bytes() / BYTES_PER_BLOCK).clamp(1, group.max_channels);
                    blocks.collective = blocks.collective.max(wanted);
                }
                Some(_) => blocks.transfer = 1,
                None => {
                    staged_bytes +=
                        buffers_of(call).filter(|&it| self.buffers.is_on_device(it)).map(View::len).sum::<usize>()
                }
            }
        }
        // There is one bounce buffer for collectives. A call with dependencies may read a snapshot in pageable memory.
        if !self.is_reachable || self.operations.iter().any(|operation| operation.dependencies.is_some()) {
            blocks.collective = blocks.collective.min(1);
        }
        blocks.copy = (staged_bytes / BYTES_PER_BLOCK).clamp(1, MAX_COPY_CHANNELS);
        blocks
    }

    /// Returns the history hash after the batch's calls.
    pub fn extend_history_hash(&self, mut history_hash: u64) -> u64 {
        for operation in &self.operations {
            let descriptors = match &operation.call {
                Call::Collective(call) => &[call.get().descriptor][..],
                Call::Split(split) => &split.descriptors(),
                _ => &[],
            };
            history_hash = descriptors.iter().fold(history_hash, |hash, call| call.extend_history_hash(hash));
        }
        history_hash
    }

    /// Counts the collectives and splits, which colocated ranks must launch together.
    pub fn collectives(&self) -> usize {
        self.operations.iter().filter(|it| matches!(it.call, Call::Collective(_) | Call::Split(_))).count()
    }

    pub fn finalizes(&self) -> bool {
        self.operations.iter().any(|operation| matches!(operation.call, Call::Finalize))
    }

    /// The same operations again, for one run of the graph that has captured them.
    pub fn replay(&mut self) -> Self {
        self.replays += 1;
        let replay = |operation: &Operation| Operation {
            // SAFETY: the buffers of a captured call stay valid for as long as its graph can run.
            call: unsafe { duplicate(&operation.call) },
            stream: operation.stream,
            request: None,
            dependencies: operation.dependencies.as_ref().map(|node| node.for_run(self.replays)),
        };
        Self { operations: self.operations.iter().map(replay).collect(), buffers: self.buffers.clone(), ..*self }
    }
}

impl BufferLocations {
    fn add(&mut self, buffer: View, kind: MemoryKind, call: &Call, shared: &SharedState) {
        let gpu_address = match kind {
            MemoryKind::Device => {
                self.buffers.on_device.push(buffer.address()..buffer.address() + buffer.len());
                buffer.address()
            }
            MemoryKind::Pinned(address) => {
                self.has_pinned = true;
                address
            }
            MemoryKind::Pageable => {
                self.has_pageable = true;
                0
            }
        };
        if gpu_address == 0 {
            self.has_unreachable = true;
            return;
        }
        if kind != MemoryKind::Device {
            self.buffers.pinned.push((buffer.address(), gpu_address));
        }
        let mut add_output = |output: View| {
            let start = output.address().wrapping_sub(buffer.address());
            if start < buffer.len() && output.len() <= buffer.len() - start {
                self.outputs.push(gpu_address + start..gpu_address + start + output.len());
            }
        };
        match call {
            // A failure poisons all of the receive buffer, also the block that a call in place would have left alone.
            Call::Collective(call) => {
                let call = call.get();
                match call.layout {
                    Some(layout) => {
                        for span in layout.recv.iter().filter(|span| span.len > 0) {
                            add_output(*call.recv.clip(span.offset, span.len));
                        }
                    }
                    None => add_output(*call.recv),
                }
            }
            _ => for_each_access(call, shared, &mut |mode, memory| {
                if mode == AccessMode::Write {
                    add_output(memory);
                }
            }),
        }
    }
}

/// The call's buffers that are not empty.
fn buffers_of(call: &Call) -> impl Iterator<Item = View<'_>> {
    let buffers = match call {
        Call::Collective(call) => {
            let call = call.get();
            let scalar = if let Some(Scalar::At(scalar)) = call.scalar { scalar } else { View::EMPTY };
            [call.send, *call.recv, scalar]
        }
        Call::Send(send) => [send.buffer.view(), View::EMPTY, View::EMPTY],
        Call::Receive(receive) => [receive.buffer.view(), View::EMPTY, View::EMPTY],
        Call::Copy(copy) => [copy.from.view(), copy.to.view(), View::EMPTY],
        _ => [View::EMPTY; 3],
    };
    buffers.into_iter().filter(|buffer| !buffer.is_empty())
}

/// The operation's buffers that are not empty, and are not the library's own.
fn callers_buffers(operation: &Operation) -> impl Iterator<Item = View<'_>> {
    let is_snapshot =
        |buffer: &View| operation.dependencies.as_ref().is_some_and(|it| it.is_snapshot(buffer.address()));
    buffers_of(&operation.call).filter(move |buffer| !is_snapshot(buffer))
}

/// # Safety
/// The call's buffers must stay valid for as long as the result lives.
unsafe fn duplicate(call: &Call) -> Call {
    // SAFETY: the caller keeps the buffers valid.
    unsafe {
        let same = |buffer: &Buffer| Buffer::new(buffer.view());
        match call {
            Call::Collective(call) => Call::Collective(call.with_buffers(call.get().send, call.get().recv)),
            Call::Send(send) => Call::Send(SendCall { buffer: same(&send.buffer), ..*send }),
            Call::Receive(receive) => {
                Call::Receive(ReceiveCall { buffer: same(&receive.buffer), source: same(&receive.source), ..*receive })
            }
            Call::Copy(copy) => {
                Call::Copy(LocalCopy { from: same(&copy.from), to: same(&copy.to), source: same(&copy.source) })
            }
            other => unreachable!("{other} was captured"),
        }
    }
}

/// Sorts ranges, and joins those that touch.
fn merge(ranges: &mut Vec<Range<usize>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}
