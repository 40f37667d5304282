//! Chooses how GPUs run a collective among themselves, by writing into each other's memory.

use crate::types::{CollectiveKind, Descriptor};

/// From this size on, an all-reduce among more than two GPUs takes two shots.
const TWO_SHOT_MIN_BYTES: usize = 256 << 10;
/// A smaller piece is not worth a channel of its own.
const MIN_PIECE_BYTES: usize = 2 << 10;
const PIECE_ALIGNMENT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuAlgorithm {
    /// All-reduce in which each rank sends its whole input to every peer: (n - 1) x bytes, and one wait for each piece.
    OneShot,
    /// All-reduce as a reduce-scatter and an all-gather: 2 (n - 1) / n x bytes, and two waits for each piece.
    TwoShot,
    ReduceScatter,
    AllGather,
}

/// How the kernels run one collective over peer memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuSchedule {
    pub algorithm: GpuAlgorithm,
    /// What one channel sends to one peer in a round.
    pub piece_bytes: usize,
    /// How many channels take part in the call.
    pub channels: usize,
}

/// Chooses the schedule of an all-reduce, reduce-scatter or all-gather that is not empty.
///
/// `region_bytes` is the room that all ranks together have for writing to one channel of one rank in a round. All
/// ranks must pass the same `max_channels`.
pub fn choose_gpu_schedule(call: &Descriptor, ranks: usize, max_channels: usize, region_bytes: usize) -> GpuSchedule {
    let bytes = call.bytes();
    let algorithm = match call.kind {
        CollectiveKind::AllGather => GpuAlgorithm::AllGather,
        CollectiveKind::ReduceScatter => GpuAlgorithm::ReduceScatter,
        _ if ranks > 2 && bytes >= TWO_SHOT_MIN_BYTES => GpuAlgorithm::TwoShot,
        _ => GpuAlgorithm::OneShot,
    };
    let bytes_per_peer = if algorithm == GpuAlgorithm::TwoShot { bytes.div_ceil(ranks) } else { bytes };
    let max_piece_bytes = region_bytes / ranks / PIECE_ALIGNMENT * PIECE_ALIGNMENT;
    let bytes_per_channel = bytes_per_peer.div_ceil(max_channels).next_multiple_of(PIECE_ALIGNMENT);
    let piece_bytes = bytes_per_channel.clamp(MIN_PIECE_BYTES, max_piece_bytes);
    let channels = max_channels.min(bytes_per_peer.div_ceil(piece_bytes));
    GpuSchedule { algorithm, piece_bytes, channels }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{ElementType, Operator};

    fn all_reduce(bytes: usize, ranks: usize) -> GpuSchedule {
        let call = Descriptor {
            kind: CollectiveKind::AllReduce,
            element: ElementType::F32,
            operator: Some(Operator::Sum),
            root: 0,
            count: bytes / 4,
            layout_hash: 0,
        };
        choose_gpu_schedule(&call, ranks, 8, 256 << 10)
    }

    #[test]
    fn a_small_call_takes_one_channel_and_a_large_one_fills_the_regions() {
        use GpuAlgorithm::*;
        assert_eq!(all_reduce(64, 4), GpuSchedule { algorithm: OneShot, piece_bytes: 2 << 10, channels: 1 });
        assert_eq!(all_reduce(8 << 20, 2), GpuSchedule { algorithm: OneShot, piece_bytes: 128 << 10, channels: 8 });
        assert_eq!(all_reduce(256 << 10, 4), GpuSchedule { algorithm: TwoShot, piece_bytes: 8 << 10, channels: 8 });
    }
}
