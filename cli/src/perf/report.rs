//! Prints the results as a table in the columns of nccl-tests, or as JSON.

use super::bandwidth;
use super::bench::Measurement;
use super::collective::Collective;
use super::options::{Memory, Options, option_name, type_name};
use super::rank::Rank;
use crate::output::UntilClosed;
use anyhow::Result;
use serde::Serialize;
use std::fmt;
use std::io::Write;

#[derive(Clone, Copy, Serialize)]
struct Timing {
    time_us: f64,
    algbw_gb_s: f64,
    busbw_gb_s: f64,
    wrong: u64,
}

impl Timing {
    fn new(&Measurement { case, seconds, wrong }: &Measurement) -> Self {
        let algbw_gb_s = case.bytes() as f64 / seconds / 1e9;
        let busbw_gb_s = algbw_gb_s * case.collective.bus_factor(case.ranks);
        Self { time_us: seconds * 1e6, algbw_gb_s, busbw_gb_s, wrong }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let algbw = bandwidth::format(self.algbw_gb_s);
        let busbw = bandwidth::format(self.busbw_gb_s);
        write!(f, "{:>10.2} {algbw:>7} {busbw:>7} {:>6}", self.time_us, self.wrong)
    }
}

#[derive(Serialize)]
pub struct Row {
    size: usize,
    count: usize,
    #[serde(rename = "type")]
    datatype: &'static str,
    redop: &'static str,
    /// A collective without a root shows -1.
    root: i64,
    memory: Memory,
    out_of_place: Timing,
    in_place: Timing,
}

impl Row {
    pub fn new(options: &Options, out_of_place: &Measurement, in_place: &Measurement) -> Self {
        let case = &out_of_place.case;
        Self {
            size: case.bytes(),
            count: case.count,
            datatype: type_name(case.element),
            redop: case.operator.map_or("none", |operator| operator.name()),
            root: if case.collective.has_root() { options.root as i64 } else { -1 },
            memory: case.memory,
            out_of_place: Timing::new(out_of_place),
            in_place: Timing::new(in_place),
        }
    }
}

/// The results so far. Its fields are those of the JSON document.
#[derive(Serialize)]
pub struct Report {
    collective: Collective,
    ranks: usize,
    results: Vec<Row>,
    wrong: u64,
    avg_busbw_gb_s: f64,
    #[serde(skip)]
    output: Output,
}

enum Output {
    /// Only rank 0 prints.
    Nothing,
    /// Each row is printed as soon as it is measured.
    Table { has_memory_column: bool },
    /// The whole document is printed at the end.
    Json,
}

impl Report {
    /// Makes an empty report, and prints the table's heading.
    pub fn start(options: &Options, rank: &Rank) -> Result<Self> {
        let &Options { collective, .. } = options;
        let output = if rank.rank != 0 {
            Output::Nothing
        } else if options.json {
            Output::Json
        } else {
            print_heading(collective, rank.ranks)?;
            Output::Table { has_memory_column: options.memories() != [Memory::Malloc] }
        };
        Ok(Self { collective, ranks: rank.ranks, results: Vec::new(), wrong: 0, avg_busbw_gb_s: 0.0, output })
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        if let Output::Table { has_memory_column } = self.output {
            let Row { size, count, datatype, redop, root, memory, out_of_place, in_place } = row;
            let memory = if has_memory_column { format!("  {}", option_name(memory)) } else { String::new() };
            writeln!(
                UntilClosed,
                "{size:>12} {count:>12} {datatype:>10} {redop:>6} {root:>5} {out_of_place} {in_place}{memory}"
            )?;
        }
        self.results.push(row);
        Ok(())
    }

    /// Prints the summary or the JSON document, and returns the number of wrong elements.
    pub fn finish(mut self) -> Result<u64> {
        let timings: Vec<Timing> = self.results.iter().flat_map(|row| [row.out_of_place, row.in_place]).collect();
        self.wrong = timings.iter().map(|timing| timing.wrong).sum();
        self.avg_busbw_gb_s = timings.iter().map(|timing| timing.busbw_gb_s).sum::<f64>() / timings.len() as f64;
        match self.output {
            Output::Nothing => {}
            Output::Json => writeln!(UntilClosed, "{}", serde_json::to_string_pretty(&self)?)?,
            Output::Table { .. } => {
                let verdict = if self.wrong == 0 { "OK" } else { "FAILED" };
                writeln!(UntilClosed, "# Out of bounds values : {} {verdict}", self.wrong)?;
                writeln!(UntilClosed, "# Avg bus bandwidth    : {}", bandwidth::format(self.avg_busbw_gb_s))?;
            }
        }
        Ok(self.wrong)
    }
}

const COLUMN_TITLES: &str = "\
#                                                             out-of-place                        in-place
#       size        count       type  redop  root       time   algbw   busbw #wrong       time   algbw   busbw #wrong
#        (B)   (elements)                               (us)  (GB/s)  (GB/s)              (us)  (GB/s)  (GB/s)";

fn print_heading(collective: Collective, ranks: usize) -> Result<()> {
    writeln!(UntilClosed, "# gxcl {}: {}, {ranks} ranks\n#", env!("CARGO_PKG_VERSION"), option_name(collective))?;
    writeln!(UntilClosed, "{COLUMN_TITLES}")?;
    Ok(())
}
