//! Makes any collective call, and compares its whole effect on memory with what the oracle says.
//!
//! Both buffers lie at odd alignments in one block of memory, whose other bytes hold a marker. The check computes what
//! the whole block must hold after the call, so it finds a write outside the output as well as a wrong result.

use super::comm::Comm;
use super::results::ok;
use Kind::*;
use gxcl::capi::*;
use gxcl::{ElementType, Operator, oracle};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

pub type Stream = *mut c_void;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Reduce,
    AllReduce,
    ReduceScatter,
    ReduceScatterv,
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    AlltoAll,
    AlltoAllv,
    AllGatherv,
}

impl Kind {
    pub const ALL: [Self; 11] = [
        Reduce,
        AllReduce,
        ReduceScatter,
        ReduceScatterv,
        Broadcast,
        AllGather,
        Gather,
        Scatter,
        AlltoAll,
        AlltoAllv,
        AllGatherv,
    ];

    pub fn reduces(self) -> bool {
        matches!(self, Reduce | AllReduce | ReduceScatter | ReduceScatterv)
    }
}

/// Inputs repeat after this prime number of elements, so that the oracle need only reduce one period.
const PERIOD: usize = 127;
/// This marker fills the memory around the buffers.
const UNTOUCHED: u8 = 0xa5;

fn hash(word: u64) -> u64 {
    (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(27)
}

/// Returns the bits of one number in a rank's input. A complex element takes two numbers.
fn input_number(element: ElementType, rank: usize, seed: usize, index: u64) -> u64 {
    let own_bits = hash(hash(index << 40 | (seed << 13 | rank) as u64));
    if index % 16 == 15 {
        return own_bits;
    }
    let same_on_all_ranks = hash(hash(index + 1));
    let large = 2f64.powi((same_on_all_ranks % 31) as i32);
    // Two of three ranks hold values that cancel. They swallow the third rank's value unless that is added after them.
    let value = match (index + rank as u64) % 3 {
        0 => large,
        1 => -large,
        _ => own_bits as i64 as f64 / 2f64.powi(58 + (own_bits % 16) as i32),
    };
    oracle::nearest(element, value)
}

/// Makes one period of a rank's input: values of both signs and very different magnitudes, and some arbitrary bits.
pub fn input(element: ElementType, rank: usize, seed: usize) -> Vec<u8> {
    let is_complex = matches!(element, ElementType::Complex64 | ElementType::Complex128);
    let numbers_per_element = if is_complex { 2 } else { 1 };
    let number_bytes = element.bytes() / numbers_per_element;
    let mut bytes = Vec::new();
    for index in 0..PERIOD * numbers_per_element {
        let bits = input_number(element, rank, seed, index as u64);
        bytes.extend(&bits.to_le_bytes()[..number_bytes]);
    }
    bytes
}

/// Fills `buffer` from the endless repetition of `period`, starting `offset` bytes in.
fn fill(buffer: &mut [u8], period: &[u8], offset: usize) {
    let mut period = period.to_vec();
    let shift = offset % period.len();
    period.rotate_left(shift);
    for chunk in buffer.chunks_mut(period.len()) {
        chunk.copy_from_slice(&period[..chunk.len()]);
    }
}

/// The blocks of one buffer, in elements. A buffer that the call must ignore has no blocks.
struct Blocks {
    counts: Vec<usize>,
    starts: Vec<usize>,
}

impl Blocks {
    /// Lays the blocks out in rank order, without gaps.
    fn packed(counts: Vec<usize>) -> Self {
        let starts = (0..counts.len()).map(|rank| counts[..rank].iter().sum()).collect();
        Self { counts, starts }
    }

    /// Lays the blocks out in reverse rank order, with `gap` elements between them.
    fn reversed_with_gaps(counts: Vec<usize>, gap: usize) -> Self {
        let start_of = |rank: usize| counts[rank + 1..].iter().map(|count| count + gap).sum();
        let starts = (0..counts.len()).map(start_of).collect();
        Self { counts, starts }
    }

    /// Returns the number of elements up to the end of the last block.
    fn extent(&self) -> usize {
        self.starts.iter().zip(&self.counts).map(|(start, count)| start + count).max().unwrap_or(0)
    }

    /// Returns where this buffer starts in an in-place call. Beside a buffer with a block for each rank, a single block
    /// starts at the rank's own block of that buffer.
    fn in_place_start(&self, other: &Self, rank: usize) -> usize {
        let is_inside_other = other.counts.len() > self.counts.len() && other.counts.len() > 1;
        if is_inside_other { other.starts[rank] } else { 0 }
    }
}

/// Where a rank's two buffers lie in the memory of a check.
struct Layout {
    send: Blocks,
    recv: Blocks,
    /// The send buffer starts this many bytes into the memory.
    send_offset: usize,
    /// The receive buffer starts this many bytes into the memory.
    recv_offset: usize,
}

/// A collective call, described alike on all ranks.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub kind: Kind,
    pub element: ElementType,
    pub operator: Option<Operator>,
    /// This is the count of a block. For the variable-count collectives it is that of the largest block.
    pub count: usize,
    pub in_place: bool,
    /// The seed varies the inputs, the root and the alignment.
    pub seed: usize,
}

