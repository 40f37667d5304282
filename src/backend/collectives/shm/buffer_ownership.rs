//! Predicts whether a rank is about to overwrite cache lines that a reader holds, which decides how it copies.
//!
//! Where all ranks write, each takes over the data buffer that it has just read, so the lines are its own. Where data
//! flows one way, buffers cannot be swapped like that, and the writer meets the reader's lines in every rotation, which
//! is one pass round the ring of data buffers. The exception is a broadcast between two ranks that take turns as root.
//! They use the same data buffers, so the rank that read one exactly a rotation ago has it to itself.

use crate::schedule::shm::{BUFFERS_PER_RANK, RankSet, ShmAlgorithm, ShmSchedule};
use crate::transport::shm::SegmentView;

#[derive(Default)]
pub(super) struct BufferOwnership {
    /// For each data buffer that broadcasts use, the step in which this rank would find it in its own cache.
    owned_at_step: [u64; BUFFERS_PER_RANK as usize],
}

impl BufferOwnership {
    /// Takes note of step `number`, and returns whether this rank's writes in it would meet a reader's lines.
    #[inline(always)]
    pub fn begin_step(&mut self, segment: SegmentView, schedule: &ShmSchedule, number: u64) -> bool {
        if schedule.writers == RankSet::All || schedule.is_inline {
            return false;
        }
        let RankSet::Only(root) = schedule.writers else { return true };
        let is_broadcast_between_two = segment.ranks() == 2 && schedule.algorithm == ShmAlgorithm::OneShot;
        if !is_broadcast_between_two {
            return true;
        }
        let owned_at_step = &mut self.owned_at_step[(number % BUFFERS_PER_RANK) as usize];
        if root as usize != segment.rank {
            *owned_at_step = number + BUFFERS_PER_RANK;
        }
        *owned_at_step != number
    }
}
