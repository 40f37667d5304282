//! `gxcl perf`.

mod case;
mod library;
mod options;
mod pattern;
mod report;

pub use options::Options;

use crate::run;
use anyhow::{Result, ensure};
use case::{Bench, Case};
use library::{Buffer, Rank};
use report::{Report, Row, Timing};

/// Cases of one size take turns, round after round, so that their ratios hold on a noisy machine.
const ROUNDS: usize = 7;
/// The length of a timed batch, unless `--iters` is given.
const BATCH_SECONDS: f64 = 0.002;

pub fn main(options: &Options) -> Result<u8> {
    let (sizes, kinds) = (options.sizes()?, options.kinds()?);
    if !gxcl::is_launched() {
        let ranks = options.ranks.unwrap_or(2);
        options.check_fits(ranks, ranks)?;
        let command =
            [std::env::current_exe()?.into_os_string()].into_iter().chain(std::env::args_os().skip(1)).collect();
        return run::main(&run::Options {
            ranks: Some(ranks),
            nccl: false,
            no_pin: options.no_pin,
            keep_going: false,
            command,
        });
    }

    let rank = Rank::join(options.device)?;
    ensure!(
        options.ranks.is_none_or(|given| given == rank.ranks),
        "-n contradicts the launcher's {} ranks",
        rank.ranks
    );
    options.check_fits(rank.ranks, 1)?;
    let largest = sizes.last().copied().unwrap_or(0);
    let buffers = options
        .memory()
        .iter()
        .map(|&memory| Ok((memory, [Buffer::new(&rank, memory, largest)?, Buffer::new(&rank, memory, largest)?])));
    let mut bench = Bench { rank: &rank, options, buffers: buffers.collect::<Result<_>>()?, checks: 0 };
    let mut report = Report::new(options, rank.ranks, rank.rank == 0)?;
    for size in sizes {
        let cases: Vec<Case> = kinds.iter().flat_map(|&kind| Case::pair(options, rank.ranks, size, kind)).collect();
        let timings = measure(&mut bench, &cases)?;
        for (cases, timings) in cases.chunks(2).zip(timings.chunks(2)) {
            report.add(Row::new(options, &cases[0], timings[0], timings[1]))?;
        }
    }
    Ok(u8::from(!report.finish()?))
}

/// The result of each case is checked before and after its timing.
fn measure(bench: &mut Bench, cases: &[Case]) -> Result<Vec<Timing>> {
    let mut results = Vec::new();
    for case in cases {
        let wrong = bench.check(case)?;
        let estimate = bench.time(case, bench.options.warmup_iters.max(1))?;
        let calls = bench.options.iters.unwrap_or((BATCH_SECONDS / estimate).clamp(1.0, 20_000.0) as u32);
        results.push((wrong, calls, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (case, (_, calls, times)) in cases.iter().zip(&mut results) {
            times.push(bench.time(case, *calls)?);
        }
    }
    let finish = |(case, (wrong, _, mut times)): (&Case, (u64, u32, Vec<f64>))| {
        times.sort_by(f64::total_cmp);
        Ok(Timing::new(case, bench.rank.ranks, times[ROUNDS / 2], wrong + bench.check(case)?))
    };
    cases.iter().zip(results).map(finish).collect()
}
