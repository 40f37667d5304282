//! `gxcl trace show`: prints one line for each record.

use super::file::{Filter, NumberedRecord, Trace, Verdict, trace_files};
use super::value::values;
use anyhow::Result;
use std::io::Write;
use std::path::PathBuf;

/// Lists the records of a trace, or of each in a folder.
#[derive(clap::Args)]
pub struct Options {
    trace: PathBuf,
    #[command(flatten)]
    filter: Filter,
    /// How many of each record's first elements to print.
    #[arg(long, default_value_t = 4)]
    values: usize,
}

pub fn main(options: &Options, out: &mut impl Write) -> Result<Verdict> {
    for path in trace_files(&options.trace)? {
        let trace = Trace::open(&path)?;
        writeln!(out, "{trace}")?;
        for numbered in options.filter.apply(&trace) {
            write_record(out, &numbered?, options.values)?;
        }
    }
    Ok(Verdict::Right)
}

fn write_record(out: &mut impl Write, numbered: &NumberedRecord, max_values: usize) -> Result<()> {
    let record = &numbered.record;
    write!(out, "  {numbered}")?;
    if record.id != numbered.number as u64 {
        write!(out, ", id {}", record.id)?;
    }
    if record.children().len() > 0 {
        write!(out, ", from")?;
        for id in record.children() {
            write!(out, " {id}")?;
        }
    }
    let value_count = values(record).len();
    if max_values > 0 && value_count > 0 {
        write!(out, ":")?;
        for value in values(record).take(max_values) {
            write!(out, " {value}")?;
        }
        if value_count > max_values {
            write!(out, " ...")?;
        }
    }
    Ok(writeln!(out)?)
}
