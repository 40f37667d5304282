//! Moves the current collective, and the calls that are fused with it, through their rounds.

use super::call_state::Workspace;
use super::fused_calls::{CallQueue, FusedCalls};
use super::link_meter::LinkMeter;
use super::packets::Packets;
use super::participants::{ParticipantSets, Participants};
use super::scheduler::Scheduler;
use crate::backend::collectives::peer_links::PeerLinks;
use crate::error::Result;
use crate::health::Fabric;
use crate::schedule::cost_model::{LinkParameters, MAX_FUSED_CALLS};
use crate::types::{Descriptor, Progress};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

/// One poll starts at most this many rounds of a call, so that rounds without packets cannot keep it from returning.
const ROUNDS_PER_POLL: usize = 16;

/// What one rank keeps from call to call.
pub struct LinkEngine {
    pub(super) fabric: Arc<Fabric>,
    pub(super) participants: ParticipantSets,
    /// The hash of this rank's calls so far, including the current one but not those that are fused with it.
    pub(super) history_hash: u64,
    /// True from the first poll of the current collective until that call is done.
    pub(super) is_in_call: bool,
    pub(super) calls: FusedCalls,
    pub(super) packets: Packets,
    workspace: Workspace,
    meter: LinkMeter,
    scheduler: Scheduler,
}

impl LinkEngine {
    /// All ranks must pass the same parameters.
    pub fn new(fabric: Arc<Fabric>, parameters: LinkParameters) -> Self {
        Self {
            participants: ParticipantSets { all: Participants::new(&fabric, 1), rail: None },
            history_hash: 0,
            is_in_call: false,
            calls: FusedCalls::default(),
            packets: Packets::new(fabric.ranks()),
            workspace: Workspace::new(fabric.ranks()),
            meter: LinkMeter::new(parameters, fabric.ranks()),
            scheduler: Scheduler::default(),
            fabric,
        }
    }

    pub fn history_hash(&self) -> u64 {
        self.history_hash
    }

    pub fn set_rail(&mut self, group_size: usize) {
        self.participants.rail = Some(Participants::new(&self.fabric, group_size));
    }

    /// Adds a call to the flight recorder. `history_hash` includes the call.
    #[inline]
    pub fn record(&mut self, call: &Descriptor, history_hash: u64) {
        self.history_hash = history_hash;
        self.fabric.own_status().flight_recorder.record(call, history_hash);
    }

    /// Over links the segment carries no steps, so its counter shows `health` the completed calls instead.
    #[inline]
    pub fn note_call_completed(&self) {
        let completed_calls = self.fabric.own_status().flight_recorder.collectives_begun();
        self.fabric.segment.own_slot().completed_steps.set(completed_calls);
    }

    pub fn is_in_call(&self) -> bool {
        self.is_in_call
    }

    pub fn links(&self) -> &PeerLinks {
        &self.packets.links
    }

    pub fn links_mut(&mut self) -> &mut PeerLinks {
        &mut self.packets.links
    }

    /// Advances the first call of the queue, and begins it if none is under way.
    pub fn advance(&mut self, queue: CallQueue) -> Result<Progress> {
        if !self.is_in_call {
            self.begin(queue);
        }
        let front = self.calls.front();
        if !self.calls.states[front].pipeline.is_finished() {
            let mut has_moved = self.start_rounds(queue)?;
            has_moved |= self.packets.advance(&self.fabric, &mut self.calls, queue, &mut self.workspace)?;
            if !self.calls.states[front].pipeline.is_finished() {
                return Ok(Progress::moved_if(has_moved));
            }
        }
        if let Some(measurement) = self.calls.states[front].measurement {
            self.meter.parameters = self.meter.parameters.updated_by(measurement);
        }
        if queue(0).is_some_and(|call| call.recorded().is_some()) {
            self.note_call_completed();
        }
        self.calls.in_flight.start += 1;
        self.packets.completed_calls += 1;
        self.is_in_call = false;
        Ok(Progress::Done)
    }

    /// Records the first call of the queue, and admits it unless it is in flight already, fused with an earlier one.
    fn begin(&mut self, queue: CallQueue) {
        self.is_in_call = true;
        if let Some(descriptor) = queue(0).expect("the queue has a current collective").recorded() {
            self.record(descriptor, descriptor.extend_history_hash(self.history_hash));
        }
        if self.calls.in_flight.is_empty() {
            self.admit_calls(queue);
        }
    }

    /// Puts the current collective in flight, and as many of the calls behind it as can be fused with it.
    fn admit_calls(&mut self, queue: CallQueue) {
        self.calls.in_flight = 0..0;
        let mut history_hash = self.history_hash;
        for index in 0..MAX_FUSED_CALLS {
            let Some(call) = queue(index) else { break };
            let rank_call = self.participants.of(call).rank_call(call);
            let schedule = self.scheduler.choose(&rank_call, self.meter.parameters);
            if index > 0 {
                if !self.calls.can_fuse(queue, call, &schedule) {
                    break;
                }
                history_hash = call.descriptor.extend_history_hash(history_hash);
            }
            // A rail does not reach all ranks, so it cannot spread a measurement.
            let is_on_rail = rank_call.has_partial_input;
            let measurement =
                if is_on_rail { None } else { self.meter.begin_call(&call.descriptor, &self.packets.links) };
            self.calls.push(schedule, history_hash, measurement);
            // The next call's schedule depends on the parameters that this one brings.
            if measurement.is_some() {
                break;
            }
        }
        // Peers may get packets of calls that are not in the flight recorder yet, so they are told how far those go.
        let status = self.fabric.own_status();
        let later_calls = self.calls.in_flight.len() as u64 - 1;
        status.activity.collectives_sent.store(status.flight_recorder.collectives_begun() + later_calls, Release);
    }

    /// Starts the rounds that are ready, in every call in flight. Returns whether it has started any.
    fn start_rounds(&mut self, queue: CallQueue) -> Result<bool> {
        let mut has_started = false;
        // No call may overtake the one before it, or their packets would reach a link in the wrong order.
        let mut rounds_of_previous_call = usize::MAX;
        for index in self.calls.in_flight.clone() {
            let Some(call) = queue(index - self.calls.front()) else { break };
            let participants = self.participants.of(call);
            let rank_call = participants.rank_call(call);
            let state = &mut self.calls.states[index];
            let limit = rounds_of_previous_call.min(state.pipeline.started_rounds() + ROUNDS_PER_POLL);
            while state.pipeline.started_rounds() < limit
                && let Some(slot) = state.pipeline.start_round(&rank_call, &state.schedule)
            {
                state.begin_round(call, slot, &mut self.workspace)?;
                self.packets.queue_round(&self.fabric, participants, call, state, index, slot)?;
                state.try_finish_round(call, slot, &mut self.workspace)?;
                has_started = true;
            }
            rounds_of_previous_call = state.pipeline.started_rounds();
        }
        Ok(has_started)
    }
}
