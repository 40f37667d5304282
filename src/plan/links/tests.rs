//! Runs every rank's programs on symbols instead of numbers, over links that buffer nothing.

use super::*;
use crate::plan::Span;
use crate::types::{ElementType, mix};
use std::collections::VecDeque;

type Symbol = u64;

const UNSET: Symbol = 0;
const TINY: Tuning = Tuning { small: 2, packet: 8, round: 64, grain: 1 };

fn leaf(rank: usize, at: usize) -> Symbol {
    mix(mix(1, rank as u64), at as u64)
}

/// Neither commutative nor associative, so only the right tree gives the right symbol.
fn tree(first: usize, end: usize, leaf: &impl Fn(usize) -> Symbol) -> Symbol {
    if end - first == 1 {
        return leaf(first);
    }
    let split = first + (1 << (end - first - 1).ilog2());
    mix(mix(2, tree(first, split, leaf)), tree(split, end, leaf))
}

fn lifted(symbol: Symbol) -> Symbol {
    mix(3, symbol)
}

fn finished(symbol: Symbol) -> Symbol {
    mix(4, symbol)
}

#[derive(Default)]
struct Rank {
    pipeline: Pipeline,
    /// Send, receive, then a scratch for each slot.
    memory: [Vec<Symbol>; 2 + Pipeline::SLOTS],
    in_place: bool,
    /// The transfers of this tick, by peer.
    sends: Vec<VecDeque<(usize, Place)>>,
    recvs: Vec<VecDeque<(usize, Place)>>,
    pending: usize,
    ticks: usize,
    sent: usize,
    sent_off_host: usize,
}

impl Rank {
    fn at(&mut self, slot: usize, place: Place) -> &mut [Symbol] {
        let area = match place.area {
            Area::Send => usize::from(self.in_place),
            Area::Recv => 1,
            Area::Scratch => 2 + slot,
        };
        if place.len == 0 { &mut [] } else { &mut self.memory[area][place.offset..][..place.len] }
    }

    fn map(&mut self, slot: usize, from: Place, to: Place, change: fn(Symbol) -> Symbol) {
        let symbols: Vec<_> = self.at(slot, from).iter().map(|&symbol| change(symbol)).collect();
        self.at(slot, to).copy_from_slice(&symbols);
    }

    fn tick(&self) -> Vec<(usize, Op)> {
        self.pipeline.ops().map(|(slot, op)| (slot, *op)).collect()
    }

    /// Finishes ticks until one has transfers; returns the peers of those.
    fn next_tick(&mut self, call: &Call, plan: &Plan) -> Vec<usize> {
        let mut peers = Vec::new();
        while peers.is_empty() {
            for (slot, op) in self.tick() {
                match op {
                    Op::Unstage { from, to } => self.map(slot, from, to, |symbol| symbol),
                    Op::Fold(fold) => {
                        let inputs: Vec<_> =
                            (0..fold.count).map(|index| self.at(slot, fold.input(index)).to_vec()).collect();
                        for (at, output) in self.at(slot, fold.output).iter_mut().enumerate() {
                            let sum = tree(0, fold.count, &|index| inputs[index][at]);
                            *output = if fold.is_last { finished(sum) } else { sum };
                        }
                    }
                    _ => {}
                }
            }
            if !self.pipeline.advance(call, plan) {
                break;
            }
            self.ticks += 1;
            (0..Pipeline::SLOTS)
                .for_each(|slot| self.memory[2 + slot].resize(self.pipeline.scratch_bytes(slot), UNSET));
            for (slot, op) in self.tick() {
                match op {
                    Op::Copy { from, to } => self.map(slot, from, to, |symbol| symbol),
                    Op::Lift { from, to } => self.map(slot, from, to, lifted),
                    Op::Send(peer, place) => (self.sends[peer].push_back((slot, place)), peers.push(peer)).1,
                    Op::Recv(peer, place) => (self.recvs[peer].push_back((slot, place)), peers.push(peer)).1,
                    _ => {}
                }
            }
        }
        self.pending = peers.len();
        peers
    }
}

struct Case<'a> {
    kind: Kind,
    count: usize,
    operator: Operator,
    hosts: &'a [usize],
    in_place: bool,
}

