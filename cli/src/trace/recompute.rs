//! Recomputes one output of a collective from the recorded inputs, with the oracle, which shares no code with the kernels.

use super::file::NumberedRecord;
use super::value::{value_bytes, values_in};
use gxcl::trace::{Label, Record, Side};
use gxcl::{Operator, oracle};
use std::collections::BTreeMap;

/// A reduction is recomputed this many bytes at a time, to bound the memory that it takes.
const CHUNK_BYTES: usize = 1 << 16;

/// The operations whose inputs are recorded as one block for each destination.
const SCATTERING_OPERATIONS: [&str; 6] =
    ["Scatter", "AlltoAll", "AlltoAllv", "Exchange", "ReduceScatter", "ReduceScatterv"];

/// A record that a communicator wrote for a collective.
pub struct LabelledRecord<'a> {
    pub label: Label,
    pub numbered: NumberedRecord<'a>,
}

/// The fields of a label that tell the records of one rank and one call apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordKey {
    side: Side,
    peer: Option<usize>,
    part: Option<usize>,
    piece: usize,
}

impl RecordKey {
    pub fn of(label: &Label) -> Self {
        Self { side: label.side, peer: label.peer, part: label.part, piece: label.piece }
    }
}

/// One rank's records of one call.
pub type CallRecords<'a> = BTreeMap<RecordKey, LabelledRecord<'a>>;

/// What one output is made from.
pub struct Sources<'a> {
    operator: Option<Operator>,
    /// A reduction has one input from each rank. Any other output is a copy of a single input.
    inputs: Vec<Record<'a>>,
    /// A pre-multiplied sum has one scalar from each rank.
    scalars: Vec<Record<'a>>,
}

impl<'a> Sources<'a> {
    /// Finds the sources of an output of `rank` among all ranks' records of the call. Fails if a trace lacks one.
    pub fn find(records_by_rank: &[CallRecords<'a>], rank: usize, output: &LabelledRecord) -> Option<Self> {
        let label = output.label;
        let is_scattered = SCATTERING_OPERATIONS.contains(&output.numbered.record.operation);
        let input_key = RecordKey { side: Side::Input, peer: is_scattered.then_some(rank), ..RecordKey::of(&label) };
        let scalar_key = RecordKey { side: Side::Scalar, peer: None, part: None, piece: 0 };
        let record_of = |sender: usize, key| Some(records_by_rank.get(sender)?.get(&key)?.numbered.record);

        let mut sources = Self { operator: label.operator, inputs: Vec::new(), scalars: Vec::new() };
        let Some(operator) = label.operator else {
            sources.inputs.push(record_of(label.peer.or(label.root)?, input_key)?);
            return Some(sources);
        };
        for sender in 0..records_by_rank.len() {
            sources.inputs.push(record_of(sender, input_key)?);
            if operator == Operator::PreMulSum {
                sources.scalars.push(record_of(sender, scalar_key)?);
            }
        }
        Some(sources)
    }

    /// Says how an output differs from what these sources give, if it does.
    pub fn difference(&self, output: &Record) -> Option<String> {
        if !self.can_give(output) {
            return Some("the ranks' inputs are of another call, type or length".into());
        }
        let element = output.element();
        let scalars: Vec<&[u8]> = self.scalars.iter().map(|scalar| scalar.data).collect();
        for (chunk_index, actual) in output.data.chunks(CHUNK_BYTES).enumerate() {
            let start = chunk_index * CHUNK_BYTES;
            let inputs: Vec<&[u8]> = self.inputs.iter().map(|input| &input.data[start..][..actual.len()]).collect();
            let reduced = self.operator.map(|operator| oracle::reduce(element, operator, &inputs, &scalars));
            let expected = reduced.as_deref().unwrap_or(inputs[0]);
            if expected == actual {
                continue;
            }
            for (index, (expected, actual)) in values_in(expected, element).zip(values_in(actual, element)).enumerate()
            {
                if expected.bytes != actual.bytes {
                    let position = start / value_bytes(element) + index;
                    return Some(format!("element {position} is {actual}, and the inputs give {expected}"));
                }
            }
        }
        None
    }

    /// True if the sources have the output's operation and length and, for a reduction, its type.
    fn can_give(&self, output: &Record) -> bool {
        let element = output.element();
        let input_fits = |input: &Record| {
            input.operation == output.operation
                && input.data.len() == output.data.len()
                && self.operator.is_none_or(|operator| input.element() == element && operator.applies_to(element))
        };
        self.inputs.iter().all(input_fits) && self.scalars.iter().all(|scalar| scalar.data.len() == element.bytes())
    }
}
