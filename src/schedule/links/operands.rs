//! What the algorithms that reduce have in common: they prepare inputs, collect partial results, and reduce them in the
//! order of the tree.
//!
//! Values travel in the smallest encoding that keeps the bits of the result. One rank's input travels as it is, or
//! compressed. A sum over several ranks stays in f32 until it covers them all.

use super::builder::StripeBuilder;
use super::ops::{BufferRange, Operand, Work};
use super::partition::Partition;
use super::topology::left_half_of;
use crate::reduce::Encoding;
use crate::types::Operator;
use std::ops::Range;

/// The inputs of one reduction: the entries of the stripe's list of operands from this index on.
#[derive(Clone, Copy)]
pub(super) struct Inputs {
    first: usize,
    /// The number of elements in each.
    elements: usize,
}

impl<'a> StripeBuilder<'a> {
    /// The groups of ranks that reduce among themselves before anything crosses the network.
    pub fn groups(&self) -> &'a Partition {
        self.call.topology.partition(self.schedule.grouping)
    }

    /// The rank that reduces this stripe for a group. That is the host's leader, if it is a member.
    pub fn group_leader(&self, group: usize) -> usize {
        let members = self.groups().members(group);
        let host_leader = self.leader(self.hosts.group_of(members[0]));
        if self.groups().group_of(host_leader) == group { host_leader } else { members[self.stripe % members.len()] }
    }

    /// The encoding of the values that stand for the inputs of so many ranks.
    pub fn encoding_for(&self, ranks: usize) -> Encoding {
        if ranks == 1 { self.schedule.encodings.input } else { self.schedule.encodings.partial }
    }

    /// Describes a range of one of the caller's buffers.
    pub fn user_operand(&self, range: BufferRange) -> Operand {
        Operand { range, encoding: Encoding::Plain(self.call.descriptor.element) }
    }

    pub fn elements_in(&self, user_range: BufferRange) -> usize {
        user_range.len / self.element_bytes()
    }

    pub fn allocate(&mut self, encoding: Encoding, elements: usize) -> Operand {
        Operand { range: self.ops.allocate_scratch(encoding.bytes(elements)), encoding }
    }

    /// Returns where `input` is in the form in which it is sent, after adding the work to convert it if need be.
    pub fn prepare_input(&mut self, input: BufferRange) -> Operand {
        if self.call.has_partial_input {
            // The range is measured in the call's elements, and the buffer may hold wider ones.
            let encoding = self.schedule.encodings.partial;
            let offset = encoding.bytes(input.offset / self.element_bytes());
            let len = encoding.bytes(self.elements_in(input));
            return Operand { range: BufferRange { offset, len, ..input }, encoding };
        }
        let from = self.user_operand(input);
        let is_scaled = self.call.descriptor.operator == Some(Operator::PreMulSum);
        if from.encoding == self.schedule.encodings.input && !is_scaled {
            return from;
        }
        let to = self.allocate(self.schedule.encodings.input, self.elements_in(input));
        self.before(if is_scaled { Work::Scale { from: input, to: to.range } } else { Work::Convert { from, to } });
        to
    }

    /// Returns where to put the final values of `output` while they travel. That is `output`, unless they are compressed.
    pub fn result_for(&mut self, output: BufferRange) -> Operand {
        let output = self.user_operand(output);
        if output.encoding == self.schedule.encodings.result {
            return output;
        }
        self.allocate(self.schedule.encodings.result, self.elements_in(output.range))
    }

    /// Brings what [`Self::result_for`] has returned to its place, after the round's packets.
    pub fn store_result(&mut self, result: Operand, output: BufferRange) {
        if result.range != output {
            self.after(Work::Convert { from: result, to: self.user_operand(output) });
        }
    }

    /// Starts the list of inputs of a reduction.
    pub fn begin_inputs(&self, elements: usize) -> Inputs {
        Inputs { first: self.ops.operands.len(), elements }
    }

    /// Adds the input that `holder` has for so many ranks. It is `own` if that is this rank, and is received otherwise.
    pub fn add_input(&mut self, inputs: Inputs, holder: usize, ranks: usize, own: Option<Operand>) {
        let input = if holder == self.rank {
            own.expect("the holder of an input has it")
        } else {
            let received = self.allocate(self.encoding_for(ranks), inputs.elements);
            self.recv(holder, received.range);
            received
        };
        self.ops.operands.push(input);
    }

    /// Reduces inputs that are subtrees of one size to a partial result.
    pub fn reduce_to_partial(&mut self, inputs: Inputs) -> Operand {
        self.widen(inputs);
        self.reduce_widened(inputs.first..self.ops.operands.len(), inputs.elements, None, false)
    }

    /// Reduces inputs that cover all ranks to `result`. Unless the groups are balanced, there must be one for each group.
    pub fn reduce_to_result(&mut self, inputs: Inputs, result: Operand) {
        let all = inputs.first..self.ops.operands.len();
        let is_balanced = self.call.topology.is_balanced(self.schedule.grouping);
        let is_final = true;
        // A kernel widens and rounds by itself, if it has all inputs at once.
        let are_plain = self.ops.operands[all.clone()].iter().all(|input| input.encoding == result.encoding);
        if is_balanced && are_plain && matches!(result.encoding, Encoding::Plain(_)) {
            return self.after(Work::Reduce { first_input: all.start, inputs: all.len(), output: result, is_final });
        }
        self.widen(inputs);
        let last_inputs = if is_balanced { all } else { self.reduce_halves(inputs, 0..self.ranks) };
        let output = (result.encoding == self.schedule.encodings.partial).then_some(result);
        let reduced = self.reduce_widened(last_inputs, inputs.elements, output, is_final);
        if output.is_none() {
            self.after(Work::Convert { from: reduced, to: result });
        }
    }

    /// Reduces each half of the subtree of `ranks` to one operand, and returns the indices of those two.
    fn reduce_halves(&mut self, inputs: Inputs, ranks: Range<usize>) -> Range<usize> {
        let middle = ranks.start + left_half_of(ranks.len());
        let halves = [ranks.start..middle, middle..ranks.end].map(|half| {
            let group = self.groups().group_of(half.start);
            if self.groups().members(group).len() == half.len() {
                return self.ops.operands[inputs.first + group];
            }
            let quarters = self.reduce_halves(inputs, half);
            self.reduce_widened(quarters, inputs.elements, None, false)
        });
        let first = self.ops.operands.len();
        self.ops.operands.extend(halves);
        first..first + halves.len()
    }

    /// Converts every input to the encoding of partial results.
    fn widen(&mut self, inputs: Inputs) {
        let encoding = self.schedule.encodings.partial;
        for index in inputs.first..self.ops.operands.len() {
            let from = self.ops.operands[index];
            if from.encoding != encoding {
                let to = self.allocate(encoding, inputs.elements);
                self.after(Work::Convert { from, to });
                self.ops.operands[index] = to;
            }
        }
    }

    /// Without an `output`, the result overwrites an input that is in scratch memory, which keeps it in cache.
    fn reduce_widened(
        &mut self,
        indices: Range<usize>,
        elements: usize,
        output: Option<Operand>,
        is_final: bool,
    ) -> Operand {
        let spare = self.ops.operands[indices.clone()].iter().copied().find(|input| input.range.is_scratch());
        let output = output.or(spare).unwrap_or_else(|| self.allocate(self.schedule.encodings.partial, elements));
        self.after(Work::Reduce { first_input: indices.start, inputs: indices.len(), output, is_final });
        output
    }

    /// Reduces `input` over this rank's group at the member `reducer`. It returns the partial result there.
    pub fn reduce_within_group(&mut self, input: BufferRange, reducer: usize) -> Option<Operand> {
        let own = self.prepare_input(input);
        let members = self.groups().members(self.groups().group_of(self.rank));
        if members.len() == 1 {
            return Some(own);
        }
        if self.rank != reducer {
            self.send(reducer, own.range);
            return None;
        }
        let inputs = self.begin_inputs(self.elements_in(input));
        for &member in members {
            self.add_input(inputs, member, 1, Some(own));
        }
        Some(self.reduce_to_partial(inputs))
    }

    /// Ends the round of [`Self::reduce_within_group`], unless every group is a single rank and there is no such round.
    pub fn end_round_within_groups(&mut self) {
        if self.schedule.rounds.starts_within_hosts {
            self.end_round();
        }
    }

    /// Adds the first round of an all-reduce or a reduce. It returns the partial result at the leader of each group.
    pub fn reduce_at_group_leader(&mut self) -> Option<Operand> {
        let leader = self.group_leader(self.groups().group_of(self.rank));
        let partial = self.reduce_within_group(self.input(), leader);
        self.end_round_within_groups();
        partial
    }

    /// Collects `elements` values from each group, and reduces them to `result`. `own` is this rank's part, if it has one.
    pub fn reduce_groups(
        &mut self,
        holder_of: impl Fn(&Self, usize) -> usize,
        own: Option<Operand>,
        elements: usize,
        result: Operand,
    ) {
        let inputs = self.begin_inputs(elements);
        for group in 0..self.groups().groups() {
            self.add_input(inputs, holder_of(self, group), self.groups().members(group).len(), own);
        }
        self.reduce_to_result(inputs, result);
    }
}

impl Operand {
    /// The given elements of this operand. In a compressed one they must start where a block does.
    pub(super) fn part(self, elements: &Range<usize>) -> Self {
        let start = self.encoding.bytes(elements.start);
        let end = self.encoding.bytes(elements.end);
        Self { range: self.range.clip(start, end - start), ..self }
    }
}
