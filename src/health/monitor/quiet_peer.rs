//! Tells the deadlock search that a wait will last until its peer makes progress.

use super::state::Monitor;
use crate::health::PeerWait;
use crate::health::deadlock::ProgressMark;
use std::time::Duration;

/// A peer that has moved within this time is probably busy, and its mark would be out of date at once.
const MIN_STILL_TIME: Duration = Duration::from_millis(100);

impl Monitor {
    /// Returns a mark at which the peer was seen with nothing in flight, if this rank has polled since without
    /// progress.
    pub fn quiet_mark(&self, peer_wait: &PeerWait) -> Option<ProgressMark> {
        let probe = self.probes.get(&peer_wait.peer)?;
        let link = self.links.get(&(peer_wait.peer, peer_wait.traffic()))?;
        let report = probe.report()?;
        let has_polled_since = probe.asked_at >= self.stalled_since && probe.answered_at < self.last_check_at;
        let still_for = report.stall.map_or(report.time_since_last_call, |stall| stall.waited);
        let is_quiet =
            has_polled_since && still_for >= MIN_STILL_TIME && link.is_quiet(peer_wait, report, self.last_check_at);
        is_quiet.then(|| ProgressMark {
            progress_count: report.progress_count,
            collectives_begun: report.collectives_begun(),
        })
    }
}
