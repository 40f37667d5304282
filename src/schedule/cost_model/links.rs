//! Chooses how a collective runs over links, and which queued calls are fused.

use crate::schedule::links::{LinkAlgorithm, LinkSchedule, RankCall};
use crate::types::{CollectiveKind, Descriptor, Operator};

/// At most this many queued calls share their system calls and round trips.
pub const MAX_FUSED_CALLS: usize = 64;
/// For a call with a larger buffer, the bytes cost more than the round trip that fusing would save.
const MAX_FUSED_BUFFER_BYTES: usize = 16 << 10;
/// An all-gather uses dissemination while its whole result is at most this many times `small_bytes`.
const DISSEMINATION_FACTOR: usize = 4;

/// The sizes that decide a [`LinkSchedule`]. Tests shrink them, to reach every algorithm with few elements.
#[derive(Clone, Copy)]
pub struct LinkThresholds {
    /// Up to this size, latency matters more than the number of bytes moved.
    pub small_bytes: usize,
    /// The most that one packet holds, so that it is still in cache when it is checksummed, copied or reduced.
    pub packet_bytes: usize,
    /// The most that a rank sends in one round.
    pub round_bytes: usize,
    /// Buffers are cut only at multiples of this many elements.
    pub alignment_elements: usize,
}

impl LinkThresholds {
    pub const DEFAULT: Self =
        Self { small_bytes: 32 << 10, packet_bytes: 512 << 10, round_bytes: 1 << 20, alignment_elements: 16 };
}

/// Chooses the algorithm of a call, and cuts the call into stripes.
pub fn choose_link_schedule(call: &RankCall, thresholds: &LinkThresholds) -> LinkSchedule {
    let descriptor = call.descriptor;
    let algorithm = choose_algorithm(descriptor, call.topology.ranks(), thresholds);
    let widens_inputs = must_widen_inputs(call, algorithm);

    // A call that only moves data is cut as if its elements were bytes.
    let block_elements = match descriptor.operator {
        Some(_) => descriptor.count,
        // An AlltoAllv has at least one stripe, in which the ranks compare their counts.
        None if descriptor.kind == CollectiveKind::AlltoAllv => {
            call.layout.map_or(0, |layout| layout.largest_block_bytes()).max(1)
        }
        None => descriptor.bytes(),
    };
    let sent_element_bytes = match descriptor.operator {
        Some(_) if widens_inputs => descriptor.element.widened().bytes(),
        Some(_) => descriptor.element.bytes(),
        None => 1,
    };

    let alignment_elements = thresholds.alignment_elements;
    let max_stripe_elements = max_stripe_bytes(call, algorithm, thresholds) / sent_element_bytes;
    let stripe_elements = (max_stripe_elements / alignment_elements).max(1) * alignment_elements;
    let stripes = if descriptor.kind == CollectiveKind::Barrier { 1 } else { block_elements.div_ceil(stripe_elements) };
    LinkSchedule { algorithm, stripes, stripe_elements, alignment_elements, widens_inputs }
}

/// Whether a call is small enough, and uses each link only once, to be fused with its neighbours in the queue.
/// `buffer_bytes` is the length of its longer buffer. This may differ between ranks, because fusing changes nothing that a
/// peer sees.
pub fn is_worth_fusing(schedule: &LinkSchedule, buffer_bytes: usize) -> bool {
    schedule.uses_each_link_once() && buffer_bytes <= MAX_FUSED_BUFFER_BYTES
}

fn choose_algorithm(call: &Descriptor, ranks: usize, thresholds: &LinkThresholds) -> LinkAlgorithm {
    use LinkAlgorithm::*;
    type Kind = CollectiveKind;

    let bytes = call.bytes();
    let small_bytes = thresholds.small_bytes;
    // Between two ranks, the algorithms for small calls move no more bytes than those for large ones.
    let prefers_few_rounds = bytes <= small_bytes || ranks == 2;
    match call.kind {
        Kind::AllReduce if prefers_few_rounds => RecursiveDoubling,
        Kind::Reduce if prefers_few_rounds => DirectReduce,
        Kind::AllReduce | Kind::Reduce => TwoPhase,
        Kind::ReduceScatter | Kind::ReduceScatterv => DirectReduceScatter,
        Kind::Broadcast if bytes <= ranks * small_bytes => BinomialTree,
        Kind::Broadcast => Chain,
        Kind::AllGather | Kind::Split | Kind::Barrier if bytes * ranks <= DISSEMINATION_FACTOR * small_bytes => {
            Dissemination
        }
        Kind::AllGather | Kind::Split | Kind::Barrier | Kind::AllGatherv => Ring,
        Kind::Gather | Kind::GatherParts | Kind::Scatter | Kind::AlltoAll | Kind::AlltoAllv | Kind::Exchange => Direct,
    }
}

/// Inputs are widened and scaled before they are sent if ranks will reduce each other's partial results, which must
/// not be rounded, or if ranks lack each other's scalars.
fn must_widen_inputs(call: &RankCall, algorithm: LinkAlgorithm) -> bool {
    let sends_partial_results = match algorithm {
        LinkAlgorithm::RecursiveDoubling => call.topology.ranks() > 2,
        LinkAlgorithm::TwoPhase => call.topology.subtree_ranks() > 1,
        _ => false,
    };
    let element = call.descriptor.element;
    call.descriptor.operator == Some(Operator::PreMulSum) || (sends_partial_results && element.widened() != element)
}

/// The most that a stripe may hold of one block, so that neither a packet nor a round is over its limit.
fn max_stripe_bytes(call: &RankCall, algorithm: LinkAlgorithm, thresholds: &LinkThresholds) -> usize {
    use LinkAlgorithm::*;
    let LinkThresholds { packet_bytes, round_bytes, .. } = *thresholds;
    match algorithm {
        RecursiveDoubling | BinomialTree | Chain | Ring | Dissemination => packet_bytes,
        TwoPhase => round_bytes.min(packet_bytes * call.topology.first_stage_ranks()),
        DirectReduce | DirectReduceScatter | Direct => packet_bytes.min(round_bytes / call.topology.ranks()),
    }
}
