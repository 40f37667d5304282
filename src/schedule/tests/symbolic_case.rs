//! Runs one call on all ranks, over links that buffer nothing, and checks what the ranks end up with.

use super::symbolic_rank::{Symbol, SymbolicRank, divided, input_symbol, scaled, stored, tree};
use crate::reduce::Encoding;
use crate::schedule::cost_model::{LinkSizes, link_algorithms_for, link_schedule};
use crate::schedule::links::{RankCall, Topology};
use crate::schedule::{Layout, Span};
use crate::types::CollectiveKind::{self, *};
use crate::types::{Descriptor, ElementType, Operator};

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub kind: CollectiveKind,
    pub count: usize,
    pub element: ElementType,
    /// Calls that only move data have none.
    pub operator: Option<Operator>,
    pub hosts: &'a [usize],
    pub is_in_place: bool,
}

impl<'a> Case<'a> {
    /// A call that moves bytes, and is not in place.
    pub fn new(kind: CollectiveKind, count: usize, hosts: &'a [usize]) -> Self {
        Self { kind, count, element: ElementType::U8, operator: None, hosts, is_in_place: false }
    }

    /// Runs each algorithm that the cost model could choose. Checks the outputs, that sends match receives, and that
    /// nothing deadlocks.
    pub fn run(&self, sizes: &LinkSizes) {
        let descriptor = self.descriptor();
        let topology = Topology::new(self.hosts);
        let layouts: Vec<_> = (0..self.ranks()).map(|rank| self.layout(rank)).collect();
        let has_layout = matches!(self.kind, AlltoAllv | AllGatherv | ReduceScatterv);
        let call_of = |rank: usize| RankCall {
            descriptor: &descriptor,
            layout: has_layout.then_some(&layouts[rank]),
            topology: &topology,
            rank,
            is_in_place: self.is_in_place,
            has_partial_input: false,
        };
        let expected = self.expected_outputs(&layouts);
        let width = self.element.bytes();

        for algorithm in link_algorithms_for(&call_of(0), sizes) {
            let mut ranks = Vec::new();
            for (rank, layout) in layouts.iter().enumerate() {
                let schedule = link_schedule(&call_of(rank), algorithm, sizes);
                let output_len = expected[rank].len() * width;
                ranks.push(SymbolicRank::new(call_of(rank), schedule, self.input_len(rank, layout), output_len));
            }
            run_to_standstill(&mut ranks);
            for (index, rank) in ranks.iter().enumerate() {
                let context = || format!("rank {index} on {:?} in {descriptor} by {:?}", self.hosts, rank.schedule);
                assert!(rank.pipeline.is_finished(), "{} is stuck", context());
                // The ranks agree on the link parameters in such a call.
                let has_heard_all = rank.heard_from.iter().all(|&word| word == u64::MAX);
                assert!(has_heard_all || !descriptor.waits_for_all_ranks(), "{} has not heard from all", context());
                let has_output = !expected[index].is_empty();
                assert!(
                    !has_output || rank.recv_buffer.iter().step_by(width).eq(&expected[index]),
                    "{} is wrong",
                    context()
                );
            }
        }
    }

    fn ranks(&self) -> usize {
        self.hosts.len()
    }

    fn root(&self) -> usize {
        self.ranks() * 2 / 3
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor {
            kind: self.kind,
            element: self.element,
            operator: self.operator,
            root: if self.kind.has_root() { self.root() as u32 } else { 0 },
            count: self.count,
            layout_hash: 0,
        }
    }

    /// The length of the block that goes from one rank to another. Variable counts are full, empty or half.
    fn block_len(&self, sender: usize, receiver: usize) -> usize {
        let varied = |seed: usize| [self.count, 0, self.count / 2][seed % 3];
        let count = match self.kind {
            AlltoAllv if self.is_in_place => varied(sender + receiver),
            AlltoAllv => varied(2 * sender + receiver),
            AllGatherv => varied(sender),
            ReduceScatterv => varied(receiver),
            _ => self.count,
        };
        count * self.element.bytes()
    }

    fn layout(&self, rank: usize) -> Layout {
        Layout {
            send: packed((0..self.ranks()).map(|receiver| self.block_len(rank, receiver))),
            recv: packed((0..self.ranks()).map(|sender| self.block_len(sender, rank))),
            by_address: Vec::new(),
        }
    }

