//! Starts the ranks if no launcher has, and measures every case at every size.

use super::bench::Bench;
use super::case::{Case, Placement};
use super::options::Options;
use super::rank::Rank;
use super::report::{Report, Row};
use crate::invocation::Invocation;
use crate::{output, run};
use anyhow::{Result, ensure};

const DEFAULT_RANKS: usize = 2;

/// Returns the exit status, which is 1 if any result was wrong.
pub fn main(options: &Options, invocation: &Invocation) -> Result<u8> {
    let sizes = options.sizes()?;
    let variants = options.variants()?;
    if !gxcl::is_launched() {
        return launch_self(options, invocation);
    }

    let rank = Rank::join(options.device)?;
    let ranks = rank.ranks;
    ensure!(options.ranks.is_none_or(|given| given == ranks), "-n contradicts the launcher's {ranks} ranks");
    options.check_root(ranks)?;
    options.check_buffers_fit(1)?;

    let largest_size = sizes.last().copied().unwrap_or(0);
    let mut bench = Bench::new(&rank, options, largest_size)?;
    let mut report = Report::start(options, &rank)?;
    for size in sizes {
        if has_reader_gone(&rank)? {
            break;
        }
        let mut cases = Vec::new();
        for &variant in &variants {
            for placement in [Placement::OutOfPlace, Placement::InPlace] {
                cases.push(Case::new(options.collective, variant, placement, size, ranks));
            }
        }
        let measurements = bench.measure(&cases)?;
        for [out_of_place, in_place] in measurements.as_chunks().0 {
            report.add(Row::new(options, out_of_place, in_place))?;
        }
    }
    let wrong_elements = report.finish()?;
    Ok(if wrong_elements == 0 { 0 } else { 1 })
}

/// Tells every rank whether the reader of rank 0's table has gone, so that all stop at the same size.
fn has_reader_gone(rank: &Rank) -> Result<bool> {
    let has_gone = rank.rank == 0 && output::has_reader_gone();
    Ok(rank.sum_over_ranks(f64::from(has_gone))? > 0.0)
}

/// Runs this same command line on each rank of a job.
fn launch_self(options: &Options, invocation: &Invocation) -> Result<u8> {
    let ranks = options.ranks.unwrap_or(DEFAULT_RANKS);
    options.check_root(ranks)?;
    options.check_buffers_fit(ranks)?;
    let job = run::Options {
        ranks: Some(ranks),
        no_pin: options.no_pin,
        command: invocation.command_line(),
        ..Default::default()
    };
    run::main(&job, invocation)
}
