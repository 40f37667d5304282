//! The arrival timeout: a peer has not made its call.
//!
//! The peer that a rank waits for may be waiting itself. So each stalled rank publishes the absent rank that it has
//! found, and a rank that waits for it adopts that one. The message then names the rank at the end of the chain.

use super::state::{Monitor, StallCheck};
use crate::error::{Error, error, name_ranks};
use crate::health::{PeerWait, failed_ranks};
use crate::log;
use std::collections::BTreeSet;
use std::time::Duration;

const WARN_AFTER: Duration = Duration::from_secs(60);

pub struct AbsentRank {
    pub rank: usize,
    /// The rank was still absent at this time.
    seen_at: Duration,
}

impl Monitor {
    /// Returns the rank at the end of the chain of waits, if that has not made its call or does not answer.
    pub(super) fn absent_rank_behind(&self, check: &StallCheck, peer_wait: &PeerWait) -> Option<AbsentRank> {
        let probe = &self.probes[&peer_wait.peer];
        if probe.is_suspiciously_silent(check.now()) {
            return Some(AbsentRank { rank: peer_wait.peer, seen_at: check.now() });
        }
        if probe.asked_at < self.link_of(peer_wait).stalled_since {
            return None;
        }
        let report = probe.report()?;
        let is_other_rank = |&rank: &usize| rank != check.fabric.rank && rank < check.fabric.ranks();
        let named_by_peer = probe.absent_rank().filter(is_other_rank);
        let rank = if !peer_wait.has_arrived(report, check.collectives_begun) {
            // A peer that is just failing from the same timeout names nobody any more, and is not the cause.
            named_by_peer.or(probe.previous_absent_rank.filter(is_other_rank)).unwrap_or(peer_wait.peer)
        } else if peer_wait.is_in_flight(report) {
            return None;
        } else {
            named_by_peer?
        };
        Some(AbsentRank { rank, seen_at: probe.asked_at })
    }

    /// Says which operation waits for whom, if it has done so for `limit`.
    fn describe_absence(&self, check: &StallCheck, limit: Duration, exempts_transfers: bool) -> Option<String> {
        let is_overdue = |stalled_since: Duration, at: Duration| at >= stalled_since + limit;
        let peer_waits = || check.peer_waits.iter().filter(|wait| !exempts_transfers || wait.message().is_none());
        let first_overdue = peer_waits().find(|peer_wait| {
            let absent = self.absent_rank_behind(check, peer_wait);
            absent.is_some_and(|absent| is_overdue(self.link_of(peer_wait).stalled_since, absent.seen_at))
        });
        let milliseconds = limit.as_millis();
        let Some(peer_wait) = first_overdue else {
            let is_late = !exempts_transfers && is_overdue(self.stalled_since, check.now());
            let receive = check.wait.any_source_receive.filter(|_| is_late)?;
            let absence = format!("{receive} has waited {milliseconds} ms for a sender");
            // Live ranks could still send, so an exit does not fail the receive. It is the likely cause, however.
            let exited = failed_ranks(check.fabric);
            if exited.is_empty() {
                return Some(absence);
            }
            return Some(format!("{absence}, and can get nothing more from {}", name_ranks(exited.into_iter())));
        };
        let mut absent_ranks = BTreeSet::new();
        for other in peer_waits() {
            // A wait that began to stall later is another request's, and is not late yet.
            if self.link_of(other).stalled_since <= self.link_of(peer_wait).stalled_since {
                absent_ranks.extend(self.absent_rank_behind(check, other).map(|absent| absent.rank));
            }
        }
        let operation = check.describe_operation(peer_wait);
        Some(format!("{operation} has waited {milliseconds} ms for a call of {}", name_ranks(absent_ranks.into_iter())))
    }

    /// Warns once in a wait, since by default the arrival timeout is off and a forgotten call would hang in silence.
    pub(super) fn warn_of_long_absence(&mut self, check: &StallCheck) {
        if self.has_warned_of_absence {
            return;
        }
        let exempts_transfers = false;
        let Some(absence) = self.describe_absence(check, WARN_AFTER, exempts_transfers) else { return };
        self.has_warned_of_absence = true;
        let rank = check.fabric.rank;
        let process = std::process::id();
        let warning = format!("on rank {rank}: {absence}, and waits on; `gxcl status {process}` shows all ranks");
        log::alert(check.fabric.host_names.annotate_text(&warning));
    }

    pub(super) fn check_arrival_timeout(&self, check: &StallCheck) -> Option<Error> {
        let absence =
            self.describe_absence(check, check.timeouts.arrival?, check.timeouts.arrival_exempts_transfers)?;
        Some(error!(Timeout, "{absence}; check the control flow there, or raise GXCL_TIMEOUT_MS"))
    }
}
