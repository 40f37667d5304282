//! Recomputes each collective of a job with the oracle, which shares no code with the kernels.

use super::{Numbered, Trace, Value, describe, files, values};
use anyhow::{Context, Result, bail, ensure};
use gxcl::trace::{Label, Record, Side};
use gxcl::{Operator, oracle};
use std::collections::BTreeMap;
use std::io::Write;
use std::iter::Peekable;
use std::path::PathBuf;

/// Of a reduction, at a time.
const STRIDE: usize = 1 << 16;

/// Recomputes each collective from the inputs of all ranks, and compares every output with that, bit for bit.
#[derive(clap::Args)]
pub struct Options {
    /// The folder that GXCL_TRACE named.
    folder: PathBuf,
}

/// The side, peer, part and piece of a record.
type Key = (Side, Option<usize>, Option<usize>, usize);

/// One rank's records of one call.
type Records<'a> = BTreeMap<Key, (Label, Numbered<'a>)>;

fn take_call<'a>(
    labelled: &mut Peekable<impl Iterator<Item = Result<(Label, Numbered<'a>)>>>,
    call: u64,
) -> Result<Records<'a>> {
    let of_call = std::iter::from_fn(|| labelled.next_if(|it| it.as_ref().map_or(true, |it| it.0.call == call)));
    of_call.map(|it| it.map(|it| ((it.0.side, it.0.peer, it.0.part, it.0.piece), it))).collect()
}

/// The inputs that an output of `rank` is made from, and the ranks' scalars. `None` if a trace lacks one.
fn sources<'a>(ranks: &[Records<'a>], rank: usize, label: Label, operation: &str) -> Option<[Vec<Record<'a>>; 2]> {
    let deals =
        matches!(operation, "Scatter" | "AlltoAll" | "AlltoAllv" | "Exchange" | "ReduceScatter" | "ReduceScatterv");
    let of = |key: Key| move |sender: usize| Some(ranks.get(sender)?.get(&key)?.1.1);
    let senders = match label.operator {
        Some(_) => 0..ranks.len(),
        None => label.peer.or(label.root).map(|sender| sender..sender.saturating_add(1))?,
    };
    let scalars = if label.operator == Some(Operator::PreMulSum) { 0..ranks.len() } else { 0..0 };
    let inputs =
        senders.map(of((Side::Input, deals.then_some(rank), label.part, label.piece))).collect::<Option<_>>()?;
    Some([inputs, scalars.map(of((Side::Scalar, None, None, 0))).collect::<Option<_>>()?])
}

/// How an output differs from what its sources give, if it does.
fn fault(output: &Record, operator: Option<Operator>, [inputs, scalars]: &[Vec<Record>; 2]) -> Option<String> {
    let element = output.element();
    let fits = |input: &Record| {
        (input.operation, input.data.len()) == (output.operation, output.data.len())
            && operator.is_none_or(|operator| input.element() == element && operator.applies_to(element))
    };
    if !inputs.iter().all(fits) || inputs.is_empty() || scalars.iter().any(|it| it.data.len() != element.bytes()) {
        return Some("the ranks' inputs are of another call, type or length".into());
    }
    let scalars: Vec<_> = scalars.iter().map(|scalar| scalar.data).collect();
    output.data.chunks(STRIDE).zip((0..).step_by(STRIDE)).find_map(|(got, start)| {
        let parts: Vec<_> = inputs.iter().map(|input| &input.data[start..][..got.len()]).collect();
        let reduced = operator.map(|operator| oracle::reduce(element, operator, &parts, &scalars));
        let expected = Some(reduced.as_deref().unwrap_or(parts[0])).filter(|&expected| expected != got)?;
        let width = values(output).next()?.1.len();
        let (at, (expected, got)) =
            expected.chunks(width).zip(got.chunks(width)).enumerate().find(|(_, it)| it.0 != it.1)?;
        Some(format!(
            "element {} is {}, and the inputs give {}",
            start / width + at,
            Value(element, got),
            Value(element, expected)
        ))
    })
}