impl Call {
    /// Describes an out-of-place call. A reduction is a sum.
    pub fn new(kind: Kind, element: ElementType, count: usize, seed: usize) -> Self {
        let operator = kind.reduces().then_some(Operator::Sum);
        Self { kind, element, operator, count, in_place: false, seed }
    }

    /// Returns how many bytes [`Self::check_in`] needs.
    pub fn memory_needed(&self, ranks: usize) -> usize {
        let blocks = if matches!(self.kind, Broadcast | Reduce | AllReduce) { 1 } else { ranks };
        2 * blocks * (self.count + 3) * self.element.bytes() + 512
    }

    /// Makes the call on ordinary memory, and asserts that its effect is right.
    #[track_caller]
    pub fn check(&self, comm: Comm) {
        self.check_in(comm, &mut vec![0; self.memory_needed(comm.ranks)]);
    }

    /// Makes the call with both buffers in `memory`, and asserts that its effect is right.
    #[track_caller]
    pub fn check_in(&self, comm: Comm, memory: &mut [u8]) {
        self.check_through(comm, memory, |memory, make| ok(make(memory.as_mut_ptr(), null_mut())));
    }

    /// Checks the call, but lets `run` decide how it is made: in a group, on a stream, or on a copy of the memory.
    /// `run` gets the prepared memory, and a function that makes the call given a base address and a stream. The results
    /// must be in the memory when `run` returns.
    #[track_caller]
    pub fn check_through(
        &self,
        comm: Comm,
        memory: &mut [u8],
        run: impl FnOnce(&mut [u8], &dyn Fn(*mut u8, Stream) -> gxclResult_t),
    ) {
        let Comm { rank, ranks, .. } = comm;
        let memory = &mut memory[..self.memory_needed(ranks)];
        let width = self.element.bytes();
        let layout = self.layout(rank, ranks);
        let inputs: Vec<_> = (0..ranks).map(|rank| input(self.element, rank, self.seed)).collect();
        let own_input = &inputs[rank];

        memory.fill(UNTOUCHED);
        // The first element of the input doubles as the scalar of a pre-multiplied sum.
        memory[..width].copy_from_slice(&own_input[..width]);
        fill(&mut memory[layout.send_offset..][..layout.send.extent() * width], own_input, 0);
        let mut expected = memory.to_vec();
        self.write_expected_output(&mut expected[layout.recv_offset..], &layout.recv, rank, &inputs);

        run(memory, &|base, stream| {
            // The scalar is read from host memory at once, or from beside the buffers when the call runs.
            let scalar = if self.has_immediate_scalar() { own_input.as_ptr() } else { base };
            self.make(comm, base, &layout, scalar, stream)
        });
        if memory != expected {
            let first_wrong = memory.iter().zip(&expected).position(|(got, expected)| got != expected).unwrap();
            let in_output = first_wrong as isize - layout.recv_offset as isize;
            panic!("rank {rank} of {ranks}: {self:?} is wrong at byte {in_output} of the output");
        }
    }

