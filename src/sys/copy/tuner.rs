//! Finds the fastest of a few candidates by timing them on real work.
//!
//! The caller asks for a choice before each *step* of its work, such as the copy of one piece. Now and then the tuner holds
//! a *trial*: each candidate in turn gets some steps to bring the caches into its own steady state, and then some that are
//! timed. Between trials every step uses the last winner, and reads no clock.
//!
//! Trials fall on fixed step numbers. Ranks that do the same work therefore try the same candidate at the same time,
//! without a message. So a reader's times include what the candidate's way of writing costs it. Ranks with unequal work
//! fall out of step, and then each finds what is fastest against the others' current choice.

use crate::sys::clock;
use std::time::Duration;

/// A shorter copy is too quick to time, and gains nothing from the choice.
pub const MIN_TUNED_BYTES: usize = 4096;
/// Streaming makes the readers fetch the bytes from memory. A writer that reads nothing itself cannot see that cost, so it
/// multiplies its times for streaming by this.
pub const STREAMING_PENALTY: f32 = 1.3;

const MAX_CANDIDATES: usize = 8;
/// A sample is two passes round a ring of four buffers, which is the longest cycle that the callers' steps have.
const STEPS_PER_SAMPLE: u32 = 8;
/// The best of a candidate's samples counts, since an interrupt can spoil any one.
const SAMPLES: usize = 2;
const WARM_UP_STEPS: u32 = STEPS_PER_SAMPLE;
const STEPS_PER_CANDIDATE: u32 = WARM_UP_STEPS + SAMPLES as u32 * STEPS_PER_SAMPLE;
/// A pipelined step may be timed until this many later ones have begun.
const DRAIN_STEPS: u32 = 2;
/// The first trials come early, and are repeated soon because they meet cold caches.
const FIRST_PAUSE_STEPS: u32 = 16;
/// With pauses this long, about one step in a hundred belongs to a trial.
const LONGEST_PAUSE_STEPS: u32 = 16 << 10;
const PAUSE_GROWTH: u32 = 4;

/// Whether an output of this size would leave the caches before it is read, so that it may as well bypass them.
///
/// A smaller output must not be streamed even where that is faster, because its next reader would pay for it.
#[inline(always)]
pub fn exceeds_caches(bytes: usize) -> bool {
    bytes >= 12 << 20
}

/// What one step should do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choice {
    pub candidate: u8,
    /// The sample that the step's time belongs to, if the step is timed.
    sample: Option<u8>,
}

#[derive(Clone)]
pub struct Tuner {
    winner: u8,
    steps_until_trial: u32,
    /// The length of the pause before the current or next trial.
    pause_steps: u32,
    /// How many steps of the current trial have begun.
    trial_steps: u32,
    /// For each sample of each candidate, the sum over its steps of the nanoseconds for a byte.
    costs: [[f32; SAMPLES]; MAX_CANDIDATES],
}

impl Default for Tuner {
    /// Candidate 0 is used until the first trial.
    fn default() -> Self {
        Self {
            winner: 0,
            steps_until_trial: FIRST_PAUSE_STEPS,
            pause_steps: FIRST_PAUSE_STEPS,
            trial_steps: 0,
            costs: Default::default(),
        }
    }
}

impl Tuner {
    /// Begins a step and returns the winner, unless the step belongs to a trial. Then it returns `None` and does nothing.
    #[inline(always)]
    pub fn choose_outside_trial(&mut self) -> Option<Choice> {
        self.steps_until_trial = self.steps_until_trial.checked_sub(1)?;
        Some(Choice { candidate: self.winner, sample: None })
    }

    /// Begins a step. The number of candidates must be the same for all steps.
    #[inline]
    pub fn choose(&mut self, candidates: usize) -> Choice {
        self.choose_outside_trial().unwrap_or_else(|| self.choose_in_trial(candidates))
    }

    #[cold]
    fn choose_in_trial(&mut self, candidates: usize) -> Choice {
        assert!(candidates <= MAX_CANDIDATES);
        let step = self.trial_steps;
        self.trial_steps += 1;
        let steps_of_all_candidates = candidates as u32 * STEPS_PER_CANDIDATE;
        if step < steps_of_all_candidates {
            let timed_step = (step % STEPS_PER_CANDIDATE).checked_sub(WARM_UP_STEPS);
            let sample = timed_step.map(|timed_step| (timed_step / STEPS_PER_SAMPLE) as u8);
            return Choice { candidate: (step / STEPS_PER_CANDIDATE) as u8, sample };
        }
        if step == steps_of_all_candidates + DRAIN_STEPS {
            self.end_trial(candidates);
        }
        Choice { candidate: self.winner, sample: None }
    }

