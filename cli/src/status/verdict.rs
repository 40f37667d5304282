//! Decides what holds a communicator up.
//!
//! Ranks that make the same calls all take the same time for a round of them. So a slow rank is one that waits less than
//! the others, and those wait for it. A slow link makes all ranks wait alike. It shows in that a rank waits for a peer
//! while that peer's data is on its way.

use super::measurement::{Measurement, fraction, per_second};
use crate::units;
use gxcl::PeerCounters;
use gxcl::host::{CounterReport, RankSummary};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const LONG_STALL: Duration = Duration::from_secs(1);

/// What it takes to call a rank a straggler. A busy host makes every rank late now and then.
struct Threshold {
    /// The fraction of the time that the rank costs the others.
    cost: f64,
    /// The fraction of the calls in which it is late.
    late_calls: f64,
}

/// A rank is a straggler if it reaches any one of these.
const THRESHOLDS: [Threshold; 3] = [
    Threshold { cost: 0.5, late_calls: 0.0 },
    Threshold { cost: 0.1, late_calls: 0.02 },
    Threshold { cost: 0.04, late_calls: 0.75 },
];

/// A link is the limit only if a rank waits for data on it for this fraction of the time, and for this long in a call.
const LIMITING_FRACTION: f64 = 0.25;
const LIMITING_WAIT: Duration = Duration::from_micros(200);

pub struct Verdict {
    pub straggler: Option<usize>,
    /// The two ranks of the link that limits the job, the lower one first.
    pub slow_link: Option<[usize; 2]>,
    pub sentence: String,
}

impl Verdict {
    pub fn of(measurement: &Measurement) -> Self {
        let verdict = find_absent_rank(measurement).or_else(|| find_straggler(measurement));
        verdict
            .or_else(|| find_slow_link(measurement))
            .unwrap_or_else(|| Self::blaming_none("nothing stands out".into()))
    }

    fn blaming_none(sentence: String) -> Self {
        Self { straggler: None, slow_link: None, sentence }
    }
}

fn name_of(rank: usize, measurement: &Measurement) -> String {
    let host = measurement.status.ranks.get(rank).map_or("?", |summary| &summary.host);
    format!("rank {rank} on host {host}")
}

/// Explains a job that stands still, or that has lost a rank.
fn find_absent_rank(measurement: &Measurement) -> Option<Verdict> {
    let ranks = &measurement.status.ranks;
    let is_stalled = |rank: &RankSummary| rank.is_active && rank.stalled_for >= LONG_STALL;
    let stalled_ranks = ranks.iter().enumerate().filter(|(_, rank)| is_stalled(rank));
    let longest_stall = stalled_ranks.max_by_key(|(_, rank)| (rank.is_stalled_in_collective, rank.stalled_for));
    // In a job that goes on, a stalled rank is only one that is not needed at present.
    if let Some((waiter, summary)) = longest_stall.filter(|_| !measurement.is_recent)
        && let Some(awaited) = summary.awaited_in_the_end
    {
        let time = units::time(summary.stalled_for);
        let sentence = format!("rank {waiter} has waited {time} for {}", name_of(awaited, measurement));
        if ranks.get(awaited).is_some_and(is_stalled) {
            return Some(Verdict::blaming_none(sentence + ", which waits too"));
        }
        // The workers of an idle server wait in a receive, and nothing is wrong with that.
        let straggler = summary.is_stalled_in_collective.then_some(awaited);
        return Some(Verdict { straggler, slow_link: None, sentence });
    }
    let inactive_rank = ranks.iter().position(|rank| !rank.is_active)?;
    Some(Verdict::blaming_none(format!("{} has left, or does not answer", name_of(inactive_rank, measurement))))
}

