//! How far one call over links has come, and the work that it does on this rank: copying, converting and reducing.

use super::scratch_pool::ScratchPool;
use crate::backend::Collective;
use crate::error::Result;
use crate::reduce::{DefaultFloatMode, StagedReducer, operator_of_stage};
use crate::schedule::cost_model::Measurement;
use crate::schedule::links::{BufferKind, BufferRange, LinkSchedule, Op, Pipeline, Work};
use crate::sys::copy::exceeds_caches;
use crate::sys::tuned_copier::TunedCopier;
use crate::sys::{Scratch, View, ViewMut};

/// What the local work of all calls shares.
pub(super) struct Workspace {
    reducer: StagedReducer,
    scratch_pool: ScratchPool,
    copier: TunedCopier,
    /// Serves the calls whose output exceeds the caches.
    large_output_copier: TunedCopier,
}

impl Workspace {
    pub fn new(ranks: usize) -> Self {
        Self {
            reducer: StagedReducer::new(ranks),
            scratch_pool: ScratchPool::default(),
            copier: TunedCopier::for_output(false),
            large_output_copier: TunedCopier::for_output(true),
        }
    }
}

pub(super) struct LinkCallState {
    pub schedule: LinkSchedule,
    /// The hash of this rank's calls, up to and including this one.
    pub history_hash: u64,
    /// In a call that also spreads the link parameters, the worst of those that this rank has heard so far.
    pub measurement: Option<Measurement>,
    pub pipeline: Pipeline,
    /// The scratch memory of each slot of the pipeline, for as long as its stripe needs it.
    scratch: Vec<Option<Scratch>>,
}

impl LinkCallState {
    pub fn new(schedule: LinkSchedule) -> Self {
        Self { schedule, history_hash: 0, measurement: None, pipeline: Pipeline::default(), scratch: Vec::new() }
    }

    /// Makes this the initial state of a call. Any call that it has served must have finished, and its memory is kept.
    pub fn begin(&mut self, schedule: LinkSchedule, history_hash: u64, measurement: Option<Measurement>) {
        self.schedule = schedule;
        self.history_hash = history_hash;
        self.measurement = measurement;
        self.pipeline.reset(&schedule);
        self.scratch.resize_with(self.pipeline.slots(), || None);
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
            BufferKind::Scratch => self.scratch[slot].as_ref().map_or(ViewMut::EMPTY, Scratch::view),
        };
        buffer.clip(range.offset, range.len)
    }

    /// Gives a slot its scratch memory, unless it has that already or needs none.
    pub fn take_scratch(&mut self, slot: usize, workspace: &mut Workspace) -> Result<()> {
        let bytes = self.pipeline.ops(slot).scratch_bytes();
        if bytes > 0 && self.scratch[slot].is_none() {
            self.scratch[slot] = Some(workspace.scratch_pool.take(bytes)?);
        }
        Ok(())
    }

    /// Does the work that comes before the packets of the round that a slot has just started.
    pub fn begin_round(&mut self, call: &Collective, slot: usize, workspace: &mut Workspace) -> Result<()> {
        let work_of = |op: &Op| if let Op::Before(work) = op { Some(*work) } else { None };
        self.do_work(call, slot, workspace, work_of)
    }

    /// Ends a slot's round, unless packets of it have yet to leave or arrive.
    pub fn try_finish_round(&mut self, call: &Collective, slot: usize, workspace: &mut Workspace) -> Result<()> {
        if self.pipeline.awaits_packets(slot) {
            return Ok(());
        }
        let work_of = |op: &Op| if let Op::After(work) = op { Some(*work) } else { None };
        self.do_work(call, slot, workspace, work_of)?;
        if !self.pipeline.ops(slot).needs_scratch_after(self.pipeline.round(slot))
            && let Some(scratch) = self.scratch[slot].take()
        {
            workspace.scratch_pool.give_back(scratch);
        }
        self.pipeline.finish_round(slot);
        Ok(())
    }

    /// Does the work that `work_of` picks from the ops of a slot's round.
    fn do_work(
        &mut self,
        call: &Collective,
        slot: usize,
        workspace: &mut Workspace,
        work_of: impl Fn(&Op) -> Option<Work>,
    ) -> Result<()> {
        let Some(first) = self.pipeline.ops_of_round(slot).iter().position(|op| work_of(op).is_some()) else {
            return Ok(());
        };
        let reduces = call.descriptor.operator.is_some();
        if reduces {
            self.take_scratch(slot, workspace)?;
        }
        let _float_mode = DefaultFloatMode::enter_if(reduces);
        for work in self.pipeline.ops_of_round(slot)[first..].iter().filter_map(work_of) {
            self.carry_out(work, call, slot, workspace);
        }
        Ok(())
    }

    fn carry_out(&self, work: Work, call: &Collective, slot: usize, workspace: &mut Workspace) {
        let Workspace { reducer, copier, large_output_copier, .. } = workspace;
        let read = |range| self.view(call, slot, range);
        let write = |range| self.view_mut(call, slot, range);
        match work {
            Work::Copy { from, to } => {
                let is_large_output = !to.is_scratch() && exceeds_caches(call.recv.len());
                let copier = if is_large_output { large_output_copier } else { copier };
                copier.copy(write(to), read(from));
            }
            Work::Convert { from, to } => {
                reducer.convert(from.encoding, read(from.range), to.encoding, write(to.range))
            }
            Work::Scale { from, to } => {
                let scalar = call.scalar.expect("a pre-multiplied sum has a scalar").bits();
                reducer.scale(call.descriptor.element, scalar, read(from), write(to));
            }
            Work::Reduce { first_input, inputs, output, is_final } => {
                let operator = call.descriptor.operator.expect("only reductions reduce");
                let operands = &self.pipeline.ops(slot).operands[first_input..];
                let input_of = |index: usize| read(operands[index].range);
                reducer.reduce(
                    output.encoding,
                    operator_of_stage(operator, is_final),
                    inputs,
                    input_of,
                    write(output.range),
                );
            }
        }
    }
}
