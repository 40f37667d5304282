//! Learns the latency and the bandwidth of the links from the calls themselves, without a packet of its own.
//!
//! The kernel keeps each TCP connection's shortest round trip and its latest delivery rate. Before some calls, every rank
//! reads those, and the tags of that call's packets carry the worst parameters that their sender has heard of. The call is one
//! in which every rank's output depends on every other rank, so at its end all know the same parameters.

use crate::backend::collectives::peer_links::PeerLinks;
use crate::schedule::cost_model::{LinkParameters, Measurement};
use crate::types::Descriptor;
use std::time::Duration;

/// The ranks measure before the second call, and then at intervals that double up to this many calls.
const LONGEST_INTERVAL_CALLS: u64 = 256;
/// They also measure once the counts of their calls add up to this many bytes, since large calls show the bandwidth best.
const INTERVAL_BYTES: usize = 4 << 20;
/// With less than this in a call, a delivery rate says more about the latency than about the bandwidth.
const MIN_BYTES_PER_CALL: u64 = 16 << 10;
/// A link that has carried less than this in a call has been nearly idle, and its rate may be an old one.
const MIN_BYTES_PER_LINK: u64 = 8 << 10;
/// A call has filled the links if its bytes took at least this many round trips.
const FILLING_ROUND_TRIPS: u64 = 3;
/// A rank reports the best of this many rates, because a slow start or a busy CPU only ever makes one too low.
const REMEMBERED_RATES: usize = 8;

pub(super) struct LinkMeter {
    /// All ranks have the same parameters at the same call.
    pub parameters: LinkParameters,
    /// On loopback there is nothing to learn, and a measurement would show only how busy the CPUs are.
    is_on_loopback: bool,
    /// What the calls since the last measurement add up to. It is the same on all ranks.
    calls: u64,
    bytes: usize,
    interval_calls: u64,
    /// For each peer, the bytes that it had acknowledged at the last measurement.
    delivered_bytes: Vec<u64>,
    /// The latest rates in bytes per second, with the newest first. Unused entries are 0.
    rates: [u64; REMEMBERED_RATES],
}

impl LinkMeter {
    pub fn new(parameters: LinkParameters, ranks: usize) -> Self {
        let delivered_bytes = vec![0; ranks];
        let is_on_loopback = parameters == LinkParameters::LOOPBACK;
        Self {
            parameters,
            is_on_loopback,
            calls: 0,
            bytes: 0,
            interval_calls: 1,
            delivered_bytes,
            rates: [0; REMEMBERED_RATES],
        }
    }

    /// Counts a call that is about to start. If that is to spread the parameters, this returns this rank's own.
    #[inline]
    pub fn begin_call(&mut self, call: &Descriptor, links: &PeerLinks) -> Option<Measurement> {
        let is_due = self.calls >= self.interval_calls || self.bytes >= INTERVAL_BYTES;
        let measurement = (is_due && call.waits_for_all_ranks()).then(|| self.measure(links));
        self.calls += 1;
        self.bytes = self.bytes.saturating_add(call.bytes());
        measurement
    }

    #[cold]
    fn measure(&mut self, links: &PeerLinks) -> Measurement {
        let mut round_trip = None;
        let mut rate = 0;
        let mut bytes_per_call = 0;
        for (peer, delivered_before) in self.delivered_bytes.iter_mut().enumerate() {
            let Some(path) = links.get(peer).and_then(|link| link.path_statistics()) else { continue };
            round_trip = round_trip.max(Some(path.shortest_round_trip));
            let delivered = path.delivered_bytes.saturating_sub(*delivered_before) / self.calls;
            *delivered_before = path.delivered_bytes;
            // The links share the host's interface, so their rates add up.
            if delivered >= MIN_BYTES_PER_LINK {
                rate += path.delivery_rate;
                bytes_per_call += delivered;
            }
        }
        if let Some(round_trip) = round_trip
            && let Some(bandwidth) = bandwidth_shown(rate, bytes_per_call, round_trip, self.parameters.bytes_per_second)
        {
            self.rates.rotate_right(1);
            self.rates[0] = bandwidth;
        }

        self.calls = 0;
        self.bytes = 0;
        self.interval_calls = (2 * self.interval_calls).min(LONGEST_INTERVAL_CALLS);
        if self.is_on_loopback {
            return Measurement::default();
        }
        let best_rate = self.rates.into_iter().max().filter(|&rate| rate > 0);
        Measurement::new(round_trip.map(|round_trip| round_trip / 2), best_rate)
    }
}

/// What a delivery rate says about the bandwidth. A rate above the `assumed` one is always news. A lower one counts only
/// if the calls were long enough to fill the links, since a short burst is delivered in one round trip at any bandwidth.
fn bandwidth_shown(rate: u64, bytes_per_call: u64, round_trip: Duration, assumed: u64) -> Option<u64> {
    if bytes_per_call < MIN_BYTES_PER_CALL || rate == 0 {
        return None;
    }
    let bytes_per_round_trip = (u128::from(rate) * round_trip.as_nanos() / 1_000_000_000) as u64;
    let has_filled_links = bytes_per_call / FILLING_ROUND_TRIPS >= bytes_per_round_trip;
    (has_filled_links || rate > assumed).then_some(rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIGABIT: u64 = 125_000_000;

    #[test]
    fn a_short_burst_on_a_long_link_says_nothing_about_its_bandwidth() {
        let round_trip = Duration::from_millis(10);
        assert_eq!(bandwidth_shown(6_000_000, 64_000, round_trip, GIGABIT), None);
        assert_eq!(bandwidth_shown(6_000_000, 640_000, round_trip, GIGABIT), Some(6_000_000));
    }

    #[test]
    fn a_rate_above_the_assumed_one_counts_at_once() {
        let round_trip = Duration::from_micros(100);
        assert_eq!(bandwidth_shown(4 * GIGABIT, 64_000, round_trip, GIGABIT), Some(4 * GIGABIT));
        assert_eq!(bandwidth_shown(4 * GIGABIT, 64, round_trip, GIGABIT), None);
    }
}
