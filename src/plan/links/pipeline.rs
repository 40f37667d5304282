use super::program::{Op, Program};
use super::{Algorithm, Call, Deadline, Plan};

/// Runs the stripes of a plan in *ticks*. A tick is the first round of a new stripe with the next round of each older
/// one, so the links stay busy with one stripe while another is folded. Both ends of a link list the packets of a
/// tick in the same order: oldest stripe first.
#[derive(Default)]
pub struct Pipeline {
    /// By slot: the program, and the round that it is in.
    slots: [(Program, usize); Self::SLOTS],
    /// The stripes from `finished` to `started` are in flight, stripe s in slot s mod `SLOTS`.
    finished: usize,
    started: usize,
}

impl Pipeline {
    /// No overlapped program has more rounds.
    pub const SLOTS: usize = 4;

    pub fn reset(&mut self) {
        (self.finished, self.started) = (0, 0);
    }

    /// Moves to the next tick; false when there is none.
    pub fn advance(&mut self, call: &Call, plan: &Plan) -> bool {
        for stripe in self.finished..self.started {
            let (program, round) = &mut self.slots[stripe % Self::SLOTS];
            *round += 1;
            self.finished += usize::from(*round == program.rounds());
        }
        let overlaps = matches!(plan.algorithm, Algorithm::TwoPhase | Algorithm::Chain | Algorithm::Binomial);
        if self.started < plan.stripes && (overlaps || self.finished == self.started) {
            let (program, round) = &mut self.slots[self.started % Self::SLOTS];
            program.write(call, plan, self.started);
            (*round, self.started) = (0, self.started + 1);
        }
        self.finished < self.started
    }

    /// The current tick, each op with its slot.
    pub fn ops(&self) -> impl Iterator<Item = (usize, &Op)> {
        (self.finished..self.started).flat_map(|stripe| {
            let (program, round) = &self.slots[stripe % Self::SLOTS];
            program.round(*round).iter().map(move |op| (stripe % Self::SLOTS, op))
        })
    }

    /// Stamps the stripes in flight with the budget, and returns the deadline of each op of [`Self::ops`].
    pub fn deadlines(
        &mut self,
        call: &Call,
        plan: &Plan,
        budget_nanos: u64,
    ) -> impl Iterator<Item = Option<Deadline>> + use<'_> {
        for stripe in self.finished..self.started {
            self.slots[stripe % Self::SLOTS].0.stamp(call, plan, budget_nanos);
        }
        (self.finished..self.started).flat_map(|stripe| {
            let (program, round) = &self.slots[stripe % Self::SLOTS];
            program.deadlines[program.bounds(*round)].iter().copied()
        })
    }

    pub fn scratch_bytes(&self, slot: usize) -> usize {
        self.slots[slot].0.scratch_bytes
    }
}
