//! Gives each event its times on the common clock, and finds for how long and for whom it has waited.
//!
//! A call waits until the last of its other ranks has started it. A rank that starts only after the call has ended was
//! not needed. In a call with a root, the other ranks wait only for the root.

use super::clocks::Clocks;
use super::job::{EventId, Job};
use gxcl::timeline::EventKind;
use std::collections::BTreeSet;

/// When an event has run, in nanoseconds since the job's first event.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    /// An event that never ended lasts until the job's last.
    pub end: u64,
    pub wait: Option<Wait>,
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub until: u64,
    pub for_file: usize,
}

pub struct Spans {
    /// Each file has a span for each of its events, in the same order.
    pub by_file: Vec<Vec<Span>>,
}

impl Spans {
    pub fn new(job: &Job, clocks: &Clocks) -> Self {
        let mut times = Vec::new();
        for (index, file) in job.files.iter().enumerate() {
            let convert = |reading| clocks.convert(job, index, reading);
            let of_file = file.timeline.events.iter().map(|event| (convert(event.start), event.end.map(convert)));
            times.push(of_file.collect::<Vec<_>>());
        }
        let first = times.iter().flatten().map(|&(start, _)| start).fold(f64::INFINITY, f64::min);
        let last = times.iter().flatten().map(|&(start, end)| end.unwrap_or(start)).fold(first, f64::max);
        let span_of = |&(start, end): &(f64, Option<f64>)| {
            let end = end.unwrap_or(last).max(start);
            Span { start: (start - first) as u64, end: (end - first) as u64, wait: None }
        };
        let mut spans = Self { by_file: times.iter().map(|times| times.iter().map(span_of).collect()).collect() };
        for call in &job.calls {
            spans.find_waits(job, call);
        }
        spans
    }

    pub fn of(&self, id: EventId) -> Span {
        self.by_file[id.file][id.index]
    }

    fn find_waits(&mut self, job: &Job, call: &[EventId]) {
        let mut starts: Vec<_> = call.iter().map(|&id| (self.of(id).start, id.file)).collect();
        starts.sort_unstable();
        let last_needed_start =
            call.iter().filter(|&&id| job.starts_before_any_end(id)).map(|&id| self.of(id).start).max();
        let root = if let EventKind::Collective { root, .. } = job.event(call[0]).kind { root } else { None };
        let root_start = starts.iter().copied().find(|&(_, file)| Some(job.header(file).rank) == root);
        let has_unfinished_part = call.iter().any(|&id| !has_completed(job, id));
        let absent_file = if has_unfinished_part { find_absent_file(job, call) } else { None };
        for &id in call {
            let span = &mut self.by_file[id.file][id.index];
            if has_completed(job, id) {
                // What is left of the clocks' error must not put an effect before its cause.
                span.end = span.end.max(last_needed_start.map_or(0, |start| start.saturating_add(1)));
            } else if let Some(for_file) = absent_file {
                span.wait = Some(Wait { until: span.end, for_file });
                continue;
            }
            let last_start = starts[starts.partition_point(|&(start, _)| start <= span.end) - 1];
            let (until, for_file) = root_start.filter(|&(_, file)| file != id.file).unwrap_or(last_start);
            span.wait = (span.start < until && until <= span.end).then_some(Wait { until, for_file });
        }
    }
}

fn has_completed(job: &Job, id: EventId) -> bool {
    job.event(id).end.is_some() && !job.event(id).has_failed
}

/// Returns the file of a rank that has never made the call.
fn find_absent_file(job: &Job, call: &[EventId]) -> Option<usize> {
    let present: BTreeSet<_> = call.iter().map(|id| id.file).collect();
    let mut absent = job.peers_of(call[0].file).filter(|file| !present.contains(file));
    match job.event(call[0]).kind {
        EventKind::Send(transfer) | EventKind::Receive(transfer) => {
            absent.find(|&file| Some(job.header(file).rank) == transfer.peer)
        }
        _ => absent.next(),
    }
}