/// Returns the count of calls, or else the first fault.
fn check(traces: &[Trace]) -> Result<Result<u64, String>> {
    let labelled = traces.iter().map(|trace| {
        trace.records().filter_map(|it| it.map(|it| Some((Label::parse(it.1.name)?, it))).transpose()).peekable()
    });
    let mut labelled: Vec<_> = labelled.collect();
    let mut calls = 0;
    // An exchange in which nobody gives anything leaves no record, so numbers can be skipped.
    while let Some(call) =
        labelled.iter_mut().filter_map(|it| Some(it.peek()?.as_ref().map_or(0, |it| it.0.call))).min()
    {
        let ranks = labelled.iter_mut().map(|records| take_call(records, call)).collect::<Result<Vec<_>>>()?;
        for (rank, (label, output)) in
            ranks.iter().enumerate().flat_map(|(rank, it)| it.values().map(move |it| (rank, it)))
        {
            let fault = match sources(&ranks, rank, *label, output.1.operation) {
                _ if label.side != Side::Output => None,
                Some(sources) => fault(&output.1, label.operator, &sources),
                None => match (0..ranks.len()).find(|&other| other != rank && labelled[other].peek().is_none()) {
                    Some(ended) => {
                        eprintln!(
                            "gxcl: warning: {} ends without its inputs to call {call}; the rest is not checked",
                            traces[ended]
                        );
                        return Ok(Ok(calls));
                    }
                    None => Some("no rank has recorded its inputs".into()),
                },
            };
            if let Some(fault) = fault {
                return Ok(Err(format!(
                    "call {call} is wrong on rank {rank}, in {}\n  {}\n  {fault}",
                    traces[rank],
                    describe(output)
                )));
            }
        }
        calls += 1;
    }
    Ok(Ok(calls))
}

pub fn main(options: &Options, out: &mut impl Write) -> Result<bool> {
    let mut communicators = BTreeMap::<(String, usize), BTreeMap<usize, Trace>>::new();
    for path in files(&options.folder)? {
        let trace = Trace::open(&path)?;
        let opening = trace.records().next().transpose()?.map(|it| it.1).filter(|it| it.operation == Label::OPENING);
        let place = opening.and_then(|opening| {
            let field = |key| Label::field(opening.name, key);
            Some(((field("id")?.to_owned(), field("ranks")?.parse().ok()?), field("rank")?.parse().ok()?))
        });
        let (communicator, rank) = place.with_context(|| format!("{trace} was not written under GXCL_TRACE"))?;
        if let Some(other) = communicators.entry(communicator).or_default().insert(rank, trace) {
            bail!("{other} and {} are of the same rank and communicator; remove one", path.display());
        }
    }
    let (mut is_sound, mut checked) = (true, 0);
    let mut communicators: Vec<_> = communicators.into_iter().map(|((_, ranks), traces)| (ranks, traces)).collect();
    communicators.sort_by_key(|(_, traces)| traces.values().next().map(|trace| trace.path.clone()));
    for (ranks, traces) in communicators {
        let (missing, first) =
            ((0..ranks).find(|rank| !traces.contains_key(rank)), traces.values().next().map(Trace::to_string));
        let first = first.unwrap_or_default();
        if let Some(rank) = missing {
            bail!("the communicator of {first} has no trace of rank {rank} here; copy all ranks' files to one folder");
        }
        ensure!(traces.len() == ranks, "the communicator of {first} has more traces than ranks");
        match check(&Vec::from_iter(traces.into_values()))? {
            Ok(calls) => {
                writeln!(out, "{first} and its peers: {calls} calls on {ranks} ranks are right")?;
                checked += calls;
            }
            Err(fault) => (writeln!(out, "{fault}")?, is_sound = false).1,
        }
    }
    ensure!(checked > 0 || !is_sound, "there is no collective to check; note that device ranks record none");
    Ok(is_sound)
}
