//! Lets a rank answer a broadcast in the memory from which it has just read one.
//!
//! Writing cache lines that a peer has read costs a round of invalidations, and writing lines that one has read oneself
//! costs none. So two ranks have one more data buffer, which goes back and forth between them. Only the rank that last read
//! it may write it, and that rank need not wait for anyone. Both ranks make the same calls, so both know whose turn it is.

use crate::schedule::shm::{RankSet, ShmAlgorithm, ShmSchedule};

#[derive(Default)]
pub(super) struct ReplyBuffer {
    next_writer: u32,
    /// The number of the last step whose data went through the buffer.
    last_step: Option<u64>,
}

impl ReplyBuffer {
    /// Decides whether step `number` uses the buffer. Every rank must call this once for each step.
    #[inline(always)]
    pub fn begin_step(&mut self, ranks: usize, schedule: &ShmSchedule, number: u64) {
        let fills_one_buffer =
            schedule.algorithm == ShmAlgorithm::OneShot && schedule.steps == 1 && !schedule.is_inline;
        if ranks == 2 && fills_one_buffer && schedule.writers == RankSet::Only(self.next_writer) {
            self.next_writer ^= 1;
            self.last_step = Some(number);
        }
    }

    #[inline(always)]
    pub fn is_used_in(&self, number: u64) -> bool {
        self.last_step == Some(number)
    }
}
