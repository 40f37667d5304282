//! `gxcl trace check`: groups the traces of a job by communicator, and checks each call across all its ranks.

use super::file::{Trace, Verdict, trace_files};
use super::recompute::{CallRecords, LabelledRecord, RecordKey, Sources};
use crate::failure::print_message;
use anyhow::{Context, Result, bail, ensure};
use gxcl::trace::{Label, Record, Side};
use std::collections::BTreeMap;
use std::io::Write;
use std::iter::Peekable;
use std::path::{Path, PathBuf};

/// Recomputes each collective from the inputs of all ranks, and compares every output with that, bit for bit.
#[derive(clap::Args)]
pub struct Options {
    /// The folder that GXCL_TRACE named.
    folder: PathBuf,
}

/// The traces of one communicator's ranks. There is at least one.
struct Communicator {
    ranks: usize,
    traces_by_rank: BTreeMap<usize, Trace>,
}

enum Outcome {
    AllRight { calls: u64 },
    FirstWrong { description: String },
}

pub fn main(options: &Options, out: &mut impl Write) -> Result<Verdict> {
    let mut verdict = Verdict::Right;
    let mut checked_calls = 0;
    for communicator in find_communicators(&options.folder)? {
        let traces = communicator.into_traces()?;
        match check_calls(&traces)? {
            Outcome::AllRight { calls } => {
                writeln!(out, "{} and its peers: {calls} calls on {} ranks are right", traces[0], traces.len())?;
                checked_calls += calls;
            }
            Outcome::FirstWrong { description } => {
                writeln!(out, "{description}")?;
                verdict = Verdict::Wrong;
            }
        }
    }
    ensure!(
        checked_calls > 0 || verdict == Verdict::Wrong,
        "there is no collective to check; note that device ranks record none"
    );
    Ok(verdict)
}

/// What the first record of a trace says about the rank that wrote it.
struct Origin {
    communicator_id: String,
    ranks: usize,
    rank: usize,
}

impl Origin {
    fn parse(first: &Record) -> Option<Self> {
        if first.operation != Label::OPENING {
            return None;
        }
        Some(Self {
            communicator_id: Label::field(first.name, "id")?.to_owned(),
            ranks: Label::field(first.name, "ranks")?.parse().ok()?,
            rank: Label::field(first.name, "rank")?.parse().ok()?,
        })
    }
}

/// Groups a folder's traces by communicator, in the order of their paths.
fn find_communicators(folder: &Path) -> Result<Vec<Communicator>> {
    let mut communicators = BTreeMap::new();
    for path in trace_files(folder)? {
        let trace = Trace::open(&path)?;
        let first = trace.records().next().transpose()?;
        let Origin { communicator_id, ranks, rank } = first
            .and_then(|first| Origin::parse(&first.record))
            .with_context(|| format!("{trace} was not written under GXCL_TRACE"))?;
        let communicator = communicators
            .entry((communicator_id, ranks))
            .or_insert_with(|| Communicator { ranks, traces_by_rank: BTreeMap::new() });
        if let Some(other) = communicator.traces_by_rank.insert(rank, trace) {
            bail!("{other} and {} are of the same rank and communicator; remove one", path.display());
        }
    }
    let mut communicators: Vec<Communicator> = communicators.into_values().collect();
    communicators.sort_by_key(|communicator| communicator.first_trace().path.clone());
    Ok(communicators)
}

impl Communicator {
    fn first_trace(&self) -> &Trace {
        self.traces_by_rank.values().next().expect("a communicator is known only from a trace")
    }

    /// Returns the traces in rank order. Fails unless there is exactly one for each rank.
    fn into_traces(self) -> Result<Vec<Trace>> {
        let first = self.first_trace();
        if let Some(rank) = (0..self.ranks).find(|rank| !self.traces_by_rank.contains_key(rank)) {
            bail!("the communicator of {first} has no trace of rank {rank} here; copy all ranks' files to one folder");
        }
        ensure!(self.traces_by_rank.len() == self.ranks, "the communicator of {first} has more traces than ranks");
        Ok(self.traces_by_rank.into_values().collect())
    }
}

/// Reads one rank's trace a call at a time.
struct CallReader<'a> {
    records: Peekable<Box<dyn Iterator<Item = Result<LabelledRecord<'a>>> + 'a>>,
}

impl<'a> CallReader<'a> {
    fn new(trace: &'a Trace) -> Self {
        // The records without a label are the program's own, and belong to no collective.
        let labelled = trace.records().filter_map(|numbered| match numbered {
            Ok(numbered) => Label::parse(numbered.record.name).map(|label| Ok(LabelledRecord { label, numbered })),
            Err(error) => Some(Err(error)),
        });
        let records: Box<dyn Iterator<Item = _>> = Box::new(labelled);
        Self { records: records.peekable() }
    }

    /// The number of the next call in the trace. A damaged record counts as call 0, so that it is taken first.
    fn next_call(&mut self) -> Option<u64> {
        match self.records.peek()? {
            Ok(record) => Some(record.label.call),
            Err(_) => Some(0),
        }
    }

    fn take_call(&mut self, call: u64) -> Result<CallRecords<'a>> {
        let is_due = |record: &Result<LabelledRecord>| match record {
            Ok(record) => record.label.call == call,
            Err(_) => true,
        };
        let mut records = CallRecords::new();
        while let Some(record) = self.records.next_if(is_due) {
            let record = record?;
            records.insert(RecordKey::of(&record.label), record);
        }
        Ok(records)
    }
}

/// Checks every output of every call in the traces of one communicator, up to the first that is wrong.
fn check_calls(traces: &[Trace]) -> Result<Outcome> {
    let mut readers: Vec<CallReader> = traces.iter().map(CallReader::new).collect();
    let mut calls = 0;
    // An exchange in which nobody gives anything leaves no record, so numbers can be skipped.
    while let Some(call) = readers.iter_mut().filter_map(CallReader::next_call).min() {
        let records_by_rank = readers.iter_mut().map(|reader| reader.take_call(call)).collect::<Result<Vec<_>>>()?;
        for (rank, records) in records_by_rank.iter().enumerate() {
            for output in records.values().filter(|record| record.label.side == Side::Output) {
                let difference = if let Some(sources) = Sources::find(&records_by_rank, rank, output) {
                    sources.difference(&output.numbered.record)
                } else if let Some(peer) = peer_whose_trace_has_ended(&mut readers, rank) {
                    let trace = &traces[peer];
                    print_message(format_args!(
                        "warning: {trace} ends without its inputs to call {call}; the rest is not checked"
                    ));
                    return Ok(Outcome::AllRight { calls });
                } else {
                    Some("no rank has recorded its inputs".into())
                };
                if let Some(difference) = difference {
                    let place = format!("call {call} is wrong on rank {rank}, in {}", traces[rank]);
                    let description = format!("{place}\n  {}\n  {difference}", output.numbered);
                    return Ok(Outcome::FirstWrong { description });
                }
            }
        }
        calls += 1;
    }
    Ok(Outcome::AllRight { calls })
}

fn peer_whose_trace_has_ended(readers: &mut [CallReader], rank: usize) -> Option<usize> {
    (0..readers.len()).find(|&peer| peer != rank && readers[peer].next_call().is_none())
}
