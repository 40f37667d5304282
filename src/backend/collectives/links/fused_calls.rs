//! The calls that are in flight together, and the rule for which queued calls may join them.

use super::call_state::LinkCallState;
use crate::backend::Collective;
use crate::schedule::cost_model::{self, Measurement};
use crate::schedule::links::LinkSchedule;
use std::ops::Range;

/// Gives the communicator's queued calls by their position: 0 is the current collective. It gives `None` from the first
/// call that may not start early.
pub type CallQueue<'a> = &'a dyn Fn(usize) -> Option<&'a Collective<'a>>;

/// The states of the current collective and of those that are fused with it.
///
/// A call's *index* here stays the same while it is in flight. Its position in the queue falls as earlier calls finish.
#[derive(Default)]
pub(super) struct FusedCalls {
    /// States are kept when their calls finish, so that steady state allocates nothing.
    pub states: Vec<LinkCallState>,
    /// The indices of the calls that are in flight. The first is the current collective.
    pub in_flight: Range<usize>,
}

impl FusedCalls {
    /// The index of the current collective.
    #[inline]
    pub fn front(&self) -> usize {
        self.in_flight.start
    }

    /// The call that has this index.
    #[inline]
    pub fn call<'a>(&self, queue: CallQueue<'a>, index: usize) -> &'a Collective<'a> {
        queue(index - self.front()).expect("a call stays queued while it is in flight")
    }

    /// Adds a call behind those in flight.
    pub fn push(&mut self, schedule: LinkSchedule, history_hash: u64, measurement: Option<Measurement>) {
        if self.states.len() == self.in_flight.end {
            self.states.push(LinkCallState::new(schedule));
        }
        self.states[self.in_flight.end].begin(schedule, history_hash, measurement);
        self.in_flight.end += 1;
    }

    /// Whether `call` may run together with the calls in flight, of which there is at least one.
    pub fn can_fuse(&self, queue: CallQueue, call: &Collective, schedule: &LinkSchedule) -> bool {
        let last_call = self.call(queue, self.in_flight.end - 1);
        let last_schedule = &self.states[self.in_flight.end - 1].schedule;
        // Calls with the same algorithm, groups and root use each link in the same round, so their packets keep order.
        is_fusable(last_call, last_schedule)
            && is_fusable(call, schedule)
            && schedule.algorithm == last_schedule.algorithm
            && schedule.grouping == last_schedule.grouping
            && call.descriptor.root == last_call.descriptor.root
            && self.in_flight.clone().all(|earlier| are_independent(self.call(queue, earlier), call))
    }
}

fn is_fusable(call: &Collective, schedule: &LinkSchedule) -> bool {
    let buffer_bytes = call.send.len().max(call.recv.len());
    cost_model::is_worth_fusing(schedule, buffer_bytes) && call.layout.is_none() && call.scalar.is_none()
}

/// Whether neither call writes bytes that the other reads or writes.
fn are_independent(one: &Collective, other: &Collective) -> bool {
    !(one.recv.overlaps(other.send) | one.recv.overlaps(*other.recv) | one.send.overlaps(*other.recv))
}
