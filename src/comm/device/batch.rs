//! The calls of one launch, kept until its kernel announces them.

use crate::comm::core::Core;
use crate::comm::task::{Task, Work};
use crate::cuda::memory::Residence;
use crate::cuda::{Context, Lease};
use crate::engine::{Scalar, Transfer};
use crate::error::{Result, ensure};
use crate::sys::{View, ViewMut, lock};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Batch {
    pub tasks: Vec<Task>,
    pub transfers: Vec<Transfer>,
    /// This rank's sends to itself.
    pub copies: Vec<(ViewMut<'static>, View<'static>)>,
    /// Sorted, and apart.
    pub on_device: Vec<Range<usize>>,
    /// The caller waits for its end.
    pub is_awaited: bool,
    /// The stream waits for its end.
    pub holds_stream: bool,
    pub is_captured: bool,
}

/// Sorts ranges, and joins those that touch.
fn merge(ranges: &mut Vec<Range<usize>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| (next.start <= kept.end).then(|| kept.end = kept.end.max(next.end)).is_some());
}

impl Batch {
    /// Calls `visit` with each buffer, and the parts of it that are written.
    fn for_each_buffer(&self, mut visit: impl FnMut(View, &mut dyn Iterator<Item = View>) -> Result<()>) -> Result<()> {
        let mut visit = |buffer: View, written: &mut dyn Iterator<Item = View>| {
            if buffer.is_empty() { Ok(()) } else { visit(buffer, written) }
        };
        let (none, all) = (std::iter::empty, std::iter::once);
        for task in &self.tasks {
            let Task::Collective(call, layout) = task else { continue };
            visit(call.send, &mut none())?;
            match layout {
                Some(layout) => visit(*call.recv, &mut layout.recv.iter().map(|it| *call.recv.clip(it.offset, it.len))),
                None => visit(*call.recv, &mut all(*call.recv)),
            }?;
            if let Some(Scalar::At(scalar)) = call.scalar {
                visit(scalar, &mut none())?;
            }
        }
        let transfers = self.transfers.iter().map(|transfer| match *transfer {
            Transfer::Send { buffer, .. } => (View::EMPTY, buffer),
            Transfer::Receive(receive) => (*receive.buffer, View::EMPTY),
        });
        transfers
            .chain(self.copies.iter().map(|&(to, from)| (*to, from)))
            .try_for_each(|(to, from)| visit(to, &mut all(to)).and_then(|()| visit(from, &mut none())))
    }

    /// Finds out where the buffers live. Returns the outputs that the GPU can reach, by its addresses. The context must
    /// be current.
    pub fn survey(&mut self, context: Context) -> Result<Vec<Range<usize>>> {
        let (mut on_device, mut outputs, mut has_pageable, mut has_pinned) = (Vec::new(), Vec::new(), false, false);
        self.for_each_buffer(|buffer, written| {
            let start = match context.locate(buffer, self.is_captured)? {
                Residence::Device => {
                    (on_device.push(buffer.address()..buffer.address() + buffer.len()), buffer.address()).1
                }
                Residence::Pinned(address) => (has_pinned = true, address).1,
                Residence::Pageable => (has_pageable = true, 0).1,
            };
            let seen_by_gpu = |part: View| start + (part.address() - buffer.address());
            outputs.extend(
                written.filter(|it| start != 0 && !it.is_empty()).map(|it| seen_by_gpu(it)..seen_by_gpu(it) + it.len()),
            );
            Ok(())
        })?;
        merge(&mut on_device);
        merge(&mut outputs);
        let has_split = self.tasks.iter().any(|task| matches!(task, Task::Split(_)));
        self.is_awaited = has_pageable || self.tasks.iter().any(|task| !matches!(task, Task::Collective(..)));
        self.holds_stream = !self.is_awaited || has_pinned || !on_device.is_empty();
        self.on_device = on_device;
        ensure!(
            !(has_split && self.holds_stream),
            InvalidUsage,
            "a split or a grow cannot share a group with calls on a stream; use two groups"
        );
        ensure!(
            !(self.is_awaited && self.is_captured),
            InvalidUsage,
            "a graph can hold neither calls on pageable memory nor a split or a finalize; use device, managed or pinned memory"
        );
        Ok(outputs)
    }

    /// The calls that every rank makes, and waits in.
    pub fn collectives(&self) -> usize {
        self.tasks.iter().filter(|task| !matches!(task, Task::Finalize)).count()
    }

    /// For a replay. Only collectives can be captured.
    fn duplicate(&self) -> Self {
        let tasks = self.tasks.iter().filter_map(|task| match task {
            Task::Collective(call, layout) => Some(Task::Collective(*call, layout.clone())),
            _ => None,
        });
        let (transfers, copies, on_device) = (self.transfers.clone(), self.copies.clone(), self.on_device.clone());
        Self { tasks: tasks.collect(), transfers, copies, on_device, ..*self }
    }

    /// On the core that has the engines, once the kernel runs with `lanes` blocks.
    pub fn begin(self, core: &mut Core, lanes: usize) {
        self.tasks
            .into_iter()
            .map(Work::Task)
            .chain(self.transfers.into_iter().map(Work::Transfer))
            .for_each(|work| core.queue(work));
        let Some(seated) = &mut core.seated else { return };
        seated.mailbox.slots().into_iter().for_each(|slots| slots.to_self.extend(&self.copies));
        if let Some(staging) = &mut seated.staging {
            staging.copier.on_device = self.on_device;
            staging.copier.rings.begin(lanes);
            if !self.holds_stream {
                staging.copier.rings.end();
            }
        }
    }
}

/// The batches of a communicator, by number. Graphs share it, and keep the kernel's memory through it.
pub struct Plans {
    pub lease: Arc<Lease>,
    /// With the numbers that are vacant.
    table: Mutex<(Vec<Option<Batch>>, Vec<u32>)>,
    in_graphs: AtomicUsize,
}

/// A graph's hold on its batch.
pub struct Captured(Arc<Plans>, u32);

impl Plans {
    pub fn new(lease: Arc<Lease>) -> Self {
        Self { lease, table: Mutex::default(), in_graphs: AtomicUsize::new(0) }
    }

    pub fn file(&self, batch: Batch) -> u32 {
        let (batches, vacant) = &mut *lock(&self.table);
        let number = vacant.pop().unwrap_or_else(|| (batches.push(None), batches.len() as u32 - 1).1);
        batches[number as usize] = Some(batch);
        number
    }

    pub fn hold(self: &Arc<Self>, number: u32) -> Captured {
        self.in_graphs.fetch_add(1, SeqCst);
        Captured(self.clone(), number)
    }

    pub fn are_in_graphs(&self) -> bool {
        self.in_graphs.load(SeqCst) > 0
    }

    pub fn take(&self, number: u32) -> Option<Batch> {
        let (batches, vacant) = &mut *lock(&self.table);
        let batch = batches.get_mut(number as usize)?;
        if batch.as_ref()?.is_captured {
            return batch.as_ref().map(Batch::duplicate);
        }
        vacant.push(number);
        batch.take()
    }

    /// Drops what will never run, and its hold on other communicators' memory.
    pub fn drop_eager(&self) {
        let dropped: Vec<_> =
            lock(&self.table).0.iter_mut().filter_map(|it| it.take_if(|it| !it.is_captured)).collect();
        drop(dropped);
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        let (batches, vacant) = &mut *lock(&self.0.table);
        batches[self.1 as usize] = None;
        vacant.push(self.1);
        self.0.in_graphs.fetch_sub(1, SeqCst);
    }
}
