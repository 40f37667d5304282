//! Whether a rank is about to overwrite lines that a reader holds.
//!
//! Where all ranks write, each takes over the tile that it has just read. One-way traffic cannot trade tiles so: its
//! writer meets the reader's lines on every lap. The exception is a broadcast between two ranks that take turns as
//! root. They share one tile in each slot, and the rank that read it exactly a lap ago has it to itself.

use crate::plan::board::{Algorithm, Ranks, SLOTS, Schedule};
use crate::transport::shm::Chart;

/// For each slot, the step at which this rank holds its broadcast tile.
#[derive(Default)]
pub struct Tenancy([u64; SLOTS as usize]);

impl Tenancy {
    /// Notes a step, and tells whether this rank's writes in it would meet a reader's lines.
    #[inline(always)]
    pub fn enter(&mut self, board: Chart, schedule: &Schedule, number: u64) -> bool {
        if schedule.writers == Ranks::All || schedule.inline {
            return false;
        }
        let Ranks::Only(root) = schedule.writers else { return true };
        let held_until = &mut self.0[(number % SLOTS) as usize];
        let is_shared_by_pair = board.ranks() == 2 && schedule.algorithm == Algorithm::Spread;
        if is_shared_by_pair && root as usize != board.rank {
            *held_until = number + SLOTS;
        }
        !is_shared_by_pair || *held_until != number
    }
}
