//! Times the cases of one size, and checks their results against the oracle.

use super::buffer::Buffers;
use super::call::Call;
use super::case::Case;
use super::collective::Collective;
use super::options::{Memory, Options};
use super::pattern::Pattern;
use super::rank::Rank;
use anyhow::Result;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The cases of one size take turns for this many rounds, so that their ratios hold on a noisy machine.
const ROUNDS: usize = 7;
/// A timed batch lasts about this long, unless `--iters` is given.
const BATCH_SECONDS: f64 = 0.002;
const MAX_CALLS_PER_BATCH: f64 = 20_000.0;
/// The output is filled with this before a check, so that a call that writes nothing is caught.
const UNWRITTEN: u8 = 0xa5;
/// No two ranks of any two checks get the same seed, since a job has fewer ranks than this.
const SEEDS_PER_CHECK: u64 = 1 << 16;

pub struct Measurement {
    pub case: Case,
    /// The time of one call: the median over the rounds of the mean over the ranks.
    pub seconds: f64,
    /// The wrong elements of all ranks together.
    pub wrong: u64,
}

/// A case whose rounds are under way.
struct Samples {
    case: Case,
    wrong_before_timing: u64,
    calls_per_batch: u32,
    seconds: Vec<f64>,
}

pub struct Bench<'a> {
    rank: &'a Rank,
    options: &'a Options,
    buffers: BTreeMap<Memory, Buffers>,
    /// The inputs change with each check, so that a stale result shows.
    checks_so_far: u64,
}

impl<'a> Bench<'a> {
    pub fn new(rank: &'a Rank, options: &'a Options, largest_size: usize) -> Result<Self> {
        let mut buffers = BTreeMap::new();
        for &memory in options.memories() {
            buffers.insert(memory, Buffers::new(memory, largest_size, rank.gpu.as_ref())?);
        }
        Ok(Self { rank, options, buffers, checks_so_far: 0 })
    }

    /// Times each case, and checks its result before and after.
    pub fn measure(&mut self, cases: &[Case]) -> Result<Vec<Measurement>> {
        let mut all_samples = Vec::new();
        for &case in cases {
            let wrong_before_timing = self.check(&case)?;
            let estimate = self.time(&case, self.options.warmup_iters.max(1))?;
            let calls_that_fit = (BATCH_SECONDS / estimate).clamp(1.0, MAX_CALLS_PER_BATCH) as u32;
            let calls_per_batch = self.options.iters.unwrap_or(calls_that_fit);
            all_samples.push(Samples { case, wrong_before_timing, calls_per_batch, seconds: Vec::new() });
        }
        for _ in 0..ROUNDS {
            for samples in &mut all_samples {
                samples.seconds.push(self.time(&samples.case, samples.calls_per_batch)?);
            }
        }
        let mut measurements = Vec::new();
        for Samples { case, wrong_before_timing, mut seconds, .. } in all_samples {
            seconds.sort_by(f64::total_cmp);
            let wrong = wrong_before_timing + self.check(&case)?;
            measurements.push(Measurement { case, seconds: seconds[ROUNDS / 2], wrong });
        }
        Ok(measurements)
    }

    fn input_of(&self, case: &Case, rank: usize) -> Pattern {
        Pattern::random(case.element, self.checks_so_far * SEEDS_PER_CHECK + rank as u64)
    }

    fn buffers_for(&mut self, case: &Case) -> &mut Buffers {
        self.buffers.get_mut(&case.memory).expect("buffers were made for each memory")
    }

    /// Returns the seconds that one call takes, averaged over `calls` calls and over the ranks.
    fn time(&mut self, case: &Case, calls: u32) -> Result<f64> {
        let &mut Self { rank, options, .. } = self;
        let input = self.input_of(case, rank.rank);
        let call = Call::new(rank, case, options.root, input.period())?;
        let buffers = self.buffers_for(case);

        // An untimed call brings the caches from the previous case's state to this one's.
        call.run(buffers)?;
        let mut elapsed = Duration::ZERO;
        if options.rewrite {
            for _ in 0..calls {
                input.fill(&mut buffers.send.host_bytes()[case.input_range(rank.rank)]);
                buffers.send.upload(case.bytes())?;
                elapsed += time_batch(rank, &call, buffers, 1)?;
            }
        } else {
            elapsed = time_batch(rank, &call, buffers, calls)?;
        }
        Ok(rank.sum_over_ranks(elapsed.as_secs_f64())? / (f64::from(calls) * rank.ranks as f64))
    }

    /// Makes the call on fresh inputs, and returns how many elements are wrong on all ranks together.
    fn check(&mut self, case: &Case) -> Result<u64> {
        self.checks_so_far += 1;
        let &mut Self { rank, options, .. } = self;
        let inputs: Vec<Pattern> = (0..rank.ranks).map(|rank| self.input_of(case, rank)).collect();
        let own_input = &inputs[rank.rank];
        let call = Call::new(rank, case, options.root, own_input.period())?;
        let buffers = self.buffers_for(case);

        buffers.output(case.placement).host_bytes()[..case.bytes()].fill(UNWRITTEN);
        own_input.fill(&mut buffers.send.host_bytes()[case.input_range(rank.rank)]);
        buffers.send.upload(case.bytes())?;
        buffers.recv.upload(case.bytes())?;
        call.run(buffers)?;
        rank.synchronize()?;

        let output = buffers.output(case.placement);
        output.download(case.bytes())?;
        let output = &output.host_bytes()[case.output_range(rank.rank)];
        let wrong = count_wrong(case, &inputs, output, rank.rank, options.root);
        Ok(rank.sum_over_ranks(wrong as f64)? as u64)
    }
}

/// Times calls that follow each other, from a barrier to the completion of the last.
fn time_batch(rank: &Rank, call: &Call, buffers: &mut Buffers, calls: u32) -> Result<Duration> {
    rank.barrier()?;
    let start = Instant::now();
    for _ in 0..calls {
        call.run(buffers)?;
    }
    rank.synchronize()?;
    Ok(start.elapsed())
}

/// Counts the elements in the output of `rank` that differ from what the inputs of all ranks give.
fn count_wrong(case: &Case, inputs: &[Pattern], output: &[u8], rank: usize, root: usize) -> u64 {
    if case.collective.only_root_receives() && rank != root {
        return 0;
    }
    let block_bytes = case.block_bytes();
    // Where an input has a block for each rank, this rank gets its own.
    let offset_in_input = if case.blocks().send > 1 { rank * block_bytes } else { 0 };
    if case.operator == Some(gxcl::Operator::Int8Sum) {
        return Pattern::count_wrong_in_int8_sum(case.element, inputs, output);
    }
    if let Some(operator) = case.operator {
        return Pattern::reduce(case.element, operator, inputs).count_wrong(output, offset_in_input);
    }
    let mut wrong = 0;
    for block in 0..case.blocks().recv {
        let sender = match case.collective {
            Collective::Broadcast | Collective::Scatter => root,
            Collective::Sendrecv => (rank + case.ranks - 1) % case.ranks,
            _ => block,
        };
        wrong += inputs[sender].count_wrong(&output[block * block_bytes..][..block_bytes], offset_in_input);
    }
    wrong
}
