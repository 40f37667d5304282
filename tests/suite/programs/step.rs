//! One step of a program: what it reads and writes, what the model makes of it, and the C calls that it stands for.

use crate::support::*;
use std::ffi::c_int;
use std::ops::Range;

/// Reductions are wrapping sums of bytes, so that buffers can overlap at any byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    AllReduce,
    AllGather,
    ReduceScatter,
    AlltoAll,
    Broadcast {
        root: usize,
    },
    Reduce {
        root: usize,
    },
    Gather {
        root: usize,
    },
    Scatter {
        root: usize,
    },
    /// This is a send and its receive. Both may be on the same rank.
    Transfer {
        from: usize,
        to: usize,
        tag: u64,
        any_source: bool,
    },
}

use Action::*;

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// This is the index of the communicator. All communicators have the same ranks.
    pub comm: usize,
    pub block_len: usize,
    /// These are the offsets of each rank's input in the memory, which has the buffers of all ranks.
    pub input_starts: Vec<usize>,
    /// These are the offsets of each rank's output.
    pub output_starts: Vec<usize>,
}

impl Step {
    fn ranks(&self) -> usize {
        self.input_starts.len()
    }

    /// Returns the bytes that the step reads on this rank. The range is empty if the rank's input is ignored.
    pub fn input(&self, rank: usize) -> Range<usize> {
        let blocks = match self.action {
            Broadcast { root } | Scatter { root } | Transfer { from: root, .. } if root != rank => 0,
            ReduceScatter | AlltoAll | Scatter { .. } => self.ranks(),
            _ => 1,
        };
        let start = self.input_starts[rank];
        start..start + blocks * self.block_len
    }

    /// Returns the bytes that the step writes on this rank. The range is empty if the rank's output is ignored.
    pub fn output(&self, rank: usize) -> Range<usize> {
        let blocks = match self.action {
            Reduce { root } | Gather { root } | Transfer { to: root, .. } if root != rank => 0,
            AllGather | AlltoAll | Gather { .. } => self.ranks(),
            _ => 1,
        };
        let start = self.output_starts[rank];
        start..start + blocks * self.block_len
    }

    /// Runs the step for all ranks on the model's memory.
    pub fn apply(&self, memory: &mut [u8]) {
        let inputs: Vec<Vec<u8>> = (0..self.ranks()).map(|rank| memory[self.input(rank)].to_vec()).collect();
        for rank in 0..self.ranks() {
            let output = &mut memory[self.output(rank)];
            if output.is_empty() {
                continue;
            }
            // Each sender gives this rank one block: its only one, or the one that has this rank's number.
            let has_block_per_rank = matches!(self.action, ReduceScatter | AlltoAll | Scatter { .. });
            let block_start = if has_block_per_rank { rank * self.block_len } else { 0 };
            let block_from = |sender: usize| &inputs[sender][block_start..][..self.block_len];
            match self.action {
                Broadcast { root: sender } | Scatter { root: sender } | Transfer { from: sender, .. } => {
                    output.copy_from_slice(block_from(sender));
                }
                AllGather | AlltoAll | Gather { .. } => {
                    for (sender, block) in output.chunks_mut(self.block_len).enumerate() {
                        block.copy_from_slice(block_from(sender));
                    }
                }
                AllReduce | ReduceScatter | Reduce { .. } => {
                    output.copy_from_slice(block_from(0));
                    for sender in 1..self.ranks() {
                        add_bytes(output, block_from(sender));
                    }
                }
            }
        }
    }

    /// Makes this rank's calls of the step, if it has any, inside an open group. The group's end reports any refusal.
    /// `comms` are the rank's communicators.
    pub fn issue(&self, comms: &[Comm], memory: *mut u8) {
        let Comm { raw: comm, rank, .. } = comms[self.comm];
        let send = memory.wrapping_add(self.input_starts[rank]).cast();
        let recv = memory.wrapping_add(self.output_starts[rank]).cast();
        let count = self.block_len;
        let stream = null_mut();
        let _ = unsafe {
            match self.action {
                AllReduce => gxclAllReduce(send, recv, count, U8, SUM, comm, stream),
                AllGather => gxclAllGather(send, recv, count, U8, comm, stream),
                ReduceScatter => gxclReduceScatter(send, recv, count, U8, SUM, comm, stream),
                AlltoAll => gxclAlltoAll(send, recv, count, U8, comm, stream),
                Broadcast { root } => gxclBroadcast(send, recv, count, U8, root as c_int, comm, stream),
                Reduce { root } => gxclReduce(send, recv, count, U8, SUM, root as c_int, comm, stream),
                Gather { root } => gxclGather(send, recv, count, U8, root as c_int, comm, stream),
                Scatter { root } => gxclScatter(send, recv, count, U8, root as c_int, comm, stream),
                Transfer { from, to, tag, any_source } => {
                    if rank == from {
                        let _ = gxclSendTagged(send, count, U8, to as c_int, tag, comm, stream);
                    }
                    if rank != to {
                        return;
                    }
                    let source = if any_source { GXCL_ANY_SOURCE } else { from as c_int };
                    gxclRecvTagged(recv, count, U8, source, tag, null_mut(), comm, stream)
                }
            }
        };
    }
}

fn add_bytes(sums: &mut [u8], terms: &[u8]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = sum.wrapping_add(*term);
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
