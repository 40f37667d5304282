//! The host back end's side of the [`Backend`] trait.

use super::cpu_balancer::CpuBalancer;
use super::engines::Engines;
use super::shutdown::Shutdown;
use super::staging::Staging;
use super::stall::StallDetector;
use super::wait_meter::WaitMeter;
use crate::backend::collectives::Collectives;
use crate::backend::fast_path::FastPath;
use crate::backend::host_memory::HostMemoryCheck;
use crate::backend::interface::Backend;
use crate::backend::operation::{Call, Operation, exchange_needs_host_ranks, no_relay_session};
use crate::backend::queue::Queue;
use crate::backend::shared_state::SharedState;
use crate::backend::wait::WaitStyle;
use crate::config::Timeouts;
use crate::error::{Error, ErrorKind, Result};
use crate::health::{self, Fabric, StatusTable};
use crate::service::Membership;
use crate::sys::socket::PollSet;
use crate::transport::ExitReason;
use crate::transport::shm::{Awaited, Segment};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct HostBackend {
    shared: Arc<SharedState>,
    /// The same as `fabric().segment`. Having it here saves the fast path a load.
    segment: Arc<Segment>,
    host_memory: HostMemoryCheck,
    /// It is false across hosts. It is also false with a trace, a timeline or staging, which all need every collective
    /// to go through the queue.
    has_fast_path: bool,
    stall_detector: StallDetector,
    wait_meter: WaitMeter,
    cpu_balancer: Option<CpuBalancer>,
    /// What the next poll fails with, unless it makes progress.
    pending_error: Option<Error>,
    /// While a sleep is announced, the peer or peers that have been asked to wake this rank.
    sleeping_on: Option<Awaited>,
    shutdown: Shutdown,
    engines: Engines,
}

