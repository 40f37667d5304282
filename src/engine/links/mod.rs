//! Collectives over links: runs a plan, tick by tick.
//!
//! Every packet's tag is the hash of the sender's calls so far, and is compared before the payload is touched.

mod stall;

use super::Collective;
use crate::error::Result;
use crate::plan::links::{Area, Call, Deadline, Op, Pipeline, Place, Plan, Topology, Tuning};
use crate::reduce::{DefaultFloatMode, Folder, Kernels, Staged, widen_scalar};
use crate::sys::{Scratch, View, ViewMut};
use crate::transport::{Envelope, Fabric, Link, Packet, Ticket, Traffic};
use crate::types::{Kind, Progress, mix, unmix};
use std::sync::Arc;

/// A packet of the current tick that has yet to leave or arrive.
#[derive(Clone, Copy)]
struct Pending {
    peer: usize,
    /// Among the ops of the tick.
    index: usize,
    slot: usize,
    place: Place,
}

pub struct LinkEngine {
    fabric: Arc<Fabric>,
    topology: Topology,
    kernels: &'static Kernels,
    pub links: Vec<Option<Box<dyn Link>>>,
    pub(super) history: u64,
    /// Of the call that is under way.
    plan: Option<Plan>,
    pipeline: Pipeline,
    scratch: [Scratch; Pipeline::SLOTS],
    folder: Folder,
    sends: Vec<Pending>,
    recvs: Vec<Pending>,
    /// For each peer, the last pass in which its link held a packet back, so that later ones keep their order.
    held_up: Vec<u64>,
    passes: u64,
    /// A packet that is not the expected one. Its sender is being asked for its calls.
    suspect: Option<Suspect>,
    /// Of the tick's ops, as of the last stall.
    deadlines: Vec<Option<Deadline>>,
}

#[derive(Clone, Copy)]
struct Suspect {
    peer: usize,
    ticket: Ticket,
    /// What this rank's call takes from the peer in all, if that is all that could differ.
    expected_bytes: Option<usize>,
    arrived_bytes: usize,
}

fn view<'a>(call: &Collective<'a>, scratch: &'a Scratch, place: Place) -> View<'a> {
    if place.area == Area::Send { call.send.clip(place.offset, place.len) } else { *view_mut(call, scratch, place) }
}

fn view_mut<'a>(call: &Collective<'a>, scratch: &'a Scratch, place: Place) -> ViewMut<'a> {
    assert!(place.area != Area::Send);
    (if place.area == Area::Recv { call.recv } else { scratch.view() }).clip(place.offset, place.len)
}

impl LinkEngine {
    pub fn new(fabric: Arc<Fabric>) -> Self {
        Self {
            topology: Topology::new(&fabric.hosts),
            kernels: Kernels::best(),
            links: (0..fabric.ranks()).map(|_| None).collect(),
            history: 0,
            plan: None,
            pipeline: Pipeline::default(),
            scratch: Default::default(),
            folder: Folder::new(fabric.ranks()),
            sends: Vec::new(),
            recvs: Vec::new(),
            held_up: vec![0; fabric.ranks()],
            passes: 0,
            suspect: None,
            deadlines: Vec::new(),
            fabric,
        }
    }

    /// Begins the call, if none is under way.
    pub fn advance(&mut self, call: &Collective) -> Result<Progress> {
        let plan = match self.plan {
            Some(plan) => plan,
            None => {
                self.history = call.recorded().chain(self.history);
                self.fabric.board.own_seat().journal.record(call.recorded(), self.history);
                let plan = Plan::choose(&Self::describe(call, &self.topology, &self.fabric), &Tuning::DEFAULT);
                self.pipeline.reset();
                if !self.start_tick(call, &plan)? {
                    return Ok(self.finish());
                }
                *self.plan.insert(plan)
            }
        };
        let moved = self.pump(call)?;
        if !self.sends.is_empty() || !self.recvs.is_empty() {
            return Ok(Progress::moved_if(moved));
        }
        self.finish_tick(call, &plan);
        if self.start_tick(call, &plan)? {
            return Ok(Progress::Moved);
        }
        Ok(self.finish())
    }

    fn finish(&mut self) -> Progress {
        let seat = self.fabric.board.own_seat();
        seat.done.set(seat.journal.calls());
        self.plan = None;
        Progress::Done
    }

    fn describe<'a>(call: &'a Collective, topology: &'a Topology, fabric: &Fabric) -> Call<'a> {
        let in_place = call.send.overlaps(*call.recv);
        Call { descriptor: &call.descriptor, layout: call.layout, topology, rank: fabric.rank, in_place }
    }

