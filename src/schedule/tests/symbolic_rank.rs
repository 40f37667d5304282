//! One rank that runs its ops on symbols. A symbol is a hash of the expression that produced it, so two symbols are
//! equal only if the same inputs were combined in the same order, and rounded in the same way.
//!
//! Memory has room for a symbol in each byte. A value is kept in its first byte.

use crate::reduce::Encoding;
use crate::schedule::links::{BufferKind, BufferRange, LinkSchedule, Op, Operand, Pipeline, RankCall, Work};
use crate::types::{Descriptor, ElementType, Operator, mix};
use std::collections::VecDeque;
use std::rc::Rc;

pub type Symbol = u64;

const UNSET: Symbol = 0;

/// The byte at `offset` in the send buffer of `rank`.
pub fn input_symbol(rank: usize, offset: usize) -> Symbol {
    mix(mix(1, rank as u64), offset as u64)
}

/// Whether any order gives the same result. The rule is stated here again, so that the test does not share a mistake.
fn is_exact(call: &Descriptor) -> bool {
    call.element.is_integer() || call.operator == Some(Operator::Max)
}

/// The reduction tree over the inputs `first..end`. Unless the operator is exact, it is neither commutative nor
/// associative here, so only the right tree gives the right symbol.
pub fn tree(call: &Descriptor, first: usize, end: usize, input: &impl Fn(usize) -> Symbol) -> Symbol {
    if end - first == 1 {
        return input(first);
    }
    let split = first + (1 << (end - first - 1).ilog2());
    let left = tree(call, first, split, input);
    let right = tree(call, split, end, input);
    if is_exact(call) { left.wrapping_add(right) } else { mix(mix(2, left), right) }
}

pub fn scaled(symbol: Symbol) -> Symbol {
    mix(3, symbol)
}

pub fn divided(symbol: Symbol) -> Symbol {
    mix(4, symbol)
}

/// What becomes of a value when it is stored in an encoding.
pub fn stored(call: &Descriptor, encoding: Encoding, symbol: Symbol) -> Symbol {
    match encoding {
        Encoding::Plain(element) if element == ElementType::F32 || is_exact(call) => symbol,
        Encoding::Plain(element) => mix(mix(5, element as u64), symbol),
        Encoding::Int8Blocks => mix(6, symbol),
    }
}

/// Where each value of an operand is kept. A compressed block has room for more values than its source may have.
fn value_offsets(operand: Operand) -> Vec<usize> {
    let offsets = 0..operand.range.len;
    match operand.encoding {
        Encoding::Plain(element) => offsets.step_by(element.bytes()).collect(),
        Encoding::Int8Blocks => offsets.filter(|offset| offset % 36 >= 4).collect(),
    }
}

/// A send or a receive of a round that has started.
#[derive(Clone)]
pub struct Transfer {
    pub slot: usize,
    pub range: BufferRange,
    /// Whom the rank had heard from when the round started.
    pub heard_from: Rc<[u64]>,
}

pub struct SymbolicRank<'a> {
    call: RankCall<'a>,
    pub schedule: LinkSchedule,
    pub pipeline: Pipeline,
    /// A call in place has no send buffer of its own, and reads the receive buffer.
    send_buffer: Option<Vec<Symbol>>,
    pub recv_buffer: Vec<Symbol>,
    scratch: Vec<Vec<Symbol>>,
    /// Has a bit for each rank from which a chain of packets has led to this one. The spare bits are set.
    pub heard_from: Rc<[u64]>,
    /// The sends that have yet to happen, by peer.
    pub sends: Vec<VecDeque<Transfer>>,
    /// The receives that have yet to happen, by peer.
    pub recvs: Vec<VecDeque<Transfer>>,
}

impl<'a> SymbolicRank<'a> {
    pub fn new(call: RankCall<'a>, schedule: LinkSchedule, input_len: usize, output_len: usize) -> Self {
        let input = (0..input_len).map(|offset| input_symbol(call.rank, offset)).collect();
        let (send_buffer, mut recv_buffer) = if call.is_in_place { (None, input) } else { (Some(input), Vec::new()) };
        recv_buffer.resize(output_len.max(recv_buffer.len()), UNSET);
        let ranks = call.topology.ranks();
        let mut heard_from = vec![0; ranks.div_ceil(64)];
        for bit in (ranks..64 * heard_from.len()).chain([call.rank]) {
            heard_from[bit / 64] |= 1 << (bit % 64);
        }
        let mut pipeline = Pipeline::default();
        pipeline.reset(&schedule);
        Self {
            call,
            schedule,
            scratch: vec![Vec::new(); pipeline.slots()],
            heard_from: heard_from.into(),
            pipeline,
            send_buffer,
            recv_buffer,
            sends: vec![VecDeque::new(); call.topology.ranks()],
            recvs: vec![VecDeque::new(); call.topology.ranks()],
        }
    }