impl HostBackend {
    pub fn new(
        shared: Arc<SharedState>,
        membership: Membership,
        host_memory: HostMemoryCheck,
        staging: Option<Box<dyn Staging>>,
    ) -> Self {
        let segment = membership.fabric.segment.clone();
        let is_on_one_host = membership.fabric.network.is_none();
        let is_recorded = shared.trace_recorder().is_some() || shared.timeline().is_some();
        let may_spin = is_on_one_host && !membership.is_oversubscribed;
        let runs_on_callers_thread = shared.is_blocking && staging.is_none();
        let balances_cpus =
            membership.may_balance_cpus && membership.is_oversubscribed && is_on_one_host && runs_on_callers_thread;
        Self {
            wait_meter: WaitMeter::new(segment.clone(), shared.ranks, may_spin),
            cpu_balancer: balances_cpus.then(CpuBalancer::default),
            segment,
            host_memory,
            has_fast_path: staging.is_none() && !is_recorded && is_on_one_host,
            stall_detector: StallDetector::new(&shared, membership.fabric.clone()),
            pending_error: None,
            sleeping_on: None,
            shutdown: Shutdown::new(shared.timeouts().shutdown_limit()),
            engines: Engines::new(membership, staging),
            shared,
        }
    }

    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.engines.membership.fabric
    }

    /// Whether the ranks of this host outnumber its CPUs.
    pub fn is_oversubscribed(&self) -> bool {
        self.engines.membership.is_oversubscribed
    }

    pub fn is_in_direct_launch(&self) -> bool {
        self.engines.is_in_direct_launch()
    }

    pub fn staging(&mut self) -> Option<&mut dyn Staging> {
        self.engines.staging.as_deref_mut()
    }

    pub(in crate::backend) fn collectives(&mut self) -> &mut Collectives {
        &mut self.engines.collectives
    }

    /// The queue must be empty, and all ranks must do the same between the same two collectives.
    pub fn set_staging(&mut self, staging: Box<dyn Staging>) {
        self.has_fast_path = false;
        self.cpu_balancer = None;
        self.engines.staging = Some(staging);
    }

    /// [`Backend::close`] for a caller that cannot block: says whether that would return at once.
    #[cfg(test)]
    pub fn may_close(&mut self, waited: std::time::Duration) -> bool {
        self.shutdown.may_close(&self.engines.membership.fabric, waited)
    }

    /// [`Backend::check_stall`], with other timeouts than the communicator's.
    pub fn check_stall_with(&mut self, timeouts: Timeouts, queue: &mut Queue) {
        self.wait_meter.count_ongoing_wait();
        if let Some(kernels) = self.engines.kernels_mut()
            && !kernels.is_stalled()
        {
            return kernels.check_for_silence(timeouts.hop_budget);
        }
        // An error that has waited for the kernel's reports is now due, and the next poll returns it.
        if self.pending_error.is_some() && self.engines.kernels().is_some() {
            return;
        }
        self.pending_error = self.stall_detector.check(&mut self.engines, queue, timeouts);
        if let Some(kernels) = self.engines.kernels_mut() {
            kernels.await_fresh_reports();
        }
    }

    /// Which rank of the host must act before this one can go on.
    fn awaited(&self, queue: &Queue) -> Awaited {
        let is_in_exchange = matches!(queue.call_of_current_collective(), Some(Call::Exchange(_)));
        if self.engines.p2p.is_idle() && !is_in_exchange { self.engines.collectives.awaited() } else { Awaited::Anyone }
    }

    /// Tells the wait meter of a poll.
    #[inline]
    fn time_waits(&mut self, queue: &Queue, has_moved: bool) {
        let is_in_direct_launch = self.engines.is_in_direct_launch();
        // A receive that the program has posted ahead of time holds nobody up until the program waits for it.
        let awaits_requests = !queue.is_empty() && self.shared.request_waiters.load(Relaxed) > 0;
        let is_in_call = queue.has_current_call() || queue.has_collectives() || is_in_direct_launch || awaits_requests;
        if has_moved || !is_in_call {
            self.wait_meter.note_progress(is_in_call);
        } else {
            let polls_again_at_once = !queue.has_requests() && self.engines.staging.is_none();
            let list_awaited = |awaited: &mut Vec<_>| self.engines.list_awaited(queue, awaits_requests, awaited);
            self.wait_meter.note_idle(queue.completed_count(), polls_again_at_once, list_awaited);
        }
    }

    /// Tells the CPU balancer of an idle poll in a blocking collective. It skips other polls, because the background
    /// thread may make them, and moving that thread would not move the rank's work.
    #[inline]
    fn balance_cpus(&mut self, queue: &Queue) {
        if let Some(cpu_balancer) = &mut self.cpu_balancer
            && self.engines.collectives.is_in_call()
            && !queue.has_requests()
        {
            cpu_balancer.note_idle(&self.segment);
        }
    }

    /// Wakes the peers that wait for this rank, and raises its progress count, by which they tell slow from stalled.
    #[inline]
    fn publish_progress(&mut self, queue: &Queue) {
        self.end_sleep();
        self.segment.wake_sleepers();
        let is_done = queue.is_empty() && !self.engines.is_in_direct_launch();
        StatusTable::new(&self.segment).own().activity.note_progress(is_done);
        if queue.is_empty() {
            self.stall_detector.reset();
        }
    }
}

impl Backend for HostBackend {
    fn check(&self, operation: &Operation) -> Result<()> {
        // This runs on the thread that makes the call, which the deadlock search needs to know.
        health::deadlock::note_calling_thread(StatusTable::new(&self.segment).own());
        match operation.call {
            Call::Exchange(_) if self.engines.staging.is_some() => Err(exchange_needs_host_ranks()),
            Call::SetRelayTimeout(_) => Err(no_relay_session()),
            _ => self.host_memory.check(operation),
        }
    }

    fn check_for_mismatch(&self) -> Result<()> {
        if StatusTable::new(&self.segment).has_seen_mismatch() {
            health::check_for_mismatch(self.fabric())
        } else {
            Ok(())
        }
    }

