//! `gxcl trace diff`: walks two traces side by side to their first difference.
//!
//! Only at a difference does it look for the record's inputs, in one more pass over each trace.

use super::file::{Filter, NumberedRecord, Trace, Verdict, trace_files};
use super::tolerance::Tolerance;
use anyhow::{Result, ensure};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

const MAX_INPUTS_SHOWN: usize = 16;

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
    #[arg(long, default_value_t = 1e-5, value_parser = parse_tolerance)]
    atol: f64,
    #[arg(long, default_value_t = 1e-3, value_parser = parse_tolerance)]
    rtol: f64,
    #[command(flatten)]
    filter: Filter,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    match text.trim().parse::<f64>() {
        Ok(tolerance) if tolerance >= 0.0 && tolerance.is_finite() => Ok(tolerance),
        _ => Err("expected a number from 0 up, such as 1e-3"),
    }
}

/// The outcome of comparing two traces.
struct Comparison {
    /// The records that agree before the first difference.
    agreeing_records: usize,
    /// The lines that describe the first difference, if there is one.
    difference: Option<String>,
}

struct FilePair {
    expected: PathBuf,
    actual: PathBuf,
}

pub fn main(options: &Options, out: &mut impl Write) -> Result<Verdict> {
    let mut comparisons = Vec::new();
    for pair in pair_files(&options.expected, &options.actual)? {
        comparisons.push(compare_files(&pair, options)?);
    }
    // A fault spreads from the rank that has it, so that rank's trace most likely differs first.
    comparisons.sort_by_key(|comparison| comparison.agreeing_records);
    let differences: String = comparisons.iter().filter_map(|comparison| comparison.difference.as_deref()).collect();
    if !differences.is_empty() {
        write!(out, "{differences}")?;
        return Ok(Verdict::Wrong);
    }
    let records: usize = comparisons.iter().map(|comparison| comparison.agreeing_records).sum();
    ensure!(records > 0 || options.filter.only.is_none(), "--only matches no record");
    writeln!(out, "all {records} records agree")?;
    Ok(Verdict::Right)
}

/// Pairs the traces of two folders by name, or else takes the one trace that each path gives.
fn pair_files(expected: &Path, actual: &Path) -> Result<Vec<FilePair>> {
    let expected_files = trace_files(expected)?;
    let actual_files = trace_files(actual)?;
    let all_files = expected_files.iter().chain(&actual_files);
    if expected.is_dir() && actual.is_dir() {
        let names: BTreeSet<_> = all_files.filter_map(|file| file.file_name()).collect();
        let pair_named = |name| FilePair { expected: expected.join(name), actual: actual.join(name) };
        return Ok(names.into_iter().map(pair_named).collect());
    }
    // A mistyped path is reported as unreadable, before it could be taken for a single trace.
    for file in all_files {
        Trace::open(file)?;
    }
    ensure!(expected_files.len() == 1 && actual_files.len() == 1, "give two traces, or two folders");
    Ok(vec![FilePair { expected: expected_files[0].clone(), actual: actual_files[0].clone() }])
}

fn compare_files(pair: &FilePair, options: &Options) -> Result<Comparison> {
    for file in [&pair.expected, &pair.actual] {
        if !file.exists() {
            // The largest count lists a missing file after all real differences.
            let difference = Some(format!("{} is missing\n", file.display()));
            return Ok(Comparison { agreeing_records: usize::MAX, difference });
        }
    }
    let traces = TracePair {
        expected: Trace::open(&pair.expected)?,
        actual: Trace::open(&pair.actual)?,
        tolerance: Tolerance { absolute: options.atol, relative: options.rtol },
    };
    traces.compare(&options.filter)
}

struct TracePair {
    expected: Trace,
    actual: Trace,
    tolerance: Tolerance,
}

impl TracePair {
    fn compare(&self, filter: &Filter) -> Result<Comparison> {
        let mut expected_records = filter.apply(&self.expected);
        let mut actual_records = filter.apply(&self.actual);
        let mut agreeing_records = 0;
        loop {
            let expected = expected_records.next().transpose()?;
            let actual = actual_records.next().transpose()?;
            let difference = match (expected, actual) {
                (None, None) => return Ok(Comparison { agreeing_records, difference: None }),
                (Some(expected), None) => Some(format!("{} ends before the expected {expected}\n", self.actual)),
                (None, Some(actual)) => {
                    Some(format!("{} goes on where {} ends, with {actual}\n", self.actual, self.expected))
                }
                (Some(expected), Some(actual)) => self.describe_difference(&expected, &actual),
            };
            if difference.is_some() {
                return Ok(Comparison { agreeing_records, difference });
            }
            agreeing_records += 1;
        }
    }

    /// If two records differ, says how, and whether their inputs do.
    fn describe_difference(&self, expected: &NumberedRecord, actual: &NumberedRecord) -> Option<String> {
        let difference = self.tolerance.difference(&expected.record, &actual.record)?;
        let mut text = format!("{} departs at {actual}\n  {difference}\n", self.actual);
        if expected.to_string() != actual.to_string() {
            text += &format!("  expected: {expected}\n");
        }
        let expected_inputs = find_inputs(&self.expected, expected);
        for (index, input) in find_inputs(&self.actual, actual).iter().enumerate() {
            let expected_input = expected_inputs.get(index).and_then(|input| input.found);
            text += &format!("  input {index}: {}\n", self.describe_input(expected_input, input));
        }
        Some(text)
    }

    fn describe_input(&self, expected: Option<NumberedRecord>, input: &Input) -> String {
        let Some(actual) = input.found else { return format!("{} is the id of no earlier record", input.id) };
        let Some(expected) = expected else { return actual.to_string() };
        match self.tolerance.difference(&expected.record, &actual.record) {
            Some(difference) => format!("{actual}: {difference}"),
            None if expected.record.data == actual.record.data => format!("{actual}: identical"),
            None => format!("{actual}: within tolerance"),
        }
    }
}

struct Input<'a> {
    id: u64,
    /// This is the nearest earlier record with that id.
    found: Option<NumberedRecord<'a>>,
}

/// Looks up the first inputs of a record.
fn find_inputs<'a>(trace: &'a Trace, output: &NumberedRecord) -> Vec<Input<'a>> {
    let mut inputs: Vec<_> =
        output.record.children().take(MAX_INPUTS_SHOWN).map(|id| Input { id, found: None }).collect();
    if inputs.is_empty() {
        return inputs;
    }
    for earlier in trace.records().take(output.number).flatten() {
        for input in &mut inputs {
            if input.id == earlier.record.id {
                input.found = Some(earlier);
            }
        }
    }
    inputs
}
