//! Walks two traces side by side. Only at a difference does it look for inputs, in one more pass over each.

use super::{Filter, Numbered, Trace, Value, describe, files, values};
use anyhow::{Result, ensure};
use gxcl::trace::Record;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

const INPUTS_SHOWN: usize = 16;

/// Names the first record of ACTUAL that is out of tolerance, with its inputs and its worst element.
///
/// Records are paired in order. A float is within tolerance if |actual - expected| <= atol + rtol x |expected|, and NaN
/// matches only NaN. Integers must be equal.
#[derive(clap::Args)]
pub struct Options {
    /// A good trace, or a folder of them.
    expected: PathBuf,
    /// A trace, or a folder with the same names.
    actual: PathBuf,
    #[arg(long, default_value_t = 1e-5, value_parser = tolerance)]
    atol: f64,
    #[arg(long, default_value_t = 1e-3, value_parser = tolerance)]
    rtol: f64,
    #[command(flatten)]
    filter: Filter,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|it| (0.0..=f64::MAX).contains(it))
        .ok_or("expected a number from 0 up, such as 1e-3")
}

impl Options {
    /// How far out of tolerance an element is, if it is. The largest is the worst.
    fn excess(&self, expected: Value, actual: Value) -> Option<f64> {
        if expected.1 == actual.1 {
            return None;
        }
        let (is_integer, expected, actual) = (expected.0.is_integer(), expected.number(), actual.number());
        let (error, allowed) = ((actual - expected).abs(), self.atol + self.rtol * expected.abs());
        if is_integer {
            Some(error)
        } else if expected == actual || (expected.is_nan() && actual.is_nan()) {
            None
        } else if !expected.is_finite() || !actual.is_finite() {
            Some(f64::INFINITY)
        } else {
            (error > allowed).then(|| error / allowed.max(1e-200))
        }
    }

    /// How the two differ, if they do.
    fn compare(&self, expected: &Record, actual: &Record) -> Option<String> {
        let is_alike = (expected.operation, expected.element()) == (actual.operation, actual.element());
        if !is_alike || !expected.shape().eq(actual.shape()) {
            return Some("its operation, type or shape is not the expected one".into());
        } else if expected.data == actual.data {
            return None;
        }
        let pairs = values(expected).zip(values(actual)).enumerate();
        let faults = pairs.filter_map(|(at, (expected, actual))| {
            Some((self.excess(expected, actual)?, at, expected, actual, 1usize))
        });
        let (_, at, wanted, got, count) = faults.reduce(|worst, next| {
            let (excess, at, expected, actual, _) = if next.0 > worst.0 { next } else { worst };
            (excess, at, expected, actual, worst.4 + 1)
        })?;
        let mut place: Vec<_> = actual
            .shape()
            .rev()
            .take(64)
            .scan(at, |rest, extent| Some(std::mem::replace(rest, *rest / extent) % extent))
            .collect();
        place.reverse();
        let total = actual.data.len() / got.1.len();
        Some(format!(
            "{count} of {total} elements are out of tolerance; the worst is {place:?}: expected {wanted}, got {got}"
        ))
    }

    /// The count of the records that agree, and the first difference.
    fn first_difference(&self, expected: &Trace, actual: &Trace) -> Result<(usize, Option<String>)> {
        let (mut ours, mut theirs, mut agreed) = (self.filter.apply(expected), self.filter.apply(actual), 0);
        let (wanted, got, fault) = loop {
            let ending = match (ours.next().transpose()?, theirs.next().transpose()?) {
                (Some(wanted), Some(got)) => match self.compare(&wanted.1, &got.1) {
                    Some(fault) => break (wanted, got, fault),
                    None => {
                        agreed += 1;
                        continue;
                    }
                },
                (Some(wanted), None) => Some(format!("{actual} ends before the expected {}\n", describe(&wanted))),
                (None, Some(got)) => Some(format!("{actual} goes on where {expected} ends, with {}\n", describe(&got))),
                (None, None) => None,
            };
            return Ok((agreed, ending));
        };
        let mut report = format!("{actual} departs at {}\n  {fault}\n", describe(&got));
        if describe(&wanted) != describe(&got) {
            report += &format!("  expected: {}\n", describe(&wanted));
        }
        let their_inputs = inputs(expected, &wanted);
        for (argument, (input, id)) in inputs(actual, &got).into_iter().zip(got.1.children()).enumerate() {
            let line = match (input, their_inputs.get(argument).copied().flatten()) {
                (None, _) => format!("{id} is the id of no earlier record"),
                (Some(input), None) => describe(&input),
                (Some(input), Some(wanted)) => {
                    let verdict = if wanted.1.data == input.1.data { "identical" } else { "within tolerance" };
                    format!("{}: {}", describe(&input), self.compare(&wanted.1, &input.1).as_deref().unwrap_or(verdict))
                }
            };
            report += &format!("  input {argument}: {line}\n");
        }
        Ok((agreed, Some(report)))
    }
}

/// For each of a record's first inputs, the nearest earlier record with that id.
fn inputs<'a>(trace: &'a Trace, (number, record): &Numbered) -> Vec<Option<Numbered<'a>>> {
    let ids: Vec<_> = record.children().take(INPUTS_SHOWN).collect();
    let mut found = vec![None; ids.len()];
    for earlier in trace.records().take(if ids.is_empty() { 0 } else { *number }).flatten() {
        ids.iter().zip(&mut found).filter(|(id, _)| **id == earlier.1.id).for_each(|(_, slot)| *slot = Some(earlier));
    }
    found
}

pub fn main(options: &Options, out: &mut impl Write) -> Result<bool> {
    let Options { expected, actual, .. } = options;
    let (listed, are_folders) = ([files(expected)?, files(actual)?], expected.is_dir() && actual.is_dir());
    let pairs = if are_folders {
        let names = BTreeSet::from_iter(listed.iter().flatten().filter_map(|file| file.file_name()));
        names.into_iter().map(|name| [expected.join(name), actual.join(name)]).collect()
    } else {
        listed.iter().flatten().try_for_each(|file| Trace::open(file).map(drop))?;
        ensure!(listed.iter().all(|files| files.len() == 1), "give two traces, or two folders");
        vec![listed.map(|mut files| files.remove(0))]
    };
    let mut outcomes = Vec::new();
    for [expected, actual] in pairs {
        outcomes.push(match [&expected, &actual].into_iter().find(|file| !file.exists()) {
            Some(missing) => (usize::MAX, Some(format!("{} is missing\n", missing.display()))),
            None => options.first_difference(&Trace::open(&expected)?, &Trace::open(&actual)?)?,
        });
    }
    // A fault spreads from the rank that has it, so that one most likely departs first.
    outcomes.sort_by_key(|outcome| outcome.0);
    if outcomes.iter().any(|outcome| outcome.1.is_some()) {
        return Ok(outcomes
            .iter()
            .filter_map(|it| it.1.as_ref())
            .try_for_each(|it| write!(out, "{it}"))
            .map(|()| false)?);
    }
    let records: usize = outcomes.iter().map(|outcome| outcome.0).sum();
    ensure!(records > 0 || options.filter.only.is_none(), "--only matches no record");
    writeln!(out, "all {records} records agree")?;
    Ok(true)
}
