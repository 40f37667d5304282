//! The operations of one launch on one communicator, kept until its kernel announces them.
#![allow(unsafe_code)]

use super::device::Context;
use super::device::memory::MemoryKind;
use crate::backend::buffer::Buffer;
use crate::backend::collective::Scalar;
use crate::backend::operation::{Call, Operation};
use crate::backend::order::{AccessMode, for_each_access};
use crate::backend::shared_state::SharedState;
use crate::backend::transfer::{LocalCopy, ReceiveCall, SendCall};
use crate::error::{Result, ensure};
use crate::sys::View;
use std::ops::Range;

pub struct Batch {
    pub operations: Vec<Operation>,
    /// The buffers that only the kernel may touch. They are sorted, and do not overlap.
    pub on_device: Vec<Range<usize>>,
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
struct BufferSurvey {
    on_device: Vec<Range<usize>>,
    /// The outputs that the GPU can reach, by its own addresses.
    outputs: Vec<Range<usize>>,
    has_pinned: bool,
    has_pageable: bool,
}

impl Batch {
    /// Also returns the outputs that the kernel must poison if the batch fails. The context must be current.
    pub fn new(
        operations: Vec<Operation>,
        shared: &SharedState,
        context: Context,
        is_captured: bool,
    ) -> Result<(Self, Vec<Range<usize>>)> {
        let mut survey = BufferSurvey::default();
        for operation in &operations {
            for buffer in callers_buffers(operation) {
                survey.add(buffer, context.memory_kind(buffer, is_captured)?, &operation.call, shared);
            }
        }
        let BufferSurvey { mut on_device, mut outputs, has_pinned, has_pageable } = survey;
        merge(&mut on_device);
        merge(&mut outputs);
        let has_split = operations.iter().any(|operation| matches!(operation.call, Call::Split(_)));
        let has_finalize = operations.iter().any(|operation| matches!(operation.call, Call::Finalize));
        let caller_waits = has_pageable || has_split || has_finalize;
        let stream_waits = !caller_waits || has_pinned || !on_device.is_empty();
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
        Ok((Self { operations, on_device, caller_waits, stream_waits, is_captured, replays: 0 }, outputs))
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
        Self { operations: self.operations.iter().map(replay).collect(), on_device: self.on_device.clone(), ..*self }
    }
}

impl BufferSurvey {
    fn add(&mut self, buffer: View, kind: MemoryKind, call: &Call, shared: &SharedState) {
        let gpu_address = match kind {
            MemoryKind::Device => {
                self.on_device.push(buffer.address()..buffer.address() + buffer.len());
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
            return;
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

/// The operation's buffers that are not empty, and are not the library's own.
fn callers_buffers(operation: &Operation) -> impl Iterator<Item = View<'_>> {
    let buffers = match &operation.call {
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
    let is_snapshot =
        |buffer: &View| operation.dependencies.as_ref().is_some_and(|it| it.is_snapshot(buffer.address()));
    buffers.into_iter().filter(move |buffer| !buffer.is_empty() && !is_snapshot(buffer))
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
