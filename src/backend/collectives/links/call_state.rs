//! How far one call over links has come, and the work that it does on this rank: copying, widening and reducing.

use crate::backend::Collective;
use crate::error::Result;
use crate::reduce::{DefaultFloatMode, Kernels, Reducer, StagedReduction, widen_scalar};
use crate::schedule::links::{BufferKind, BufferRange, LinkSchedule, Op, Pipeline, RankCall, Reduction};
use crate::sys::cache::CopyMethod;
use crate::sys::{Scratch, View, ViewMut};

/// The kernels and the working memory that the reductions of all calls share.
pub(super) struct ReduceScratch {
    kernels: &'static Kernels,
    reducer: Reducer,
}

impl ReduceScratch {
    pub fn new(ranks: usize) -> Self {
        Self { kernels: Kernels::best(), reducer: Reducer::new(ranks) }
    }

    fn arithmetic_of(&self, call: &Collective, schedule: &LinkSchedule) -> StagedReduction {
        let operator = call.descriptor.operator.expect("only reductions widen and reduce");
        StagedReduction {
            kernels: self.kernels,
            element: call.descriptor.element,
            operator,
            is_widened: schedule.widens_inputs,
        }
    }
}

pub(super) struct LinkCallState {
    pub schedule: LinkSchedule,
    /// The hash of this rank's calls, up to and including this one.
    pub history_hash: u64,
    pub pipeline: Pipeline,
    /// Counts the pipeline steps that have started. Finishing the call counts as one more.
    pub started_steps: usize,
    /// Counts the packets of the current step that have yet to leave or arrive.
    pub pending_packets: usize,
    pub is_finished: bool,
    /// Each slot of the pipeline has scratch memory of its own.
    scratch: [Scratch; Pipeline::SLOTS],
}

impl LinkCallState {
    pub fn new(schedule: LinkSchedule, history_hash: u64) -> Self {
        Self {
            schedule,
            history_hash,
            pipeline: Pipeline::default(),
            started_steps: 0,
            pending_packets: 0,
            is_finished: false,
            scratch: Default::default(),
        }
    }

    /// Turns the state of a finished call into the initial state of another, and keeps its memory.
    pub fn reuse_for(&mut self, schedule: LinkSchedule, history_hash: u64) {
        self.schedule = schedule;
        self.history_hash = history_hash;
        self.pipeline.reset();
        self.started_steps = 0;
        self.is_finished = false;
    }

    /// The memory that a range names in an op of pipeline slot `slot`.
    pub fn view<'a>(&'a self, call: &Collective<'a>, slot: usize, range: BufferRange) -> View<'a> {
        match range.buffer {
            BufferKind::Send => call.send.clip(range.offset, range.len),
            BufferKind::Recv | BufferKind::Scratch => *self.view_mut(call, slot, range),
        }
    }

    /// The memory that a range names in an op of pipeline slot `slot`, for writing.
    pub fn view_mut<'a>(&'a self, call: &Collective<'a>, slot: usize, range: BufferRange) -> ViewMut<'a> {
        let buffer = match range.buffer {
            BufferKind::Send => unreachable!("no op writes the send buffer"),
            BufferKind::Recv => call.recv,
            BufferKind::Scratch => self.scratch[slot].view(),
        };
        buffer.clip(range.offset, range.len)
    }

    /// Moves to the next pipeline step, if there is one, and does the work that comes before its packets.
    pub fn start_step(&mut self, call: &Collective, rank_call: &RankCall, shared: &mut ReduceScratch) -> Result<()> {
        self.started_steps += 1;
        self.is_finished = !self.pipeline.advance(rank_call, &self.schedule);
        for (slot, scratch) in self.scratch.iter_mut().enumerate() {
            scratch.reserve(self.pipeline.scratch_bytes(slot))?;
        }
        let _float_mode = DefaultFloatMode::enter_if(self.schedule.widens_inputs);
        let may_stream = false;
        let copy_method = CopyMethod::for_buffer(call.recv.len(), may_stream);
        for (slot, op) in self.pipeline.ops() {
            match *op {
                Op::Copy { from, to } => {
                    self.view_mut(call, slot, to).copy_with_method(copy_method, self.view(call, slot, from));
                }
                Op::Widen { from, to } => {
                    let scalar = call.scalar.map_or(0, |scalar| widen_scalar(call.descriptor.element, scalar.bits()));
                    let input = self.view(call, slot, from);
                    let output = self.view_mut(call, slot, to);
                    shared.arithmetic_of(call, &self.schedule).widen(&mut shared.reducer, scalar, input, output);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Does the work that comes after all packets of the current step have left and arrived.
    pub fn finish_step(&self, call: &Collective, shared: &mut ReduceScratch) {
        let _float_mode = DefaultFloatMode::enter_if(call.kernel.is_some());
        for (slot, op) in self.pipeline.ops() {
            match op {
                Op::CopyReceived { from, to } => self.view_mut(call, slot, *to).copy_from(self.view(call, slot, *from)),
                Op::Reduce(reduction) => self.reduce(call, slot, reduction, shared),
                _ => {}
            }
        }
    }

    fn reduce(&self, call: &Collective, slot: usize, reduction: &Reduction, shared: &mut ReduceScratch) {
        let input_of = |index| self.view(call, slot, reduction.input(index));
        // The first peer's input is not needed afterwards, so it can hold the result until that is rounded.
        let spare = self.view_mut(call, slot, reduction.others).clip(0, reduction.own.len);
        let output = self.view_mut(call, slot, reduction.output);
        let arithmetic = shared.arithmetic_of(call, &self.schedule);
        arithmetic.reduce(&mut shared.reducer, reduction.inputs, input_of, spare, output, reduction.is_final);
    }
}