    /// Starts every round that is ready. Returns the peer of each new transfer.
    pub fn start_rounds(&mut self) -> Vec<usize> {
        let mut peers = Vec::new();
        while let Some(slot) = self.pipeline.start_round(&self.call, &self.schedule) {
            self.scratch[slot].resize(self.pipeline.ops(slot).scratch_bytes(), UNSET);
            for op in self.pipeline.ops_of_round(slot).to_vec() {
                match op {
                    Op::Before(work) => self.carry_out(slot, work),
                    Op::Send { peer, from } => {
                        self.sends[peer].push_back(Transfer { slot, range: from, heard_from: self.heard_from.clone() });
                        peers.push(peer);
                    }
                    Op::Recv { peer, to } => {
                        self.recvs[peer].push_back(Transfer { slot, range: to, heard_from: self.heard_from.clone() });
                        peers.push(peer);
                    }
                    Op::After(_) => {}
                }
            }
            self.try_finish_round(slot);
        }
        peers
    }

    pub fn hear(&mut self, heard_by_sender: &[u64]) {
        for (own, senders) in Rc::make_mut(&mut self.heard_from).iter_mut().zip(heard_by_sender) {
            *own |= senders;
        }
    }

    pub fn try_finish_round(&mut self, slot: usize) {
        if self.pipeline.awaits_packets(slot) {
            return;
        }
        for op in self.pipeline.ops_of_round(slot).to_vec() {
            if let Op::After(work) = op {
                self.carry_out(slot, work);
            }
        }
        if !self.pipeline.ops(slot).needs_scratch_after(self.pipeline.round(slot)) {
            self.scratch[slot].clear();
        }
        self.pipeline.finish_round(slot);
    }

    pub fn memory(&mut self, slot: usize, range: BufferRange) -> &mut [Symbol] {
        let buffer = match range.buffer {
            BufferKind::Send => self.send_buffer.as_mut().unwrap_or(&mut self.recv_buffer),
            BufferKind::Recv => &mut self.recv_buffer,
            BufferKind::Scratch => &mut self.scratch[slot],
        };
        if range.len == 0 { &mut [] } else { &mut buffer[range.offset..][..range.len] }
    }

    fn read(&mut self, slot: usize, operand: Operand) -> Vec<Symbol> {
        let memory = self.memory(slot, operand.range);
        value_offsets(operand).into_iter().map(|offset| memory[offset]).collect()
    }

    fn write(&mut self, slot: usize, operand: Operand, values: impl Iterator<Item = Symbol>) {
        let call = self.call.descriptor;
        let memory = self.memory(slot, operand.range);
        memory.fill(UNSET);
        for (offset, value) in value_offsets(operand).into_iter().zip(values) {
            memory[offset] = stored(call, operand.encoding, value);
        }
    }

    fn carry_out(&mut self, slot: usize, work: Work) {
        let call = self.call.descriptor;
        match work {
            Work::Copy { from, to } => {
                let bytes = self.memory(slot, from).to_vec();
                self.memory(slot, to).copy_from_slice(&bytes);
            }
            Work::Convert { from, to } => {
                let values = self.read(slot, from);
                self.write(slot, to, values.into_iter());
            }
            Work::Scale { from, to } => {
                let values = self.read(slot, Operand { range: from, encoding: Encoding::Plain(call.element) });
                let to = Operand { range: to, encoding: Encoding::Plain(call.element.widened()) };
                self.write(slot, to, values.into_iter().map(scaled));
            }
            Work::Reduce { first_input, inputs, output, is_final } => {
                let operands = self.pipeline.ops(slot).operands[first_input..][..inputs].to_vec();
                assert!(operands.iter().all(|input| input.encoding == output.encoding));
                let values: Vec<_> = operands.into_iter().map(|input| self.read(slot, input)).collect();
                let results = (0..values[0].len()).map(|index| tree(call, 0, inputs, &|input| values[input][index]));
                self.write(slot, output, results.map(|result| if is_final { divided(result) } else { result }));
            }
        }
    }
}