impl Case<'_> {
    fn root(&self) -> usize {
        self.hosts.len() * 2 / 3
    }

    /// The length of the block that goes from one rank to another.
    fn block(&self, from: usize, to: usize) -> usize {
        let varied = |seed: usize| [self.count, 0, self.count / 2][seed % 3];
        match self.kind {
            Kind::AlltoAllv => varied(from + to),
            Kind::AllGatherv => varied(from),
            Kind::ReduceScatterv => varied(to),
            _ => self.count,
        }
    }

    fn layout(&self, rank: usize) -> Layout {
        let packed = |len: &dyn Fn(usize) -> usize| {
            let spans = (0..self.hosts.len())
                .scan(0, |end, peer| Some(Span { offset: std::mem::replace(end, *end + len(peer)), len: len(peer) }));
            spans.collect()
        };
        Layout {
            send: packed(&|to| self.block(rank, to)),
            recv: packed(&|from| self.block(from, rank)),
            by_address: Vec::new(),
        }
    }

    /// What each rank must end up with.
    fn expected(&self, layouts: &[Layout]) -> Vec<Vec<Symbol>> {
        let (ranks, root) = (self.hosts.len(), self.root());
        let input =
            |rank, at| if self.operator == Operator::PreMulSum { lifted(leaf(rank, at)) } else { leaf(rank, at) };
        let sums = |span: Span| {
            (span.offset..span.offset + span.len).map(|at| finished(tree(0, ranks, &|rank| input(rank, at))))
        };
        let copies = |from: usize, span: Span| (span.offset..span.offset + span.len).map(move |at| leaf(from, at));
        let whole = |len| Span { offset: 0, len };
        let total: Vec<_> = sums(whole(self.count)).collect();
        let of_rank = |rank: usize| match self.kind {
            Kind::Reduce | Kind::Gather if rank != root => Vec::new(),
            Kind::AllReduce | Kind::Reduce => total.clone(),
            Kind::ReduceScatter | Kind::ReduceScatterv => sums(layouts[rank].send[rank]).collect(),
            Kind::Broadcast => copies(root, whole(self.count)).collect(),
            Kind::Scatter => copies(root, layouts[root].send[rank]).collect(),
            Kind::AlltoAll | Kind::AlltoAllv => {
                (0..ranks).flat_map(|from| copies(from, layouts[from].send[rank])).collect()
            }
            _ => (0..ranks).flat_map(|from| copies(from, whole(self.block(from, rank)))).collect(),
        };
        (0..ranks).map(of_rank).collect()
    }

    /// Checks the outputs, that sends match receives, and that nothing deadlocks.
    fn run(&self, tuning: &Tuning) -> Vec<Rank> {
        let (kind, count, topology) = (self.kind, self.count, Topology::new(self.hosts));
        let reduces = matches!(kind, Kind::Reduce | Kind::AllReduce | Kind::ReduceScatter | Kind::ReduceScatterv);
        let varies = matches!(kind, Kind::AlltoAllv | Kind::AllGatherv | Kind::ReduceScatterv);
        let (operator, root) = (reduces.then_some(self.operator), self.root() as u32);
        let descriptor = Descriptor { kind, element: ElementType::U8, operator, root, count, layout: 0 };
        let everyone = 0..self.hosts.len();
        let layouts: Vec<_> = everyone.clone().map(|rank| self.layout(rank)).collect();
        let expected = self.expected(&layouts);
        let call = |rank: usize| {
            let layout = varies.then_some(&layouts[rank]);
            Call { descriptor: &descriptor, layout, topology: &topology, rank, in_place: self.in_place }
        };
        let plans: Vec<_> = everyone.clone().map(|rank| Plan::choose(&call(rank), tuning)).collect();

        let (mut ranks, mut pairs) = (Vec::new(), Vec::new());
        for index in everyone.clone() {
            let sent = match kind {
                Kind::Broadcast | Kind::Scatter if index != self.root() => 0,
                Kind::Broadcast
                | Kind::Reduce
                | Kind::AllReduce
                | Kind::Gather
                | Kind::AllGather
                | Kind::AllGatherv => self.block(index, 0),
                _ => layouts[index].send.iter().map(|span| span.len).sum(),
            };
            let queues = || vec![VecDeque::new(); everyone.len()];
            let mut rank = Rank { in_place: self.in_place, sends: queues(), recvs: queues(), ..Rank::default() };
            rank.memory[1] = vec![UNSET; expected[index].len()];
            rank.memory[usize::from(self.in_place)] = (0..sent).map(|at| leaf(index, at)).collect();
            pairs.extend(rank.next_tick(&call(index), &plans[index]).into_iter().map(|peer| (index, peer)));
            ranks.push(rank);
        }
        while let Some((a, b)) = pairs.pop() {
            for (from, to) in [(a, b), (b, a)] {
                while !ranks[from].sends[to].is_empty() && !ranks[to].recvs[from].is_empty() {
                    let (slot, place) = ranks[from].sends[to].pop_front().unwrap();
                    let packet = ranks[from].at(slot, place).to_vec();
                    assert!(packet.len() <= tuning.packet.max(4 * tuning.small));
                    ranks[from].sent += packet.len();
                    ranks[from].sent_off_host += if self.hosts[from] == self.hosts[to] { 0 } else { packet.len() };
                    let (slot, place) = ranks[to].recvs[from].pop_front().unwrap();
                    ranks[to].at(slot, place).copy_from_slice(&packet);
                    for index in [from, to] {
                        ranks[index].pending -= 1;
                        if ranks[index].pending == 0 {
                            pairs.extend(
                                ranks[index]
                                    .next_tick(&call(index), &plans[index])
                                    .into_iter()
                                    .map(|peer| (index, peer)),
                            );
                        }
                    }
                }
            }
        }
        for (index, rank) in ranks.iter().enumerate() {
            let context = format!("rank {index} of {} in {descriptor} by {:?}", ranks.len(), plans[index]);
            assert_eq!(rank.pending, 0, "{context} is stuck");
            assert!(rank.memory[1] == expected[index], "{context} is wrong");
        }
        ranks
    }
}

