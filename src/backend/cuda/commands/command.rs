//! The commands that the kernel's copy blocks understand, and how they are written in a ring.

use super::sizes::COMMAND_WORDS;

/// From this bit up, each word of a command holds the number of the ring's lap.
const LAP_SHIFT: u32 = 57;

/// One command for one channel. The addresses are the GPU's.
#[derive(Clone, Copy)]
pub(super) struct Command {
    opcode: u64,
    to: u64,
    from: u64,
    len: u64,
}

impl Command {
    /// Ends the block that serves the channel. The kernel keeps the hash for the direct launches that follow.
    pub(super) fn end(history_hash: u64) -> Self {
        const END: u64 = 0;
        Self { opcode: END, to: history_hash >> 32, from: history_hash & u64::from(u32::MAX), len: 0 }
    }

    pub(super) fn copy(to: u64, from: u64, len: usize) -> Self {
        const COPY: u64 = 1;
        Self { opcode: COPY, to, from, len: len as u64 }
    }

    /// Returns the words to store in the ring, whose laps count from 1. Every word bears the lap, so that the kernel
    /// can read them all in one trip over the bus, and tell them from those of the lap before.
    pub(super) fn encode(self, lap: u64) -> [u64; COMMAND_WORDS] {
        [self.opcode, self.to, self.from, self.len].map(|word| word | lap << LAP_SHIFT)
    }
}
