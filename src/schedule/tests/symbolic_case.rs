//! Runs one call on all ranks, over links that buffer nothing, and checks what the ranks end up with.

use super::symbolic_rank::{Symbol, SymbolicRank, input_symbol, rounded, tree, widened};
use crate::schedule::cost_model::{LinkThresholds, choose_link_schedule};
use crate::schedule::links::{RankCall, Topology};
use crate::schedule::{Layout, Span};
use crate::types::CollectiveKind::{self, *};
use crate::types::{Descriptor, ElementType, Operator};

/// A call whose elements are single bytes, so that each byte is one symbol.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub kind: CollectiveKind,
    pub count: usize,
    /// Calls that only move data ignore the operator.
    pub operator: Operator,
    pub hosts: &'a [usize],
    pub is_in_place: bool,
}

impl<'a> Case<'a> {
    /// A call that is not in place, and that sums if it reduces.
    pub fn new(kind: CollectiveKind, count: usize, hosts: &'a [usize]) -> Self {
        Self { kind, count, operator: Operator::Sum, hosts, is_in_place: false }
    }

    /// Checks the outputs, that sends match receives, and that nothing deadlocks. Returns the ranks, for their
    /// counters.
    pub fn run(&self, thresholds: &LinkThresholds) -> Vec<SymbolicRank> {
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
        };
        let calls: Vec<_> = (0..self.ranks()).map(call_of).collect();
        let schedules: Vec<_> = calls.iter().map(|call| choose_link_schedule(call, thresholds)).collect();
        let expected = self.expected_outputs(&layouts);

        let mut ranks = Vec::new();
        // These are the pairs of ranks between which a send may have met its receive.
        let mut pairs_to_try = Vec::new();
        for (index, call) in calls.iter().enumerate() {
            let mut rank = SymbolicRank::new(call, self.input_len(index, &layouts[index]), expected[index].len());
            let peers = rank.run_until_transfers(call, &schedules[index]);
            pairs_to_try.extend(peers.into_iter().map(|peer| (index, peer)));
            ranks.push(rank);
        }
        while let Some((one, other)) = pairs_to_try.pop() {
            for (sender, receiver) in [(one, other), (other, one)] {
                while self.try_transfer(&mut ranks, sender, receiver, thresholds) {
                    for index in [sender, receiver] {
                        ranks[index].pending_transfers -= 1;
                        if ranks[index].pending_transfers == 0 {
                            let peers = ranks[index].run_until_transfers(&calls[index], &schedules[index]);
                            pairs_to_try.extend(peers.into_iter().map(|peer| (index, peer)));
                        }
                    }
                }
            }
        }

        for (index, rank) in ranks.iter().enumerate() {
            let context = format!("rank {index} of {} in {descriptor} by {:?}", ranks.len(), schedules[index]);
            assert_eq!(rank.pending_transfers, 0, "{context} is stuck");
            assert!(rank.recv_buffer == expected[index], "{context} is wrong");
        }
        ranks
    }

    /// Moves one packet if `sender` has a send pending and `receiver` a receive, and returns whether it did.
    fn try_transfer(
        &self,
        ranks: &mut [SymbolicRank],
        sender: usize,
        receiver: usize,
        thresholds: &LinkThresholds,
    ) -> bool {
        if ranks[sender].sends[receiver].is_empty() || ranks[receiver].recvs[sender].is_empty() {
            return false;
        }
        let send = ranks[sender].sends[receiver].pop_front().unwrap();
        let packet = ranks[sender].memory_of(send).to_vec();
        assert!(packet.len() <= thresholds.packet_bytes.max(4 * thresholds.small_bytes));
        ranks[sender].sent_bytes += packet.len();
        if self.hosts[sender] != self.hosts[receiver] {
            ranks[sender].sent_bytes_off_host += packet.len();
        }
        let recv = ranks[receiver].recvs[sender].pop_front().unwrap();
        ranks[receiver].memory_of(recv).copy_from_slice(&packet);
        true
    }

    fn ranks(&self) -> usize {
        self.hosts.len()
    }

    fn root(&self) -> usize {
        self.ranks() * 2 / 3
    }

    fn descriptor(&self) -> Descriptor {
        let reduces = matches!(self.kind, Reduce | AllReduce | ReduceScatter | ReduceScatterv);
        Descriptor {
            kind: self.kind,
            element: ElementType::U8,
            operator: reduces.then_some(self.operator),
            root: self.root() as u32,
            count: self.count,
            layout_hash: 0,
        }
    }

    /// The length of the block that goes from one rank to another. Variable counts are full, empty or half.
    fn block_len(&self, sender: usize, receiver: usize) -> usize {
        let varied = |seed: usize| [self.count, 0, self.count / 2][seed % 3];
        match self.kind {
            AlltoAllv => varied(sender + receiver),
            AllGatherv => varied(sender),
            ReduceScatterv => varied(receiver),
            _ => self.count,
        }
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
        let whole_reduction = self.reduced(first(self.count));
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
        let input = |rank, index| match self.operator {
            Operator::PreMulSum => widened(input_symbol(rank, index)),
            _ => input_symbol(rank, index),
        };
        let result_at = |index| rounded(tree(0, self.ranks(), &|rank| input(rank, index)));
        (span.offset..span.offset + span.len).map(result_at).collect()
    }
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
