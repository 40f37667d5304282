//! Writes a job in the Trace Event format.
//!
//! Each rank has a track for the ranges of each of its threads, and one for its calls on each communicator. The slices of
//! a track must nest, so calls that overlap get further tracks. An arrow leads from each send to its receive.

use super::job::{EventId, Job};
use super::waits::{Span, Spans};
use gxcl::timeline::EventKind;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    Ranges { thread: u32 },
    Calls { number: usize },
}

/// Gives each call the first of a file's tracks that is free.
#[derive(Default)]
struct CallTracks {
    /// The tracks that are in use, with the times at which their calls end.
    busy: BinaryHeap<Reverse<(u64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl CallTracks {
    /// The spans must come in the order of their starts.
    fn take(&mut self, span: Span) -> usize {
        while let Some(&Reverse((end, track))) = self.busy.peek()
            && end <= span.start
        {
            self.busy.pop();
            self.free.push(Reverse(track));
        }
        let track = self.free.pop().map_or(self.busy.len(), |Reverse(track)| track);
        self.busy.push(Reverse((span.end, track)));
        track
    }
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}

struct Writer<'a, Out> {
    job: &'a Job,
    spans: &'a Spans,
    out: Out,
    has_events: bool,
    /// The format's thread id for each track of each file.
    track_ids: HashMap<(usize, Track), usize>,
    /// For each file, the thread id of each of its events.
    track_ids_of_events: Vec<Vec<usize>>,
}

pub fn write(job: &Job, spans: &Spans, out: impl Write) -> io::Result<()> {
    let mut writer =
        Writer { job, spans, out, has_events: false, track_ids: HashMap::new(), track_ids_of_events: Vec::new() };
    writer.out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
    for (pid, process) in job.processes.iter().enumerate() {
        writer.add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process.name}}))?;
        writer.add(json!({"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}))?;
    }
    for file in 0..job.files.len() {
        writer.add_file(file)?;
    }
    for (number, call) in job.calls.iter().enumerate() {
        writer.add_arrow(number, call)?;
    }
    writer.out.write_all(b"\n]}\n")
}

impl<Out: Write> Writer<'_, Out> {
    fn add(&mut self, event: Value) -> io::Result<()> {
        let separator = if self.has_events { "," } else { "" };
        self.has_events = true;
        write!(self.out, "{separator}\n{event}")
    }

    fn add_file(&mut self, file: usize) -> io::Result<()> {
        let mut call_tracks = CallTracks::default();
        self.track_ids_of_events.push(Vec::new());
        for index in 0..self.spans.by_file[file].len() {
            let id = EventId { file, index };
            let track = match self.job.event(id).kind {
                EventKind::Range { thread } => Track::Ranges { thread },
                _ => Track::Calls { number: call_tracks.take(self.spans.of(id)) },
            };
            let track_id = self.id_of_track(file, track)?;
            self.track_ids_of_events[file].push(track_id);
            self.add_event(id, track_id)?;
        }
        Ok(())
    }

    /// Names the track when it is first used.
    fn id_of_track(&mut self, file: usize, track: Track) -> io::Result<usize> {
        if let Some(&id) = self.track_ids.get(&(file, track)) {
            return Ok(id);
        }
        let id = self.track_ids.len() + 1;
        self.track_ids.insert((file, track), id);
        let header = self.job.header(file);
        let name = match track {
            Track::Ranges { thread } => format!("ranges of thread {thread}"),
            Track::Calls { .. } => {
                format!("calls as rank {} of {} in {:08x}", header.rank, header.ranks, header.communicator as u32)
            }
        };
        let pid = self.job.files[file].process;
        self.add(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": id, "args": {"name": name}}))?;
        Ok(id)
    }

    fn add_event(&mut self, id: EventId, track_id: usize) -> io::Result<()> {
        let job = self.job;
        let event = job.event(id);
        let Span { start, end, wait } = self.spans.of(id);
        let (category, mut arguments) = match event.kind {
            EventKind::Range { .. } => ("range", json!({})),
            EventKind::Collective { number, bytes, .. } => ("collective", json!({"number": number, "bytes": bytes})),
            EventKind::Send(send) => {
                ("send", json!({"to": send.peer, "tag": send.tag, "number": send.number, "bytes": send.bytes}))
            }
            EventKind::Receive(receive) => (
                "receive",
                json!({"from": receive.peer, "tag": receive.tag, "number": receive.number, "bytes": receive.bytes}),
            ),
        };
        if event.end.is_none() || event.has_failed {
            arguments["outcome"] = json!(if event.has_failed { "failed" } else { "unfinished" });
        }
        let slice = |category: &str, name: &str, start: u64, end: u64, arguments: Value| {
            let pid = job.files[id.file].process;
            json!({
                "ph": "X", "cat": category, "name": name, "args": arguments,
                "pid": pid, "tid": track_id, "ts": micros(start), "dur": micros(end - start),
            })
        };
        self.add(slice(category, &event.name, start, end, arguments))?;
        if let Some(wait) = wait {
            let rank = job.header(wait.for_file).rank;
            self.add(slice("waiting", &format!("waiting for rank {rank}"), start, wait.until, json!({"rank": rank})))?;
        }
        let transfer_start = wait.map_or(start, |wait| wait.until);
        if !matches!(event.kind, EventKind::Range { .. }) && transfer_start < end {
            self.add(slice("transfer", "transfer", transfer_start, end, json!({})))?;
        }
        Ok(())
    }

    fn add_arrow(&mut self, number: usize, call: &[EventId]) -> io::Result<()> {
        let send = call.iter().find(|&&id| matches!(self.job.event(id).kind, EventKind::Send(_)));
        let receive = call.iter().find(|&&id| matches!(self.job.event(id).kind, EventKind::Receive(_)));
        let (Some(&send), Some(&receive)) = (send, receive) else { return Ok(()) };
        // Each end of an arrow belongs to the slice that encloses its time.
        let departure = self.spans.of(send).start;
        let arrival = self.spans.of(receive).end.saturating_sub(1).max(self.spans.of(receive).start);
        for (phase, id, time) in [("s", send, departure), ("f", receive, arrival)] {
            let pid = self.job.files[id.file].process;
            let tid = self.track_ids_of_events[id.file][id.index];
            self.add(json!({
                "ph": phase, "bp": "e", "cat": "message", "name": "message", "id": number,
                "pid": pid, "tid": tid, "ts": micros(time),
            }))?;
        }
        Ok(())
    }
}
