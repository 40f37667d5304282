//! The words that a communicator shares with its kernel. This is the `ControlBlock` of `kernels/layout.cuh`.

use super::sizes::*;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;

/// A word that has a cache line to itself.
#[repr(C)]
pub(super) struct Flag {
    value: AtomicU64,
    padding: [AtomicU64; 15],
}

impl Deref for Flag {
    type Target = AtomicU64;

    fn deref(&self) -> &AtomicU64 {
        &self.value
    }
}

/// Both lengths are stored plus one, so that 0 means none.
#[repr(C)]
pub(super) struct LengthMismatch {
    pub sent: AtomicU64,
    pub expected: AtomicU64,
}

/// The kernel's request for a copy between pageable memory and a bounce buffer.
#[repr(C)]
pub(super) struct HostCopy {
    pub requested: AtomicU64,
    pub address: AtomicU64,
    pub bounce_offset: AtomicU64,
    /// The lowest bit is 1 if the data goes to the bounce buffer.
    pub len_and_target: AtomicU64,
    padding: [AtomicU64; 4],
    pub completed: AtomicU64,
    more_padding: [AtomicU64; 7],
}

/// The host writes `abort`, `end`, `commands`, all that is posted, and that a copy is completed. The kernel writes the rest.
#[repr(C)]
pub(super) struct ControlBlock {
    pub abort: Flag,
    pub end: Flag,

    pub started: Flag,
    pub finished: Flag,
    pub finished_eager: Flag,
    pub overlapped: Flag,
    pub poisoned: Flag,

    pub announcement: Flag,
    /// The number of commands that each channel has completed.
    pub completed: [Flag; MAX_COPY_CHANNELS],
    pub commands: [[[AtomicU64; COMMAND_WORDS]; RING_DEPTH]; MAX_COPY_CHANNELS],

    pub block_status: [AtomicU64; MAX_BLOCKS],

    pub records: [[AtomicU64; 6]; CALL_RECORDS],
    pub block_mismatches: [LengthMismatch; MAX_GROUP_RANKS],
    pub call_posted: Flag,
    pub call_completed: [AtomicU64; MAX_BLOCKS],
    pub posted_history_hash: AtomicU64,
    padding: AtomicU64,
    pub posted_call: [AtomicU64; CALL_WORDS_WITH_SPANS],

    pub message_mismatches: [LengthMismatch; MAX_GROUP_RANKS],
    pub awaited_lens: [AtomicU64; DIRECTIONS],
    pub awaited_tiles: [AtomicU64; DIRECTIONS],
    pub finished_tiles: [AtomicU64; DIRECTIONS],
    pub transfers_posted: [AtomicU64; DIRECTIONS],
    pub transfers_completed: [AtomicU64; DIRECTIONS],
    pub posted_transfers: [[AtomicU64; TRANSFER_WORDS]; DIRECTIONS],
    pub unmatched_messages: [AtomicU64; DIRECTIONS],

    pub host_copies: [HostCopy; 2 * DIRECTIONS],
}

const _: () = assert!(size_of::<ControlBlock>() == 22912);
