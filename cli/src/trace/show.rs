use super::{Filter, Trace, describe, files, values};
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

pub fn main(options: &Options, out: &mut impl Write) -> Result<bool> {
    for path in files(&options.trace)? {
        let trace = Trace::open(&path)?;
        writeln!(out, "{trace}")?;
        for numbered in options.filter.apply(&trace) {
            let numbered @ (number, record) = numbered?;
            write!(out, "  {}", describe(&numbered))?;
            if record.id != number as u64 {
                write!(out, ", id {}", record.id)?;
            }
            for (index, id) in record.children().enumerate() {
                write!(out, "{} {id}", if index == 0 { ", from" } else { "" })?;
            }
            let mut values = values(&record);
            for (index, value) in values.by_ref().take(options.values).enumerate() {
                write!(out, "{} {value}", if index == 0 { ":" } else { "" })?;
            }
            writeln!(out, "{}", if options.values > 0 && values.next().is_some() { " ..." } else { "" })?;
        }
    }
    Ok(true)
}
