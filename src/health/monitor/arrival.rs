//! The arrival clock: a peer has not made its call.

use super::{Look, Monitor};
use crate::error::{Error, error, name_ranks};
use crate::health::Need;
use crate::health::probe::SUSPICIOUS;
use crate::log;
use std::collections::BTreeSet;
use std::time::Duration;

const WARN_AFTER: Duration = Duration::from_secs(60);

pub struct Absentee {
    pub rank: usize,
    /// It was still absent at this time.
    seen_at: Duration,
}

impl Monitor {
    /// The rank at the end of a need's chain, if that has not made its call or does not answer.
    pub(super) fn absentee(&self, look: &Look, need: &Need) -> Option<Absentee> {
        let probe = &self.probes[&need.peer];
        if probe.silence(look.pace.now) >= SUSPICIOUS {
            return Some(Absentee { rank: need.peer, seen_at: look.pace.now });
        }
        let report = probe.report().filter(|_| probe.asked_at >= self.stalled_at)?;
        let further = report.stall.and_then(|stall| stall.absent);
        let further = further.filter(|&rank| rank != look.fabric.rank && rank < look.fabric.ranks());
        let rank = match need.has_arrived(report, look.calls) {
            true => further.filter(|_| !need.is_in_flight(report))?,
            false => further.unwrap_or(need.peer),
        };
        Some(Absentee { rank, seen_at: probe.asked_at })
    }

    /// What the call waits for, if it has done so for `limit`.
    fn absence(&self, look: &Look, limit: Duration) -> Option<String> {
        let due = Some(self.stalled_at + limit).filter(|&due| look.pace.now >= due)?;
        let absentees = || look.needs.iter().filter_map(|need| Some((need, self.absentee(look, need)?)));
        let Some((need, _)) = absentees().find(|(_, absentee)| absentee.seen_at >= due) else {
            return look
                .wait
                .any_source
                .map(|message| format!("{message} has waited {} ms for a sender", limit.as_millis()));
        };
        let ranks: BTreeSet<_> = absentees().map(|(_, absentee)| absentee.rank).collect();
        let (call, ranks) = (look.call(Some(need)), name_ranks(ranks.into_iter()));
        Some(format!("{call} has waited {} ms for a call of {ranks}", limit.as_millis()))
    }

    pub(super) fn expired_arrival(&mut self, look: &Look) -> Option<Error> {
        if !self.has_warned
            && let Some(absence) = self.absence(look, WARN_AFTER)
        {
            self.has_warned = true;
            let (rank, process) = (look.fabric.rank, std::process::id());
            log::alert(format_args!(
                "on rank {rank}: {absence}, and waits on; `gxcl status {process}` shows all ranks"
            ));
        }
        let absence = self.absence(look, look.limits.arrival?)?;
        Some(error!(Timeout, "{absence}; check the control flow there, or raise GXCL_TIMEOUT_MS"))
    }
}
