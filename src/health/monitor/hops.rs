//! The hop clock: both ranks are in the call, and yet nothing moves.

use super::{Look, Monitor};
use crate::error::{Error, Subject, error};
use crate::health::Need;
use crate::health::probe::{Probe, SUSPICIOUS};
use std::time::Duration;

/// A peer that waits for others shows that it polls only this often, so no deadline can be shorter.
const RESOLUTION: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Clock {
    running_since: Option<Duration>,
}

impl Clock {
    /// A peer that makes progress elsewhere, or that itself waits, restarts the clock: the step that is really late is
    /// another, and has a clock of its own.
    pub fn update(&mut self, need: &Need, probe: &Probe, calls: u64, stalled_at: Duration) {
        let Some(report) = probe.report().filter(|_| probe.asked_at >= stalled_at) else { return };
        let is_excused = probe.has_stirred && !need.is_in_flight(report);
        self.running_since = (need.has_arrived(report, calls))
            .then(|| self.running_since.filter(|_| !is_excused).unwrap_or(probe.heard_at));
    }
}

impl Monitor {
    pub(super) fn expired_hop(&self, look: &Look, need: &Need) -> Option<Error> {
        let (peer, budget) = (need.peer, look.limits.hop_budget?.as_millis());
        let (probe, since) = (&self.probes[&peer], self.tracks[&(peer, need.traffic())].hop.running_since?);
        let (report, allowed) = (probe.report()?, Duration::from_nanos(need.deadline.nanos).max(RESOLUTION));
        let awaited_a_late_rank = report.stall.is_some_and(|stall| stall.absent.is_some());
        let (cause, subject) = if probe.asked_at >= since.saturating_add(allowed) {
            let cause =
                if need.is_in_flight(report) { "the data does not cross the link" } else { "its thread does not run" };
            (cause, Subject::Nobody)
        } else if probe.silence(look.pace.now) >= allowed.max(SUSPICIOUS) && !awaited_a_late_rank {
            ("it is stopped or cut off", Subject::Lost(peer))
        } else {
            return None;
        };
        let (call, depth) = (look.call(Some(need)), need.deadline.depth);
        let expired = error!(
            Timeout,
            "a step of {call} with rank {peer} has made no progress for {depth} x {budget} ms (chain depth x hop \
             budget): {cause}; see its host and the network, or raise GXCL_HOP_BUDGET_MS"
        );
        Some(expired.about(subject))
    }
}
