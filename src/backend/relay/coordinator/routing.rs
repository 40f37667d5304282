//! Works out which blocks of a collective's requests each rank gets in its reply.
//!
//! A reply refers to the memory of the requests, so nothing is copied. A reduction is routed like the collective that
//! only moves the same blocks: an AllReduce like an AllGather, for example. The rank that gets them reduces them.

use crate::backend::relay::connection::Frame;
use crate::backend::relay::payload::{MemoryQuota, SharedBytes};
use crate::backend::relay::protocol::COUNT_BYTES;
use crate::types::ElementType;
use crate::wire::{Flags, Header, Opcode};

/// The payload of one rank's reply.
pub struct ReplyPayload {
    /// It is `None` if the rank gets no blocks.
    element: Option<ElementType>,
    /// For an AllToAllV, the number of elements in each block, as it goes on the wire.
    encoded_counts: Option<SharedBytes>,
    /// They are in the order of their senders.
    blocks: Vec<SharedBytes>,
}

impl ReplyPayload {
    fn block_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.len()).sum()
    }

    pub fn payload_bytes(&self) -> usize {
        self.block_bytes() + self.encoded_counts.as_ref().map_or(0, |counts| counts.len())
    }

    /// Sets the element type, the count and the flags of the reply's header.
    pub fn describe_in(&self, header: Header) -> Header {
        let count = self.element.map_or(0, |element| self.block_bytes() / element.bytes());
        let flags = if self.encoded_counts.is_some() { Flags::COUNTS_PREFIX } else { 0 };
        Header { element: self.element, count: count as u64, flags, ..header }
    }

    /// The parts of the payload, in their order on the wire.
    pub fn into_parts(mut self) -> Vec<SharedBytes> {
        if let Some(counts) = self.encoded_counts {
            self.blocks.insert(0, counts);
        }
        self.blocks
    }
}

/// Yields the payload of each rank's reply, in the order of the ranks.
pub struct Router<'a> {
    requests: &'a [Frame],
    quota: &'a MemoryQuota,
    next_rank: usize,
    /// For an AllToAllV: where the block for `next_rank` starts in each request.
    block_offsets: Vec<usize>,
}

impl<'a> Router<'a> {
    /// `requests` has the request of each rank, in order. They must be valid, and agree.
    pub fn new(requests: &'a [Frame], quota: &'a MemoryQuota) -> Self {
        let ranks = requests.len();
        Self { requests, quota, next_rank: 0, block_offsets: vec![ranks * COUNT_BYTES; ranks] }
    }

    /// The blocks that `rank` gets from a collective with fixed counts.
    fn fixed_blocks(&self, rank: usize) -> Vec<SharedBytes> {
        let requests = self.requests;
        let opcode = requests[0].header.opcode;
        let root = requests[0].header.root as usize;
        let block_for_rank = |request: &Frame| {
            let block_bytes = request.payload.len() / requests.len();
            request.payload.slice(rank * block_bytes, block_bytes)
        };
        match opcode {
            Opcode::Barrier | Opcode::SetTimeout => Vec::new(),
            Opcode::Broadcast => vec![requests[root].payload.clone()],
            Opcode::Scatter => vec![block_for_rank(&requests[root])],
            Opcode::ReduceScatter | Opcode::AllToAll => requests.iter().map(block_for_rank).collect(),
            Opcode::Gather | Opcode::Reduce if rank != root => Vec::new(),
            // The root of those two gets every whole input, and so do all ranks of an AllGather or an AllReduce.
            _ => requests.iter().map(|request| request.payload.clone()).collect(),
        }
    }

    fn all_to_all_v_reply(&mut self, rank: usize, element: Option<ElementType>) -> ReplyPayload {
        let element_bytes = element.map_or(0, |element| element.bytes());
        let mut encoded_counts = Vec::with_capacity(self.requests.len() * COUNT_BYTES);
        let mut blocks = Vec::with_capacity(self.requests.len() + 1);
        for (request, offset) in self.requests.iter().zip(&mut self.block_offsets) {
            let count = request.count_for(rank);
            let block_bytes = count as usize * element_bytes;
            encoded_counts.extend(count.to_le_bytes());
            blocks.push(request.payload.slice(*offset, block_bytes));
            *offset += block_bytes;
        }
        ReplyPayload { element, encoded_counts: Some(self.quota.count(encoded_counts).into()), blocks }
    }
}

impl Iterator for Router<'_> {
    type Item = ReplyPayload;

    fn next(&mut self) -> Option<ReplyPayload> {
        let rank = self.next_rank;
        let Header { opcode, element, .. } = self.requests.get(rank)?.header;
        self.next_rank += 1;
        if opcode == Opcode::AllToAllV {
            return Some(self.all_to_all_v_reply(rank, element));
        }
        let blocks = self.fixed_blocks(rank);
        let element = if blocks.is_empty() { None } else { element };
        Some(ReplyPayload { element, encoded_counts: None, blocks })
    }
}
