//! Watches over the ranks of a communicator while they meet to make another. The new root cannot miss a rank that is
//! lost before it dials, but the old communicator can.

use super::Stopwatch;
use super::probe::{Pace, Probe, SUSPICIOUS};
use crate::error::{Error, Result, Subject, error};
use crate::sys::lock;
use crate::transport::Fabric;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

/// A rendezvous that goes well is over by then.
const FIRST_PROBE: Duration = Duration::from_millis(16);
/// Beside the root, each member watches this many of the members after it.
const WATCHED: usize = 16;
/// Ranks that have learnt of a loss at different times may disagree on a shrink for a moment.
const DISAGREEMENT: Duration = Duration::from_millis(600);

pub struct Escort {
    parent: Arc<Fabric>,
    probes: BTreeMap<usize, Probe>,
    /// The members that are not probed yet.
    unwatched: Vec<usize>,
    stopwatch: Stopwatch,
    liveness: Option<Duration>,
    /// Names the shrink, if this is one. Its members may have failed in the parent, and still come.
    shrink: Option<u32>,
    /// The parent's seat says that this rank is in the shrink, and in its upper half, in which other a member is.
    is_published: bool,
    /// With which member.
    disagreed_since: Option<(usize, Duration)>,
}

impl Escort {
    /// `members` are ranks of the parent, this one among them, with the root's first.
    pub fn new(parent: Arc<Fabric>, members: &[usize], shrink: Option<u32>, liveness: Option<Duration>) -> Self {
        let own = members.iter().position(|&member| member == parent.rank).unwrap_or(0);
        let mut others = members.iter().cycle().skip(own + 1).take(members.len() - 1).copied();
        let watched = others.by_ref().take(WATCHED).chain(Some(members[0]).filter(|_| own > 0));
        let (probes, unwatched) = (watched.map(|member| (member, Probe::default())).collect(), others.collect());
        let word = &parent.board.own_seat().activity.regrouping;
        let is_published = shrink.is_some_and(|name| word.compare_exchange(0, name.into(), Relaxed, Relaxed).is_ok());
        if is_published {
            parent.board.own_seat().activity.prepared.store(0, Relaxed);
        }
        Self {
            parent,
            probes,
            unwatched,
            stopwatch: Stopwatch::default(),
            liveness,
            shrink,
            is_published,
            disagreed_since: None,
        }
    }

    /// Why the rendezvous cannot finish. Once all have arrived, the root notices a departure, and a rank may have gone
    /// because it was through.
    pub fn look(&mut self, now: Instant, awaits_arrivals: bool) -> Option<Error> {
        if self.parent.succession.is_aborted.load(Relaxed) {
            let rank = self.parent.rank;
            return Some(error!(InvalidUsage, "rank {rank} has aborted the communicator that the new one comes from"));
        }
        let now = Some(self.stopwatch.read(now)).filter(|&now| now >= FIRST_PROBE)?;
        let pace = Pace::new(now, now, self.liveness);
        // Nobody sleeps on it, and answers would pile up there.
        self.parent.board.doorbell.silence();
        for (peer, probe) in &mut self.probes {
            probe.poll(&self.parent, *peer, pace);
            let departure =
                probe.report().and_then(|report| report.departure.clone()).filter(|_| self.shrink.is_none());
            let loss = match probe.gone() {
                Some(loss) if loss.lost_rank() == Some(*peer) => Some(loss.clone()),
                Some(_) => {
                    let gone = error!(Remote, "rank {peer} has ended, or let go of its communicator; see its log");
                    Some(gone.about(Subject::Lost(*peer)))
                }
                None => departure.map(|departure| departure.into_error(*peer)),
            };
            if let Some(loss) = loss.filter(|_| awaits_arrivals).or_else(|| probe.expiry(&self.parent, *peer, pace)) {
                return Some(loss);
            }
        }
        self.disagreement(now)
    }

    /// Says that this rank has all that it needs to finish the shrink.
    pub fn publish_prepared(&self) {
        if let Some(name) = self.shrink.filter(|_| self.is_published) {
            self.parent.board.own_seat().activity.prepared.store(name.into(), Relaxed);
        }
    }

    /// Starts afresh, for [`Self::are_all_prepared`].
    pub fn turn_to_all_but(&mut self, root: Option<usize>) {
        let members = self.probes.keys().copied().chain(self.unwatched.drain(..)).filter(|&it| Some(it) != root);
        self.probes = members.map(|member| (member, Probe::default())).collect();
    }

    /// `None` until that is known. A member that has gone may have finished.
    pub fn are_all_prepared(&mut self, now: Instant) -> Result<Option<bool>> {
        let (now, name) = (self.stopwatch.read(now), self.shrink.map_or(0, u64::from));
        let (pace, mut is_known) = (Pace::new(now, now, self.liveness), true);
        self.parent.board.doorbell.silence();
        for (&peer, probe) in &mut self.probes {
            if probe.gone().is_some() || probe.report().is_some_and(|report| report.prepared == name) {
                continue;
            } else if probe.report().is_some_and(|report| report.regrouping & 0xffff_ffff != name) {
                return Ok(Some(false));
            }
            probe.poll(&self.parent, peer, pace);
            probe.expiry(&self.parent, peer, pace).map_or(Ok(()), Err)?;
            is_known = false;
        }
        Ok(is_known.then_some(true))
    }

    /// Keeps the rank that the rendezvous has lost, if any, for the parent's list of failed ranks.
    pub fn note(&self, failure: &Error) {
        lock(&self.parent.succession.lost).extend(failure.lost_rank());
    }

    /// Two shrinks each lack a member that is in the other.
    fn disagreement(&mut self, now: Duration) -> Option<Error> {
        let ours = u64::from(self.shrink.filter(|_| self.is_published)?);
        let words = || self.probes.iter().filter_map(|(peer, probe)| Some((*peer, probe.report()?.regrouping)));
        let elsewhere = || words().filter(|(_, word)| ![0, ours].contains(&(word & 0xffff_ffff)));
        let seen = elsewhere().next().map_or(0, |(_, word)| word << 32);
        self.parent.board.own_seat().activity.regrouping.store(ours | seen, Relaxed);
        // One that is in no shrink any more has been the first to give up.
        let has_given_up =
            |&(peer, word): &(usize, u64)| word == 0 && self.disagreed_since.is_some_and(|it| it.0 == peer);
        let mutual = elsewhere().find(|(_, word)| word >> 32 == ours).or_else(|| words().find(has_given_up));
        // That member may know of a loss that none of the watched ranks shows.
        for member in self.unwatched.extract_if(.., |_| seen != 0) {
            self.probes.entry(member).or_default();
        }
        let Some((peer, _)) = mutual else {
            self.disagreed_since = None;
            return None;
        };
        let rank = self.parent.rank;
        // A member that does not answer may be the reason why another excludes more.
        let is_in_doubt = self.probes.values().any(|probe| probe.silence(now) >= SUSPICIOUS);
        (now >= self.disagreed_since.get_or_insert((peer, now)).1 + DISAGREEMENT && !is_in_doubt).then(|| {
            error!(InvalidUsage, "rank {rank} and rank {peer} exclude different ranks; all must give the same list")
        })
    }
}

impl Drop for Escort {
    fn drop(&mut self) {
        if self.is_published {
            self.parent.board.own_seat().activity.regrouping.store(0, Release);
        }
    }
}
