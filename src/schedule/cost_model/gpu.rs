//! Chooses how GPUs run a collective among themselves, by writing into each other's scratch memory.
//!
//! The thresholds are estimates from the bytes and the trips. None has been tuned on a link between two GPUs.

use crate::types::{CollectiveKind, Descriptor};

/// The data that all ranks together can send to one channel of one rank in a step: in tiles, and in lines.
pub const TILE_BUFFER_BYTES: usize = 256 << 10;
pub const LINE_BUFFER_BYTES: usize = 8 << 10;

/// Lines double the bytes, so a block that needs more channels than this is faster with a fence.
const MAX_LOW_LATENCY_CHANNELS: usize = 16;
/// From this size on, more than two GPUs take two shots where the collective allows it.
const TWO_SHOT_MIN_BYTES: usize = 256 << 10;
/// A smaller tile is not worth a channel of its own.
const MIN_TILE_BYTES: usize = 4 << 10;
const TILE_ALIGNMENT: usize = 128;
/// The ranks of an AlltoAllv do not know each other's counts beforehand, so these do not depend on the size.
const ALL_TO_ALL_V_CHANNELS: usize = 8;
const ALL_TO_ALL_V_TILE_BYTES: usize = 32 << 10;
/// For a smaller all-reduce, two more commands to the kernel would cost more than the CPUs' additions.
const REDUCE_ON_GPUS_MIN_BYTES: usize = 64 << 10;

/// The numbers are those of the kernel's `Algorithm`. `low_latency.cuh` and `tiled.cuh` say what each costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuAlgorithm {
    LowLatency = 0,
    OneShot = 1,
    TwoShot = 2,
}

/// How the kernels run one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuSchedule {
    pub algorithm: GpuAlgorithm,
    /// The most that one rank sends to another. Two shots cut the buffer into blocks of this size.
    pub block_bytes: usize,
    /// What one channel sends to one peer in a step.
    pub tile_bytes: usize,
    /// A call without elements has no channels.
    pub channels: usize,
}

/// All ranks must pass the same `max_channels`.
pub fn choose_gpu_schedule(call: &Descriptor, ranks: usize, max_channels: usize) -> GpuSchedule {
    use CollectiveKind::*;
    let bytes = call.bytes();
    let share_of = |buffer_bytes: usize| buffer_bytes / ranks / TILE_ALIGNMENT * TILE_ALIGNMENT;
    if call.kind == AlltoAllv {
        let channels = max_channels.min(ALL_TO_ALL_V_CHANNELS);
        return GpuSchedule {
            algorithm: GpuAlgorithm::OneShot,
            block_bytes: 0,
            tile_bytes: ALL_TO_ALL_V_TILE_BYTES,
            channels,
        };
    }
    let line_bytes = share_of(LINE_BUFFER_BYTES);
    let line_channels = if call.kind == Barrier { 1 } else { bytes.div_ceil(line_bytes) };
    if line_channels <= max_channels.min(MAX_LOW_LATENCY_CHANNELS) {
        let algorithm = GpuAlgorithm::LowLatency;
        return GpuSchedule { algorithm, block_bytes: bytes, tile_bytes: line_bytes, channels: line_channels };
    }

    let takes_two_shots =
        matches!(call.kind, AllReduce | Reduce | Broadcast) && ranks > 2 && bytes >= TWO_SHOT_MIN_BYTES;
    let (algorithm, block_bytes, max_tile_bytes) = if takes_two_shots {
        // Half of the buffer is for the results.
        (GpuAlgorithm::TwoShot, bytes.div_ceil(ranks).next_multiple_of(TILE_ALIGNMENT), share_of(TILE_BUFFER_BYTES / 2))
    } else {
        (GpuAlgorithm::OneShot, bytes, share_of(TILE_BUFFER_BYTES))
    };
    let bytes_per_channel = block_bytes.div_ceil(max_channels).next_multiple_of(TILE_ALIGNMENT);
    let tile_bytes = bytes_per_channel.clamp(MIN_TILE_BYTES, max_tile_bytes);
    let channels = max_channels.min(block_bytes.div_ceil(tile_bytes));
    GpuSchedule { algorithm, block_bytes, tile_bytes, channels }
}

/// Whether the GPUs of each host reduce their part of a call across hosts before anything is copied to the host.
pub fn reduces_on_gpus_first(call: &Descriptor) -> bool {
    call.kind == CollectiveKind::AllReduce && call.bytes() >= REDUCE_ON_GPUS_MIN_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{ElementType, Operator};

    fn schedule(kind: CollectiveKind, bytes: usize, ranks: usize, max_channels: usize) -> GpuSchedule {
        let operator = Some(Operator::Sum);
        let call = Descriptor { kind, element: ElementType::U8, operator, root: 0, count: bytes, layout_hash: 0 };
        choose_gpu_schedule(&call, ranks, max_channels)
    }

    #[test]
    fn the_algorithm_follows_the_size_and_the_number_of_ranks() {
        use GpuAlgorithm::*;
        let all_reduce = |bytes, ranks| {
            let GpuSchedule { algorithm, channels, .. } = schedule(CollectiveKind::AllReduce, bytes, ranks, 32);
            (algorithm, channels)
        };
        assert_eq!(all_reduce(0, 4), (LowLatency, 0));
        assert_eq!(all_reduce(64, 4), (LowLatency, 1));
        assert_eq!(all_reduce(16 << 10, 8), (LowLatency, 16));
        assert_eq!(all_reduce(32 << 10, 8), (OneShot, 8));
        assert_eq!(all_reduce(8 << 20, 2), (OneShot, 32));
        assert_eq!(all_reduce(8 << 20, 4), (TwoShot, 32));
    }

    #[test]
    fn every_step_fits_its_buffer_and_every_channel_has_a_tile() {
        for kind in [CollectiveKind::AllReduce, CollectiveKind::AllGather] {
            for (ranks, max_channels) in (2..=8).flat_map(|ranks| [1, 4, 32].map(|channels| (ranks, channels))) {
                for bytes in (0..32).flat_map(|power| [1 << power, (1 << power) + 1, 3 << power]) {
                    let GpuSchedule { algorithm, block_bytes, tile_bytes, channels } =
                        schedule(kind, bytes, ranks, max_channels);
                    let (room, covered_bytes) = match algorithm {
                        GpuAlgorithm::LowLatency => (LINE_BUFFER_BYTES, channels * tile_bytes),
                        GpuAlgorithm::OneShot => (TILE_BUFFER_BYTES, block_bytes),
                        GpuAlgorithm::TwoShot => (TILE_BUFFER_BYTES / 2, ranks * block_bytes),
                    };
                    assert!(ranks * tile_bytes <= room && covered_bytes >= bytes);
                    assert!((1..=max_channels).contains(&channels) && (channels - 1) * tile_bytes < block_bytes);
                }
            }
        }
    }
}