/// Contiguous, ragged and round-robin.
fn layouts(ranks: usize) -> [Vec<usize>; 3] {
    let rules: [fn(usize) -> usize; 3] = [|rank| rank / 4, |rank| (rank + 1).isqrt(), |rank| rank % 3];
    rules.map(|host| (0..ranks).map(host).collect())
}

fn check_all(ranks: usize) {
    use Kind::*;
    for (index, hosts) in layouts(ranks).iter().enumerate() {
        let run = |kind, count, operator, in_place| drop(Case { kind, count, operator, hosts, in_place }.run(&TINY));
        for operator in [Operator::Sum, Operator::PreMulSum] {
            for count in [1, 2, 3, 150] {
                run(AllReduce, count, operator, count % 2 == index % 2);
                run(Reduce, count, operator, false);
            }
        }
        [2, 2 * ranks, 2 * ranks + 31].into_iter().for_each(|count| run(Broadcast, count, Operator::Sum, false));
        run(Barrier, 0, Operator::Sum, false);
        run(AllGatherv, 2, Operator::Sum, false);
        // With blocks this short, a wider limit is what selects dissemination.
        let wide = Tuning { small: ranks, packet: 4 * ranks, ..TINY };
        Case { kind: AllGather, count: 2, operator: Operator::Sum, hosts, in_place: false }.run(&wide);
        let count = if ranks < 12 { 19 } else { 2 };
        run(AllGather, count, Operator::Sum, false);
        // The rest do not look at the hosts.
        if index == 0 {
            [Gather, Scatter, ReduceScatter].into_iter().for_each(|kind| run(kind, count, Operator::Sum, false));
            run(ReduceScatterv, count, Operator::PreMulSum, false);
            run(AlltoAll, count, Operator::Sum, ranks.is_multiple_of(2));
            run(AlltoAllv, count, Operator::Sum, ranks % 2 == 1);
        }
    }
}

#[test]
fn every_plan_to_40_ranks_gives_the_tree_and_never_deadlocks() {
    (2..=40).for_each(check_all);
}

#[test]
#[ignore = "slow tier"]
fn so_do_those_to_130_ranks() {
    (41..=130).for_each(check_all);
}

#[test]
#[ignore = "slow tier"]
fn so_do_those_for_1024_ranks() {
    check_all(1024);
}

#[test]
fn bytes_and_rounds_match_the_formulas() {
    for ranks in (2..=130).chain([1024]) {
        for hosts in &layouts(ranks) {
            let tuning = Tuning { small: 2, packet: 2 * ranks, round: 2 * ranks, grain: 1 };
            let run = |kind, count| Case { kind, count, operator: Operator::Sum, hosts, in_place: false }.run(&tuning);
            let (size, depth) = (4 * ranks, ranks.next_power_of_two().ilog2() as usize);
            let large = run(Kind::AllReduce, size);
            assert!(large.iter().all(|rank| rank.sent == 2 * size * (ranks - 1) / ranks), "{ranks}");
            if Topology::new(hosts).subtree() == 4 {
                let (off_host, groups) = (large[..4].iter().map(|rank| rank.sent_off_host).sum::<usize>(), ranks / 4);
                assert_eq!(off_host, 2 * size * (groups - 1) / groups);
            }
            for (kind, count) in [(Kind::AllReduce, 1), (Kind::Barrier, 0)] {
                assert!(run(kind, count).iter().all(|rank| rank.ticks == depth));
            }
            let (broadcast, host_count) =
                (run(Kind::Broadcast, size), hosts.iter().collect::<std::collections::HashSet<_>>().len());
            assert!(broadcast.iter().all(|rank| rank.sent <= size));
            assert!(broadcast.iter().map(|rank| rank.sent_off_host).sum::<usize>() <= host_count * size);
        }
    }
}