    fn end_trial(&mut self, candidates: usize) {
        let costs = std::mem::take(&mut self.costs);
        let cost_of = |candidate: usize| costs[candidate].into_iter().fold(f32::INFINITY, f32::min);
        let winner = (0..candidates).min_by(|&one, &other| cost_of(one).total_cmp(&cost_of(other)));
        self.winner = winner.unwrap_or(0) as u8;
        self.trial_steps = 0;
        self.pause_steps = (self.pause_steps * PAUSE_GROWTH).min(LONGEST_PAUSE_STEPS);
        self.steps_until_trial = self.pause_steps;
    }

    /// Does some of the work of a step that moves `bytes`, and times it if the step is timed. The work must not wait for
    /// anything. Its time is multiplied by `penalty`.
    #[inline(always)]
    pub fn run<T>(&mut self, choice: Choice, bytes: usize, penalty: f32, work: impl FnOnce() -> T) -> T {
        let start = choice.sample.map(|_| clock::now());
        let outcome = work();
        if let Some(start) = start {
            self.add_time(choice, clock::now() - start, bytes, penalty);
        }
        outcome
    }

    #[cold]
    fn add_time(&mut self, choice: Choice, time: Duration, bytes: usize, penalty: f32) {
        let Some(sample) = choice.sample else { return };
        let nanos_per_byte = time.as_nanos() as f32 / bytes as f32;
        self.costs[usize::from(choice.candidate)][usize::from(sample)] += penalty * nanos_per_byte;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: usize = 1 << 16;

    /// Runs steps that take `micros(step, candidate)`, and returns the choices.
    fn run_steps(tuner: &mut Tuner, steps: u32, micros: impl Fn(u32, u8) -> u64) -> Vec<Choice> {
        let run_step = |step| {
            let choice = tuner.choose(4);
            tuner.add_time(choice, Duration::from_micros(micros(step, choice.candidate)), BYTES, 1.0);
            choice
        };
        (0..steps).map(run_step).collect()
    }

    fn share_of(choices: &[Choice], is_counted: impl Fn(&Choice) -> bool) -> f64 {
        choices.iter().filter(|choice| is_counted(choice)).count() as f64 / choices.len() as f64
    }

    #[test]
    fn it_follows_the_fastest_candidate_when_that_changes() {
        let mut tuner = Tuner::default();
        for fastest in [2, 0, 3, 1] {
            let choices = run_steps(&mut tuner, 100_000, |_, candidate| if candidate == fastest { 5 } else { 6 });
            let later_choices = &choices[20_000..];
            assert!(share_of(later_choices, |choice| choice.candidate == fastest) > 0.99);
            assert!(share_of(later_choices, |choice| choice.sample.is_some()) < 0.01);
        }
    }

    #[test]
    fn an_interrupt_in_any_one_step_does_not_change_the_winner() {
        for interrupted_step in 0..120 {
            let mut tuner = Tuner::default();
            run_steps(&mut tuner, 120, |step, candidate| match candidate {
                _ if step == interrupted_step => 10_000,
                2 => 5,
                _ => 6,
            });
            assert_eq!(tuner.winner, 2, "step {interrupted_step}");
        }
    }

    #[test]
    fn ranks_try_the_same_candidates_in_the_same_steps_whatever_they_measure() {
        let timed_candidates = |fastest| {
            let choices = run_steps(&mut Tuner::default(), 50_000, |_, candidate| 5 + u64::from(candidate != fastest));
            choices.iter().map(|choice| choice.sample.map(|_| choice.candidate)).collect::<Vec<_>>()
        };
        assert!(timed_candidates(1) == timed_candidates(3));
    }

    #[test]
    fn the_time_for_a_byte_counts_with_its_penalty() {
        let mut tuner = Tuner::default();
        for _ in 0..120 {
            let choice = tuner.choose(3);
            let (micros, bytes, penalty) =
                [(4, BYTES / 2, 1.0), (6, BYTES, 1.0), (5, BYTES, 1.5)][choice.candidate as usize];
            tuner.add_time(choice, Duration::from_micros(micros), bytes, penalty);
        }
        assert_eq!(tuner.winner, 1);
    }
}
