//! Pairs records by operation and name, across all traces of two runs that may be split differently.
//!
//! A name that a trace repeats, such as once for each token, is paired with the same repetition on the other side. If several
//! expected traces have the record, as the ranks of a tensor-parallel run do, that with the same file name counts, or else
//! the first. The pairs are compared in the order of the expected traces. Memory grows with the number of records, and not
//! with their data.

use super::comparison::Comparison;
use super::error_table::JumpFinder;
use super::findings::{Difference, Findings, Located};
use crate::trace::file::{Filter, Trace, trace_files};
use anyhow::{Result, ensure};
use gxcl::trace::{Label, Record};
use std::collections::{HashMap, HashSet};
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key<'a> {
    operation: &'a str,
    name: &'a str,
    /// How many earlier records of the same trace have this operation and name.
    repetition: usize,
}

struct Entry<'a> {
    key: Key<'a>,
    located: Located<'a>,
}

/// A pair has an index into the entries of each run. The pairs are compared in their sorted order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    /// How many earlier traces have a partner for the same expected record. This keeps the records of each replica together.
    replica: usize,
    expected: usize,
    actual: usize,
}

pub fn compare(expected: &Path, actual: &Path, filter: &Filter, comparison: &mut Comparison) -> Result<Findings> {
    let expected_traces = open_all(expected)?;
    let actual_traces = open_all(actual)?;
    let expected_entries = list_entries(&expected_traces, filter)?;
    let actual_entries = list_entries(&actual_traces, filter)?;

    let mut findings = Findings::default();
    let pairs = find_pairs(&expected_entries, &actual_entries, &mut findings);
    let causes = "gxcl's own records are left out, and --only counts too";
    ensure!(!pairs.is_empty(), "no record has the same operation and name in both runs; {causes}");

    let mut jumps = JumpFinder::default();
    let mut departed_traces = HashSet::new();
    let mut first_differences = Vec::new();
    for pair in pairs {
        let expected = &expected_entries[pair.expected].located;
        let actual = &actual_entries[pair.actual].located;
        if departed_traces.contains(&actual.trace.path) && !comparison.lists_errors {
            continue;
        }
        findings.compared += 1;
        if let Some(text) = comparison.judge(expected, actual, &mut jumps)?
            && departed_traces.insert(&actual.trace.path)
        {
            first_differences.push((pair.expected, comparison.describe(expected, actual, &text)));
        }
    }
    first_differences.sort_by_key(|&(position, _)| position);
    findings.differences = first_differences.into_iter().map(|(_, difference)| difference).collect();

    let actual_keys: HashSet<_> = actual_entries.iter().map(|entry| entry.key).collect();
    for entry in expected_entries.iter().filter(|entry| !actual_keys.contains(&entry.key)) {
        findings.only_in_expected.add(&entry.located);
    }
    let mut by_trace = expected_entries.chunk_by(|one, next| std::ptr::eq(one.located.trace, next.located.trace));
    if let Some(unreached) = by_trace.find_map(|entries| first_unreached(entries, &actual_keys)) {
        let message =
            format!("{} ends before the expected {}, in {}", actual.display(), unreached.numbered, unreached.trace);
        findings.differences.push(Difference { expected: Some(unreached.summary()), actual: None, message });
    }
    Ok(findings)
}

fn open_all(path: &Path) -> Result<Vec<Trace>> {
    trace_files(path)?.iter().map(|file| Trace::open(file)).collect()
}

/// The names of the library's own records hold the number of the call, which depends on how the run is split.
fn is_from_library(record: &Record) -> bool {
    record.operation == Label::OPENING || Label::parse(record.name).is_some()
}

/// The format keeps some types in the name, which must not keep a bfloat16 record from its float32 twin.
fn name_without_type<'a>(record: &Record<'a>) -> &'a str {
    let before_type = record.name.strip_suffix(record.element().name()).and_then(|rest| rest.strip_suffix("type="));
    before_type.map_or(record.name, |rest| rest.strip_suffix(' ').unwrap_or(rest))
}

fn list_entries<'a>(traces: &'a [Trace], filter: &'a Filter) -> Result<Vec<Entry<'a>>> {
    let mut entries = Vec::new();
    for trace in traces {
        let mut counts: HashMap<_, usize> = HashMap::new();
        for numbered in filter.apply(trace) {
            let numbered = numbered?;
            if is_from_library(&numbered.record) {
                continue;
            }
            let operation = numbered.record.operation;
            let name = name_without_type(&numbered.record);
            let count = counts.entry((operation, name)).or_default();
            entries
                .push(Entry { key: Key { operation, name, repetition: *count }, located: Located { trace, numbered } });
            *count += 1;
        }
    }
    Ok(entries)
}

/// Finds the expected partner of each actual record, and notes in `findings` those that have none.
fn find_pairs(expected: &[Entry], actual: &[Entry], findings: &mut Findings) -> Vec<Pair> {
    let mut first_by_key = HashMap::new();
    let mut by_file_and_key = HashMap::new();
    for (index, entry) in expected.iter().enumerate() {
        first_by_key.entry(entry.key).or_insert(index);
        by_file_and_key.insert((entry.located.trace.path.file_name(), entry.key), index);
    }
    let mut pairs = Vec::new();
    let mut partner_counts = vec![0; expected.len()];
    for (index, entry) in actual.iter().enumerate() {
        let in_same_file = by_file_and_key.get(&(entry.located.trace.path.file_name(), entry.key));
        match in_same_file.or(first_by_key.get(&entry.key)) {
            Some(&expected) => {
                pairs.push(Pair { replica: partner_counts[expected], expected, actual: index });
                partner_counts[expected] += 1;
            }
            None => findings.only_in_actual.add(&entry.located),
        }
    }
    pairs.sort();
    pairs
}

/// Finds the record of one expected trace at which the actual run has stopped, if it has.
///
/// Records that only one way of splitting makes, such as a pipeline's receives, are no sign of that. So a record counts only
/// if it comes after the last paired one, and its operation has been paired before.
fn first_unreached<'a>(entries: &[Entry<'a>], actual_keys: &HashSet<Key>) -> Option<Located<'a>> {
    let is_paired = |entry: &Entry| actual_keys.contains(&entry.key);
    let (reached, rest) = entries.split_at(entries.iter().rposition(is_paired)? + 1);
    let paired = reached.iter().filter(|entry| is_paired(entry));
    let paired_operations: HashSet<_> = paired.map(|entry| entry.key.operation).collect();
    rest.iter().find(|entry| paired_operations.contains(entry.key.operation)).map(|entry| entry.located)
}