    fn root(&self, ranks: usize) -> usize {
        self.seed % ranks
    }

    fn has_immediate_scalar(&self) -> bool {
        self.seed % 2 == 1
    }

    /// Returns the count that one rank gives another in a variable-count collective.
    fn variable_count(&self, from: usize, to: usize) -> usize {
        // In place, a pair's two blocks must be of one size.
        let pair = if self.in_place { from + to } else { from + 2 * to };
        let choices = [self.count, self.count / 3, 0, self.count.min(1), self.count - self.count / 5];
        choices[(pair + self.seed) % choices.len()]
    }

    fn send_blocks(&self, rank: usize, ranks: usize) -> Blocks {
        let is_root = rank == self.root(ranks);
        match self.kind {
            Broadcast | Scatter if !is_root => Blocks::packed(Vec::new()),
            Broadcast | Reduce | AllReduce | AllGather | Gather => Blocks::packed(vec![self.count]),
            ReduceScatter | Scatter | AlltoAll => Blocks::packed(vec![self.count; ranks]),
            AllGatherv => Blocks::packed(vec![self.variable_count(rank, 0)]),
            ReduceScatterv => Blocks::packed((0..ranks).map(|peer| self.variable_count(peer, 0)).collect()),
            AlltoAllv => {
                let counts = (0..ranks).map(|peer| self.variable_count(rank, peer)).collect();
                Blocks::reversed_with_gaps(counts, 2)
            }
        }
    }

    fn recv_blocks(&self, rank: usize, ranks: usize) -> Blocks {
        let is_root = rank == self.root(ranks);
        match self.kind {
            Reduce | Gather if !is_root => Blocks::packed(Vec::new()),
            Broadcast | Reduce | AllReduce | ReduceScatter | Scatter => Blocks::packed(vec![self.count]),
            AllGather | Gather | AlltoAll => Blocks::packed(vec![self.count; ranks]),
            ReduceScatterv => Blocks::packed(vec![self.variable_count(rank, 0)]),
            AllGatherv => {
                let counts = (0..ranks).map(|peer| self.variable_count(peer, 0)).collect();
                Blocks::reversed_with_gaps(counts, 3)
            }
            AlltoAllv => {
                let counts = (0..ranks).map(|peer| self.variable_count(peer, rank)).collect();
                if self.in_place { Blocks::reversed_with_gaps(counts, 2) } else { Blocks::packed(counts) }
            }
        }
    }

    fn layout(&self, rank: usize, ranks: usize) -> Layout {
        let send = self.send_blocks(rank, ranks);
        let recv = self.recv_blocks(rank, ranks);
        let first_offset = 64 + (self.seed * 7 + rank * 3) % 64;
        if !self.in_place {
            let recv_offset = self.memory_needed(ranks) / 2 + (self.seed + rank) % 64;
            return Layout { send, recv, send_offset: first_offset, recv_offset };
        }
        let send_offset = first_offset + send.in_place_start(&recv, rank) * self.element.bytes();
        let recv_offset = first_offset + recv.in_place_start(&send, rank) * self.element.bytes();
        Layout { send, recv, send_offset, recv_offset }
    }

    /// Writes what the call must leave in this rank's receive buffer. `inputs` has one period of each rank's input.
    fn write_expected_output(&self, output: &mut [u8], blocks: &Blocks, rank: usize, inputs: &[Vec<u8>]) {
        let ranks = inputs.len();
        let width = self.element.bytes();
        if self.operator == Some(Operator::Int8Sum) {
            return self.write_int8_sum(&mut output[..self.count * width], inputs);
        }
        let slices: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        let reduced = self.operator.map(|operator| oracle::reduce(self.element, operator, &slices, &slices));
        for (index, (start, count)) in blocks.starts.iter().zip(&blocks.counts).enumerate() {
            let sender = if matches!(self.kind, Broadcast | Scatter) { self.root(ranks) } else { index };
            let senders_starts = self.send_blocks(sender, ranks).starts;
            let start_in_input = if senders_starts.len() > 1 { senders_starts[rank] } else { 0 };
            let period = reduced.as_ref().unwrap_or(&inputs[sender]);
            fill(&mut output[start * width..][..count * width], period, start_in_input * width);
        }
    }

