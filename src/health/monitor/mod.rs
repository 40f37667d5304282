//! Watches over a call that has stalled.
//!
//! A rank probes only the peers that it waits for. Every chain of waits ends at a rank that is silent (the liveness
//! clock), at one that has not made its call (the arrival clock), at data that does not move (the hop clock), or in a
//! cycle. The rank next to that end reports it, and the others learn it from that rank's departure.

mod arrival;
mod bystanders;
mod edges;
mod hops;

use super::cycle::Search;
use super::mismatch::{compare, out_of_step};
use super::probe::{Pace, Probe};
use super::roll::{Farewell, earlier_loss};
use super::survey::describe_call;
use super::{Need, Reason, Stopwatch, Wait};
use crate::config::Limits;
use crate::error::Error;
use crate::transport::report::{Stall, Task};
use crate::transport::{Fabric, Traffic};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A shorter wait costs no question.
const FIRST_PROBE: Duration = Duration::from_millis(32);
/// A probe on the network takes a descriptor at each end. Further peers get their turn when these have answered the call.
const MOST_NEEDS: usize = 16;
/// What a process had sent may still be arriving when it is found gone.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long the news of a failure is given to come round, among many ranks.
const NEWS_DELAY: Duration = Duration::from_millis(150);

/// What is remembered of one need.
#[derive(Default)]
struct Track {
    received: u64,
    /// By the peer, as it last reported.
    delivered: u64,
    backlog: (Option<usize>, Duration),
    hop: hops::Clock,
}

#[derive(Default)]
pub struct Monitor {
    stopwatch: Stopwatch,
    looks: u64,
    /// When the call first had to wait.
    began: Option<Duration>,
    epoch: u64,
    /// When the epoch was first seen.
    stalled_at: Duration,
    probes: BTreeMap<usize, Probe>,
    tracks: BTreeMap<(usize, Traffic), Track>,
    search: Search,
    has_warned: bool,
    /// When a peer on the network was first found gone.
    lost_at: Option<Duration>,
}

/// The circumstances of one look.
#[derive(Clone, Copy)]
struct Look<'a> {
    fabric: &'a Fabric,
    wait: &'a Wait,
    /// Those that are probed.
    needs: &'a [Need],
    limits: Limits,
    pace: Pace,
    /// The collective calls that this rank has begun.
    calls: u64,
}

impl Look<'_> {
    /// Whether the call runs over links, and cannot finish before every rank has made it.
    fn needs_everyone(&self) -> bool {
        let meets_everyone =
            self.fabric.board.own_seat().journal.latest().is_some_and(|entry| entry.call.meets_everyone());
        meets_everyone && self.fabric.network.is_some() && self.wait.task == Task::Collective
    }

    /// This rank's call, for a message.
    fn call(&self, need: Option<&Need>) -> String {
        let (latest, task) = (self.fabric.board.own_seat().journal.latest(), self.wait.task);
        match need.map_or(self.wait.any_source, Need::message) {
            Some(message) => message.to_string(),
            None => describe_call(task, latest.as_ref(), None),
        }
    }
}

impl Monitor {
    /// The call is over.
    #[inline]
    pub fn rest(&mut self) {
        if self.began.take().is_some() {
            (self.probes, self.tracks, self.search, self.has_warned, self.lost_at) = Default::default();
        }
    }

