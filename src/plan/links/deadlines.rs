//! How long each packet of a plan may take.

use super::program::{Op, Program};
use super::{Algorithm, Call, Plan};

/// The time that a packet is given, from when its two ranks are in the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// The dependent hops up to and including this one.
    pub depth: u32,
    pub nanos: u64,
}

impl Deadline {
    pub fn new(depth: u32, budget_nanos: u64) -> Self {
        Self { depth, nanos: budget_nanos.saturating_mul(depth.into()) }
    }
}

/// The hops behind a rank's sum over a subtree of `count` ranks, of which it is at `index`.
fn doubled(index: usize, count: usize) -> u32 {
    let (levels, half) = (count.ilog2(), 1 << count.ilog2());
    match count - half {
        0 => levels,
        right if index < half => levels.max(doubled(index % right, right) + 1),
        _ => levels + 1,
    }
}

fn depth(call: &Call, plan: &Plan, round: usize, from: usize, to: usize) -> u32 {
    let distance = || call.topology.distance(call.descriptor.root as usize, to);
    match plan.algorithm {
        Algorithm::Doubling => {
            let first = from >> round << round;
            doubled(from - first, (1 << round).min(call.topology.ranks() - first)) + 1
        }
        Algorithm::Binomial => distance().count_ones(),
        Algorithm::Chain => distance() as u32,
        Algorithm::TwoPhase | Algorithm::Dissemination | Algorithm::Ring => round as u32 + 1,
        Algorithm::FoldAtRoot | Algorithm::FoldShares | Algorithm::Direct => 1,
    }
}

impl Program {
    /// Stamps each send with its depth times the budget, and each receive with the stamp of its send, over any earlier
    /// stamps. Returns the number of sends.
    pub fn stamp(&mut self, call: &Call, plan: &Plan, budget_nanos: u64) -> usize {
        let (mut deadlines, mut sends) = (std::mem::take(&mut self.deadlines), 0);
        deadlines.clear();
        for round in 0..self.rounds() {
            for op in self.round(round) {
                let hop = match *op {
                    Op::Send(to, _) => Some((call.rank, to)),
                    Op::Recv(from, _) => Some((from, call.rank)),
                    _ => None,
                };
                sends += usize::from(matches!(op, Op::Send(..)));
                deadlines.push(hop.map(|(from, to)| Deadline::new(depth(call, plan, round, from, to), budget_nanos)));
            }
        }
        self.deadlines = deadlines;
        sends
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::links::{Topology, Tuning};
    use crate::types::{Descriptor, ElementType, Kind, Operator};
    use std::collections::BTreeMap;

    /// Each rank's program for the first stripe, stamped with each budget in turn; and the count of its sends.
    fn stamped(kind: Kind, count: usize, ranks: usize, budgets: &[u64]) -> Vec<(Program, usize)> {
        let operator = (kind == Kind::AllReduce).then_some(Operator::Sum);
        let descriptor = Descriptor { kind, element: ElementType::U8, operator, root: 1, count, layout: 0 };
        let topology = Topology::new(&Vec::from_iter(0..ranks));
        let of_rank = |rank| {
            let call = Call { descriptor: &descriptor, layout: None, topology: &topology, rank, in_place: false };
            let (plan, mut program) = (Plan::choose(&call, &Tuning::DEFAULT), Program::default());
            program.write(&call, &plan, 0);
            let sends = budgets.iter().map(|&budget| program.stamp(&call, &plan, budget)).fold(0, |_, sends| sends);
            (program, sends)
        };
        (0..ranks).map(of_rank).collect()
    }

    /// For each op that uses a link: the round, whether it sends, the peer, and the stamp.
    fn hops(program: &Program) -> Vec<(usize, bool, usize, Deadline)> {
        let ops = (0..program.rounds()).flat_map(|round| program.round(round).iter().map(move |op| (round, op)));
        let hop = |((round, op), deadline): ((usize, &Op), &Option<Deadline>)| match *op {
            Op::Send(peer, _) => Some((round, true, peer, deadline.unwrap())),
            Op::Recv(peer, _) => Some((round, false, peer, deadline.unwrap())),
            _ => None,
        };
        ops.zip(&program.deadlines).filter_map(hop).collect()
    }

    #[test]
    fn a_send_is_one_deeper_than_what_its_rank_received_before_and_its_receive_agrees() {
        use Kind::*;
        let cases = [(AllReduce, 1), (AllReduce, 1 << 20), (Broadcast, 1), (Broadcast, 1 << 24), (AllGather, 1 << 20)];
        for (kind, count) in cases.into_iter().chain([(Barrier, 0), (AlltoAll, 1), (Gather, 1)]) {
            for ranks in 2..=40 {
                let mut links = BTreeMap::<_, [Vec<Deadline>; 2]>::new();
                for (rank, (program, sends)) in stamped(kind, count, ranks, &[7, 1000]).iter().enumerate() {
                    let hops = hops(program);
                    assert_eq!(*sends, hops.iter().filter(|hop| hop.1).count());
                    for &(round, is_send, peer, deadline) in &hops {
                        let before = hops.iter().filter(|hop| !hop.1 && hop.0 < round).map(|hop| hop.3.depth).max();
                        assert!(
                            !is_send || deadline.depth == before.unwrap_or(0) + 1,
                            "{kind:?}, rank {rank} of {ranks}"
                        );
                        assert_eq!(deadline.nanos, 1000 * u64::from(deadline.depth));
                        let link = if is_send { (rank, peer) } else { (peer, rank) };
                        links.entry(link).or_default()[usize::from(is_send)].push(deadline);
                    }
                }
                assert!(links.values().all(|[received, sent]| received == sent), "{kind:?} among {ranks}");
            }
        }
    }

    #[test]
    fn a_stamp_saturates() {
        let stamps = hops(&stamped(Kind::Barrier, 0, 8, &[u64::MAX / 2])[0].0).into_iter().filter(|hop| hop.1);
        assert!(stamps.map(|hop| hop.3.nanos).eq([u64::MAX / 2, u64::MAX - 1, u64::MAX]));
    }
}
