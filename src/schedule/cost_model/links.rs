//! Chooses how a collective runs over links, and which queued calls are fused.

use super::link_costs::Workload;
use super::link_parameters::LinkParameters;
use crate::reduce::{COMPRESSION_BLOCK_ELEMENTS, Encoding, Encodings};
use crate::schedule::links::{Grouping, LinkAlgorithm, LinkSchedule, RankCall, Rounds};
use crate::types::CollectiveKind;
use std::time::Duration;

/// At most this many queued calls share their system calls and round trips.
pub const MAX_FUSED_CALLS: usize = 64;
/// For a call with a larger buffer, the bytes cost more than the round trip that fusing would save.
const MAX_FUSED_BUFFER_BYTES: usize = 16 << 10;
/// A call that can be fused is often one of many, which then share their round trips. So its estimate is cut by one part
/// in this many. The choice cannot depend on the queue, which differs between ranks.
const FUSING_DISCOUNT: u64 = 8;
/// From this size on, a reduction takes the algorithm with the fewest bytes on the busiest link, even if a very long
/// latency would make another faster. That link may have other users.
const FEWEST_BYTES_FROM: usize = 1 << 20;

/// A packet takes about this long on the link. The next round cannot start before a whole packet has arrived.
const PACKET_TIME: Duration = Duration::from_micros(250);
/// With smaller packets the system calls would cost too much. Linux moves TCP data in units of just under 64 KiB, and a
/// unit costs much the same however full it is. So a packet is a multiple of this, which fits in a unit with its header.
const MIN_PACKET_BYTES: usize = 63 << 10;
/// A larger packet would leave the cache before it is checksummed, copied or reduced.
const MAX_PACKET_BYTES: usize = 8 * MIN_PACKET_BYTES;
/// The window holds this many bytes for each nanosecond of latency, which fills a round trip at up to 16 GB/s. A window
/// that followed the measured bandwidth could never grow, because it limits that measurement.
const WINDOW_BYTES_PER_NANO: u64 = 32;
const MIN_WINDOW_BYTES: u64 = 1 << 20;
const MAX_WINDOW_BYTES: u64 = 16 << 20;
/// A core reduces about this many bytes in a nanosecond.
const REDUCED_BYTES_PER_NANO: u64 = 16;
/// Each stripe in flight has its own list of ops.
const MAX_WINDOW_STRIPES: usize = 128;

/// The sizes that a call is cut to. Tests shrink them, to reach many stripes with few elements.
#[derive(Clone, Copy)]
pub struct LinkSizes {
    /// The most that one packet between hosts holds.
    pub packet_bytes: usize,
    /// The most that one rank collects for one stripe, from all its peers together.
    pub stripe_bytes: usize,
    /// How much one round may have in flight. It bounds the memory of a call.
    pub window_bytes: usize,
    /// From this size on, an all-reduce between two hosts takes two shots even where one would send no more.
    pub pair_two_shot_min_bytes: usize,
    /// Buffers are cut only at multiples of this many elements.
    pub alignment_elements: usize,
}

/// Between two hosts, two shots send as much as one, take a further round, and halve each host's arithmetic. So they pay
/// once a core would spend longer on half the buffer than the round takes.
fn pair_two_shot_min_bytes(parameters: LinkParameters) -> usize {
    // On a link too slow for the largest packets, the arithmetic is done while the rank would wait anyway.
    if parameters.bytes_in(PACKET_TIME) < MAX_PACKET_BYTES {
        return usize::MAX;
    }
    let round_nanos = parameters.latency_nanos + parameters.nanos_for(MIN_PACKET_BYTES as u64);
    let half_buffer_bytes = (round_nanos * REDUCED_BYTES_PER_NANO) as usize;
    FEWEST_BYTES_FROM.max(2 * half_buffer_bytes)
}

impl LinkSizes {
    pub fn for_links(parameters: LinkParameters) -> Self {
        let unrounded_packet_bytes = parameters.bytes_in(PACKET_TIME).clamp(MIN_PACKET_BYTES, MAX_PACKET_BYTES);
        Self {
            packet_bytes: unrounded_packet_bytes / MIN_PACKET_BYTES * MIN_PACKET_BYTES,
            pair_two_shot_min_bytes: pair_two_shot_min_bytes(parameters),
            stripe_bytes: 2 * MAX_PACKET_BYTES,
            window_bytes: (parameters.latency_nanos * WINDOW_BYTES_PER_NANO).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES)
                as usize,
            alignment_elements: COMPRESSION_BLOCK_ELEMENTS,
        }
    }
}

