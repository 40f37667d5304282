//! Watches the ranks of a communicator while they make another one by a split, a grow or a shrink.
//!
//! The root of the child's rendezvous cannot notice that a rank is lost before it dials. So each member probes some of
//! the others through the parent communicator. In a shrink this also shows whether the members exclude the same ranks.

use super::fabric::Fabric;
use super::failed_ranks::failed_ranks;
use super::probe::{PeerProbe, ProbeTiming};
use super::silent_ranks::SilentRanks;
use super::status::ShrinkState;
use crate::error::{Blame, Error, Result, error};
use crate::sys::Stopwatch;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Probing starts after this long. A rendezvous that goes well is over by then, and so costs no probe.
const FIRST_PROBE_AFTER: Duration = Duration::from_millis(16);
/// Each member probes the root and this many of the members after it.
const PROBED_MEMBERS: usize = 16;
/// Ranks that have learnt of a loss at different times may disagree on a shrink for this long.
const DISAGREEMENT_GRACE: Duration = Duration::from_millis(600);
/// A member that has been found silent before gets this long to show that it has resumed, and not another liveness timeout.
const SECOND_CHANCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Shrink {
    /// The number by which the parent's ranks tell shrinks with different members apart.
    pub id: u32,
    pub chosen_by: ChosenBy,
}

/// Who has chosen the members of a shrink.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChosenBy {
    Program,
    /// The shrink fails as soon as any rank lists a member as failed, even one that answers this rank. The library then tries
    /// again without that member.
    Library,
}

pub struct ReconfigurationWatchdog {
    parent: Arc<Fabric>,
    /// The probes of the members, by their ranks in the parent.
    probes: BTreeMap<usize, PeerProbe>,
    unprobed_members: Vec<usize>,
    silent_ranks: SilentRanks,
    stopwatch: Stopwatch,
    liveness_timeout: Option<Duration>,
    /// It is set if this is a shrink. Its members may have failed in the parent, and still come.
    shrink: Option<Shrink>,
    /// The parent's status names this shrink. It does not if the rank was in another shrink of the parent already.
    is_shrink_published: bool,
    disagreement: Option<Disagreement>,
}

/// A member of this rank's shrink is in a different one, which has this rank as a member.
#[derive(Clone, Copy)]
struct Disagreement {
    member: usize,
    since: Duration,
}

impl ReconfigurationWatchdog {
    /// `members` are ranks of the parent, with the root first. This rank is among them.
    pub fn new(
        parent: Arc<Fabric>,
        members: &[usize],
        shrink: Option<Shrink>,
        liveness_timeout: Option<Duration>,
    ) -> Self {
        let own_index = members.iter().position(|&member| member == parent.rank).unwrap_or(0);
        let mut probes = BTreeMap::new();
        let mut unprobed_members = Vec::new();
        for distance in 1..members.len() {
            let index = (own_index + distance) % members.len();
            if distance <= PROBED_MEMBERS || index == 0 {
                probes.insert(members[index], PeerProbe::default());
            } else {
                unprobed_members.push(members[index]);
            }
        }
        let is_shrink_published = match shrink {
            Some(shrink) => parent.own_status().activity.try_enter_shrink(shrink.id),
            None => false,
        };
        Self {
            parent,
            probes,
            unprobed_members,
            silent_ranks: SilentRanks::default(),
            stopwatch: Stopwatch::default(),
            liveness_timeout,
            shrink,
            is_shrink_published,
            disagreement: None,
        }
    }

    /// Returns why the rendezvous cannot finish, if there is a reason.
    ///
    /// A member's exit counts only while the rendezvous `awaits_arrivals`. Once all have arrived, the root notices an
    /// exit itself, and a rank may have left because it has finished.
    pub fn check(&mut self, now: Instant, awaits_arrivals: bool) -> Option<Error> {
        if self.parent.is_aborted.load(Relaxed) {
            let rank = self.parent.rank;
            return Some(error!(InvalidUsage, "rank {rank} has aborted the communicator that the new one comes from"));
        }
        let now = self.stopwatch.read(now);
        if now < FIRST_PROBE_AFTER {
            return None;
        }
        let timing = self.begin_probing(now);
        for (&member, probe) in &mut self.probes {
            probe.poll(&self.parent, member, timing);
            if awaits_arrivals {
                if let Some(error) = error_if_gone(probe, member) {
                    return Some(error);
                }
                if self.shrink.is_none()
                    && let Some(report) = probe.report()
                    && let Some(exit_reason) = &report.exit_reason
                {
                    return Some(exit_reason.clone().into_error(member));
                }
            }
            if let Some(error) = probe.liveness_error(&self.parent, member, timing) {
                self.silent_ranks.record(&self.parent, member, timing);
                return Some(error);
            }
        }
        self.silent_ranks.poll(&self.parent, self.probes.values(), timing);
        if awaits_arrivals && let Some(error) = self.check_for_failed_members(now) {
            return Some(error);
        }
        self.check_agreement(now)
    }

    /// Fails a shrink early if it keeps a rank that is known to have failed.
    fn check_for_failed_members(&mut self, now: Duration) -> Option<Error> {
        let adopts_failed_ranks = self.shrink?.chosen_by == ChosenBy::Library;
        for rank in failed_ranks(&self.parent) {
            if let Some(index) = self.unprobed_members.iter().position(|&member| member == rank) {
                self.probes.entry(self.unprobed_members.remove(index)).or_default();
            }
            let is_lost = match self.probes.get(&rank) {
                Some(probe) => adopts_failed_ranks || probe.silence(now) >= SECOND_CHANCE,
                None => adopts_failed_ranks && rank == self.parent.rank,
            };
            if is_lost {
                let error = error!(Timeout, "rank {rank} has been found silent, or has ended; exclude it too");
                return Some(error.blaming(Blame::LostRank(rank)));
            }
        }
        None
    }

