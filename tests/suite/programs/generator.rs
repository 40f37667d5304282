//! Makes random programs. Their buffers are crowded into little memory, so most steps depend on earlier ones.

use super::step::{Action, Step, overlap};

const STEPS: usize = 24;

/// A pseudo-random generator (SplitMix64). Ranks that start from the same seed make the same choices.
pub struct Random {
    state: u64,
}

impl Random {
    pub fn new(seed: usize) -> Self {
        Self { state: seed as u64 }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.state;
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits ^ (bits >> 31)) as usize % limit
    }

    pub fn one_in(&mut self, cases: usize) -> bool {
        self.below(cases) == 0
    }
}

/// What all programs of one job have in common.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub ranks: usize,
    pub comms: usize,
    pub largest_block: usize,
    /// If true, the ranks swap their regions of the memory from step to step, so that a call of one rank depends on
    /// calls of others. One thread must then drive all ranks. Otherwise region r belongs to rank r.
    pub shares_buffers: bool,
    pub has_any_source_receives: bool,
}

impl Shape {
    /// Returns the size of one rank's region. An output of the largest size fits beside any input of that size.
    pub fn region_len(self) -> usize {
        3 * self.ranks * self.largest_block
    }

    pub fn memory_len(self) -> usize {
        self.ranks * self.region_len()
    }
}

pub fn random_program(shape: Shape, seed: usize) -> Vec<Step> {
    let mut random = Random::new(seed);
    (0..STEPS).map(|index| random_step(shape, &mut random, seed * STEPS + index)).collect()
}

/// Chooses an action. Half of all steps are transfers. No other step of the job has the number `step_id`.
fn random_action(shape: Shape, random: &mut Random, step_id: usize) -> Action {
    const SHARED_TAGS: usize = 2;
    let ranks = shape.ranks;
    let root = random.below(ranks);
    match random.below(20) {
        0..3 => Action::AllReduce,
        3 => Action::AllGather,
        4 => Action::ReduceScatter,
        5 => Action::AlltoAll,
        6 => Action::Broadcast { root },
        7 => Action::Reduce { root },
        8 => Action::Gather { root },
        9 => Action::Scatter { root },
        _ => {
            let any_source = random.one_in(5) && shape.has_any_source_receives;
            // A receive from any source has a tag of its own, so that only one send can match it.
            let tag = if any_source { SHARED_TAGS + step_id } else { random.below(SHARED_TAGS) };
            Action::Transfer { from: root, to: random.below(ranks), tag: tag as u64, any_source }
        }
    }
}

fn random_block_len(largest: usize, random: &mut Random) -> usize {
    match random.below(16) {
        0 => 0,
        1..5 => 1 + random.below(largest.min(64)),
        5..8 => largest,
        _ => 1 + random.below(largest),
    }
}

fn random_step(shape: Shape, random: &mut Random, step_id: usize) -> Step {
    let mut step = Step {
        action: random_action(shape, random, step_id),
        comm: random.below(shape.comms),
        block_len: random_block_len(shape.largest_block, random),
        input_starts: vec![0; shape.ranks],
        output_starts: vec![0; shape.ranks],
    };
    let shift = if shape.shares_buffers { random.below(shape.ranks) } else { 0 };
    for rank in 0..shape.ranks {
        place_buffers(&mut step, rank, shape.region_len(), random);
        let region_start = (rank + shift) % shape.ranks * shape.region_len();
        step.input_starts[rank] += region_start;
        step.output_starts[rank] += region_start;
    }
    step
}

/// Chooses where a rank's buffers start within its region: either in place, or anywhere that they do not overlap.
fn place_buffers(step: &mut Step, rank: usize, region_len: usize, random: &mut Random) {
    let input_len = step.input(rank).len();
    let output_len = step.output(rank).len();
    if random.one_in(3) && !matches!(step.action, Action::Transfer { .. }) {
        // In place, a single block lies at the rank's own block of the longer buffer.
        let start = random.below(region_len - input_len.max(output_len) + 1);
        let own_block = start + rank * step.block_len;
        step.input_starts[rank] = if output_len > step.block_len && input_len < output_len { own_block } else { start };
        step.output_starts[rank] = if input_len > step.block_len && output_len < input_len { own_block } else { start };
        return;
    }
    loop {
        step.input_starts[rank] = random.below(region_len - input_len + 1);
        step.output_starts[rank] = random.below(region_len - output_len + 1);
        if !overlap(&step.input(rank), &step.output(rank)) {
            return;
        }
    }
}