    fn input_len(&self, rank: usize, layout: &Layout) -> usize {
        match self.kind {
            Broadcast | Scatter if rank != self.root() => 0,
            Broadcast | Reduce | AllReduce | Gather | AllGather | AllGatherv => self.block_len(rank, 0),
            _ => layout.send.iter().map(|span| span.len).sum(),
        }
    }

    /// What each rank must end up with.
    fn expected_outputs(&self, layouts: &[Layout]) -> Vec<Vec<Symbol>> {
        let root = self.root();
        let first = |len| Span { offset: 0, len };
        let whole_reduction =
            if self.operator.is_some() { self.reduced(first(self.block_len(0, 0))) } else { Vec::new() };
        let output_of = |rank: usize| match self.kind {
            Reduce | Gather if rank != root => Vec::new(),
            AllReduce | Reduce => whole_reduction.clone(),
            ReduceScatter | ReduceScatterv => self.reduced(layouts[rank].send[rank]),
            Broadcast => copied(root, first(self.count)).collect(),
            Scatter => copied(root, layouts[root].send[rank]).collect(),
            AlltoAll | AlltoAllv => {
                (0..self.ranks()).flat_map(|sender| copied(sender, layouts[sender].send[rank])).collect()
            }
            _ => (0..self.ranks()).flat_map(|sender| copied(sender, first(self.block_len(sender, rank)))).collect(),
        };
        (0..self.ranks()).map(output_of).collect()
    }

    /// A span of all ranks' send buffers, reduced by the tree.
    fn reduced(&self, span: Span) -> Vec<Symbol> {
        let call = self.descriptor();
        let plain = Encoding::Plain(self.element);
        let compression = match self.operator {
            Some(Operator::Int8Sum) => Some(Encoding::Int8Blocks),
            Some(Operator::Bf16Sum) if self.element != ElementType::Bf16 => Some(Encoding::Plain(ElementType::Bf16)),
            _ => None,
        };
        let compressed = |symbol| compression.map_or(symbol, |encoding| stored(&call, encoding, symbol));
        let input = |rank, offset| match self.operator {
            Some(Operator::PreMulSum) => scaled(input_symbol(rank, offset)),
            _ => compressed(input_symbol(rank, offset)),
        };
        let result_at = |offset| {
            let sum = tree(&call, 0, self.ranks(), &|rank| input(rank, offset));
            stored(&call, plain, compressed(divided(sum)))
        };
        (span.offset..span.offset + span.len).step_by(self.element.bytes()).map(result_at).collect()
    }
}

/// Moves a packet whenever a send meets its receive, until none does.
fn run_to_standstill(ranks: &mut [SymbolicRank]) {
    // These are the pairs of ranks between which a send may have met its receive.
    let mut pairs_to_try = Vec::new();
    for (index, rank) in ranks.iter_mut().enumerate() {
        pairs_to_try.extend(rank.start_rounds().into_iter().map(|peer| (index, peer)));
    }
    while let Some((one, other)) = pairs_to_try.pop() {
        for (sender, receiver) in [(one, other), (other, one)] {
            while try_transfer(ranks, sender, receiver) {
                for index in [sender, receiver] {
                    pairs_to_try.extend(ranks[index].start_rounds().into_iter().map(|peer| (index, peer)));
                }
            }
        }
    }
}

/// Moves one packet if `sender` has a send pending and `receiver` a receive, and returns whether it did.
fn try_transfer(ranks: &mut [SymbolicRank], sender: usize, receiver: usize) -> bool {
    if ranks[sender].sends[receiver].is_empty() || ranks[receiver].recvs[sender].is_empty() {
        return false;
    }
    let send = ranks[sender].sends[receiver].pop_front().unwrap();
    let packet = ranks[sender].memory(send.slot, send.range).to_vec();
    ranks[sender].pipeline.note_sent(send.slot);
    ranks[sender].try_finish_round(send.slot);

    let recv = ranks[receiver].recvs[sender].pop_front().unwrap();
    ranks[receiver].memory(recv.slot, recv.range).copy_from_slice(&packet);
    ranks[receiver].hear(&send.heard_from);
    ranks[receiver].pipeline.note_received(recv.slot);
    ranks[receiver].try_finish_round(recv.slot);
    true
}

/// A span of one rank's send buffer.
fn copied(sender: usize, span: Span) -> impl Iterator<Item = Symbol> {
    (span.offset..span.offset + span.len).map(move |index| input_symbol(sender, index))
}

/// Blocks of the given lengths, side by side.
fn packed(lens: impl Iterator<Item = usize>) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut offset = 0;
    for len in lens {
        spans.push(Span { offset, len });
        offset += len;
    }
    spans
}
