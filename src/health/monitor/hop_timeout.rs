//! The hop timeout: both ranks are in the call, and yet nothing moves between them.

use super::state::{Monitor, StallCheck};
use crate::error::{Blame, Error, error};
use crate::health::PeerWait;
use std::time::Duration;

/// A hop timeout is raised to at least this. Probes can be nearly this far apart, so a shorter one could not tell a
/// polling peer from a stuck one.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);

impl Monitor {
    pub(super) fn check_hop_timeout(&self, check: &StallCheck, peer_wait: &PeerWait) -> Option<Error> {
        let budget = check.timeouts.hop_budget?;
        let timer_start = self.link_of(peer_wait).hop_timer_start?;
        let peer = peer_wait.peer;
        let probe = &self.probes[&peer];
        let report = probe.report()?;
        let timeout = Duration::from_nanos(peer_wait.hop_timeout.nanos).max(SHORTEST_TIMEOUT);
        let timed_out = |cause: &str| {
            error!(
                Timeout,
                "a step of {} with rank {peer} has made no progress for {} x {} ms (chain depth x hop budget): \
                 {cause}; see its host and the network, or raise GXCL_HOP_BUDGET_MS",
                check.describe_operation(peer_wait),
                peer_wait.hop_timeout.depth,
                budget.as_millis()
            )
        };

        let has_answered_after_timeout = probe.asked_at >= timer_start.saturating_add(timeout);
        if has_answered_after_timeout {
            let cause = if peer_wait.is_in_flight(report) {
                "the data does not cross the link, which may drop large packets (MTU)"
            } else {
                "its thread does not run"
            };
            return Some(timed_out(cause));
        }
        // A peer that was last seen waiting for an absent rank was not late with its step.
        let was_awaiting_absent_rank = report.stall.is_some_and(|stall| stall.absent_rank.is_some());
        let is_silent = probe.silence(check.now()) >= timeout && probe.is_suspiciously_silent(check.now());
        if is_silent && !was_awaiting_absent_rank {
            return Some(timed_out("it is stopped or cut off").blaming(Blame::LostRank(peer)));
        }
        None
    }
}
