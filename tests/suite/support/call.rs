//! Makes any collective call and compares its whole effect on memory with what the oracle says.

use super::{Comm, gxclResult_t, null_mut, ok};
use gxcl::capi::*;
use gxcl::{ElementType, Operator, oracle};
use std::ffi::{c_int, c_void};

pub type Stream = *mut c_void;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AlltoAll,
    AlltoAllv,
    AllGatherv,
    ReduceScatterv,
}

use Kind::*;

pub const REDUCING: [Kind; 4] = [Reduce, AllReduce, ReduceScatter, ReduceScatterv];
pub const MOVING: [Kind; 7] = [Broadcast, AllGather, Gather, Scatter, AlltoAll, AlltoAllv, AllGatherv];

/// Inputs repeat with this prime period, so that the oracle need only reduce one period.
const PERIOD: usize = 127;
const UNTOUCHED: u8 = 0xa5;

/// One period of a rank's input: values of both signs and very different magnitudes, and some arbitrary bits.
pub fn input(element: ElementType, rank: usize, seed: usize) -> Vec<u8> {
    let width = element.bytes() >> usize::from(matches!(element, ElementType::Complex64 | ElementType::Complex128));
    let parts = (0u64..).map(|index| {
        let hash = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(27);
        let (own, common) = (hash(hash(index << 40 | (seed << 13 | rank) as u64)), hash(hash(index + 1)));
        let value = match (index + rank as u64) % 3 {
            _ if index % 16 == 15 => return own,
            // These two cancel, and swallow the third unless it is added after them.
            0 => 2f64.powi((common % 31) as i32),
            1 => -(2f64.powi((common % 31) as i32)),
            _ => own as i64 as f64 / 2f64.powi(58 + (own % 16) as i32),
        };
        oracle::nearest(element, value)
    });
    parts.flat_map(|bits| bits.to_le_bytes().into_iter().take(width)).take(PERIOD * element.bytes()).collect()
}

/// Fills `buffer` from the endless repetition of `period`, starting `offset` bytes in.
fn fill(buffer: &mut [u8], period: &[u8], offset: usize) {
    let (head, tail) = period.split_at(offset % period.len());
    let period = [tail, head].concat();
    buffer.chunks_mut(period.len()).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub kind: Kind,
    pub element: ElementType,
    pub operator: Option<Operator>,
    /// For the variable-count kinds, the largest.
    pub count: usize,
    pub in_place: bool,
    /// Varies the inputs, the root and the alignment.
    pub seed: usize,
}

/// A rank's blocks in one buffer, in elements.
#[derive(Default)]
struct Blocks {
    counts: Vec<usize>,
    starts: Vec<usize>,
}

impl Blocks {
    /// With a gap, the blocks are also in reverse order.
    fn new(counts: impl Iterator<Item = usize>, gap: usize) -> Self {
        let counts: Vec<_> = counts.collect();
        let before = |rank: usize| if gap == 0 { &counts[..rank] } else { &counts[rank + 1..] };
        Self {
            starts: (0..counts.len()).map(|rank| before(rank).iter().map(|count| count + gap).sum()).collect(),
            counts,
        }
    }

    fn len(&self) -> usize {
        self.starts.iter().zip(&self.counts).map(|(start, count)| start + count).max().unwrap_or(0)
    }
}

impl Call {
    pub fn new(kind: Kind, element: ElementType, count: usize, seed: usize) -> Self {
        Self {
            kind,
            element,
            operator: REDUCING.contains(&kind).then_some(Operator::Sum),
            count,
            in_place: false,
            seed,
        }
    }

    /// Enough for [`Self::check_in`].
    pub fn memory_needed(&self, ranks: usize) -> usize {
        let blocks = if matches!(self.kind, Broadcast | Reduce | AllReduce) { 1 } else { ranks };
        2 * blocks * (self.count + 3) * self.element.bytes() + 512
    }

    fn varied(&self, from: usize, to: usize) -> usize {
        // In place, a pair's two blocks must be of one size.
        let pair = if self.in_place { from + to } else { from + 2 * to };
        [self.count, self.count / 3, 0, self.count.min(1), self.count - self.count / 5][(pair + self.seed) % 5]
    }

    /// The send and receive blocks of a rank.
    fn blocks(&self, rank: usize, ranks: usize) -> (Blocks, Blocks) {
        let at_root = |blocks| if rank == self.seed % ranks { blocks } else { 0 };
        let even = |blocks| Blocks::new(std::iter::repeat_n(self.count, blocks), 0);
        let own = Blocks::new([self.varied(rank, 0)].into_iter(), 0);
        let each = |gap| Blocks::new((0..ranks).map(|peer| self.varied(peer, 0)), gap);
        match self.kind {
            Broadcast => (even(at_root(1)), even(1)),
            Reduce => (even(1), even(at_root(1))),
            AllReduce => (even(1), even(1)),
            AllGather => (even(1), even(ranks)),
            ReduceScatter => (even(ranks), even(1)),
            Gather => (even(1), even(at_root(ranks))),
            Scatter => (even(at_root(ranks)), even(1)),
            AlltoAll => (even(ranks), even(ranks)),
            AllGatherv => (own, each(3)),
            ReduceScatterv => (each(0), own),
            AlltoAllv => (
                Blocks::new((0..ranks).map(|peer| self.varied(rank, peer)), 2),
                Blocks::new((0..ranks).map(|peer| self.varied(peer, rank)), if self.in_place { 2 } else { 0 }),
            ),
        }
    }

