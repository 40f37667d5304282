//! The algorithms over links that reduce. Each evaluates exactly the tree of `docs/arithmetic.md`. In their costs, S is
//! the size of the send buffer and n the number of ranks.

use super::builder::{StripeBuilder, powers_of_two_below};
use super::ops::{BufferKind, BufferRange, Op, Reduction};
use crate::types::CollectiveKind;

/// Ranks whose data is reduced together: `size` ranks that lie `stride` apart, starting with `first_rank`.
#[derive(Clone, Copy)]
struct Team {
    first_rank: usize,
    stride: usize,
    size: usize,
    /// The position in the team of the rank whose team this is.
    own_index: usize,
}

#[derive(Clone, Copy)]
struct Member {
    index: usize,
    rank: usize,
}

impl Team {
    /// The team that `rank` belongs to when all ranks are divided into teams of this stride and size.
    fn containing(rank: usize, stride: usize, size: usize) -> Self {
        let own_index = rank / stride % size;
        Self { first_rank: rank - own_index * stride, stride, size, own_index }
    }

    /// The team of all ranks.
    fn everyone(builder: &StripeBuilder) -> Self {
        Self::containing(builder.rank, 1, builder.ranks)
    }

    /// The other members, starting with the next one and wrapping around.
    fn peers(self) -> impl Iterator<Item = Member> {
        (1..self.size).map(move |distance| {
            let index = (self.own_index + distance) % self.size;
            Member { index, rank: self.first_rank + index * self.stride }
        })
    }
}

/// What a reduction produces.
#[derive(Clone, Copy)]
enum Output {
    /// A result over some of the ranks, which stays in the wide type.
    Partial(BufferRange),
    /// The result over all ranks.
    Final(BufferRange),
}

impl StripeBuilder<'_> {
    fn element_bytes(&self) -> usize {
        self.call.descriptor.element.bytes()
    }

    /// The size of an element in the form in which it is sent and reduced.
    fn sent_element_bytes(&self) -> usize {
        let element = self.call.descriptor.element;
        if self.schedule.widens_inputs { element.widened().bytes() } else { element.bytes() }
    }

    /// Returns where `input` is in the form in which it is sent and reduced, after adding an op to widen it if need be.
    fn prepare_input(&mut self, input: BufferRange) -> BufferRange {
        if !self.schedule.widens_inputs {
            return input;
        }
        let widened = self.allocate_scratch(input.len / self.element_bytes() * self.sent_element_bytes());
        self.push(Op::Widen { from: input, to: widened });
        widened
    }

    /// Receives the counterpart of `own` from every other member of the team, and reduces them all. Returns where the
    /// result is.
    fn receive_and_reduce(&mut self, team: Team, own: BufferRange, output: Output) -> BufferRange {
        let is_final = matches!(output, Output::Final(_));
        let (Output::Partial(output) | Output::Final(output)) = output;
        let others = self.allocate_scratch((team.size - 1) * own.len);
        let reduction = Reduction { inputs: team.size, own, own_index: team.own_index, others, output, is_final };
        for peer in team.peers() {
            self.recv(peer.rank, reduction.input(peer.index));
        }
        self.push(Op::Reduce(reduction));
        output
    }

    /// Divides `whole`, whose elements have `element_bytes`, among a team, and returns the share of member `index`.
    fn share(&self, whole: BufferRange, element_bytes: usize, team: Team, index: usize) -> BufferRange {
        let elements = (whole.len / element_bytes).div_ceil(team.size);
        let share_bytes = elements.next_multiple_of(self.schedule.alignment_elements) * element_bytes;
        whole.clip(index * share_bytes, share_bytes)
    }
}

/// Runs an all-reduce in log n rounds, in which a rank sends about S log n.
///
/// In each round, the two halves of a subtree exchange their partial results. The smallest subtrees come first, so
/// neighbouring ranks on one host start among themselves. Where the right half of a subtree is short, each of its ranks
/// serves several ranks of the left half.
pub(super) fn recursive_doubling(builder: &mut StripeBuilder) {
    let rank = builder.rank;
    let ranks = builder.ranks;
    let mut partial = builder.prepare_input(builder.input());
    for half in powers_of_two_below(ranks) {
        let left_start = rank - rank % (2 * half);
        let right_start = left_start + half;
        // A subtree without a right half has nothing to do in this round.
        if right_start < ranks {
            let right_size = half.min(ranks - right_start);
            let pair = if rank < right_start {
                if rank - left_start < right_size {
                    builder.send(rank + half, partial);
                }
                let source = right_start + (rank - left_start) % right_size;
                Team { first_rank: rank, stride: source - rank, size: 2, own_index: 0 }
            } else {
                for peer in (rank - half..right_start).step_by(right_size) {
                    builder.send(peer, partial);
                }
                Team { first_rank: rank - half, stride: half, size: 2, own_index: 1 }
            };
            let output = if 2 * half >= ranks {
                Output::Final(builder.output())
            } else {
                Output::Partial(builder.allocate_scratch(partial.len))
            };
            partial = builder.receive_and_reduce(pair, partial, output);
        }
        builder.end_round();
    }
}

