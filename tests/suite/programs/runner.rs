//! Runs a program on the ranks of one thread, in randomly chosen groups and requests, and compares it with the model.

use super::generator::{Random, Shape, random_program};
use super::memory::Memory;
use super::step::{Step, overlap};
use crate::support::request::Request;
use crate::support::*;
use std::ops::Range;

/// The bytes that the calls of one group read and write.
#[derive(Default)]
struct Accesses {
    reads: Vec<Range<usize>>,
    writes: Vec<Range<usize>>,
}

impl Accesses {
    fn conflict_with(&self, other: &Self) -> bool {
        let any_overlap = |ours: &[Range<usize>], theirs: &[Range<usize>]| {
            ours.iter().any(|range| theirs.iter().any(|other_range| overlap(range, other_range)))
        };
        any_overlap(&self.writes, &other.writes)
            || any_overlap(&self.writes, &other.reads)
            || any_overlap(&self.reads, &other.writes)
    }
}

struct Outstanding {
    request: Request,
    accesses: Accesses,
}

pub struct Runner {
    shape: Shape,
    /// This has the communicators of each rank that this thread drives.
    local_ranks: Vec<Vec<Comm>>,
    memory: Memory,
    /// This chooses the groups. Its seed differs from rank to rank.
    random: Random,
    outstanding: Vec<Outstanding>,
    /// This is the seed of the current program, for messages.
    seed: usize,
}

impl Runner {
    pub fn new(shape: Shape, local_ranks: Vec<Vec<Comm>>) -> Self {
        let memory = Memory::new(shape.memory_len());
        Self { shape, local_ranks, memory, random: Random::new(0), outstanding: Vec::new(), seed: 0 }
    }

    /// Runs the program that has this seed, and asserts that every group that succeeds has the model's output. Returns at
    /// the first failure, which may leave requests outstanding.
    pub fn run(&mut self, seed: usize) -> Result<(), gxclResult_t> {
        self.seed = seed;
        self.random = Random::new(seed * 100 + self.local_ranks[0][0].rank + 1);
        self.memory.reset(seed);
        let program = random_program(self.shape, seed);
        let mut remaining = &program[..];
        while !remaining.is_empty() {
            let longest = [1, 4, program.len()][self.random.below(3)];
            let len = 1 + self.random.below(longest.min(remaining.len()));
            self.run_group(&remaining[..len])?;
            remaining = &remaining[len..];
        }
        while !self.outstanding.is_empty() {
            let index = self.random.below(self.outstanding.len());
            self.finish(index)?;
        }
        // This finds writes outside the outputs.
        for comms in &self.local_ranks {
            let region_start = comms[0].rank * self.shape.region_len();
            self.assert_like_model(region_start..region_start + self.shape.region_len());
        }
        Ok(())
    }

    /// Waits for the requests that a failure has left outstanding. Those that succeed must have the model's output.
    pub fn finish_after_failure(&mut self) {
        while !self.outstanding.is_empty() {
            let _ = self.finish(0);
        }
    }

    fn run_group(&mut self, steps: &[Step]) -> Result<(), gxclResult_t> {
        let accesses = self.accesses_of(steps);
        // The buffers of an outstanding request belong to the library.
        while let Some(index) = self.outstanding.iter().position(|earlier| earlier.accesses.conflict_with(&accesses)) {
            self.finish(index)?;
        }
        // Some delays let this rank's peers get ahead, and its outstanding requests advance in the background.
        if self.random.one_in(8) {
            std::thread::sleep(Duration::from_micros(self.random.below(300) as u64));
        }
        if self.random.one_in(2) {
            let request = Request::try_start(|| self.issue(steps))?;
            self.apply_to_model(steps);
            self.outstanding.push(Outstanding { request, accesses });
        } else {
            check(group(|| self.issue(steps)))?;
            self.apply_to_model(steps);
            self.assert_outputs(&accesses);
        }
        Ok(())
    }

    fn issue(&mut self, steps: &[Step]) {
        for step in steps {
            let first = self.random.below(self.local_ranks.len());
            for comms in self.local_ranks[first..].iter().chain(&self.local_ranks[..first]) {
                step.issue(comms, self.memory.real.as_mut_ptr());
            }
        }
    }

    fn apply_to_model(&mut self, steps: &[Step]) {
        for step in steps {
            step.apply(&mut self.memory.model);
        }
    }

    fn accesses_of(&self, steps: &[Step]) -> Accesses {
        let mut accesses = Accesses::default();
        for step in steps {
            for comms in &self.local_ranks {
                accesses.reads.push(step.input(comms[0].rank));
                accesses.writes.push(step.output(comms[0].rank));
            }
        }
        accesses
    }

    /// Waits for an outstanding request, and checks its outputs. No later group has been allowed to change those.
    fn finish(&mut self, index: usize) -> Result<(), gxclResult_t> {
        let Outstanding { request, accesses } = self.outstanding.remove(index);
        if self.random.one_in(4) {
            // Testing leaves the progress to the background thread.
            while !request.is_done() {
                std::thread::yield_now();
            }
        }
        check(request.wait())?;
        self.assert_outputs(&accesses);
        Ok(())
    }

    fn assert_outputs(&self, accesses: &Accesses) {
        for range in &accesses.writes {
            self.assert_like_model(range.clone());
        }
    }

    fn assert_like_model(&self, range: Range<usize>) {
        if let Some(offset) = self.memory.first_difference(range) {
            let program = random_program(self.shape, self.seed);
            let steps: String = program.iter().map(|step| format!("{step:?}\n")).collect();
            panic!("byte {offset} is wrong with seed {} and {:?}, in:\n{steps}", self.seed, self.shape);
        }
    }
}
