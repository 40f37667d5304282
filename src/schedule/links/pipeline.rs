//! Decides when each round of each stripe of a call starts.
//!
//! All ranks start the rounds in one order: round r of stripe s has the place s + lag(r), and of two rounds with one place
//! the older stripe's comes first. A round queues its packets when it starts, so both ends of a link list their packets
//! alike. A round does not wait for earlier ones to finish, except for the previous round of its own stripe. So the lag
//! between two rounds is how many stripes can be on their way. With stripes A to D, two rounds and a lag of 2, the order is
//! A0, B0, A1, C0, B1, D0, C1, D1.
//!
//! This cannot deadlock, even on links that buffer nothing. Take the earliest round that some rank has not finished. Every
//! rank has finished all rounds before it, so every rank has started it, and its packets are first on their links.
//! The limits on slots and on unsent packets hold a round back only while an earlier one is unfinished.

use super::algorithms;
use super::builder::StripeBuilder;
use super::ops::{Op, OpList};
use super::schedule::{LinkSchedule, RankCall};

/// Tracks one call on one rank. The caller carries out the ops, and reports each packet and each finished round.
#[derive(Default)]
pub struct Pipeline {
    /// Stripe number s uses slot s mod `slots_in_use`. Further slots are kept for their memory.
    slots: Vec<Slot>,
    slots_in_use: usize,
    /// For each round, the next stripe that is to start it.
    next_stripes: Vec<usize>,
    started_rounds: usize,
    unfinished_stripes: usize,
    /// Counts the started rounds that still have packets to send.
    rounds_with_sends: usize,
}

#[derive(Default)]
struct Slot {
    ops: OpList,
    /// The round that the stripe is in, or is to start next. A free slot is at round 0, and is not in a round.
    round: usize,
    is_in_round: bool,
    unsent_packets: usize,
    unreceived_packets: usize,
}

impl Pipeline {
    /// Gets ready for another call. The call before must have finished.
    pub fn reset(&mut self, schedule: &LinkSchedule) {
        let rounds = schedule.rounds.total();
        self.slots_in_use = schedule.stripes.min(schedule.lag(rounds - 1) + schedule.network_window);
        if self.slots.len() < self.slots_in_use {
            self.slots.resize_with(self.slots_in_use, Slot::default);
        }
        self.next_stripes.clear();
        self.next_stripes.resize(rounds, 0);
        self.started_rounds = 0;
        self.unfinished_stripes = schedule.stripes;
    }

    /// The number of stripes that can be in flight at once.
    pub fn slots(&self) -> usize {
        self.slots_in_use
    }

    /// Counts the rounds that have started, of all stripes.
    pub fn started_rounds(&self) -> usize {
        self.started_rounds
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished_stripes == 0
    }

    /// Starts the next round if it is ready, and returns the slot of its stripe.
    pub fn start_round(&mut self, call: &RankCall, schedule: &LinkSchedule) -> Option<usize> {
        // While the links are full, more rounds would only touch data that has left the cache by the time it is sent.
        if self.rounds_with_sends >= schedule.local_window * self.next_stripes.len() {
            return None;
        }
        let round = self.next_round(schedule)?;
        let stripe = self.next_stripes[round];
        let index = stripe % self.slots_in_use;
        let slot = &mut self.slots[index];
        if slot.is_in_round || slot.round != round {
            return None;
        }
        if round == 0 {
            algorithms::build(&mut StripeBuilder::new(&mut slot.ops, call, schedule, stripe));
            debug_assert_eq!(slot.ops.rounds(), self.next_stripes.len());
        }
        for op in slot.ops.round(round) {
            match op {
                Op::Send { .. } => slot.unsent_packets += 1,
                Op::Recv { .. } => slot.unreceived_packets += 1,
                Op::Before(_) | Op::After(_) => {}
            }
        }
        slot.is_in_round = true;
        self.rounds_with_sends += usize::from(slot.unsent_packets > 0);
        self.next_stripes[round] += 1;
        self.started_rounds += 1;
        Some(index)
    }

    /// The round that is next in the order of all ranks, unless all have started.
    fn next_round(&self, schedule: &LinkSchedule) -> Option<usize> {
        let latest_first = (0..self.next_stripes.len()).rev();
        let unstarted = latest_first.filter(|&round| self.next_stripes[round] < schedule.stripes);
        unstarted.min_by_key(|&round| self.next_stripes[round] + schedule.lag(round))
    }

    /// All ops of the stripe in a slot.
    pub fn ops(&self, slot: usize) -> &OpList {
        &self.slots[slot].ops
    }

    /// The round that the stripe in a slot is in.
    pub fn round(&self, slot: usize) -> usize {
        self.slots[slot].round
    }

    pub fn ops_of_round(&self, slot: usize) -> &[Op] {
        self.ops(slot).round(self.round(slot))
    }

    pub fn note_sent(&mut self, slot: usize) {
        let unsent_packets = &mut self.slots[slot].unsent_packets;
        *unsent_packets -= 1;
        self.rounds_with_sends -= usize::from(*unsent_packets == 0);
    }

    pub fn note_received(&mut self, slot: usize) {
        self.slots[slot].unreceived_packets -= 1;
    }

    /// Whether a slot's round has packets that have yet to leave or arrive.
    pub fn awaits_packets(&self, slot: usize) -> bool {
        self.slots[slot].unsent_packets + self.slots[slot].unreceived_packets > 0
    }

    /// Ends a slot's round, once all its ops have run.
    pub fn finish_round(&mut self, slot: usize) {
        let slot = &mut self.slots[slot];
        slot.is_in_round = false;
        slot.round += 1;
        if slot.round == self.next_stripes.len() {
            slot.round = 0;
            self.unfinished_stripes -= 1;
        }
    }
}
