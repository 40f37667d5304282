//! The arguments of a launch. This is the `KernelArguments` of `kernels/layout.cuh`.
//!
//! After a first word that says where the outputs are, they hold a `CommArguments` for each communicator, the work of the
//! direct launches, and as many outputs as fit.

use crate::backend::cuda::work::{DirectWork, LaunchBlocks};
use crate::error::{Result, ensure};
use std::ops::Range;

/// CUDA 12.0 gives a kernel at most 4 KiB of arguments.
const MAX_WORDS: usize = 512;
const COMM_WORDS: usize = 6;
const OUTPUT_WORDS: usize = 2;

/// The most communicators that one launch serves.
pub const MAX_LAUNCH_COMMS: usize = 32;

/// Returns how many words of direct work fit for each of so many communicators in one launch.
pub fn room_for_direct_work(comms: usize) -> usize {
    ((MAX_WORDS - 1) / comms).saturating_sub(COMM_WORDS)
}

/// What the blocks of one communicator are given. The addresses are the GPU's.
pub struct CommArguments<'a> {
    pub control_block: u64,
    pub device_state: u64,
    pub launch_id: u64,
    pub eager_number: u64,
    pub batch_number: u32,
    pub blocks: LaunchBlocks,
    pub work: &'a DirectWork,
}

/// A buffer that the kernel poisons if its communicator's launch fails.
pub struct Output<'a> {
    /// The communicator's index in the launch.
    pub comm: usize,
    pub addresses: &'a Range<usize>,
}

pub struct KernelArguments {
    words: [u64; MAX_WORDS],
    len: usize,
    /// Where the `CommArguments` end.
    comms_end: usize,
}

impl KernelArguments {
    pub fn new(comms: usize) -> Self {
        let comms_end = 1 + comms * COMM_WORDS;
        Self { words: [0; _], len: comms_end, comms_end }
    }

    pub fn words(&self) -> &[u64] {
        &self.words[..self.len]
    }

    /// Adds words at the end, and returns where they start. The kernel counts from the second word.
    fn append(&mut self, words: &[u64]) -> u64 {
        let start = self.len;
        self.len += words.len();
        self.words[start..self.len].copy_from_slice(words);
        start as u64 - 1
    }

    pub fn set_comm(&mut self, index: usize, comm: &CommArguments) -> Result<()> {
        let CommArguments { work, blocks, .. } = *comm;
        ensure!(
            self.len + work.word_count() <= MAX_WORDS,
            InvalidUsage,
            "the groups that the threads of this process launch together on one GPU have too many calls; make them smaller"
        );
        let calls_start = self.append(&work.call_words);
        let transfers_start = self.append(work.transfers.as_flattened());
        let block_counts = blocks.copy | blocks.collective << 8 | blocks.transfer << 16;
        self.words[1 + index * COMM_WORDS..][..COMM_WORDS].copy_from_slice(&[
            comm.control_block,
            comm.device_state,
            comm.launch_id,
            comm.eager_number,
            u64::from(comm.batch_number) | calls_start << 32 | (work.call_count as u64) << 48,
            transfers_start | (work.transfers.len() as u64) << 16 | (block_counts as u64) << 32,
        ]);
        Ok(())
    }

    /// Adds as many outputs as fit, and leaves the rest in the iterator.
    pub fn take_outputs<'a>(&mut self, outputs: &mut impl Iterator<Item = Output<'a>>) {
        let start = self.len as u64 - 1;
        let mut count = 0;
        for Output { comm, addresses } in outputs.take((MAX_WORDS - self.len) / OUTPUT_WORDS) {
            self.append(&[addresses.start as u64, (addresses.len() << 8 | comm) as u64]);
            count += 1;
        }
        self.words[0] = start | count << 32;
    }

    /// Removes the work and the outputs, to make room for more outputs.
    pub fn keep_only_comms(&mut self) {
        self.len = self.comms_end;
    }
}