    fn staged(&self, call: &Collective, plan: &Plan) -> Staged {
        let (element, operator) = (call.descriptor.element, call.descriptor.operator.expect("only reductions fold"));
        Staged { kernels: self.kernels, element, operator, ranks: self.fabric.ranks(), lifted: plan.lifted }
    }

    fn start_tick(&mut self, call: &Collective, plan: &Plan) -> Result<bool> {
        if !self.pipeline.advance(&Self::describe(call, &self.topology, &self.fabric), plan) {
            return Ok(false);
        }
        self.scratch
            .iter_mut()
            .enumerate()
            .try_for_each(|(slot, scratch)| scratch.reserve(self.pipeline.scratch_bytes(slot)))?;
        let _mode = DefaultFloatMode::enter_if(plan.lifted);
        for (index, (slot, op)) in self.pipeline.ops().enumerate() {
            let scratch = &self.scratch[slot];
            match *op {
                Op::Copy { from, to } => view_mut(call, scratch, to).copy_from(view(call, scratch, from)),
                Op::Lift { from, to } => {
                    let scalar = call.scalar.map_or(0, |scalar| widen_scalar(call.descriptor.element, scalar.bits()));
                    self.staged(call, plan).lift(
                        &mut self.folder,
                        scalar,
                        view(call, scratch, from),
                        view_mut(call, scratch, to),
                    );
                }
                Op::Send(peer, place) => self.sends.push(Pending { peer, index, slot, place }),
                Op::Recv(peer, place) => self.recvs.push(Pending { peer, index, slot, place }),
                Op::Fold(_) | Op::Unstage { .. } => {}
            }
        }
        for &Pending { peer, .. } in self.sends.iter().chain(&self.recvs) {
            if self.links[peer].is_none() {
                self.links[peer] = Some(self.fabric.open(peer, Traffic::Collectives)?);
            }
        }
        Ok(true)
    }

    fn finish_tick(&mut self, call: &Collective, plan: &Plan) {
        let _mode = DefaultFloatMode::enter_if(call.kernel.is_some());
        for (slot, op) in self.pipeline.ops() {
            let scratch = &self.scratch[slot];
            match op {
                Op::Unstage { from, to } => view_mut(call, scratch, *to).copy_from(view(call, scratch, *from)),
                Op::Fold(fold) => {
                    let spare = view_mut(call, scratch, fold.others).clip(0, fold.own.len);
                    let (input, output) =
                        (|index| view(call, scratch, fold.input(index)), view_mut(call, scratch, fold.output));
                    self.staged(call, plan).fold(&mut self.folder, fold.count, input, spare, output, fold.is_last);
                }
                _ => {}
            }
        }
    }

    /// Moves the tick's packets as far as the links allow, and returns whether anything moved.
    fn pump(&mut self, call: &Collective) -> Result<bool> {
        let mut moved = false;
        for sending in [true, false] {
            self.passes += 1;
            let list = if sending { &mut self.sends } else { &mut self.recvs };
            let mut kept = 0;
            for index in 0..list.len() {
                let Pending { peer, slot, place, .. } = list[index];
                let (link, scratch) = (self.links[peer].as_mut().expect("opened with the tick"), &self.scratch[slot]);
                // AlltoAllv's counts are not in the history, so each pair adds its own.
                let pair_bytes = (call.descriptor.kind == Kind::AlltoAllv)
                    .then(|| if sending { call.send_block(peer).len() } else { call.recv_block(peer).len() });
                let tag = pair_bytes.map_or(self.history, |bytes| mix(self.history, bytes as u64));
                let (envelope, before) = (Envelope { packet: Packet::Data, tag, bytes: place.len }, link.activity());
                let complete = match sending {
                    _ if self.held_up[peer] == self.passes => false,
                    true => link.send(&envelope, view(call, scratch, place))?,
                    false => match link.peek()? {
                        Some(arrived) if arrived == envelope => link.receive(view_mut(call, scratch, place))?,
                        Some(arrived) if self.suspect.is_none() => {
                            let (ticket, arrived_bytes) =
                                (self.fabric.glance(peer), unmix(self.history, arrived.tag) as usize);
                            self.suspect = Some(Suspect { peer, ticket, expected_bytes: pair_bytes, arrived_bytes });
                            false
                        }
                        _ => false,
                    },
                };
                moved |= link.activity() != before;
                if !complete {
                    (self.held_up[peer], list[kept], kept) = (self.passes, list[index], kept + 1);
                }
            }
            list.truncate(kept);
        }
        Ok(moved)
    }
}
