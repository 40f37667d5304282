//! What a communicator's ranks have done in one period.

use gxcl::host::{CommunicatorStatus, CounterReport, ProcessStatus, RankSummary};
use std::time::Duration;

/// With fewer calls than this, an interval says too little.
const MIN_CALLS: u64 = 4;

pub struct Measurement<'a> {
    pub status: &'a CommunicatorStatus,
    /// If this is false, the period runs from the init until a rank was last in a call.
    pub is_recent: bool,
    /// The counters of the period, for each rank that has answered.
    pub ranks: Vec<Option<CounterReport>>,
}

impl<'a> Measurement<'a> {
    pub fn of_each_communicator(latest: &'a ProcessStatus, earlier: Option<&ProcessStatus>) -> Vec<Self> {
        let measure = |status: &'a CommunicatorStatus| {
            let mut all_earlier = earlier.iter().flat_map(|earlier| &earlier.communicators);
            let earlier = all_earlier.find(|earlier| earlier.id == status.id);
            earlier.and_then(|earlier| Self::since(earlier, status)).unwrap_or_else(|| Self::since_init(status))
        };
        latest.communicators.iter().map(measure).collect()
    }

    /// Returns `None` if there have been too few calls.
    fn since(earlier: &CommunicatorStatus, status: &'a CommunicatorStatus) -> Option<Self> {
        let pairs = status.ranks.iter().zip(&earlier.ranks);
        let ranks = pairs.map(|(latest, earlier)| Some(latest.counters.as_ref()?.since(earlier.counters.as_ref()?)));
        let measurement = Self { status, is_recent: true, ranks: ranks.collect() };
        let has_enough_calls = measurement.counted_ranks().any(|(_, counters)| counters.totals.calls >= MIN_CALLS);
        has_enough_calls.then_some(measurement)
    }

    fn since_init(status: &'a CommunicatorStatus) -> Self {
        let idle_time_of =
            |rank: &RankSummary| if rank.stalled_for.is_zero() { rank.time_since_last_call } else { Duration::ZERO };
        let idle_time = status.ranks.iter().map(idle_time_of).min().unwrap_or_default();
        let mut ranks: Vec<_> = status.ranks.iter().map(|rank| rank.counters.clone()).collect();
        for counters in ranks.iter_mut().flatten() {
            let totals = &mut counters.totals;
            totals.elapsed = totals.elapsed.saturating_sub(idle_time).max(totals.time_in_calls);
        }
        Self { status, is_recent: false, ranks }
    }

    pub fn counted_ranks(&self) -> impl Iterator<Item = (usize, &CounterReport)> {
        self.ranks.iter().enumerate().filter_map(|(rank, counters)| Some((rank, counters.as_ref()?)))
    }

    pub fn length(&self) -> Duration {
        self.counted_ranks().map(|(_, counters)| counters.totals.elapsed).max().unwrap_or_default()
    }
}

/// Returns what fraction of a rank's period a time is.
pub fn fraction(time: Duration, counters: &CounterReport) -> f64 {
    per_second(time.as_secs_f64(), counters).min(1.0)
}

pub fn per_second(amount: f64, counters: &CounterReport) -> f64 {
    let elapsed = counters.totals.elapsed;
    if elapsed.is_zero() { 0.0 } else { amount / elapsed.as_secs_f64() }
}
