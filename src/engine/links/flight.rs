//! One call on its way through its plan, and the work that it does on this rank.

use crate::engine::Collective;
use crate::error::Result;
use crate::plan::links::{Area, Call, Op, Pipeline, Place, Plan};
use crate::reduce::{DefaultFloatMode, Folder, Kernels, Staged, widen_scalar};
use crate::sys::cache::Way;
use crate::sys::{Scratch, View, ViewMut};

/// What all flights fold with.
pub struct Workshop {
    kernels: &'static Kernels,
    folder: Folder,
}

impl Workshop {
    pub fn new(ranks: usize) -> Self {
        Self { kernels: Kernels::best(), folder: Folder::new(ranks) }
    }

    fn staged(&self, call: &Collective, plan: &Plan) -> Staged {
        let (element, operator) = (call.descriptor.element, call.descriptor.operator.expect("only reductions fold"));
        Staged { kernels: self.kernels, element, operator, lifted: plan.lifted }
    }
}

pub struct Flight {
    pub plan: Plan,
    /// The hash of the rank's calls, up to this one.
    pub history: u64,
    pub pipeline: Pipeline,
    /// How many have been started. Being over counts as one.
    pub ticks: usize,
    /// Those of the tick that have yet to leave or arrive.
    pub packets: usize,
    pub is_over: bool,
    scratch: [Scratch; Pipeline::SLOTS],
}

impl Flight {
    pub fn new(plan: Plan, history: u64) -> Self {
        let (pipeline, scratch) = Default::default();
        Self { plan, history, pipeline, ticks: 0, packets: 0, is_over: false, scratch }
    }

    pub fn reuse(&mut self, plan: Plan, history: u64) {
        (self.plan, self.history, self.ticks, self.is_over) = (plan, history, 0, false);
        self.pipeline.reset();
    }

    pub fn view<'a>(&'a self, call: &Collective<'a>, slot: usize, place: Place) -> View<'a> {
        match place.area {
            Area::Send => call.send.clip(place.offset, place.len),
            _ => *self.view_mut(call, slot, place),
        }
    }

    pub fn view_mut<'a>(&'a self, call: &Collective<'a>, slot: usize, place: Place) -> ViewMut<'a> {
        assert!(place.area != Area::Send);
        (if place.area == Area::Recv { call.recv } else { self.scratch[slot].view() }).clip(place.offset, place.len)
    }

    /// Does what comes before the tick's packets.
    pub fn start_tick(&mut self, call: &Collective, described: &Call, workshop: &mut Workshop) -> Result<()> {
        (self.ticks, self.is_over) = (self.ticks + 1, !self.pipeline.advance(described, &self.plan));
        for (slot, scratch) in self.scratch.iter_mut().enumerate() {
            scratch.reserve(self.pipeline.scratch_bytes(slot))?;
        }
        let _mode = DefaultFloatMode::enter_if(self.plan.lifted);
        let way = Way::of_buffer(call.recv.len(), false);
        for (slot, op) in self.pipeline.ops() {
            match *op {
                Op::Copy { from, to } => self.view_mut(call, slot, to).copy_by(way, self.view(call, slot, from)),
                Op::Lift { from, to } => {
                    let scalar = call.scalar.map_or(0, |scalar| widen_scalar(call.descriptor.element, scalar.bits()));
                    let (from, to) = (self.view(call, slot, from), self.view_mut(call, slot, to));
                    workshop.staged(call, &self.plan).lift(&mut workshop.folder, scalar, from, to);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Does what comes after them.
    pub fn finish_tick(&self, call: &Collective, workshop: &mut Workshop) {
        let _mode = DefaultFloatMode::enter_if(call.kernel.is_some());
        for (slot, op) in self.pipeline.ops() {
            match op {
                Op::Unstage { from, to } => self.view_mut(call, slot, *to).copy_from(self.view(call, slot, *from)),
                Op::Fold(fold) => {
                    let spare = self.view_mut(call, slot, fold.others).clip(0, fold.own.len);
                    let input = |index| self.view(call, slot, fold.input(index));
                    let (staged, output) = (workshop.staged(call, &self.plan), self.view_mut(call, slot, fold.output));
                    staged.fold(&mut workshop.folder, fold.count, input, spare, output, fold.is_last);
                }
                _ => {}
            }
        }
    }
}
