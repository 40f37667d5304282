//! The commands that the kernel understands, and how they are written in a ring.

use super::sizes::COMMAND_WORDS;
use crate::schedule::cost_model::{GpuAlgorithm, GpuSchedule};
use crate::types::ElementType;

/// From this bit up, each word of a command holds the number of the ring's lap.
const LAP_SHIFT: u32 = 57;

/// One command for one channel. The addresses are the GPU's.
#[derive(Clone, Copy)]
pub struct Command {
    /// What to do: end, copy, or an encoded [`PeerCollective`].
    pub opcode: u64,
    pub to: u64,
    pub from: u64,
    pub len: u64,
}

impl Command {
    /// Ends the block that serves the channel.
    pub(super) const END: Self = Self { opcode: 0, to: 0, from: 0, len: 0 };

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

/// The element types that the kernel can reduce. The numbers are those of the kernel's `Format`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PeerFormat {
    #[default]
    F32 = 0,
    F16 = 1,
    Bf16 = 2,
}

impl PeerFormat {
    /// Returns `None` for a type that the kernel cannot reduce.
    pub fn of(element: ElementType) -> Option<Self> {
        match element {
            ElementType::F32 => Some(Self::F32),
            ElementType::F16 => Some(Self::F16),
            ElementType::Bf16 => Some(Self::Bf16),
            _ => None,
        }
    }
}

/// The parameters of a collective over peer memory. All ranks must give their kernels the same ones.
#[derive(Clone, Copy)]
pub struct PeerCollective {
    /// Each of its channels gets the same command.
    pub schedule: GpuSchedule,
    /// An all-gather ignores the format.
    pub format: PeerFormat,
    /// Whether sums are divided by the number of ranks.
    pub averages: bool,
}

impl PeerCollective {
    /// Returns the first word of the [`Command`], which the kernel's `run_peer_collective` unpacks.
    pub fn encode(self) -> u64 {
        // These are the numbers of the kernel's `CommandKind`.
        let kind: u64 = match self.schedule.algorithm {
            GpuAlgorithm::OneShot => 2,
            GpuAlgorithm::TwoShot => 3,
            GpuAlgorithm::ReduceScatter => 4,
            GpuAlgorithm::AllGather => 5,
        };
        kind | (self.format as u64) << 3
            | u64::from(self.averages) << 5
            | (self.schedule.channels as u64) << 8
            | (self.schedule.piece_bytes as u64) << 16
    }
}