    /// An int8 sum repeats only when its blocks and the period fall together, and a short last block has its own scale.
    fn write_int8_sum(&self, output: &mut [u8], inputs: &[Vec<u8>]) {
        let long_period = 32 * inputs[0].len();
        let (whole_periods, rest) = output.split_at_mut(output.len() - output.len() % long_period);
        for part in [whole_periods, rest].into_iter().filter(|part| !part.is_empty()) {
            let repeated: Vec<_> = inputs.iter().map(|input| input.repeat(32)).collect();
            let slices: Vec<&[u8]> = repeated.iter().map(|input| &input[..part.len().min(long_period)]).collect();
            fill(part, &oracle::reduce(self.element, Operator::Int8Sum, &slices, &[]), 0);
        }
    }

    fn make(&self, comm: Comm, base: *mut u8, layout: &Layout, scalar: *const u8, stream: Stream) -> gxclResult_t {
        if let Some(op) = self.operator.map_or(Some(-1), Operator::c_value) {
            return self.make_with_operator(comm, base, layout, op, stream);
        }
        let mut op = -1;
        let scalar = scalar.cast_mut().cast();
        let residence = c_int::from(self.has_immediate_scalar());
        ok(unsafe {
            match self.operator {
                Some(Operator::Bf16Sum) => gxclRedOpCreateCompressedSum(&mut op, 1, comm.raw),
                Some(Operator::Int8Sum) => gxclRedOpCreateCompressedSum(&mut op, 2, comm.raw),
                _ => gxclRedOpCreatePreMulSum(&mut op, scalar, self.element.c_value(), residence, comm.raw),
            }
        });
        let result = self.make_with_operator(comm, base, layout, op, stream);
        ok(gxclRedOpDestroy(op, comm.raw));
        result
    }

    fn make_with_operator(
        &self,
        comm: Comm,
        base: *mut u8,
        layout: &Layout,
        op: c_int,
        stream: Stream,
    ) -> gxclResult_t {
        // A buffer that the call must ignore is NULL.
        let pointer = |blocks: &Blocks, offset| {
            if blocks.counts.is_empty() { null_mut() } else { base.wrapping_add(offset).cast() }
        };
        let send = pointer(&layout.send, layout.send_offset);
        let send_counts = layout.send.counts.as_ptr();
        let send_starts = layout.send.starts.as_ptr();
        let recv = pointer(&layout.recv, layout.recv_offset);
        let recv_counts = layout.recv.counts.as_ptr();
        let recv_starts = layout.recv.starts.as_ptr();
        let count = self.count;
        let datatype = self.element.c_value();
        let root = self.root(comm.ranks) as c_int;
        let comm = comm.raw;
        unsafe {
            match self.kind {
                Broadcast => gxclBroadcast(send, recv, count, datatype, root, comm, stream),
                Reduce => gxclReduce(send, recv, count, datatype, op, root, comm, stream),
                AllReduce => gxclAllReduce(send, recv, count, datatype, op, comm, stream),
                AllGather => gxclAllGather(send, recv, count, datatype, comm, stream),
                ReduceScatter => gxclReduceScatter(send, recv, count, datatype, op, comm, stream),
                Gather => gxclGather(send, recv, count, datatype, root, comm, stream),
                Scatter => gxclScatter(send, recv, count, datatype, root, comm, stream),
                AlltoAll => gxclAlltoAll(send, recv, count, datatype, comm, stream),
                AlltoAllv => gxclAlltoAllv(
                    send,
                    send_counts,
                    send_starts,
                    recv,
                    recv_counts,
                    recv_starts,
                    datatype,
                    comm,
                    stream,
                ),
                AllGatherv => gxclAllGatherv(send, recv, recv_counts, recv_starts, datatype, comm, stream),
                ReduceScatterv => gxclReduceScatterv(send, recv, send_counts, datatype, op, comm, stream),
            }
        }
    }
}
