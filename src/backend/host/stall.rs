//! Finds out whether operations that make no progress can ever complete.
//!
//! It lists the peers that the engines wait for. The health monitor then asks those peers, and applies the timeouts.
//! If the stall lasts, the deadlock search looks for a cycle among the single operations.

use super::engines::Engines;
use super::snapshot::{MAX_CALLS_IN_LAUNCH, StalledHostRank};
use crate::backend::operation::Call;
use crate::backend::queue::Queue;
use crate::backend::shared_state::SharedState;
use crate::config::Timeouts;
use crate::error::Error;
use crate::health::deadlock::DeadlockDetector;
use crate::health::{self, CollectiveState, Fabric, Monitor, WaitDescription};
use crate::sys::clock;
use std::sync::Arc;

pub struct StallDetector {
    monitor: Monitor,
    deadlock_detector: DeadlockDetector,
    is_blocking: bool,
    /// It is kept between checks, so that a check allocates nothing for it.
    wait: WaitDescription,
}

impl StallDetector {
    pub fn new(shared: &SharedState, fabric: Arc<Fabric>) -> Self {
        let peer_waits = Vec::with_capacity(2 * shared.ranks.min(32));
        Self {
            monitor: Monitor::default(),
            deadlock_detector: DeadlockDetector::new(fabric),
            is_blocking: shared.is_blocking,
            wait: WaitDescription { peer_waits, ..WaitDescription::default() },
        }
    }

    /// Forgets the wait so far, so that the timeouts start afresh.
    #[inline]
    pub fn reset(&mut self) {
        self.monitor.end_wait();
        self.deadlock_detector.end_wait();
    }

    /// Returns why the operations can never complete, unless the next poll makes progress.
    #[cold]
    pub fn check(&mut self, engines: &mut Engines, queue: &mut Queue, timeouts: Timeouts) -> Option<Error> {
        // The time that the caller spends on its own work does not count against an exchange.
        if caller_is_in_exchange_body(queue) {
            self.reset();
        }
        let wait = &mut self.wait;
        wait.peer_waits.clear();
        wait.any_source_receive = None;
        wait.hop_budget_nanos = timeouts.hop_budget.map_or(u64::MAX, |budget| budget.as_nanos() as u64);
        wait.has_requests = queue.has_requests();
        wait.collective_progress_count = engines.collective_progress_count;
        wait.is_one_call = !queue.has_requests() && !queue.has_blocked_operations();

        let mut peer_exit = describe_collective(engines, queue, wait);
        // What a peer sent before it went may be waiting for a staging slot.
        if !engines.staging.as_ref().is_some_and(|staging| staging.is_copying()) {
            peer_exit = peer_exit.or_else(|| engines.p2p.pending_error());
            engines.p2p.describe_wait(queue, wait);
        }
        if let Some(kernels) = engines.kernels() {
            kernels.describe_wait(queue, wait);
            peer_exit = peer_exit.or_else(|| kernels.pending_error());
        }
        wait.collectives_issued = most_collectives_issued(engines, queue, wait.collective_state);
        let mut gpu_error = None;
        if let Some(staging) = &mut engines.staging {
            gpu_error = staging.pending_error(wait, timeouts);
        }
        let fabric = &engines.membership.fabric;
        let timeout = self.monitor.check_stall(fabric, wait, timeouts, clock::now());
        let peer_exit = peer_exit.and_then(|error| self.monitor.trace_to_cause(fabric, error, clock::now()));
        let rank = StalledHostRank {
            engines,
            queue,
            monitor: &self.monitor,
            collective_state: wait.collective_state,
            is_blocking: self.is_blocking,
        };
        let deadlock = self.deadlock_detector.check(&rank, wait, clock::now());
        // A peer may have left because of a mismatch, which is then the better explanation.
        let mismatch = health::check_for_mismatch(fabric).err();
        mismatch.or(peer_exit).or(gpu_error).or(deadlock).or(timeout)
    }
}

/// Whether an overlapped exchange is open, and its caller is doing its own work instead of waiting for it.
fn caller_is_in_exchange_body(queue: &Queue) -> bool {
    let Some(Call::Exchange(call)) = queue.call_of_current_collective() else { return false };
    call.reporter.as_ref().is_some_and(|reporter| reporter.caller_is_computing())
}

/// Returns an upper bound on the number of collective calls that the rank will have begun once its queue is empty.
fn most_collectives_issued(engines: &Engines, queue: &Queue, state: CollectiveState) -> u64 {
    let begun = engines.membership.fabric.own_status().flight_recorder.collectives_begun();
    let is_running = state == CollectiveState::Collective;
    if is_running && engines.is_in_direct_launch() {
        return begun + MAX_CALLS_IN_LAUNCH;
    }
    // A collective that is running is both in the flight recorder and in the queue.
    begun + queue.sequence_numbers() - u64::from(is_running)
}

/// Adds what the current collective waits for. Returns the exit of a peer that it needs, if one is known.
fn describe_collective(engines: &mut Engines, queue: &mut Queue, wait: &mut WaitDescription) -> Option<Error> {
    let Engines { collectives, staging, membership, .. } = engines;
    let fabric = &membership.fabric;
    wait.collective_state = CollectiveState::Idle;
    let id = queue.current_collective()?;
    let has_begun = collectives.is_in_call();
    match queue.call_mut(id) {
        Call::Finalize => {
            wait.collective_state = CollectiveState::Finalize;
            collectives.describe_wait(fabric, None, wait);
            return collectives.pending_error();
        }
        Call::Split(_) if !has_begun => {
            wait.collective_state = CollectiveState::Rendezvous;
            return None;
        }
        Call::Exchange(call) if call.exchange.summary_collective().is_none() => {
            wait.collective_state = CollectiveState::Collective;
            return call.exchange.describe_wait(collectives, wait);
        }
        // A staged call has begun even while it is between two steps.
        Call::Collective(_) if !has_begun && staging.as_ref().is_some_and(|staging| staging.is_in_call()) => {
            wait.collective_state = CollectiveState::Collective;
            return None;
        }
        _ if !has_begun => return None,
        Call::Collective(call) => {
            let call = call.get();
            let step = staging.as_ref().and_then(|staging| staging.current_step(&call)).unwrap_or(call);
            collectives.describe_wait(fabric, Some(&step), wait);
        }
        Call::Exchange(call) => collectives.describe_wait(fabric, call.exchange.summary_collective().as_ref(), wait),
        Call::Split(split) => collectives.describe_wait(fabric, split.collective().as_ref(), wait),
        _ => return None,
    }
    wait.collective_state = CollectiveState::Collective;
    collectives.pending_error()
}
