//! Judges pairs of records, and describes one that differs.
//!
//! Only at a difference does it look for the record's inputs, in one more pass over each trace.

use super::error_table::{Errors, JumpFinder, Row};
use super::findings::{Difference, Findings, Located};
use super::precision::Precision;
use super::printer::Printer;
use super::tolerance::{Tolerance, are_identical};
use crate::trace::file::NumberedRecord;
use anyhow::Result;

const MAX_INPUTS_SHOWN: usize = 16;

pub struct Comparison<'out> {
    tolerance: Tolerance,
    /// Whether every pair gets a row in the table of errors, also after a difference.
    pub lists_errors: bool,
    printer: Printer<'out>,
}

impl<'out> Comparison<'out> {
    pub fn new(tolerance: Tolerance, lists_errors: bool, printer: Printer<'out>) -> Self {
        Self { tolerance, lists_errors, printer }
    }

    /// Says how two records differ, if they do, and prints their row.
    pub fn judge(&mut self, expected: &Located, actual: &Located, jumps: &mut JumpFinder) -> Result<Option<String>> {
        let expected_record = &expected.numbered.record;
        let actual_record = &actual.numbered.record;
        let difference = self.tolerance.difference(expected_record, actual_record);
        if self.lists_errors {
            let errors = Errors::measure(expected_record, actual_record);
            let limits = self.tolerance.precision.unwrap_or(Precision::Auto).limits(expected_record, actual_record);
            self.printer.add_row(Row {
                expected: expected.summary(),
                actual: actual.summary(),
                relative_error: errors.map(|errors| errors.relative),
                largest_error: errors.map(|errors| errors.largest),
                within_tolerance: difference.is_none(),
                jumps: errors.is_some_and(|errors| jumps.is_jump(errors.relative, limits.rounding_error)),
            })?;
        }
        Ok(difference)
    }

    /// Adds to what [`Self::judge`] has said where the records are, and whether their inputs differ.
    pub fn describe(&self, expected: &Located, actual: &Located, difference: &str) -> Difference {
        let mut message = format!("{} departs at {}\n  {difference}", actual.trace, actual.numbered);
        if expected.numbered.to_string() != actual.numbered.to_string() {
            message += &format!("\n  expected: {}, in {}", expected.numbered, expected.trace);
        }
        let expected_inputs = find_inputs(expected);
        for (index, input) in find_inputs(actual).iter().enumerate() {
            let expected_input = expected_inputs.get(index).and_then(|input| input.found);
            message += &format!("\n  input {index}: {}", self.describe_input(expected_input, input));
        }
        Difference { expected: Some(expected.summary()), actual: Some(actual.summary()), message }
    }

    /// An input that one run has computed may have been received by the other, so only the values count.
    fn describe_input(&self, expected: Option<NumberedRecord>, input: &Input) -> String {
        let Some(actual) = input.found else { return format!("{} is the id of no earlier record", input.id) };
        let Some(expected) = expected else { return actual.to_string() };
        match self.tolerance.difference_in_values(&expected.record, &actual.record) {
            Some(difference) => format!("{actual}: {difference}"),
            None if are_identical(&expected.record, &actual.record) => format!("{actual}: identical"),
            None => format!("{actual}: within tolerance"),
        }
    }

    pub fn finish(self, findings: &Findings) -> Result<()> {
        self.printer.finish(findings)
    }
}

struct Input<'a> {
    id: u64,
    /// This is the nearest earlier record with that id.
    found: Option<NumberedRecord<'a>>,
}

/// Looks up the first inputs of a record.
fn find_inputs<'a>(output: &Located<'a>) -> Vec<Input<'a>> {
    let ids = output.numbered.record.children().take(MAX_INPUTS_SHOWN);
    let mut inputs: Vec<_> = ids.map(|id| Input { id, found: None }).collect();
    if inputs.is_empty() {
        return inputs;
    }
    for earlier in output.trace.records().take(output.numbered.number).flatten() {
        for input in &mut inputs {
            if input.id == earlier.record.id {
                input.found = Some(earlier);
            }
        }
    }
    inputs
}
