//! Programs that reduce. Each evaluates exactly the tree of `docs/arithmetic.md`. S is the size of the buffer.

use super::program::{Area, Fold, Op, Place, Writer};
use crate::types::Kind;

/// Ranks that fold together: `count` of them, `stride` apart, with this rank at `index`.
#[derive(Clone, Copy)]
struct Team {
    first: usize,
    stride: usize,
    count: usize,
    index: usize,
}

impl Team {
    fn of(rank: usize, stride: usize, count: usize) -> Self {
        let index = rank / stride % count;
        Self { first: rank - index * stride, stride, count, index }
    }

    /// The other members' indices and ranks, from the next one round.
    fn others(self) -> impl Iterator<Item = (usize, usize)> {
        (1..self.count)
            .map(move |step| (self.index + step) % self.count)
            .map(move |at| (at, self.first + at * self.stride))
    }
}

impl Writer<'_> {
    /// The bytes of an element, and of one in the form that is sent and folded.
    fn widths(&self) -> (usize, usize) {
        let element = self.call.descriptor.element;
        (element.bytes(), if self.plan.lifted { element.widened().bytes() } else { element.bytes() })
    }

    /// Input in the form that is sent and folded.
    fn lift(&mut self, from: Place) -> Place {
        if !self.plan.lifted {
            return from;
        }
        let (width, wide) = self.widths();
        let to = self.scratch(from.len / width * wide);
        self.push(Op::Lift { from, to });
        to
    }

    /// Receives the team's counterparts of `own`, and folds them all.
    fn fold(&mut self, team: Team, own: Place, output: Place, is_last: bool) {
        let others = self.scratch((team.count - 1) * own.len);
        let fold = Fold { own, own_index: team.index, others, count: team.count, output, is_last };
        team.others().for_each(|(index, peer)| self.recv(peer, fold.input(index)));
        self.push(Op::Fold(fold));
    }

    /// Member `index`'s part of `whole`, whose elements have `width` bytes.
    fn share(&self, whole: Place, width: usize, team: Team, index: usize) -> Place {
        let len = (whole.len / width).div_ceil(team.count).next_multiple_of(self.plan.grain) * width;
        whole.clip(index * len, len)
    }
}

/// All-reduce in log n rounds. In each, the two halves of a subtree exchange their sums, nearest first, so ranks of a
/// host that are neighbours start among themselves. Where the right half is short, its ranks serve several of the left
/// each. A rank sends about S log n.
pub(super) fn doubling(writer: &mut Writer) {
    let (rank, ranks, bytes) = (writer.rank, writer.ranks, writer.call.descriptor.bytes());
    let mut sum = writer.lift(writer.single(Area::Send, bytes));
    for half in std::iter::successors(Some(1), |half| Some(half * 2)).take_while(|&half| half < ranks) {
        let left = rank - rank % (2 * half);
        let (right, is_last) = (left + half, 2 * half >= ranks);
        if right < ranks {
            let right_count = half.min(ranks - right);
            let team = if rank < right {
                (rank - left < right_count).then(|| writer.send(rank + half, sum));
                Team { first: rank, stride: right + (rank - left) % right_count - rank, count: 2, index: 0 }
            } else {
                (rank - half..right).step_by(right_count).for_each(|peer| writer.send(peer, sum));
                Team { first: rank - half, stride: half, count: 2, index: 1 }
            };
            let output = if is_last { writer.single(Area::Recv, bytes) } else { writer.scratch(sum.len) };
            writer.fold(team, sum, output, is_last);
            sum = output;
        }
        writer.end_round();
    }
}

/// Large all-reduce and reduce: a direct reduce-scatter, then the results go out. A rank sends 2 S (n - 1) / n, as in
/// a ring. Where hosts hold whole subtrees, those reduce-scatter first and all-gather last, so that between g subtrees
/// each sends only 2 S (g - 1) / g.
pub(super) fn two_phase(writer: &mut Writer) {
    let (rank, bytes, subtree) = (writer.rank, writer.call.descriptor.bytes(), writer.call.topology.subtree());
    let all_teams = [Team::of(rank, 1, subtree), Team::of(rank, subtree, writer.ranks / subtree)];
    let teams = &all_teams[usize::from(subtree == 1)..];
    let ((width, wide), output) = (writer.widths(), writer.single(Area::Recv, bytes));
    // The part of the output that a rank is left with after so many stages.
    let result_of = |writer: &Writer, rank: usize, stages: usize| {
        let teams = teams[..stages].iter().map(|team| Team::of(rank, team.stride, team.count));
        teams.fold(output, |whole, team| writer.share(whole, width, team, team.index))
    };
    let everyone_receives = writer.call.descriptor.kind == Kind::AllReduce;

    let mut sum = writer.lift(writer.single(Area::Send, bytes));
    for (stage, &team) in teams.iter().enumerate() {
        team.others().for_each(|(index, peer)| writer.send(peer, writer.share(sum, wide, team, index)));
        let (own, result) = (writer.share(sum, wide, team, team.index), result_of(writer, rank, teams.len()));
        let is_last = stage + 1 == teams.len();
        sum = match is_last {
            false => writer.scratch(own.len),
            true if everyone_receives || rank == writer.root() => result,
            true => writer.scratch(result.len),
        };
        writer.fold(team, own, sum, is_last);
        writer.end_round();
    }

    if everyone_receives {
        for (stage, team) in teams.iter().enumerate().rev() {
            for (_, peer) in team.others() {
                writer.send(peer, result_of(writer, rank, stage + 1));
                writer.recv(peer, result_of(writer, peer, stage + 1));
            }
            writer.end_round();
        }
        return;
    }
    if rank == writer.root() {
        Team::of(rank, 1, writer.ranks)
            .others()
            .for_each(|(_, peer)| writer.recv(peer, result_of(writer, peer, teams.len())));
    } else {
        writer.send(writer.root(), sum);
    }
    writer.end_round();
}

/// Small reduce in one round: everyone sends S to the root, which folds it all.
pub(super) fn fold_at_root(writer: &mut Writer) {
    let (bytes, root) = (writer.call.descriptor.bytes(), writer.root());
    let own = writer.lift(writer.single(Area::Send, bytes));
    if writer.rank == root {
        writer.fold(Team::of(root, 1, writer.ranks), own, writer.single(Area::Recv, bytes), true);
    } else {
        writer.send(root, own);
    }
    writer.end_round();
}

/// Reduce-scatter in one round: every block goes straight to the rank that folds it. A rank sends S (n - 1) / n.
pub(super) fn fold_shares(writer: &mut Writer) {
    let (rank, team) = (writer.rank, Team::of(writer.rank, 1, writer.ranks));
    for (_, peer) in team.others() {
        let block = writer.lift(writer.block(Area::Send, peer));
        writer.send(peer, block);
    }
    let own = writer.lift(writer.block(Area::Send, rank));
    writer.fold(team, own, writer.single(Area::Recv, writer.whole_block(Area::Send, rank).len), true);
    writer.end_round();
}