fn find_straggler(measurement: &Measurement) -> Option<Verdict> {
    let calling_ranks = measurement.counted_ranks().filter(|(_, counters)| counters.totals.calls > 0);
    let mut waiting: Vec<_> =
        calling_ranks.map(|(rank, counters)| (fraction(counters.totals.time_waiting, counters), rank)).collect();
    waiting.sort_by(|one, other| one.0.total_cmp(&other.0));
    // The widest gap parts the slow ranks, which are at most half, from those that wait for them.
    let gaps = (1..=waiting.len() / 2).map(|index| (waiting[index].0 - waiting[index - 1].0, index));
    let (gap, slow_count) = gaps.max_by(|one, other| one.0.total_cmp(&other.0))?;
    let slow_ranks: BTreeSet<_> = waiting[..slow_count].iter().map(|&(_, rank)| rank).collect();

    // Some ranks wait for a slow one only by way of others. The rank that has waited longest for one gives the figures.
    let waiters = measurement.counted_ranks().filter(|(rank, _)| !slow_ranks.contains(rank));
    let waits =
        waiters.flat_map(|(_, waiter)| waiter.peers.iter().map(move |(&peer, counters)| (waiter, peer, counters)));
    let (waiter, straggler, with_straggler) =
        waits.filter(|(_, peer, _)| slow_ranks.contains(peer)).max_by_key(|(_, _, counters)| counters.arrival_wait)?;
    let calls = calls_with(with_straggler, waiter);
    let late_fraction = (with_straggler.late_calls as f64 / calls).min(1.0);
    let cost = gap.min(slow_count as f64 * fraction(with_straggler.total_wait(), waiter));
    if !THRESHOLDS.iter().any(|threshold| cost >= threshold.cost && late_fraction >= threshold.late_calls) {
        return None;
    }

    let mut sentence = name_of(straggler, measurement);
    if late_fraction >= 0.01 {
        let lateness = with_straggler.arrival_wait.div_f64(with_straggler.late_calls as f64);
        sentence += &format!(" arrives last in {:.0}% of calls, by {}", 100.0 * late_fraction, units::time(lateness));
    } else {
        sentence += &format!(" keeps the others waiting for {:.0}% of the time", 100.0 * cost);
    }
    let others: Vec<_> = slow_ranks.iter().filter(|&&rank| rank != straggler).map(usize::to_string).collect();
    if !others.is_empty() {
        sentence += &format!("; also slow: rank {}", others.join(", "));
    }
    Some(Verdict { straggler: Some(straggler), slow_link: None, sentence })
}

/// Returns how many of a rank's calls involve a peer.
fn calls_with(peer: &PeerCounters, rank: &CounterReport) -> f64 {
    (rank.totals.collectives as f64 + peer.calls as f64).max(1.0)
}

/// What two ranks have counted of the TCP link between them.
#[derive(Default)]
struct Link {
    /// For each direction, the least fraction of the time in which the receiver has waited for data on its way.
    limiting_fractions: Vec<f64>,
    most_bytes_per_second: f64,
    round_trip: Duration,
}

impl Link {
    /// Acknowledgements queue behind data, so a link that is slow one way makes both directions look slow.
    fn cost(&self) -> f64 {
        self.limiting_fractions.iter().sum()
    }
}

fn links_of(measurement: &Measurement) -> BTreeMap<[usize; 2], Link> {
    let mut links = BTreeMap::<_, Link>::new();
    for (from, sender) in measurement.counted_ranks() {
        for (&to, sent) in sender.peers.iter().filter(|(_, sent)| sent.bytes_sent > 0 && !sent.round_trip.is_zero()) {
            let link = links.entry([from.min(to), from.max(to)]).or_default();
            link.most_bytes_per_second = link.most_bytes_per_second.max(per_second(sent.bytes_sent as f64, sender));
            link.round_trip = sent.round_trip;
            if let Some(Some(receiver)) = measurement.ranks.get(to)
                && let Some(received) = receiver.peers.get(&from)
                && received.total_wait().div_f64(calls_with(received, receiver)) >= LIMITING_WAIT
            {
                // In a steady job these are fractions of one period, and overlap by what their sum has beyond 1.
                let overlap = fraction(received.total_wait(), receiver) + sent.link_busy_percent as f64 / 100.0 - 1.0;
                link.limiting_fractions.push(overlap.max(0.0));
            }
        }
    }
    links
}

fn find_slow_link(measurement: &Measurement) -> Option<Verdict> {
    let links = links_of(measurement);
    let (&[low, high], worst) = links.iter().max_by(|one, other| one.1.cost().total_cmp(&other.1.cost()))?;
    if !worst.limiting_fractions.iter().any(|&fraction| fraction >= LIMITING_FRACTION) {
        return None;
    }
    let rate = units::bit_rate(worst.most_bytes_per_second);
    let round_trip = units::time(worst.round_trip);
    let figures = format!("carries {rate}, and has a round trip of {round_trip}");
    let slow_count = links.values().filter(|link| link.cost() > worst.cost() / 2.0).count();
    if slow_count == links.len() && slow_count > 1 {
        return Some(Verdict::blaming_none(format!("all links are the limit alike; one of them {figures}")));
    }
    let ends = format!("{} and {}", name_of(low, measurement), name_of(high, measurement));
    let mut sentence = format!("the link between {ends} is the limit: it {figures}");
    if slow_count > 1 {
        sentence += &format!("; {slow_count} of the {} links are about as slow", links.len());
    }
    Some(Verdict { straggler: None, slow_link: Some([low, high]), sentence })
}
