//! Moves the current collective, and the calls that are fused with it, through their pipeline steps.

use super::call_state::ReduceScratch;
use super::fused_calls::{CallQueue, FusedCalls};
use super::packets::Packets;
use crate::backend::Collective;
use crate::backend::collectives::peer_links::PeerLinks;
use crate::error::Result;
use crate::health::Fabric;
use crate::schedule::cost_model::{LinkThresholds, MAX_FUSED_CALLS, choose_link_schedule};
use crate::schedule::links::{HopTimeout, RankCall, Topology};
use crate::types::Progress;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

/// What one rank keeps from call to call.
pub struct LinkEngine {
    pub(super) fabric: Arc<Fabric>,
    pub(super) topology: Topology,
    /// The hash of this rank's calls so far, including the current one but not those that are fused with it.
    pub(super) history_hash: u64,
    /// True from the first poll of the current collective until that call is done.
    pub(super) is_in_call: bool,
    pub(super) calls: FusedCalls,
    pub(super) packets: Packets,
    reduce_scratch: ReduceScratch,
    /// Holds the deadlines of the current step's ops while a stall is described. It is kept for its memory.
    pub(super) deadlines: Vec<Option<HopTimeout>>,
}

/// Describes a call without its buffers, for `crate::schedule`.
pub(super) fn rank_call<'a>(call: &'a Collective, topology: &'a Topology, rank: usize) -> RankCall<'a> {
    let is_in_place = call.send.overlaps(*call.recv);
    RankCall { descriptor: &call.descriptor, layout: call.layout, topology, rank, is_in_place }
}

impl LinkEngine {
    pub fn new(fabric: Arc<Fabric>) -> Self {
        Self {
            topology: Topology::new(&fabric.segment_owners),
            history_hash: 0,
            is_in_call: false,
            calls: FusedCalls::default(),
            packets: Packets::new(fabric.ranks()),
            reduce_scratch: ReduceScratch::new(fabric.ranks()),
            deadlines: Vec::new(),
            fabric,
        }
    }

    pub fn history_hash(&self) -> u64 {
        self.history_hash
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
            self.begin(queue)?;
        }
        let front = self.calls.front();
        if !self.calls.states[front].is_finished {
            let mut has_moved = self.packets.send_all(&mut self.calls, queue)?;
            has_moved |= self.packets.receive_all(&self.fabric, &mut self.calls, queue)?;
            has_moved |= self.advance_steps(queue)?;
            if !self.calls.states[front].is_finished {
                return Ok(Progress::moved_if(has_moved));
            }
        }
        // Over links the segment carries no steps, so its counter shows `health` the completed calls instead.
        let completed_calls = self.fabric.own_status().flight_recorder.collectives_begun();
        self.fabric.segment.own_slot().completed_steps.set(completed_calls);
        self.calls.in_flight.start += 1;
        self.is_in_call = false;
        Ok(Progress::Done)
    }

    /// Records the first call of the queue, and starts it unless it is in flight already, fused with an earlier one.
    fn begin(&mut self, queue: CallQueue) -> Result<()> {
        self.is_in_call = true;
        let descriptor = queue(0).expect("the queue has a current collective").recorded();
        self.history_hash = descriptor.extend_history_hash(self.history_hash);
        self.fabric.own_status().flight_recorder.record(descriptor, self.history_hash);
        if self.calls.in_flight.is_empty() {
            self.start_fused_calls(queue)?;
        }
        Ok(())
    }

    /// Starts the current collective, and as many of the calls behind it as can be fused with it.
    fn start_fused_calls(&mut self, queue: CallQueue) -> Result<()> {
        self.calls.in_flight = 0..0;
        let mut history_hash = self.history_hash;
        for index in 0..MAX_FUSED_CALLS {
            let Some(call) = queue(index) else { break };
            let rank_call = rank_call(call, &self.topology, self.fabric.rank);
            let schedule = choose_link_schedule(&rank_call, &LinkThresholds::DEFAULT);
            if index > 0 {
                if !self.calls.can_fuse(queue, call, &schedule) {
                    break;
                }
                history_hash = call.recorded().extend_history_hash(history_hash);
            }
            self.calls.push(schedule, history_hash);
            self.start_step(index, call)?;
        }
        // Peers may get packets of calls that are not in the flight recorder yet, so they are told how far those go.
        let status = self.fabric.own_status();
        let earlier_calls = status.flight_recorder.collectives_begun() - 1;
        status.activity.collectives_sent.store(earlier_calls + self.calls.in_flight.len() as u64, Release);
        Ok(())
    }

    /// Moves each call whose packets have all left and arrived to its next step. Returns whether any call moved.
    fn advance_steps(&mut self, queue: CallQueue) -> Result<bool> {
        let mut has_moved = false;
        // No call may overtake the one before it, or their packets would reach a link in the wrong order.
        let mut steps_of_previous_call = usize::MAX;
        for index in self.calls.in_flight.clone() {
            let Some(call) = queue(index - self.calls.front()) else { break };
            let state = &self.calls.states[index];
            if !state.is_finished && state.pending_packets == 0 && state.started_steps < steps_of_previous_call {
                state.finish_step(call, &mut self.reduce_scratch);
                self.start_step(index, call)?;
                has_moved = true;
            }
            steps_of_previous_call = self.calls.states[index].started_steps;
        }
        Ok(has_moved)
    }

    fn start_step(&mut self, index: usize, call: &Collective) -> Result<()> {
        let state = &mut self.calls.states[index];
        state.start_step(call, &rank_call(call, &self.topology, self.fabric.rank), &mut self.reduce_scratch)?;
        self.packets.queue_step(&self.fabric, index, state)
    }
}
