//! Pairs the traces of two runs by their file names, and their records by position. Its memory does not grow with them.

use super::comparison::Comparison;
use super::error_table::JumpFinder;
use super::findings::{Difference, Findings, Located};
use crate::trace::file::{Filter, Trace, trace_files};
use anyhow::{Result, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

struct FilePair {
    expected: PathBuf,
    actual: PathBuf,
}

struct FirstDifference {
    /// The number of records that agree before it.
    position: usize,
    difference: Difference,
}

pub fn compare(expected: &Path, actual: &Path, filter: &Filter, comparison: &mut Comparison) -> Result<Findings> {
    let mut findings = Findings::default();
    let mut first_differences = Vec::new();
    for pair in pair_files(expected, actual)? {
        first_differences.extend(compare_files(&pair, filter, comparison, &mut findings)?);
    }
    // A fault spreads from the rank that has it, so that rank's trace most likely differs first.
    first_differences.sort_by_key(|first| first.position);
    findings.differences = first_differences.into_iter().map(|first| first.difference).collect();
    Ok(findings)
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
    ensure!(expected_files.len() == 1 && actual_files.len() == 1, "give two traces, or two folders, or --by-name");
    Ok(vec![FilePair { expected: expected_files[0].clone(), actual: actual_files[0].clone() }])
}

fn compare_files(
    pair: &FilePair,
    filter: &Filter,
    comparison: &mut Comparison,
    findings: &mut Findings,
) -> Result<Option<FirstDifference>> {
    if let Some(missing) = [&pair.expected, &pair.actual].into_iter().find(|file| !file.exists()) {
        findings.suggests_names = true;
        let difference =
            Difference { expected: None, actual: None, message: format!("{} is missing", missing.display()) };
        // The largest position lists a missing file after all real differences.
        return Ok(Some(FirstDifference { position: usize::MAX, difference }));
    }
    let expected_trace = &Trace::open(&pair.expected)?;
    let actual_trace = &Trace::open(&pair.actual)?;
    let mut expected_records = filter.apply(expected_trace);
    let mut actual_records = filter.apply(actual_trace);
    let mut jumps = JumpFinder::default();
    let mut first = None;
    let mut position = 0;
    while first.is_none() || comparison.lists_errors {
        let expected = expected_records.next().transpose()?.map(|numbered| Located { trace: expected_trace, numbered });
        let actual = actual_records.next().transpose()?.map(|numbered| Located { trace: actual_trace, numbered });
        let (Some(expected), Some(actual)) = (expected, actual) else {
            let ending = describe_ending(expected_trace, actual_trace, expected, actual);
            return Ok(first.or(ending.map(|difference| FirstDifference { position, difference })));
        };
        findings.compared += 1;
        if let Some(text) = comparison.judge(&expected, &actual, &mut jumps)?
            && first.is_none()
        {
            findings.suggests_names |= expected.numbered.record.name != actual.numbered.record.name;
            first = Some(FirstDifference { position, difference: comparison.describe(&expected, &actual, &text) });
        }
        position += 1;
    }
    Ok(first)
}

/// Takes the next record of each trace, of which at least one has ended. It returns `None` if both have.
fn describe_ending(
    expected_trace: &Trace,
    actual_trace: &Trace,
    expected: Option<Located>,
    actual: Option<Located>,
) -> Option<Difference> {
    let message = match expected {
        Some(expected) => format!("{actual_trace} ends before the expected {}", expected.numbered),
        None => format!("{actual_trace} goes on where {expected_trace} ends, with {}", actual?.numbered),
    };
    let summary_of = |record: Option<Located>| record.as_ref().map(Located::summary);
    Some(Difference { expected: summary_of(expected), actual: summary_of(actual), message })
}
