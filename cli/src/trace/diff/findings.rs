//! What a comparison has found. These structs are also parts of its JSON document.

use crate::trace::file::{MAX_DIMENSIONS_SHOWN, NumberedRecord, Trace, shape_in_elements};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Findings {
    /// The number of pairs that were compared.
    pub compared: usize,
    /// The first difference of each trace that has one, with the likeliest cause first.
    pub differences: Vec<Difference>,
    pub only_in_expected: Unpaired,
    pub only_in_actual: Unpaired,
    /// It is set if records were paired in order, and one that differs has another name than the expected one.
    #[serde(skip)]
    pub suggests_names: bool,
}

#[derive(Serialize)]
pub struct Difference {
    /// It is `None` if that side has ended, or if a whole trace is missing.
    pub expected: Option<RecordSummary>,
    pub actual: Option<RecordSummary>,
    /// The lines that the text output has for it.
    pub message: String,
}

/// The records that pairing by name has found on one side only.
#[derive(Default, Serialize)]
pub struct Unpaired {
    pub count: usize,
    pub first: Option<RecordSummary>,
}

impl Unpaired {
    pub fn add(&mut self, record: &Located) {
        self.count += 1;
        self.first.get_or_insert_with(|| record.summary());
    }
}

/// A record and the trace that has it.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub trace: &'a Trace,
    pub numbered: NumberedRecord<'a>,
}

/// Identifies a record in the output, without its data.
#[derive(Clone, Serialize)]
pub struct RecordSummary {
    pub file: String,
    record: usize,
    operation: String,
    name: String,
    #[serde(rename = "type")]
    element: &'static str,
    shape: Vec<usize>,
    /// The text output names the record like this. It leaves out the file.
    #[serde(skip)]
    pub text: String,
}

impl Located<'_> {
    pub fn summary(&self) -> RecordSummary {
        let NumberedRecord { number, record } = self.numbered;
        RecordSummary {
            file: self.trace.to_string(),
            record: number,
            operation: record.operation.to_owned(),
            name: record.name.to_owned(),
            element: record.element().name(),
            shape: shape_in_elements(&record).take(MAX_DIMENSIONS_SHOWN).collect(),
            text: self.numbered.to_string(),
        }
    }
}