    fn begin_probing(&self, now: Duration) -> ProbeTiming {
        // Answers ring the parent's doorbell. Nobody sleeps on that, so the wake-ups would pile up.
        self.parent.segment.doorbell.drain();
        ProbeTiming::new(now, now, self.liveness_timeout)
    }

    fn published_shrink(&self) -> Option<u32> {
        if self.is_shrink_published { self.shrink.map(|shrink| shrink.id) } else { None }
    }

    /// Publishes that this rank has all that it needs to finish the shrink.
    pub fn publish_prepared(&self) {
        if let Some(id) = self.published_shrink() {
            self.parent.own_status().activity.set_prepared_shrink(id);
        }
    }

    /// Starts to probe every member but the root afresh, for [`Self::are_all_prepared`].
    pub fn probe_all_except(&mut self, root: Option<usize>) {
        let members = self.probes.keys().copied().chain(self.unprobed_members.drain(..));
        let others = members.filter(|&member| Some(member) != root);
        self.probes = others.map(|member| (member, PeerProbe::default())).collect();
    }

    /// Returns whether the shrink can finish without its root, or `None` while that is unknown. A member that is gone
    /// counts as prepared, since it may have finished.
    pub fn are_all_prepared(&mut self, now: Instant) -> Result<Option<bool>> {
        let now = self.stopwatch.read(now);
        let timing = self.begin_probing(now);
        let shrink = self.shrink.map_or(0, |shrink| shrink.id);
        let mut is_known = true;
        for (&member, probe) in &mut self.probes {
            if probe.exit_error().is_some() {
                continue;
            }
            match probe.report() {
                Some(report) if report.prepared_shrink == shrink => continue,
                Some(report) if report.shrink_state.own != shrink => return Ok(Some(false)),
                _ => is_known = false,
            }
            probe.poll(&self.parent, member, timing);
            if let Some(error) = probe.liveness_error(&self.parent, member, timing) {
                return Err(error);
            }
        }
        Ok(is_known.then_some(true))
    }

    /// Adds the rank that the rendezvous has lost, if the error names one, to the parent's failed ranks.
    pub fn record_lost_rank(&self, error: &Error) {
        if let Some(rank) = error.lost_rank().filter(|&rank| rank < self.parent.ranks()) {
            self.parent.own_status().lost_ranks.insert(rank);
        }
    }

    /// Fails if two shrinks have each been waiting for a member that is in the other.
    fn check_agreement(&mut self, now: Duration) -> Option<Error> {
        let own_shrink = self.published_shrink()?;
        let is_in_other_shrink = |state: ShrinkState| state.own != 0 && state.own != own_shrink;
        let conflicting = self.find_member(|_, state| is_in_other_shrink(state)).map_or(0, |(_, state)| state.own);
        self.parent.own_status().activity.set_shrink_state(ShrinkState { own: own_shrink, conflicting });
        if conflicting != 0 {
            // The other shrink may exclude a lost rank that this one does not probe.
            for member in self.unprobed_members.drain(..) {
                self.probes.entry(member).or_default();
            }
        }

        let sees_own_shrink = |_, state: ShrinkState| is_in_other_shrink(state) && state.conflicting == own_shrink;
        // A member that disagreed and is in no shrink any more has been the first to give up.
        let has_given_up = |member, state: ShrinkState| {
            state.own == 0 && self.disagreement.is_some_and(|disagreement| disagreement.member == member)
        };
        let Some((member, _)) = self.find_member(sees_own_shrink).or_else(|| self.find_member(has_given_up)) else {
            self.disagreement = None;
            return None;
        };
        let disagreement = self.disagreement.get_or_insert(Disagreement { member, since: now });
        // A member that does not answer may be the reason why another excludes more.
        let is_any_silent = self.probes.values().any(|probe| probe.is_suspiciously_silent(now));
        if now < disagreement.since + DISAGREEMENT_GRACE || is_any_silent {
            return None;
        }
        let rank = self.parent.rank;
        Some(error!(InvalidUsage, "rank {rank} and rank {member} exclude different ranks; all must give the same list"))
    }

    /// Returns the first member whose reported shrink state passes the test, with that state.
    fn find_member(&self, test: impl Fn(usize, ShrinkState) -> bool) -> Option<(usize, ShrinkState)> {
        for (&member, probe) in &self.probes {
            if let Some(report) = probe.report()
                && test(member, report.shrink_state)
            {
                return Some((member, report.shrink_state));
            }
        }
        None
    }
}

/// Returns an error if the member has let go of the parent. It always blames the member itself, whatever made it leave,
/// so that the next shrink excludes it.
fn error_if_gone(probe: &PeerProbe, member: usize) -> Option<Error> {
    let error = probe.exit_error()?;
    if error.lost_rank() == Some(member) {
        return Some(error.clone());
    }
    let error = error!(Remote, "rank {member} has ended, or let go of its communicator; see its log");
    Some(error.blaming(Blame::LostRank(member)))
}

impl Drop for ReconfigurationWatchdog {
    fn drop(&mut self) {
        if self.is_shrink_published {
            self.parent.own_status().activity.set_shrink_state(ShrinkState::default());
        }
    }
}
