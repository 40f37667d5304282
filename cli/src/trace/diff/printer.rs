//! Prints a comparison as text or as JSON. Rows are printed as they come, so that none is kept in memory.

use super::error_table::Row;
use super::findings::{Findings, RecordSummary, Unpaired};
use anyhow::Result;
use serde::Serialize;
use std::io::Write;

/// The summary names this many jumps. The table marks all.
const MAX_JUMPS_NAMED: usize = 4;
const JSON_START: &str = r#"{"version":1,"records":["#;

pub struct Printer<'out> {
    out: &'out mut dyn Write,
    is_json: bool,
    /// The trace of the last row, which is `None` before the first row.
    last_file: Option<String>,
    jumps: Vec<RecordSummary>,
}

/// The fields of the JSON document that follow the rows.
#[derive(Serialize)]
struct Summary<'a> {
    agree: bool,
    jumps: &'a [RecordSummary],
    #[serde(flatten)]
    findings: &'a Findings,
}

impl<'out> Printer<'out> {
    pub fn new(out: &'out mut dyn Write, is_json: bool) -> Self {
        Self { out, is_json, last_file: None, jumps: Vec::new() }
    }

    pub fn add_row(&mut self, row: Row) -> Result<()> {
        if self.is_json {
            writeln!(self.out, "{}", if self.last_file.is_none() { JSON_START } else { "," })?;
            serde_json::to_writer(&mut self.out, &row)?;
        } else {
            self.write_text_row(&row)?;
        }
        if row.jumps && self.jumps.len() < MAX_JUMPS_NAMED {
            self.jumps.push(row.actual.clone());
        }
        self.last_file = Some(row.actual.file);
        Ok(())
    }

    fn write_text_row(&mut self, row: &Row) -> Result<()> {
        if self.last_file.is_none() {
            writeln!(self.out, "{:>10}  {:>10}  {:<9}", "rel. error", "max. error", "tolerance")?;
        }
        if self.last_file.as_ref() != Some(&row.actual.file) {
            writeln!(self.out, "{}", row.actual.file)?;
        }
        let relative = format_error(row.relative_error);
        let largest = format_error(row.largest_error);
        let verdict = if row.within_tolerance { "within" } else { "OUT" };
        let mark = if row.jumps { "  <-- jump" } else { "" };
        Ok(writeln!(self.out, "{relative:>10}  {largest:>10}  {verdict:<9}  {}{mark}", row.actual.text)?)
    }

    pub fn finish(mut self, findings: &Findings) -> Result<()> {
        if !self.is_json {
            return self.write_text_summary(findings);
        }
        if self.last_file.is_none() {
            write!(self.out, "{JSON_START}")?;
        }
        let summary = Summary { agree: findings.differences.is_empty(), jumps: &self.jumps, findings };
        // The document's object is open already, so the summary goes without its own opening brace.
        Ok(writeln!(self.out, "],\n{}", &serde_json::to_string(&summary)?[1..])?)
    }

    fn write_text_summary(&mut self, findings: &Findings) -> Result<()> {
        if self.last_file.is_some() {
            writeln!(self.out)?;
            if self.jumps.is_empty() {
                writeln!(self.out, "the error jumps nowhere")?;
            }
        }
        for jump in &self.jumps {
            writeln!(self.out, "the error jumps at {}, in {}", jump.text, jump.file)?;
        }
        for difference in &findings.differences {
            writeln!(self.out, "{}", difference.message)?;
        }
        if findings.differences.is_empty() {
            writeln!(self.out, "all {} records agree", findings.compared)?;
        }
        for (side, Unpaired { count, first }) in
            [("EXPECTED", &findings.only_in_expected), ("ACTUAL", &findings.only_in_actual)]
        {
            if let Some(RecordSummary { text, file, .. }) = first {
                writeln!(self.out, "only in {side}, and not compared: {count}; the first is {text}, in {file}")?;
            }
        }
        if findings.suggests_names {
            writeln!(self.out, "records were paired in order; if the runs are split differently, give --by-name")?;
        }
        Ok(())
    }
}

fn format_error(error: Option<f64>) -> String {
    match error {
        None => "-".to_owned(),
        Some(0.0) => "0".to_owned(),
        Some(error) => format!("{error:.1e}"),
    }
}
