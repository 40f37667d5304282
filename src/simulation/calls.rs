//! The calls that simulated ranks make, and what each must leave in memory.
#![allow(unsafe_code)]

use super::world::Chance;
use crate::comm::request::Request;
use crate::comm::{Core, Task, Work};
use crate::engine::{Collective, Receive, Transfer};
use crate::sys::ViewMut;
use crate::types::{Descriptor, ElementType, Kind, Operator};
use std::time::Duration;

const UNTOUCHED: u32 = 0xa5a5_a5a5;
/// Words on either side of a receive buffer.
const GUARD: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Compute(Duration),
    /// The root is taken modulo the ranks.
    Collective(Kind, usize, usize),
    /// In one group, a send so many ranks ahead and a receive from as far behind.
    Shift(usize, usize),
    Send(usize, usize),
    Receive(Option<usize>, usize),
}

pub const BARRIER: Step = Step::Collective(Kind::Barrier, 0, 0);

impl Step {
    /// One that all ranks can take alike, of up to `largest` words.
    pub fn random(chance: &mut Chance, ranks: usize, largest: usize) -> Self {
        use Kind::*;
        let count = chance.pick(&[1, 9, 300, 9000, 40_000, 150_000]).min(largest) + chance.within(0..3);
        let (root, block) = (chance.within(0..ranks), count.div_ceil(ranks));
        match chance.within(0..if ranks > 16 { 6 } else { 12 }) {
            0 => BARRIER,
            1 => Self::Collective(Broadcast, count, root),
            2 => Self::Shift(chance.within(1..ranks), count),
            3 => Self::Collective(AllGather, block, 0),
            4..=6 => Self::Collective(AllReduce, count, 0),
            7 => Self::Collective(Reduce, count, root),
            8 => Self::Collective(ReduceScatter, block, 0),
            9 => Self::Collective(AlltoAll, block, 0),
            _ => Self::Collective(chance.pick(&[Gather, Scatter]), block, root),
        }
    }
}

fn word(rank: usize, salt: usize, index: usize) -> u32 {
    (rank as u32 + 1).wrapping_mul(((index + 77 * salt) as u32).wrapping_mul(0x9e37_79b9) | 1)
}

fn view(words: &mut [u32]) -> ViewMut<'static> {
    // SAFETY: a `Call` keeps its vectors, unchanged, for as long as a core has work on them.
    unsafe { ViewMut::from_raw(words.as_mut_ptr().cast(), size_of_val(words)) }
}

pub struct Call {
    input: Vec<u32>,
    output: Vec<u32>,
    expected: Vec<u32>,
}

impl Default for Call {
    fn default() -> Self {
        Self { input: Vec::new(), output: vec![UNTOUCHED; 2 * GUARD], expected: Vec::new() }
    }
}

impl Call {
    /// `salt` is the same on all ranks for collectives and shifts, and different for each of them.
    pub fn issue(step: Step, salt: usize, core: &mut Core) -> Self {
        let (rank, ranks) = (core.control.rank, core.control.ranks);
        let block =
            move |from: usize, start: usize, len: usize| (start..start + len).map(move |at| word(from, salt, at));
        let sums = |start, len| block(ranks * (ranks + 1) / 2 - 1, start, len);
        let (sent, expected): (usize, Vec<_>) = match step {
            Step::Collective(kind, count, root) => {
                let (root, (sent, received)) = (root % ranks, Request::blocks(kind, ranks, rank == root % ranks));
                let from_all = |start| (0..ranks).flat_map(move |from| block(from, start, count));
                let expected = match kind {
                    _ if received == 0 => Vec::new(),
                    Kind::Broadcast => block(root, 0, count).collect(),
                    Kind::Scatter => block(root, rank * count, count).collect(),
                    Kind::AllGather | Kind::Gather => from_all(0).collect(),
                    Kind::AlltoAll => from_all(rank * count).collect(),
                    Kind::ReduceScatter => sums(rank * count, count).collect(),
                    _ => sums(0, count).collect(),
                };
                (sent * count, expected)
            }
            Step::Shift(ahead, count) => (count, block((rank + ranks - ahead % ranks) % ranks, 0, count).collect()),
            Step::Send(_, count) => (count, Vec::new()),
            Step::Receive(_, count) => (0, (0..count).map(|at| word(0, 0, at)).collect()),
            Step::Compute(_) => unreachable!(),
        };
        let input = if let Step::Send(..) = step {
            (0..sent).map(|at| word(0, 0, at)).collect()
        } else {
            block(rank, 0, sent).collect()
        };
        let mut call = Self { input, output: vec![UNTOUCHED; expected.len() + 2 * GUARD], expected };
        let (send, recv) = (*view(&mut call.input), view(&mut call.output[GUARD..][..call.expected.len()]));
        let send_to = |to| Work::Transfer(Transfer::Send { to, tag: 0, element: ElementType::U8, buffer: send });
        let receive = |from| {
            Work::Transfer(Transfer::Receive(Receive {
                from,
                tag: 0,
                element: ElementType::U8,
                buffer: recv,
                source: ViewMut::EMPTY,
            }))
        };
        match step {
            Step::Collective(kind, count, root) => {
                let operator =
                    matches!(kind, Kind::Reduce | Kind::AllReduce | Kind::ReduceScatter).then_some(Operator::Sum);
                let (element, root) = (ElementType::U32, (root % ranks) as u32);
                let descriptor = Descriptor { kind, element, operator, root, count, layout: 0 };
                let kernel = operator.and_then(|operator| core.kernels.get(element, operator));
                core.queue(Work::Task(Task::Collective(
                    Collective { descriptor, send, recv, kernel, scalar: None, layout: None, whole: None },
                    None,
                )));
            }
            Step::Shift(ahead, _) => {
                core.queue(send_to((rank + ahead) % ranks));
                core.queue(receive(Some((rank + ranks - ahead % ranks) % ranks)));
            }
            Step::Send(to, _) => core.queue(send_to(to)),
            Step::Receive(from, _) => core.queue(receive(from)),
            Step::Compute(_) => {}
        }
        core.serve_self().unwrap();
        call
    }

    pub fn check(&self, succeeded: bool) {
        let (before, rest) = self.output.split_at(GUARD);
        let (output, after) = rest.split_at(self.expected.len());
        assert!(before.iter().chain(after).all(|&word| word == UNTOUCHED), "a write outside the buffer");
        assert!(!succeeded || output == self.expected, "success with wrong data");
    }
}
