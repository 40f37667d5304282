//! Defines the options of `gxcl trace diff`, and runs the comparison that they ask for.

use super::comparison::Comparison;
use super::precision::Precision;
use super::printer::Printer;
use super::tolerance::Tolerance;
use super::{by_name, by_order};
use crate::trace::file::{Filter, Verdict};
use anyhow::{Result, ensure};
use std::io::Write;
use std::path::PathBuf;

/// Names the first record of ACTUAL that is out of tolerance, with its inputs and its worst element.
///
/// Records are paired in order, unless --by-name is given. A float is within tolerance if
/// |actual - expected| <= atol + rtol x |expected|, and NaN matches only NaN. Integers must be equal.
#[derive(clap::Args)]
pub struct Options {
    /// A good trace, or a folder of them.
    expected: PathBuf,
    /// A trace, or a folder with the same names. With --by-name, the names may differ.
    actual: PathBuf,
    /// The absolute tolerance [default: 1e-5, or that of --precision].
    #[arg(long, value_parser = parse_tolerance)]
    atol: Option<f64>,
    /// The relative tolerance [default: 1e-3, or that of --precision].
    #[arg(long, value_parser = parse_tolerance)]
    rtol: Option<f64>,
    /// Take the tolerances from a float type: the one that the run has computed in, or `auto` for each record's own.
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    precision: Option<Precision>,
    /// Pair the engine's records by operation and name, whichever rank's trace has them.
    #[arg(long)]
    by_name: bool,
    /// List the error of every record, and mark where it jumps.
    #[arg(long)]
    errors: bool,
    /// Print one JSON document instead of text.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    match text.trim().parse::<f64>() {
        Ok(tolerance) if tolerance >= 0.0 && tolerance.is_finite() => Ok(tolerance),
        _ => Err("expected a number from 0 up, such as 1e-3"),
    }
}

pub fn main(options: &Options, out: &mut impl Write) -> Result<Verdict> {
    let Options { expected, actual, filter, .. } = options;
    let tolerance = Tolerance {
        absolute: options.atol,
        relative: options.rtol,
        precision: options.precision,
        allows_other_float: options.by_name || options.precision.is_some(),
    };
    let mut comparison = Comparison::new(tolerance, options.errors, Printer::new(out, options.json));
    let findings = if options.by_name {
        by_name::compare(expected, actual, filter, &mut comparison)?
    } else {
        by_order::compare(expected, actual, filter, &mut comparison)?
    };
    let agrees = findings.differences.is_empty();
    ensure!(!agrees || findings.compared > 0 || filter.only.is_none(), "--only matches no record");
    comparison.finish(&findings)?;
    Ok(if agrees { Verdict::Right } else { Verdict::Wrong })
}
