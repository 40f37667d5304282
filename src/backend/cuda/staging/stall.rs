//! Finds out whether a rank that waits for its own kernel's copies, or for a kernel that has not started, can ever go on.

use crate::backend::cuda::device::ColocatedRank;
use crate::backend::cuda::kernel_path::silent_kernel;
use crate::error::{Error, error};
use crate::health::WaitDescription;
use crate::sys::Deadline;
use std::sync::Arc;
use std::time::Duration;

pub struct KernelStallDetector {
    colocated_ranks: Arc<[ColocatedRank]>,
    /// Runs while this rank waits for a colocated rank whose launch the GPU has not started.
    colocated_deadline: Deadline,
    /// The rank's progress count when that deadline began.
    progress_count: u64,
    last_activity: Option<u64>,
    /// Runs while the kernel has commands, and its activity stays the same.
    kernel_deadline: Deadline,
}

impl KernelStallDetector {
    pub fn new(colocated_ranks: Arc<[ColocatedRank]>) -> Self {
        Self {
            colocated_ranks,
            colocated_deadline: Deadline::after(None),
            progress_count: 0,
            last_activity: None,
            kernel_deadline: Deadline::after(None),
        }
    }

    /// Returns why the kernel's commands can never finish, unless the next poll makes progress. `activity` changes as
    /// the kernel completes commands, and is `None` if it has none.
    #[cold]
    pub fn check_kernel(&mut self, rank: usize, activity: Option<u64>, hop_budget: Option<Duration>) -> Option<Error> {
        if activity.is_none() || activity != self.last_activity {
            self.last_activity = activity;
            self.kernel_deadline.restart();
        }
        passed_limit(&mut self.kernel_deadline, hop_budget).map(|limit| silent_kernel(rank, limit))
    }

    /// Sends and receives skip the launch barrier, so the kernel of a colocated rank can be queued behind the kernel
    /// that waits for it. Returns an error once that has lasted for the hop budget.
    #[cold]
    pub fn check_colocated_ranks(
        &mut self,
        wait: &WaitDescription,
        progress_count: u64,
        hop_budget: Option<Duration>,
    ) -> Option<Error> {
        if self.progress_count != progress_count {
            self.progress_count = progress_count;
            self.colocated_deadline.restart();
        }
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
