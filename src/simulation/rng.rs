//! Seeded random numbers.

use std::ops::Range;
use std::time::Duration;

/// The generator is SplitMix64.
#[derive(Default)]
pub struct Rng {
    state: u64,
}

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self { state: seed }
    }

    pub fn word(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }

    pub fn within(&mut self, range: Range<usize>) -> usize {
        range.start + self.word() as usize % range.len()
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.within(0..odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())]
    }

    pub fn time_up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_nanos(self.word() % (longest.as_nanos() as u64 + 1))
    }
}