/// Chooses the algorithm of a call that is expected to finish first, and cuts the call into stripes.
pub fn choose_link_schedule(call: &RankCall, parameters: LinkParameters) -> LinkSchedule {
    let sizes = LinkSizes::for_links(parameters);
    let schedules = link_algorithms_for(call, &sizes).map(|algorithm| link_schedule(call, algorithm, &sizes));
    let nanos = |schedule: &LinkSchedule| {
        let alone = workload_of(call, schedule.algorithm).nanos(schedule.algorithm, schedule.stripes, parameters);
        if is_worth_fusing(schedule, call.descriptor.bytes()) { alone - alone / FUSING_DISCOUNT } else { alone }
    };
    schedules.min_by_key(nanos).expect("every collective has an algorithm")
}

/// Lists the algorithms that may run a call.
pub fn link_algorithms_for(call: &RankCall, sizes: &LinkSizes) -> impl Iterator<Item = LinkAlgorithm> + use<> {
    use LinkAlgorithm::*;
    type Kind = CollectiveKind;

    let bytes = call.descriptor.bytes();
    let has_two_hosts = call.topology.hosts().groups() == 2;
    let is_large = bytes >= FEWEST_BYTES_FROM;
    let algorithms: &[LinkAlgorithm] = match call.descriptor.kind {
        Kind::AllReduce
            if has_two_hosts && bytes < sizes.pair_two_shot_min_bytes && sends_no_more_than_result(call) =>
        {
            &[OneShotAllReduce]
        }
        Kind::AllReduce if is_large => &[TwoShotAllReduce],
        Kind::AllReduce => &[OneShotAllReduce, TwoShotAllReduce, RecursiveDoubling],
        Kind::Reduce if has_two_hosts => &[DirectReduce],
        Kind::Reduce if is_large => &[TwoShotReduce],
        Kind::Reduce => &[DirectReduce, TwoShotReduce],
        Kind::ReduceScatter | Kind::ReduceScatterv => &[DirectReduceScatter],
        Kind::Broadcast if has_two_hosts => &[DirectBroadcast],
        Kind::Broadcast => &[DirectBroadcast, BinomialTree, ScatterAllGather],
        Kind::AllGather | Kind::Split | Kind::Barrier
            if !has_two_hosts && bytes * call.topology.ranks() <= sizes.packet_bytes =>
        {
            &[DirectAllGather, Dissemination]
        }
        Kind::AllGather | Kind::Split | Kind::Barrier | Kind::AllGatherv => &[DirectAllGather],
        Kind::Gather | Kind::GatherParts | Kind::Scatter | Kind::AlltoAll | Kind::AlltoAllv | Kind::Exchange => {
            &[Pairwise]
        }
    };
    algorithms.iter().copied()
}

/// Whether each host contributes one partial result that is no larger than the final one. Between two hosts, one shot
/// then moves no more bytes than two.
fn sends_no_more_than_result(call: &RankCall) -> bool {
    let workload = workload_of(call, LinkAlgorithm::OneShotAllReduce);
    let result_bytes = workload.encodings.result.bytes(workload.elements) as u64;
    call.topology.most_groups_on_one_host(workload.grouping) == 1 && workload.contribution_bytes() <= result_bytes
}

/// Cuts a call into stripes for one of the algorithms of [`link_algorithms_for`].
pub fn link_schedule(call: &RankCall, algorithm: LinkAlgorithm, sizes: &LinkSizes) -> LinkSchedule {
    use LinkAlgorithm::*;
    let workload = workload_of(call, algorithm);
    let Workload { topology, grouping, encodings, elements } = workload;
    let largest_group = topology.partition(grouping).largest_group();
    let largest_host = topology.hosts().largest_group();
    let rounds = Rounds {
        starts_within_hosts: largest_group > 1,
        between_hosts: workload.traffic(algorithm).rounds,
        ends_within_hosts: match algorithm {
            DirectReduce | TwoShotReduce | DirectReduceScatter | Dissemination | Pairwise => false,
            RecursiveDoubling => largest_group > 1,
            _ => largest_host > 1,
        },
    };

    let stripe = size_stripe(&workload, algorithm, sizes);
    // A barrier has no elements, and still needs its packets.
    let stripes = if call.descriptor.kind == CollectiveKind::Barrier { 1 } else { elements.div_ceil(stripe.elements) };
    let network_window = (sizes.window_bytes / stripe.bytes_in_flight).clamp(2, MAX_WINDOW_STRIPES);
    LinkSchedule {
        algorithm,
        grouping,
        encodings,
        rounds,
        stripes,
        stripe_elements: stripe.elements,
        alignment_elements: sizes.alignment_elements,
        network_window,
        // With a stripe for each rank of a host, all of them can be leaders at once.
        local_window: largest_host.clamp(2, network_window),
    }
}

