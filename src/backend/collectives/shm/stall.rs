//! Explains whom a stalled call in shared memory waits for, and whether it can still finish.
//!
//! Where a function is given no call state, it is asked about a finalize, which waits until the peers have made all of
//! this rank's calls.

use super::call_state::ShmCallState;
use super::engine::ShmEngine;
use crate::error::Error;
use crate::health::{self, AwaitedPeer, StatusTable, WaitDescription};
use crate::schedule::links::HopTimeout;
use crate::schedule::shm::{ShmAlgorithm, is_two_shot_result_step};
use crate::transport::LinkStatus;
use crate::transport::shm::Awaited;

impl ShmEngine {
    /// Whether every peer has made all of this rank's calls. If one has not, it becomes the awaited peer.
    pub fn have_peers_caught_up(&mut self) -> bool {
        let late_peer = self.segment.peers().find(|&peer| self.is_still_needed(None, peer));
        self.awaited_peer = late_peer.unwrap_or(0);
        late_peer.is_none()
    }

    pub fn awaited(&self) -> Awaited {
        Awaited::Rank(self.awaited_peer)
    }

    /// Adds the peers that hold up the very next step, for the counters.
    pub fn list_awaited(&self, state: &ShmCallState, awaited: &mut Vec<AwaitedPeer>) {
        let has_arrived = self.is_history_confirmed || self.peer_progress.is_known_beyond(self.first_step);
        // The peer that held up the last poll may have come since.
        let is_awaited = |&peer: &usize| peer == self.awaited_peer || self.holds_up_next_step(Some(state), peer);
        awaited.extend(self.segment.peers().filter(is_awaited).map(|peer| AwaitedPeer { peer, has_arrived }));
    }

    /// Adds to `wait` the peers that hold up the very next step.
    pub fn describe_wait(&self, state: Option<&ShmCallState>, wait: &mut WaitDescription) {
        let deadline = HopTimeout::new(state.map_or(1, hop_depth), wait.hop_budget_nanos);
        let link_status = LinkStatus::of_shared_memory(state.is_none_or(ShmCallState::awaits_flags));
        for peer in self.segment.peers() {
            if self.holds_up_next_step(state, peer) {
                wait.add_collective_peer(peer, link_status, deadline);
            }
        }
    }

    /// Returns why the call can never finish: a peer that it needs has exited, or has gone on to a later call.
    #[cold]
    pub fn pending_error(&self, state: Option<&ShmCallState>) -> Option<Error> {
        let statuses = StatusTable::new(&self.segment);
        for peer in self.segment.peers() {
            if !self.is_still_needed(state, peer) {
                continue;
            }
            let exit_error = statuses.exit_error_of(peer);
            let is_in_later_call = statuses.of(peer).flight_recorder.collectives_begun()
                > statuses.own().flight_recorder.collectives_begun();
            // The peer may have done its part since the first check, and only then exited or gone on.
            if !self.is_still_needed(state, peer) {
                continue;
            }
            if exit_error.is_some() {
                return exit_error;
            }
            if is_in_later_call {
                return Some(health::mismatch_in_segment(&self.segment, peer));
            }
        }
        None
    }

    /// Whether `peer` has yet to finish its part of the whole call.
    fn is_still_needed(&self, state: Option<&ShmCallState>, peer: usize) -> bool {
        match state {
            Some(state) => self.segment.rank_slot(peer).completed_steps.get() < self.first_step + state.schedule.steps,
            None if self.is_history_confirmed => false,
            None => {
                let statuses = StatusTable::new(&self.segment);
                statuses.of(peer).flight_recorder.collectives_begun()
                    < statuses.own().flight_recorder.collectives_begun()
            }
        }
    }

    fn holds_up_next_step(&self, state: Option<&ShmCallState>, peer: usize) -> bool {
        match state {
            Some(state) if state.awaits_flags() => {
                let number = self.first_step + state.consumed_steps;
                let flag = &self.segment.rank_slot(peer).step_header(number).flag;
                state.schedule.publishers(state.consumed_steps).contains(peer) && flag.history_hash_at(number).is_none()
            }
            Some(_) => peer == self.awaited_peer,
            None => self.is_still_needed(None, peer),
        }
    }
}

/// The number of dependent hops up to the step that is consumed next. A two-shot result has to wait for its inputs.
fn hop_depth(state: &ShmCallState) -> u32 {
    let is_two_shot = state.schedule.algorithm == ShmAlgorithm::TwoShot;
    if is_two_shot && is_two_shot_result_step(state.consumed_steps) { 2 } else { 1 }
}
