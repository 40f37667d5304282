//! What one rank does for one stripe.

use super::{Algorithm, Call, Deadline, Plan, moves, reductions};
use crate::plan::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Send,
    Recv,
    /// The stripe's own.
    Scratch,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub area: Area,
    pub offset: usize,
    pub len: usize,
}

impl Place {
    pub(super) fn of(area: Area, Span { offset, len }: Span) -> Self {
        Self { area, offset, len }
    }

    /// As much of the part as lies inside.
    pub(super) fn clip(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { area: self.area, offset: self.offset + offset, len: len.min(self.len - offset) }
    }
}

/// The tree over `count` inputs: this rank's at index `own_index`, and the others side by side in scratch.
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    pub own: Place,
    pub own_index: usize,
    pub others: Place,
    pub count: usize,
    pub output: Place,
    /// The result covers all ranks, so it is divided and rounded.
    pub is_last: bool,
}

impl Fold {
    pub fn input(&self, index: usize) -> Place {
        let position = crate::plan::board::peer_index(self.own_index, index);
        if index == self.own_index { self.own } else { self.others.clip(position * self.own.len, self.own.len) }
    }
}

/// In a round, copies and lifts come first; then all sends and receives advance together; then folds and unstaging.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Copy { from: Place, to: Place },
    Lift { from: Place, to: Place },
    Send(usize, Place),
    Recv(usize, Place),
    Fold(Fold),
    Unstage { from: Place, to: Place },
}

#[derive(Default)]
pub struct Program {
    ops: Vec<Op>,
    round_ends: Vec<usize>,
    /// One for each op, once the program has been stamped.
    pub(super) deadlines: Vec<Option<Deadline>>,
    pub scratch_bytes: usize,
}

impl Program {
    pub fn write(&mut self, call: &Call, plan: &Plan, stripe: usize) {
        self.ops.clear();
        self.round_ends.clear();
        self.deadlines.clear();
        self.scratch_bytes = 0;
        let writer = &mut Writer { program: self, call, plan, stripe, rank: call.rank, ranks: call.topology.ranks() };
        match plan.algorithm {
            Algorithm::Doubling => reductions::doubling(writer),
            Algorithm::TwoPhase => reductions::two_phase(writer),
            Algorithm::FoldAtRoot => reductions::fold_at_root(writer),
            Algorithm::FoldShares => reductions::fold_shares(writer),
            Algorithm::Binomial => moves::binomial(writer),
            Algorithm::Chain => moves::chain(writer),
            Algorithm::Dissemination => moves::dissemination(writer),
            Algorithm::Ring => moves::ring(writer),
            Algorithm::Direct => moves::direct(writer),
        }
    }

    pub fn rounds(&self) -> usize {
        self.round_ends.len()
    }

    pub fn round(&self, round: usize) -> &[Op] {
        &self.ops[self.bounds(round)]
    }

    pub(super) fn bounds(&self, round: usize) -> std::ops::Range<usize> {
        round.checked_sub(1).map_or(0, |before| self.round_ends[before])..self.round_ends[round]
    }
}

pub(super) struct Writer<'a> {
    program: &'a mut Program,
    pub call: &'a Call<'a>,
    pub plan: &'a Plan,
    pub stripe: usize,
    pub rank: usize,
    pub ranks: usize,
}

impl Writer<'_> {
    pub fn push(&mut self, op: Op) {
        self.program.ops.push(op);
    }

    /// Nothing is sent for no bytes; the peer knows that too.
    pub fn send(&mut self, peer: usize, place: Place) {
        self.program.ops.extend((place.len > 0).then_some(Op::Send(peer, place)));
    }

    pub fn recv(&mut self, peer: usize, place: Place) {
        self.program.ops.extend((place.len > 0).then_some(Op::Recv(peer, place)));
    }

    pub fn end_round(&mut self) {
        self.program.round_ends.push(self.program.ops.len());
    }

    pub fn scratch(&mut self, len: usize) -> Place {
        let offset = self.program.scratch_bytes.next_multiple_of(64);
        self.program.scratch_bytes = offset + len;
        Place { area: Area::Scratch, offset, len }
    }

    pub fn root(&self) -> usize {
        self.call.descriptor.root as usize
    }

    /// This stripe's part of a buffer that holds one block, of `len` bytes.
    pub fn single(&self, area: Area, len: usize) -> Place {
        self.stripe_of(Place { area, offset: 0, len })
    }

    /// `rank`'s whole block, in a buffer that has one for each.
    pub fn whole_block(&self, area: Area, rank: usize) -> Place {
        let len = self.call.descriptor.bytes();
        let spans = self.call.layout.map(|layout| if area == Area::Send { &layout.send } else { &layout.recv });
        Place::of(area, spans.map_or(Span { offset: rank * len, len }, |spans| spans[rank]))
    }

    pub fn block(&self, area: Area, rank: usize) -> Place {
        self.stripe_of(self.whole_block(area, rank))
    }

    fn stripe_of(&self, block: Place) -> Place {
        let descriptor = self.call.descriptor;
        let piece = self.plan.piece * if descriptor.operator.is_some() { descriptor.element.bytes() } else { 1 };
        block.clip(self.stripe * piece, piece)
    }
}