/// Whether a call is small enough, and uses each link only once, to be fused with its neighbours in the queue.
/// `buffer_bytes` is the length of its longer buffer. This may differ between ranks, because fusing changes nothing that a
/// peer sees.
pub fn is_worth_fusing(schedule: &LinkSchedule, buffer_bytes: usize) -> bool {
    schedule.uses_each_link_once() && buffer_bytes <= MAX_FUSED_BUFFER_BYTES
}

fn workload_of<'a>(call: &RankCall<'a>, algorithm: LinkAlgorithm) -> Workload<'a> {
    let descriptor = call.descriptor;
    let topology = call.topology;
    let Some(operator) = descriptor.operator else {
        let elements = match descriptor.kind {
            // An AlltoAllv has at least one stripe, in which the ranks compare their counts.
            CollectiveKind::AlltoAllv => call.layout.map_or(0, |layout| layout.largest_block_bytes()).max(1),
            _ => descriptor.bytes(),
        };
        return Workload { topology, grouping: Grouping::Singles, encodings: Encodings::BYTES, elements };
    };
    let mut encodings = Encodings::of(descriptor.element, operator);
    if call.has_partial_input {
        encodings.input = encodings.partial;
    }
    let is_sum_of_two_no_larger = block_bytes(encodings.partial) <= 2 * block_bytes(encodings.input);
    let mut grouping = if operator.ignores_order(descriptor.element) {
        Grouping::Hosts
    } else if is_sum_of_two_no_larger {
        Grouping::Subtrees
    } else {
        Grouping::LargeSubtrees
    };
    if algorithm == LinkAlgorithm::RecursiveDoubling && !topology.is_balanced(grouping) {
        grouping = Grouping::Singles;
    }
    Workload { topology, grouping, encodings, elements: descriptor.count }
}

/// The size of the fewest elements that every encoding can hold without padding.
fn block_bytes(encoding: Encoding) -> usize {
    encoding.bytes(COMPRESSION_BLOCK_ELEMENTS)
}

struct StripeSize {
    /// How many elements of each block the stripe holds.
    elements: usize,
    /// About how much a rank holds of the stripe while that is in flight.
    bytes_in_flight: usize,
}

/// Makes a stripe as large as the limits on a packet, and on what one rank collects, allow.
fn size_stripe(workload: &Workload, algorithm: LinkAlgorithm, sizes: &LinkSizes) -> StripeSize {
    use LinkAlgorithm::*;
    let topology = workload.topology;
    let hosts = topology.hosts().groups();
    let groups = topology.partition(workload.grouping);
    let packets_per_block = match algorithm {
        TwoShotAllReduce | TwoShotReduce => hosts,
        ScatterAllGather => hosts - 1,
        _ => 1,
    };
    // What a rank receives for one stripe is as large as this many blocks' parts of that stripe.
    let collected_blocks = match algorithm {
        OneShotAllReduce | DirectReduce => groups.groups(),
        TwoShotAllReduce | TwoShotReduce => groups.groups().div_ceil(hosts),
        RecursiveDoubling => 2,
        DirectBroadcast | BinomialTree | ScatterAllGather | Dissemination => 1,
        DirectReduceScatter | DirectAllGather | Pairwise => topology.ranks(),
    };
    // An all-gather receives straight into the caller's buffer.
    let blocks_in_scratch = if algorithm == DirectAllGather { 1 } else { collected_blocks.max(groups.largest_group()) };
    let one_block = Workload { elements: COMPRESSION_BLOCK_ELEMENTS, ..*workload };
    let sent_bytes = one_block.contribution_bytes() as usize;
    let held_bytes = block_bytes(workload.encodings.partial);
    let fit_in_packets = packets_per_block * sizes.packet_bytes * COMPRESSION_BLOCK_ELEMENTS / sent_bytes;
    let fit_in_memory = sizes.stripe_bytes * COMPRESSION_BLOCK_ELEMENTS / (held_bytes * blocks_in_scratch);

    let alignment = sizes.alignment_elements;
    let elements = (fit_in_packets.min(fit_in_memory) / alignment).max(1) * alignment;
    StripeSize { elements, bytes_in_flight: collected_blocks * workload.encodings.partial.bytes(elements) }
}
