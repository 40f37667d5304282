//! Puts the events of all hosts on the clock of the first.
//!
//! A message is sent before it is received, and no all-reduce ends before all ranks have started it. Each such pair of
//! moments on two clocks bounds the offset between those. Clocks drift only slowly, so a bound also holds nearby, a little
//! more loosely.
//!
//! A rank that is always late leaves one of the bounds loose. So within them, the offset is chosen such that the ranks
//! leave their collectives together. Without collectives it is midway between the bounds.

use super::job::{EventId, Job};
use crate::units;
use std::collections::VecDeque;
use std::time::Duration;

/// Two quartz clocks drift apart by less than this.
const MAX_DRIFT: f64 = 200e-6;

/// A reading of one clock, in nanoseconds since that clock's origin.
#[derive(Clone, Copy)]
struct Moment {
    clock: usize,
    time: f64,
}

/// At `time`, the first clock is ahead of another by at least `lower`, and at most `upper`. One may be infinite.
#[derive(Clone, Copy)]
struct Bound {
    time: f64,
    lower: f64,
    upper: f64,
}

/// At `time`, the first clock is ahead of another by `offset`.
#[derive(Clone, Copy)]
struct Point {
    time: f64,
    offset: f64,
}

/// Two moments on different clocks.
#[derive(Clone, Copy)]
enum Pair {
    /// The first is known to be the earlier.
    Ordered([Moment; 2]),
    /// They are the ends of one collective.
    Close([Moment; 2]),
}

impl Pair {
    fn clocks(self) -> [usize; 2] {
        let (Self::Ordered(moments) | Self::Close(moments)) = self;
        moments.map(|moment| moment.clock)
    }
}

struct Offsets {
    /// The points are sorted by time, and there is at least one.
    points: Vec<Point>,
    /// How far the offset can be wrong, at a typical moment. It is `None` if the calls do not tell.
    error: Option<f64>,
}

/// Joins points, of which there must be at least one, by straight lines.
fn interpolate(points: &[Point], time: f64) -> f64 {
    let next = points.partition_point(|point| point.time <= time);
    let before = points[next.saturating_sub(1)];
    let after = points[next.min(points.len() - 1)];
    if after.time <= before.time {
        return before.offset;
    }
    before.offset + (after.offset - before.offset) * (time - before.time) / (after.time - before.time)
}

/// Returns the median point of each second.
fn medians(mut points: Vec<Point>) -> Vec<Point> {
    points.sort_by(|one, other| one.time.total_cmp(&other.time));
    let median_of = |second: &mut [Point]| {
        let time = second[second.len() / 2].time;
        second.sort_by(|one, other| one.offset.total_cmp(&other.offset));
        Point { time, offset: second[second.len() / 2].offset }
    };
    points.chunk_by_mut(|one, other| (one.time / 1e9).floor() == (other.time / 1e9).floor()).map(median_of).collect()
}

/// Sorts the bounds, and tightens each by its neighbours.
fn tighten(bounds: &mut [Bound]) {
    bounds.sort_by(|one, other| one.time.total_cmp(&other.time));
    let forwards = (1..bounds.len()).map(|index| (index - 1, index));
    let backwards = forwards.clone().rev().map(|(earlier, later)| (later, earlier));
    for (from, to) in forwards.chain(backwards) {
        let drift = MAX_DRIFT * (bounds[to].time - bounds[from].time).abs();
        bounds[to].lower = bounds[to].lower.max(bounds[from].lower - drift);
        bounds[to].upper = bounds[to].upper.min(bounds[from].upper + drift);
    }
}

impl Offsets {
    /// `estimates` come from the ends of collectives. `wall_offset` is the last resort.
    fn new(mut bounds: Vec<Bound>, estimates: Vec<Point>, wall_offset: f64) -> Self {
        tighten(&mut bounds);
        let estimates = medians(estimates);
        let mut points = Vec::new();
        let mut errors = Vec::new();
        for Bound { time, lower, upper } in bounds {
            let estimate = match lower.midpoint(upper) {
                _ if !estimates.is_empty() => interpolate(&estimates, time),
                middle if middle.is_finite() => middle,
                _ => wall_offset,
            };
            let offset = estimate.max(lower).min(upper);
            points.push(Point { time, offset });
            errors.push((offset - lower).abs().max(upper - offset));
        }
        if points.is_empty() {
            points.push(Point { time: 0.0, offset: wall_offset });
        }
        errors.sort_by(f64::total_cmp);
        Self { points, error: errors.get(errors.len() / 2).copied().filter(|error| error.is_finite()) }
    }
}

pub struct Clocks {
    /// For each clock, the reading from which its times count, so that they fit in an `f64`.
    origins: Vec<u64>,
    /// For each clock, how much later its origin is than the first clock's, going by the hosts' wall clocks.
    wall_offsets: Vec<f64>,
    offsets: Vec<Option<Offsets>>,
}

fn difference(time: u64, earlier: u64) -> f64 {
    (i128::from(time) - i128::from(earlier)) as f64
}

