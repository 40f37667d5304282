//! Finds out whether a rank that waits for a kernel, its own or a peer's, can ever go on.

use crate::backend::cuda::commands::CommandRings;
use crate::backend::cuda::device::ColocatedRank;
use crate::error::{Error, error, name_ranks};
use crate::health::{Fabric, WaitDescription};
use crate::schedule::links::HopTimeout;
use crate::sys::Deadline;
use crate::transport::LinkStatus;
use std::sync::Arc;
use std::time::Duration;

/// The peers whose kernels have yet to do their part in the current call over peer memory.
#[derive(Clone, Copy)]
pub struct AwaitedKernels<'a> {
    pub fabric: &'a Fabric,
    /// Outside such a call, no peer's kernel is awaited.
    pub is_on_peer_memory: bool,
}

impl AwaitedKernels<'_> {
    /// A peer whose kernel is done begins the empty closing step, so it has begun more collectives than this rank.
    fn contains(self, peer: usize) -> bool {
        let statuses = self.fabric.status_table();
        self.is_on_peer_memory
            && statuses.of(peer).flight_recorder.collectives_begun()
                <= statuses.own().flight_recorder.collectives_begun()
    }

    fn ranks(self) -> impl Iterator<Item = usize> {
        self.fabric.segment.peers().filter(move |&peer| self.contains(peer))
    }

    /// Has the health monitor watch these peers for signs of life. It applies no timeout to them, which is the job of
    /// [`KernelStallDetector::check_kernel`].
    pub fn add_to(self, wait: &mut WaitDescription) {
        // A link that is connecting counts as having data in flight, so the cycle search draws no edge for this wait.
        let link_status = LinkStatus { is_connecting: true, ..LinkStatus::default() };
        let deadline = HopTimeout::new(1, u64::MAX);
        for peer in self.ranks() {
            wait.add_collective_peer(peer, link_status, deadline);
        }
    }

    fn first_exit_error(self) -> Option<Error> {
        for peer in self.ranks() {
            // A peer may finish and then exit, so its progress is read again after its exit.
            if let Some(exit_error) = self.fabric.status_table().exit_error_of(peer)
                && self.contains(peer)
            {
                return Some(exit_error);
            }
        }
        None
    }
}

pub struct KernelStallDetector {
    colocated_ranks: Arc<[ColocatedRank]>,
    /// Runs while this rank waits for a colocated rank whose launch the GPU has not started.
    colocated_deadline: Deadline,
    /// What [`CommandRings::activity`] returned at the last check.
    last_activity: u64,
    /// Runs while the kernel has commands, and its activity stays the same.
    kernel_deadline: Deadline,
}

impl KernelStallDetector {
    pub fn new(colocated_ranks: Arc<[ColocatedRank]>) -> Self {
        Self {
            colocated_ranks,
            colocated_deadline: Deadline::after(None),
            last_activity: 0,
            kernel_deadline: Deadline::after(None),
        }
    }

    pub fn begin_launch(&mut self) {
        self.colocated_deadline.restart();
    }

    /// Returns why the kernel's commands can never finish, unless the next poll makes progress.
    #[cold]
    pub fn check_kernel(
        &mut self,
        rings: &CommandRings,
        awaited: AwaitedKernels,
        hop_budget: Option<Duration>,
    ) -> Option<Error> {
        let activity = rings.activity();
        if rings.is_idle() || activity != self.last_activity {
            self.last_activity = activity;
            self.kernel_deadline.restart();
        }
        if let Some(exit_error) = awaited.first_exit_error() {
            return Some(exit_error);
        }
        let millis = passed_limit(&mut self.kernel_deadline, hop_budget)?.as_millis();
        let peers = name_ranks(awaited.ranks());
        let cause = if peers.is_empty() { String::new() } else { format!(", in a call over peer memory with {peers}") };
        Some(error!(
            Timeout,
            "the kernel of rank {} has made no progress for {millis} ms{cause}; look for a CUDA error or a stopped \
             process, or raise GXCL_HOP_BUDGET_MS",
            awaited.fabric.rank
        ))
    }

    /// Sends and receives skip the launch barrier, so the kernel of a colocated rank can be queued behind the kernel
    /// that waits for it. Returns an error once that has lasted for the hop budget.
    #[cold]
    pub fn check_colocated_ranks(&mut self, wait: &WaitDescription, hop_budget: Option<Duration>) -> Option<Error> {
        let is_awaited =
            |rank| wait.any_source_receive.is_some() || wait.peer_waits.iter().any(|peer_wait| peer_wait.peer == rank);
        let mut awaited_ranks = self.colocated_ranks.iter().filter(|colocated| is_awaited(colocated.rank));
        let Some(unstarted) = awaited_ranks.find(|colocated| colocated.has_unstarted_transfers()) else {
            self.colocated_deadline.restart();
            return None;
        };
        let millis = passed_limit(&mut self.colocated_deadline, hop_budget)?.as_millis();
        Some(error!(
            Timeout,
            "the sends and receives of rank {}, on the same GPU in this process, have not started for {millis} ms, and \
             may be queued behind this rank's; put both ranks' calls in one group, or raise GXCL_HOP_BUDGET_MS",
            unstarted.rank
        ))
    }
}

/// Returns the limit if the deadline has reached it. The program may change the limit at any time.
fn passed_limit(deadline: &mut Deadline, limit: Option<Duration>) -> Option<Duration> {
    deadline.set_limit(limit);
    if deadline.has_passed() { limit } else { None }
}