/// Runs a large all-reduce or reduce: first a direct reduce-scatter, and then an all-gather or gather of the results.
/// In an all-reduce a rank sends 2 S (n - 1) / n, as in a ring.
///
/// Where hosts hold whole subtrees, each phase has two stages. The ranks of a subtree reduce-scatter among themselves
/// first and all-gather last, so that between g subtrees each sends only 2 S (g - 1) / g.
pub(super) fn two_phase(builder: &mut StripeBuilder) {
    let subtree_ranks = builder.call.topology.subtree_ranks();
    let within_subtree = Team::containing(builder.rank, 1, subtree_ranks);
    let across_subtrees = Team::containing(builder.rank, subtree_ranks, builder.ranks / subtree_ranks);
    let stages: &[Team] = if subtree_ranks > 1 { &[within_subtree, across_subtrees] } else { &[across_subtrees] };

    let own_result = reduce_scatter_in_stages(builder, stages);
    if builder.call.descriptor.kind == CollectiveKind::AllReduce {
        all_gather_in_stages(builder, stages);
    } else {
        gather_at_root(builder, stages, own_result);
    }
}

/// The part of the output that `rank` is responsible for after the given stages of a reduce-scatter.
fn output_share(builder: &StripeBuilder, rank: usize, stages: &[Team]) -> BufferRange {
    let mut share = builder.output();
    for stage in stages {
        let team = Team::containing(rank, stage.stride, stage.size);
        share = builder.share(share, builder.element_bytes(), team, team.own_index);
    }
    share
}

/// Adds one round for each stage, and returns where this rank's share of the final result is.
fn reduce_scatter_in_stages(builder: &mut StripeBuilder, stages: &[Team]) -> BufferRange {
    let has_output = builder.call.descriptor.kind == CollectiveKind::AllReduce || builder.rank == builder.root();
    let element_bytes = builder.sent_element_bytes();
    let result = output_share(builder, builder.rank, stages);
    let mut partial = builder.prepare_input(builder.input());
    for (stage, &team) in stages.iter().enumerate() {
        for peer in team.peers() {
            builder.send(peer.rank, builder.share(partial, element_bytes, team, peer.index));
        }
        let own = builder.share(partial, element_bytes, team, team.own_index);
        let output = if stage + 1 < stages.len() {
            Output::Partial(builder.allocate_scratch(own.len))
        } else if has_output {
            Output::Final(result)
        } else {
            Output::Final(builder.allocate_scratch(result.len))
        };
        partial = builder.receive_and_reduce(team, own, output);
        builder.end_round();
    }
    partial
}

/// Spreads the results to all ranks, going through the stages backwards.
fn all_gather_in_stages(builder: &mut StripeBuilder, stages: &[Team]) {
    for (stage, team) in stages.iter().enumerate().rev() {
        let own = output_share(builder, builder.rank, &stages[..=stage]);
        for peer in team.peers() {
            builder.send(peer.rank, own);
            builder.recv(peer.rank, output_share(builder, peer.rank, &stages[..=stage]));
        }
        builder.end_round();
    }
}

/// Sends every rank's result straight to the root.
fn gather_at_root(builder: &mut StripeBuilder, stages: &[Team], own_result: BufferRange) {
    if builder.rank == builder.root() {
        for peer in Team::everyone(builder).peers() {
            builder.recv(peer.rank, output_share(builder, peer.rank, stages));
        }
    } else {
        builder.send(builder.root(), own_result);
    }
    builder.end_round();
}

/// Runs a small reduce in one round: every rank sends S to the root, which reduces it all.
pub(super) fn direct_reduce(builder: &mut StripeBuilder) {
    let own = builder.prepare_input(builder.input());
    if builder.rank == builder.root() {
        builder.receive_and_reduce(Team::everyone(builder), own, Output::Final(builder.output()));
    } else {
        builder.send(builder.root(), own);
    }
    builder.end_round();
}

/// Runs a reduce-scatter in one round: every block goes straight to the rank that reduces it. A rank sends
/// S (n - 1) / n.
pub(super) fn direct_reduce_scatter(builder: &mut StripeBuilder) {
    let team = Team::everyone(builder);
    for peer in team.peers() {
        let block = builder.prepare_input(builder.stripe_of_block(BufferKind::Send, peer.rank));
        builder.send(peer.rank, block);
    }
    let own = builder.prepare_input(builder.stripe_of_block(BufferKind::Send, builder.rank));
    let own_block_bytes = builder.whole_block(BufferKind::Send, builder.rank).len;
    let output = builder.stripe_of_single_block(BufferKind::Recv, own_block_bytes);
    builder.receive_and_reduce(team, own, Output::Final(output));
    builder.end_round();
}
