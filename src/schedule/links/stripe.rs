//! One rank's work for one stripe: its ops, and the deadline of each.

use super::builder::StripeBuilder;
use super::hop_deadline::{HopTimeout, hop_depth};
use super::ops::{Op, OpList};
use super::schedule::{LinkAlgorithm, LinkSchedule, RankCall};
use super::{data_movement, reductions};

/// Its memory is reused from one stripe to the next, so that steady state allocates nothing.
#[derive(Default)]
pub struct Stripe {
    pub ops: OpList,
    /// After [`Self::assign_deadlines`], it has an entry for each op. That of local work is `None`.
    deadlines: Vec<Option<HopTimeout>>,
}

impl Stripe {
    /// Replaces the ops with those of stripe number `stripe` of a call.
    pub fn build(&mut self, call: &RankCall, schedule: &LinkSchedule, stripe: usize) {
        self.deadlines.clear();
        let builder = &mut StripeBuilder::new(&mut self.ops, call, schedule, stripe);
        match schedule.algorithm {
            LinkAlgorithm::RecursiveDoubling => reductions::recursive_doubling(builder),
            LinkAlgorithm::TwoPhase => reductions::two_phase(builder),
            LinkAlgorithm::DirectReduce => reductions::direct_reduce(builder),
            LinkAlgorithm::DirectReduceScatter => reductions::direct_reduce_scatter(builder),
            LinkAlgorithm::BinomialTree => data_movement::binomial_tree(builder),
            LinkAlgorithm::Chain => data_movement::chain(builder),
            LinkAlgorithm::Dissemination => data_movement::dissemination(builder),
            LinkAlgorithm::Ring => data_movement::ring(builder),
            LinkAlgorithm::Direct => data_movement::direct(builder),
        }
    }

    /// Gives each send its depth times the budget, and each receive the deadline of its send, in place of any earlier
    /// deadlines. Returns the number of sends.
    pub fn assign_deadlines(&mut self, call: &RankCall, schedule: &LinkSchedule, budget_nanos: u64) -> usize {
        self.deadlines.clear();
        let mut sends = 0;
        for round in 0..self.ops.rounds() {
            for op in self.ops.round(round) {
                let depth = hop_depth(call, schedule, round, op);
                self.deadlines.push(depth.map(|depth| HopTimeout::new(depth, budget_nanos)));
                if matches!(op, Op::Send { .. }) {
                    sends += 1;
                }
            }
        }
        sends
    }

    /// The deadline of each op of a round. [`Self::assign_deadlines`] must have been called.
    pub fn deadlines(&self, round: usize) -> &[Option<HopTimeout>] {
        &self.deadlines[self.ops.round_indices(round)]
    }
}
