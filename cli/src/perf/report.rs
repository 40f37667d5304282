//! The table, in nccl-tests' columns, and its JSON form.

use super::case::Case;
use super::options::{Collective, Memory, Options, spelling, type_name};
use anyhow::Result;
use serde::Serialize;
use std::io::{Write, stdout};

#[derive(Clone, Copy, Serialize)]
pub struct Timing {
    time_us: f64,
    algbw_gb_s: f64,
    busbw_gb_s: f64,
    wrong: u64,
}

impl Timing {
    pub fn new(case: &Case, ranks: usize, seconds: f64, wrong: u64) -> Self {
        let algbw_gb_s = case.bytes as f64 / seconds / 1e9;
        Self { time_us: seconds * 1e6, algbw_gb_s, busbw_gb_s: algbw_gb_s * case.collective.bus_factor(ranks), wrong }
    }
}

#[derive(Serialize)]
pub struct Row {
    size: usize,
    count: usize,
    #[serde(rename = "type")]
    datatype: &'static str,
    redop: &'static str,
    root: i64,
    memory: Memory,
    out_of_place: Timing,
    in_place: Timing,
}

impl Row {
    pub fn new(options: &Options, case: &Case, out_of_place: Timing, in_place: Timing) -> Self {
        Self {
            size: case.bytes,
            count: case.count,
            datatype: type_name(case.element),
            redop: case.operator.map_or("none", |operator| operator.name()),
            root: if case.collective.has_root() { options.root as i64 } else { -1 },
            memory: case.memory,
            out_of_place,
            in_place,
        }
    }
}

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

#[derive(PartialEq, Eq)]
enum Output {
    Nothing,
    Table { names_memory: bool },
    Json,
}

impl Report {
    pub fn new(options: &Options, ranks: usize, prints: bool) -> Result<Self> {
        let output = match (prints, options.json) {
            (false, _) => Output::Nothing,
            (true, true) => Output::Json,
            (true, false) => Output::Table { names_memory: options.memory() != [Memory::Malloc] },
        };
        if let Output::Table { .. } = output {
            let out = &mut stdout();
            let both = |[time, algbw, busbw, wrong]: [&str; 4]| {
                format!(" {time:>10} {algbw:>7} {busbw:>7} {wrong:>6}").repeat(2)
            };
            let left = |[size, count, datatype, redop, root]: [&str; 5]| {
                format!("#{size:>11} {count:>12} {datatype:>10} {redop:>6} {root:>5}")
            };
            writeln!(out, "# gxcl {}: {}, {ranks} ranks\n#", env!("CARGO_PKG_VERSION"), spelling(options.collective))?;
            writeln!(out, "{} {:>24} {:>31}", left([""; 5]), "out-of-place", "in-place")?;
            writeln!(
                out,
                "{}{}",
                left(["size", "count", "type", "redop", "root"]),
                both(["time", "algbw", "busbw", "#wrong"])
            )?;
            writeln!(
                out,
                "{}{}",
                left(["(B)", "(elements)", "", "", ""]),
                both(["(us)", "(GB/s)", "(GB/s)", ""]).trim_end()
            )?;
        }
        Ok(Self { collective: options.collective, ranks, results: Vec::new(), wrong: 0, avg_busbw_gb_s: 0.0, output })
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        if let Output::Table { names_memory } = self.output {
            let Row { size, count, datatype, redop, root, .. } = row;
            let timings = [row.out_of_place, row.in_place].map(|it| {
                format!(" {:>10.2} {:>7.2} {:>7.2} {:>6}", it.time_us, it.algbw_gb_s, it.busbw_gb_s, it.wrong)
            });
            let memory = if names_memory { format!("  {}", spelling(row.memory)) } else { String::new() };
            writeln!(
                stdout(),
                "{size:>12} {count:>12} {datatype:>10} {redop:>6} {root:>5}{}{memory}",
                timings.concat()
            )?;
        }
        self.results.push(row);
        Ok(())
    }

    /// Returns whether every result was right.
    pub fn finish(mut self) -> Result<bool> {
        let timings = || self.results.iter().flat_map(|row| [row.out_of_place, row.in_place]);
        self.wrong = timings().map(|timing| timing.wrong).sum();
        self.avg_busbw_gb_s = timings().map(|timing| timing.busbw_gb_s).sum::<f64>() / timings().count() as f64;
        match self.output {
            Output::Nothing => {}
            Output::Json => writeln!(stdout(), "{}", serde_json::to_string_pretty(&self)?)?,
            Output::Table { .. } => {
                let verdict = if self.wrong == 0 { "OK" } else { "FAILED" };
                writeln!(stdout(), "# Out of bounds values : {} {verdict}", self.wrong)?;
                writeln!(stdout(), "# Avg bus bandwidth    : {:.2}", self.avg_busbw_gb_s)?;
            }
        }
        Ok(self.wrong == 0)
    }
}