    #[track_caller]
    pub fn check(&self, comm: Comm) {
        self.check_in(comm, &mut vec![0; self.memory_needed(comm.ranks)]);
    }

    #[track_caller]
    pub fn check_in(&self, comm: Comm, memory: &mut [u8]) {
        self.check_through(comm, memory, |memory, make| ok(make(memory.as_mut_ptr(), null_mut())));
    }

    /// `run` gets the memory, and a function that makes the call on that or on a copy, with a stream.
    #[track_caller]
    pub fn check_through(
        &self,
        comm: Comm,
        memory: &mut [u8],
        run: impl FnOnce(&mut [u8], &dyn Fn(*mut u8, Stream) -> gxclResult_t),
    ) {
        let Comm { rank, ranks, .. } = comm;
        let (memory, width, root) = (&mut memory[..self.memory_needed(ranks)], self.element.bytes(), self.seed % ranks);
        let (send, recv) = self.blocks(rank, ranks);
        let first = 64 + (self.seed * 7 + rank * 3) % 64;
        let own_block = |of: &Blocks, other: &Blocks| {
            first
                + if other.counts.len() > of.counts.len() && other.counts.len() > 1 {
                    other.starts[rank] * width
                } else {
                    0
                }
        };
        let (send_at, recv_at) = match self.in_place {
            true => (own_block(&send, &recv), own_block(&recv, &send)),
            false => (first, memory.len() / 2 + (self.seed + rank) % 64),
        };
        let inputs: Vec<_> = (0..ranks).map(|rank| input(self.element, rank, self.seed)).collect();
        memory.fill(UNTOUCHED);
        memory[..width].copy_from_slice(&inputs[rank][..width]);
        fill(&mut memory[send_at..][..send.len() * width], &inputs[rank], 0);

        let mut expected = memory.to_vec();
        let slices: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        let reduced = self.operator.map(|operator| oracle::reduce(self.element, operator, &slices, &slices));
        for (index, (start, count)) in recv.starts.iter().zip(&recv.counts).enumerate() {
            let sender = if matches!(self.kind, Broadcast | Scatter) { root } else { index };
            let theirs = self.blocks(sender, ranks).0.starts;
            let offset = if theirs.len() > 1 { theirs[rank] } else { 0 };
            let period = reduced.as_ref().unwrap_or(&inputs[sender]);
            fill(&mut expected[recv_at + start * width..][..count * width], period, offset * width);
        }

        run(memory, &|base, stream| {
            // A buffer that the call must ignore is NULL.
            let pointer =
                |blocks: &Blocks, at| if blocks.counts.is_empty() { null_mut() } else { base.wrapping_add(at) };
            // The scalar is read from host memory at once, or from beside the buffers when the call runs.
            let scalar = if self.seed % 2 == 1 { inputs[rank].as_ptr() } else { base };
            self.make(comm, (pointer(&send, send_at), &send), (pointer(&recv, recv_at), &recv), scalar, stream)
        });
        if memory != expected {
            let at = memory.iter().zip(&expected).position(|(got, expected)| got != expected).unwrap();
            panic!(
                "rank {rank} of {ranks}: {self:?} is wrong at byte {} of the output",
                at as isize - recv_at as isize
            );
        }
    }

    fn make(
        &self,
        comm: Comm,
        send: (*mut u8, &Blocks),
        recv: (*mut u8, &Blocks),
        scalar: *const u8,
        stream: Stream,
    ) -> gxclResult_t {
        let (from, to, count, kind) = (send.0.cast(), recv.0.cast(), self.count, self.element.c_value());
        let (root, comm) = ((self.seed % comm.ranks) as c_int, comm.raw);
        let [send_counts, send_starts, counts, starts] =
            [&send.1.counts, &send.1.starts, &recv.1.counts, &recv.1.starts].map(|array| array.as_ptr());
        let mut op = self.operator.and_then(Operator::c_value).unwrap_or(-1);
        let creates = self.operator == Some(Operator::PreMulSum);
        unsafe {
            if creates {
                ok(gxclRedOpCreatePreMulSum(&mut op, scalar.cast_mut().cast(), kind, self.seed as c_int % 2, comm));
            }
            let result = match self.kind {
                Broadcast => gxclBroadcast(from, to, count, kind, root, comm, stream),
                Reduce => gxclReduce(from, to, count, kind, op, root, comm, stream),
                AllReduce => gxclAllReduce(from, to, count, kind, op, comm, stream),
                AllGather => gxclAllGather(from, to, count, kind, comm, stream),
                ReduceScatter => gxclReduceScatter(from, to, count, kind, op, comm, stream),
                Gather => gxclGather(from, to, count, kind, root, comm, stream),
                Scatter => gxclScatter(from, to, count, kind, root, comm, stream),
                AlltoAll => gxclAlltoAll(from, to, count, kind, comm, stream),
                AlltoAllv => gxclAlltoAllv(from, send_counts, send_starts, to, counts, starts, kind, comm, stream),
                AllGatherv => gxclAllGatherv(from, to, counts, starts, kind, comm, stream),
                ReduceScatterv => gxclReduceScatterv(from, to, send_counts, kind, op, comm, stream),
            };
            if creates {
                ok(gxclRedOpDestroy(op, comm));
            }
            result
        }
    }
}
