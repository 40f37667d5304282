//! Overlaps the rounds of a call's stripes.

use super::hop_deadline::HopTimeout;
use super::ops::Op;
use super::schedule::{LinkSchedule, RankCall};
use super::stripe::Stripe;
use std::ops::Range;

/// Runs the stripes of a call in pipeline steps.
///
/// A step is the first round of one more stripe together with the next round of each older one, so the links stay busy
/// with one stripe while another is reduced. Both ends of a link list the packets of a step in the same order: those of
/// the oldest stripe first.
#[derive(Default)]
pub struct Pipeline {
    /// Stripe number s uses slot s mod [`Self::SLOTS`].
    slots: [Slot; Self::SLOTS],
    /// The numbers of the stripes that have started and not finished.
    active: Range<usize>,
}

#[derive(Default)]
struct Slot {
    stripe: Stripe,
    /// The round that the stripe is in.
    round: usize,
}

impl Pipeline {
    /// No algorithm that overlaps its stripes has more rounds than this, so no more stripes are ever active.
    pub const SLOTS: usize = 4;

    /// Gets ready for another call.
    pub fn reset(&mut self) {
        self.active = 0..0;
    }

    /// Moves to the next step. Returns false if the call has no more.
    pub fn advance(&mut self, call: &RankCall, schedule: &LinkSchedule) -> bool {
        for number in self.active.clone() {
            let slot = &mut self.slots[number % Self::SLOTS];
            slot.round += 1;
            if slot.round == slot.stripe.ops.rounds() {
                self.active.start += 1;
            }
        }
        let next = self.active.end;
        if next < schedule.stripes && (self.active.is_empty() || schedule.overlaps_stripes()) {
            let slot = &mut self.slots[next % Self::SLOTS];
            slot.stripe.build(call, schedule, next);
            slot.round = 0;
            self.active.end += 1;
        }
        !self.active.is_empty()
    }

    /// The ops of the current step. Each comes with the index of its slot, which says whose scratch memory it uses.
    pub fn ops(&self) -> impl Iterator<Item = (usize, &Op)> {
        self.active.clone().flat_map(|number| {
            let index = number % Self::SLOTS;
            let slot = &self.slots[index];
            slot.stripe.ops.round(slot.round).iter().map(move |op| (index, op))
        })
    }

    /// Replaces the contents of `deadlines` with the deadline of each op of [`Self::ops`], under the given budget.
    pub fn collect_deadlines(
        &mut self,
        call: &RankCall,
        schedule: &LinkSchedule,
        budget_nanos: u64,
        deadlines: &mut Vec<Option<HopTimeout>>,
    ) {
        deadlines.clear();
        for number in self.active.clone() {
            let slot = &mut self.slots[number % Self::SLOTS];
            slot.stripe.assign_deadlines(call, schedule, budget_nanos);
            deadlines.extend_from_slice(slot.stripe.deadlines(slot.round));
        }
    }

    /// How much scratch memory the stripe in a slot needs.
    pub fn scratch_bytes(&self, slot: usize) -> usize {
        self.slots[slot].stripe.ops.scratch_bytes()
    }
}