    /// Publishes the stall, and returns why the call cannot finish, unless the next poll makes progress.
    #[cold]
    pub fn look(&mut self, fabric: &Fabric, wait: &Wait, limits: Limits, now: Instant) -> Option<Error> {
        let (seat, now) = (fabric.board.own_seat(), self.stopwatch.read(now));
        let (epoch, is_first) = (seat.activity.epoch(), self.began.is_none());
        if epoch != self.epoch || is_first {
            (self.epoch, self.stalled_at, self.search) = (epoch, now, Search::default());
            self.tracks.values_mut().for_each(|track| track.hop = hops::Clock::default());
        }
        let waited = now - *self.began.get_or_insert(now);
        self.looks += 1;
        let mut stall = Stall {
            epoch,
            looks: self.looks,
            waited,
            task: wait.task,
            horizon: wait.horizon,
            message: wait.needs.iter().find_map(Need::message).or(wait.any_source),
            awaited: std::array::from_fn(|index| wait.needs.get(index).map_or(0, |need| need.peer as u16)),
            awaited_count: wait.needs.len(),
            absent: None,
            edge: None,
        };
        if waited < FIRST_PROBE {
            seat.activity.note_stall(&stall);
            return None;
        }
        let (needs, pace) = (&wait.needs[..wait.needs.len().min(MOST_NEEDS)], Pace::new(now, waited, limits.liveness));
        let look = Look { fabric, wait, needs, limits, pace, calls: seat.journal.calls() };
        needs.iter().for_each(|need| self.follow(&look, need));
        stall.absent = needs.iter().find_map(|need| self.absentee(&look, need)).map(|absentee| absentee.rank);
        if let Some((message, edge)) = self.edge(&look) {
            (stall.message, stall.edge) = (message.or(stall.message), Some(edge));
        }
        seat.activity.note_stall(&stall);

        let first_of = |check: &dyn Fn(&Need) -> Option<Error>| needs.iter().find_map(check);
        first_of(&|need| self.difference(&look, need))
            .or_else(|| first_of(&|need| self.loss(&look, need.peer)))
            .or_else(|| self.lost_bystander(&look, stall.absent))
            .or_else(|| self.no_sender_left(&look))
            .or_else(|| self.search.poll(fabric, stall.edge, now))
            .or_else(|| needs.iter().find_map(|need| self.expired_hop(&look, need)))
            .or_else(|| self.expired_arrival(&look))
    }

    /// Among many ranks, a peer that had no link to this one may have exited without a word, because of another's loss.
    /// Returns the error that names the cause, as far as that is known after a moment.
    pub fn trace_to_cause(&mut self, fabric: &Fabric, loss: Error, now: Instant) -> Option<Error> {
        let is_remote = |rank| rank < fabric.ranks() && fabric.route(rank).is_err();
        if fabric.ranks() <= Farewell::FEW || !loss.lost_rank().is_some_and(is_remote) {
            return Some(loss);
        }
        let now = self.stopwatch.read(now);
        earlier_loss(fabric).or((now >= *self.lost_at.get_or_insert(now) + NEWS_DELAY).then_some(loss))
    }

    fn probe(&mut self, look: &Look, peer: usize) -> &mut Probe {
        let probe = self.probes.entry(peer).or_default();
        probe.poll(look.fabric, peer, look.pace);
        probe
    }

    fn follow(&mut self, look: &Look, need: &Need) {
        self.probe(look, need.peer);
        let (now, Some(probe)) = (look.pace.now, self.probes.get_mut(&need.peer)) else { return };
        let track = self.tracks.entry((need.peer, need.traffic())).or_default();
        if std::mem::replace(&mut track.received, need.standing.flow.received) != track.received {
            probe.note_data(now);
        }
        if track.backlog.0 != need.standing.backlog {
            (track.backlog, track.hop) = ((need.standing.backlog, now), hops::Clock::default());
        }
        let delivered = probe.report().map_or(0, |report| report.flows[need.traffic() as usize].received);
        if std::mem::replace(&mut track.delivered, delivered) != delivered {
            track.hop = hops::Clock::default();
        }
        track.hop.update(need, probe, look.calls, self.stalled_at);
    }

    /// A mismatch that no packet shows, because the two calls chose different algorithms or one was empty.
    fn difference(&self, look: &Look, need: &Need) -> Option<Error> {
        let (fabric, report) = (look.fabric, self.probes[&need.peer].report()?);
        compare(fabric, need.peer, report).or_else(|| {
            // Over links, a need that has just been met makes the next poll move. The board's engine checks for itself.
            let is_needed =
                look.wait.task == Task::Collective && matches!(need.reason, Reason::Task) && fabric.network.is_some();
            let latest =
                [(fabric.rank, fabric.board.own_seat().journal.latest()), (need.peer, report.entries.last().copied())];
            (is_needed && report.calls() > look.calls && !need.is_in_flight(report)).then(|| out_of_step(latest))
        })
    }

    /// Whether a peer is gone or silent.
    fn loss(&self, look: &Look, peer: usize) -> Option<Error> {
        let probe = &self.probes[&peer];
        let gone = probe.gone().filter(|_| look.pace.now >= probe.heard_at.max(self.stalled_at) + LAST_WORDS);
        gone.cloned().or_else(|| probe.expiry(look.fabric, peer, look.pace))
    }
}