impl Clocks {
    pub fn align(job: &Job) -> Self {
        let headers = || job.clocks.iter().map(|&file| job.header(file));
        let mut clocks = Self {
            origins: headers().map(|header| header.init_end).collect(),
            wall_offsets: headers().map(|header| difference(header.wall_time, job.header(0).wall_time)).collect(),
            offsets: headers().map(|_| None).collect(),
        };
        let mut pairs_by_clock = vec![Vec::new(); job.clocks.len()];
        for pair in clocks.pairs(job) {
            for clock in pair.clocks() {
                pairs_by_clock[clock].push(pair);
            }
        }

        // Each clock is aligned with those before it, so the search goes from one to those that it has had calls with.
        let mut is_queued = vec![false; job.clocks.len()];
        while let Some(first) = is_queued.iter().position(|&is_queued| !is_queued) {
            is_queued[first] = true;
            let mut queue = VecDeque::from([first]);
            while let Some(clock) = queue.pop_front() {
                clocks.offsets[clock] = Some(clocks.offsets_of(clock, &pairs_by_clock[clock]));
                for neighbour in pairs_by_clock[clock].iter().flat_map(|pair| pair.clocks()) {
                    if !is_queued[neighbour] {
                        is_queued[neighbour] = true;
                        queue.push_back(neighbour);
                    }
                }
            }
        }
        clocks
    }

    fn moment(&self, job: &Job, file: usize, reading: u64) -> Moment {
        let clock = job.files[file].clock;
        Moment { clock, time: difference(reading, self.origins[clock]) }
    }

    /// Pairing each rank with the first is enough, and keeps the number of pairs in proportion to that of the events.
    fn pairs(&self, job: &Job) -> Vec<Pair> {
        let mut pairs = Vec::new();
        let mut add = |kind: fn([Moment; 2]) -> Pair, first: Option<Moment>, second: Option<Moment>| {
            if let (Some(first), Some(second)) = (first, second)
                && first.clock != second.clock
            {
                pairs.push(kind([first, second]));
            }
        };
        let init_start = |file| Some(self.moment(job, file, job.header(file).init_start?));
        let init_end = |file| Some(self.moment(job, file, job.header(file).init_end));
        for file in 0..job.files.len() {
            let first = job.peers_of(file).next().unwrap_or(file);
            add(Pair::Ordered, init_start(first), init_end(file));
            add(Pair::Ordered, init_start(file), init_end(first));
        }

        let start = |id: EventId| job.starts_before_any_end(id).then(|| self.moment(job, id.file, job.event(id).start));
        let end =
            |id: EventId| Some(self.moment(job, id.file, job.event(id).end.filter(|_| !job.event(id).has_failed)?));
        for call in &job.calls {
            let first = call[0];
            for &other in &call[1..] {
                add(Pair::Ordered, start(first), end(other));
                add(Pair::Ordered, start(other), end(first));
                if job.starts_before_any_end(first) && job.starts_before_any_end(other) {
                    add(Pair::Close, end(first), end(other));
                }
            }
        }
        pairs
    }

    /// Aligns a clock by those of its pairs whose other clock has been aligned.
    fn offsets_of(&self, clock: usize, pairs: &[Pair]) -> Offsets {
        let mut bounds = Vec::new();
        let mut estimates = Vec::new();
        for &pair in pairs {
            let (Pair::Ordered([first, second]) | Pair::Close([first, second])) = pair;
            let is_first = first.clock == clock;
            let (Moment { time, .. }, other) = if is_first { (first, second) } else { (second, first) };
            let Some(offset) = self.on_first_clock(other).map(|other_time| other_time - time) else { continue };
            match pair {
                Pair::Ordered(_) if is_first => bounds.push(Bound { time, lower: f64::NEG_INFINITY, upper: offset }),
                Pair::Ordered(_) => bounds.push(Bound { time, lower: offset, upper: f64::INFINITY }),
                Pair::Close(_) => estimates.push(Point { time, offset }),
            }
        }
        Offsets::new(bounds, estimates, self.wall_offsets[clock])
    }

    fn on_first_clock(&self, Moment { clock, time }: Moment) -> Option<f64> {
        Some(time + interpolate(&self.offsets[clock].as_ref()?.points, time))
    }

    /// Converts a reading in a file to nanoseconds on the common clock.
    pub fn convert(&self, job: &Job, file: usize, reading: u64) -> f64 {
        self.on_first_clock(self.moment(job, file, reading)).expect("every clock has been aligned")
    }

    /// Says how well a clock is aligned.
    pub fn describe(&self, clock: usize) -> String {
        match self.offsets[clock].as_ref().and_then(|offsets| offsets.error) {
            _ if clock == 0 => "the reference".to_owned(),
            Some(error) => format!("aligned within {}", units::time(Duration::from_nanos(error as u64))),
            None => "aligned by its wall clock".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATENCY: f64 = 50e3;

    fn true_offset(time: f64) -> f64 {
        5e9 + 100e-6 * time
    }

    /// There is a call every 10 ms for 100 s.
    fn times() -> impl Iterator<Item = f64> {
        (0..10_000).map(|call| f64::from(call) * 1e7)
    }

    fn bounds_with_lateness(lateness: f64) -> Vec<Bound> {
        let bound_at =
            |time| Bound { time, lower: true_offset(time) - LATENCY - lateness, upper: true_offset(time) + LATENCY };
        times().map(bound_at).collect()
    }

    fn assert_is_right_within_the_latency(offsets: Offsets) {
        for time in [1.234e9, 5e10, 9.9e10] {
            assert!((interpolate(&offsets.points, time) - true_offset(time)).abs() < LATENCY, "at {time}");
        }
    }

    #[test]
    fn messages_both_ways_align_a_drifting_clock() {
        assert_is_right_within_the_latency(Offsets::new(bounds_with_lateness(0.0), Vec::new(), 0.0));
    }

    #[test]
    fn a_rank_that_is_always_late_does_not_pull_its_clock_along() {
        let noise = [0.0, 20e3, 3e6, -20e3, -10e3].into_iter().cycle();
        let estimates = times().zip(noise).map(|(time, noise)| Point { time, offset: true_offset(time) + noise });
        assert_is_right_within_the_latency(Offsets::new(bounds_with_lateness(5e6), estimates.collect(), 0.0));
    }
}
