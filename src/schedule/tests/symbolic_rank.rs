//! One rank that runs its ops on symbols. A symbol is a hash of the expression that produced it, so two symbols are
//! equal only if the same inputs were combined in the same order.

use crate::schedule::links::{BufferKind, BufferRange, LinkSchedule, Op, Pipeline, RankCall, Reduction};
use crate::types::mix;
use std::collections::VecDeque;

pub type Symbol = u64;

const UNSET: Symbol = 0;

/// Element `index` of the send buffer of `rank`.
pub fn input_symbol(rank: usize, index: usize) -> Symbol {
    mix(mix(1, rank as u64), index as u64)
}

/// The reduction tree over the inputs `first..end`. Its operator is neither commutative nor associative, so only the
/// right tree gives the right symbol.
pub fn tree(first: usize, end: usize, input: &impl Fn(usize) -> Symbol) -> Symbol {
    if end - first == 1 {
        return input(first);
    }
    let split = first + (1 << (end - first - 1).ilog2());
    mix(mix(2, tree(first, split, input)), tree(split, end, input))
}

pub fn widened(symbol: Symbol) -> Symbol {
    mix(3, symbol)
}

pub fn rounded(symbol: Symbol) -> Symbol {
    mix(4, symbol)
}

/// A send or a receive of the current pipeline step.
#[derive(Clone, Copy)]
pub struct Transfer {
    slot: usize,
    range: BufferRange,
}

pub struct SymbolicRank {
    pipeline: Pipeline,
    /// A call in place has no send buffer of its own, and reads the receive buffer.
    send_buffer: Option<Vec<Symbol>>,
    pub recv_buffer: Vec<Symbol>,
    scratch: [Vec<Symbol>; Pipeline::SLOTS],
    /// The sends of the current step that have yet to happen, by peer.
    pub sends: Vec<VecDeque<Transfer>>,
    /// The receives of the current step that have yet to happen, by peer.
    pub recvs: Vec<VecDeque<Transfer>>,
    pub pending_transfers: usize,
    pub steps: usize,
    pub sent_bytes: usize,
    pub sent_bytes_off_host: usize,
}

impl SymbolicRank {
    pub fn new(call: &RankCall, input_len: usize, output_len: usize) -> Self {
        let input = (0..input_len).map(|index| input_symbol(call.rank, index)).collect();
        let (send_buffer, recv_buffer) =
            if call.is_in_place { (None, input) } else { (Some(input), vec![UNSET; output_len]) };
        Self {
            pipeline: Pipeline::default(),
            send_buffer,
            recv_buffer,
            scratch: Default::default(),
            sends: vec![VecDeque::new(); call.topology.ranks()],
            recvs: vec![VecDeque::new(); call.topology.ranks()],
            pending_transfers: 0,
            steps: 0,
            sent_bytes: 0,
            sent_bytes_off_host: 0,
        }
    }

    /// The symbols that a transfer reads or writes.
    pub fn memory_of(&mut self, transfer: Transfer) -> &mut [Symbol] {
        self.memory(transfer.slot, transfer.range)
    }

    /// Runs pipeline steps until one has transfers or the call is over. Returns the peer of each transfer.
    pub fn run_until_transfers(&mut self, call: &RankCall, schedule: &LinkSchedule) -> Vec<usize> {
        let mut peers = Vec::new();
        while peers.is_empty() {
            self.finish_step();
            if !self.pipeline.advance(call, schedule) {
                break;
            }
            peers = self.start_step();
        }
        self.pending_transfers = peers.len();
        peers
    }

    fn start_step(&mut self) -> Vec<usize> {
        self.steps += 1;
        for (slot, scratch) in self.scratch.iter_mut().enumerate() {
            scratch.resize(self.pipeline.scratch_bytes(slot), UNSET);
        }
        let mut peers = Vec::new();
        for (slot, op) in self.current_ops() {
            match op {
                Op::Copy { from, to } => self.convert(slot, from, to, |symbol| symbol),
                Op::Widen { from, to } => self.convert(slot, from, to, widened),
                Op::Send { peer, from } => {
                    self.sends[peer].push_back(Transfer { slot, range: from });
                    peers.push(peer);
                }
                Op::Recv { peer, to } => {
                    self.recvs[peer].push_back(Transfer { slot, range: to });
                    peers.push(peer);
                }
                Op::Reduce(_) | Op::CopyReceived { .. } => {}
            }
        }
        peers
    }

    fn finish_step(&mut self) {
        for (slot, op) in self.current_ops() {
            match op {
                Op::CopyReceived { from, to } => self.convert(slot, from, to, |symbol| symbol),
                Op::Reduce(reduction) => self.reduce(slot, reduction),
                _ => {}
            }
        }
    }

    fn current_ops(&self) -> Vec<(usize, Op)> {
        self.pipeline.ops().map(|(slot, op)| (slot, *op)).collect()
    }

    fn memory(&mut self, slot: usize, range: BufferRange) -> &mut [Symbol] {
        let buffer = match range.buffer {
            BufferKind::Send => self.send_buffer.as_mut().unwrap_or(&mut self.recv_buffer),
            BufferKind::Recv => &mut self.recv_buffer,
            BufferKind::Scratch => &mut self.scratch[slot],
        };
        if range.len == 0 { &mut [] } else { &mut buffer[range.offset..][..range.len] }
    }

    fn convert(&mut self, slot: usize, from: BufferRange, to: BufferRange, conversion: fn(Symbol) -> Symbol) {
        let symbols: Vec<_> = self.memory(slot, from).iter().map(|&symbol| conversion(symbol)).collect();
        self.memory(slot, to).copy_from_slice(&symbols);
    }

    fn reduce(&mut self, slot: usize, reduction: Reduction) {
        let inputs: Vec<_> =
            (0..reduction.inputs).map(|input| self.memory(slot, reduction.input(input)).to_vec()).collect();
        for (index, output) in self.memory(slot, reduction.output).iter_mut().enumerate() {
            let result = tree(0, reduction.inputs, &|input| inputs[input][index]);
            *output = if reduction.is_final { rounded(result) } else { result };
        }
    }
}