    fn fast_path(&mut self) -> Option<FastPath<'_>> {
        if !self.has_fast_path || StatusTable::new(&self.segment).has_seen_mismatch() {
            return None;
        }
        let is_oversubscribed = self.is_oversubscribed();
        Some(FastPath { collectives: &mut self.engines.collectives, host_memory: self.host_memory, is_oversubscribed })
    }

    fn poll(&mut self, queue: &mut Queue) -> Result<bool> {
        let pending_error = self.pending_error.take();
        let moved = self.engines.advance(queue)?;
        if moved {
            self.publish_progress(queue);
        } else {
            self.balance_cpus(queue);
        }
        self.time_waits(queue, moved);
        match pending_error {
            // A kernel polls by itself, and may not have done so since the check.
            Some(error) if !moved && self.engines.kernels().is_some_and(|kernels| !kernels.is_stalled()) => {
                self.pending_error = Some(error);
                Ok(false)
            }
            Some(error) if !moved => Err(error),
            // With requests queued, the progress may be another operation's, so it does not cancel a timeout.
            Some(error) if error.kind() == ErrorKind::Timeout && queue.has_requests() => Err(error),
            _ => Ok(moved),
        }
    }

    /// A credit can still be waiting for room on a link.
    fn has_pending_output(&self) -> bool {
        !self.engines.p2p.is_idle()
    }

    fn wait_style(&self, queue: &Queue) -> WaitStyle {
        if self.shutdown.is_telling_peers() {
            return WaitStyle::Sleep;
        }
        if self.engines.staging.as_ref().is_some_and(|staging| staging.waits_for_gpu()) {
            return WaitStyle::for_gpu(self.is_oversubscribed());
        }
        if self.cpu_balancer.is_some()
            && self.engines.p2p.is_idle()
            && !queue.has_requests()
            && self.engines.collectives.awaits_only_other_cpus()
        {
            return WaitStyle::BriefSpin;
        }
        let of_child = match queue.call_of_current_collective() {
            Some(Call::Split(split)) => split.child_wait_style(),
            _ => None,
        };
        let round_trip = self.engines.membership.link_parameters.round_trip();
        of_child.unwrap_or(WaitStyle::for_peers(self.is_oversubscribed(), round_trip))
    }

    fn check_stall(&mut self, queue: &mut Queue) {
        if !queue.is_empty() || self.engines.staging.is_some() {
            self.check_stall_with(self.shared.timeouts(), queue);
        }
    }

    fn announce_sleep(&mut self, queue: &Queue) {
        self.end_sleep();
        let awaited = self.awaited(queue);
        self.segment.announce_sleep(awaited);
        self.sleeping_on = Some(awaited);
        if let Some(cpu_balancer) = &mut self.cpu_balancer {
            cpu_balancer.note_sleep();
        }
    }

    fn add_to_poll_set(&self, queue: &Queue, set: &mut PollSet) -> bool {
        set.add(&self.segment.doorbell, false);
        // After an exit the links are gone, and only the answers of the peers' service threads are awaited.
        if self.shutdown.is_telling_peers() {
            return true;
        }
        self.engines.collectives.add_to_poll_set(set);
        self.engines.p2p.add_to_poll_set(set);
        match queue.call_of_current_collective() {
            Some(Call::Exchange(call)) => call.exchange.add_to_poll_set(&self.engines.collectives, set),
            Some(Call::Split(split)) => split.add_to_poll_set(set),
            _ => {}
        }
        // If the last poll has changed whom the rank waits for, that peer would not wake it.
        self.sleeping_on == Some(self.awaited(queue))
    }

    #[inline]
    fn end_sleep(&mut self) {
        if self.sleeping_on.take().is_some() {
            self.segment.end_sleep();
        }
    }

    fn cancel_receives(&mut self, queue: &mut Queue) {
        for id in self.engines.p2p.take_unmatched_receives() {
            queue.cancel_receive(id);
        }
    }

    fn exit(&mut self, reason: &ExitReason) {
        self.end_sleep();
        self.stall_detector.reset();
        self.wait_meter.note_progress(false);
        self.shutdown.begin(&mut self.engines, reason);
        StatusTable::new(&self.segment).report_if_mismatch(reason);
    }

    fn peers_know_of_exit(&mut self) -> bool {
        self.shutdown.peers_know(&self.engines.membership.fabric)
    }

    fn close(&mut self) {
        self.shutdown.close(&self.engines.membership.fabric);
    }
}

impl Drop for HostBackend {
    fn drop(&mut self) {
        self.exit(&ExitReason::Destroyed);
        self.close();
    }
}
