//! Chooses how a collective runs when all ranks share one host's memory.
//!
//! The functions are always inlined, so that the fast path, which knows the kind of its call, compiles only the arm for
//! that kind.

use crate::schedule::shm::{
    DATA_BUFFER_BYTES, Geometry, INLINE_BYTES, MAX_PIECE_BYTES, PIECE_ALIGNMENT, RankSet, ShmAlgorithm, ShmSchedule,
    two_shot_share,
};
use crate::types::{CollectiveKind, Descriptor};

/// Zero-copy leaves a buffer's lines in the peers' caches, so its owner's next write must invalidate them. Below this
/// size, that costs as much as the copy that it saves.
const ZERO_COPY_MIN_BYTES: usize = 384 << 10;
/// From this size on, an all-reduce between two ranks takes two shots.
const PAIR_TWO_SHOT_MIN_BYTES: usize = 128 << 10;
/// Among more ranks, a reduction takes two shots if it has at least this size and also saves enough reads.
const TWO_SHOT_MIN_BYTES: usize = 1 << 10;
/// Two shots must spare a rank about this many bytes of reads, to make up for their second wait.
const TWO_SHOT_MIN_SAVED_BYTES: usize = 64 << 10;
/// Where one root writes or reads, readers idle until the first piece is there. A block is then cut into at least this
/// many pieces, as far as [`ONE_WAY_MIN_PIECE_BYTES`] allows.
const ONE_WAY_MIN_PIECES: usize = 4;
const ONE_WAY_MIN_PIECE_BYTES: usize = 16 << 10;

/// Chooses the algorithm of a call, and cuts the call into steps.
#[inline(always)]
pub fn choose_shm_schedule(call: &Descriptor, geometry: &Geometry) -> ShmSchedule {
    use RankSet::{All, AllBut, Only};
    use ShmAlgorithm::{OneShot, Scatter, TwoShot};
    type Kind = CollectiveKind;

    let bytes = call.bytes();
    let ranks = geometry.ranks;
    let (algorithm, writers, readers) = match call.kind {
        Kind::AllReduce | Kind::Reduce if prefers_two_shots(call.kind, bytes, ranks) => (TwoShot, All, All),
        Kind::AllReduce | Kind::AllGather | Kind::AllGatherv | Kind::Barrier | Kind::Split => (OneShot, All, All),
        Kind::Broadcast => (OneShot, Only(call.root), AllBut(call.root)),
        Kind::Reduce | Kind::Gather | Kind::GatherParts => (OneShot, AllBut(call.root), Only(call.root)),
        Kind::ReduceScatter | Kind::ReduceScatterv => (Scatter, All, All),
        Kind::AlltoAll | Kind::AlltoAllv | Kind::Exchange => (Scatter, All, All),
        Kind::Scatter => (Scatter, Only(call.root), AllBut(call.root)),
    };

    let written_bytes = if algorithm == Scatter { bytes * (ranks - 1) } else { bytes };
    let is_inline = written_bytes <= INLINE_BYTES && call.kind != Kind::AlltoAllv;
    let pieces = if is_inline {
        Pieces { steps: 1, piece_bytes: bytes }
    } else if call.kind == Kind::AlltoAllv {
        // This is the step in which the ranks compare counts. `add_alltoallv_data_steps` adds the rest after it.
        Pieces { steps: 1, piece_bytes: 0 }
    } else {
        match algorithm {
            TwoShot => cut_two_shot_share(two_shot_share(bytes, ranks), geometry.section_bytes()),
            Scatter => cut_block(bytes, geometry.section_bytes(), writers),
            OneShot => cut_block(bytes, geometry.buffer_bytes().min(MAX_PIECE_BYTES), writers),
        }
    };
    ShmSchedule {
        algorithm,
        writers,
        readers,
        steps: pieces.steps,
        piece_bytes: pieces.piece_bytes,
        is_inline,
        allows_zero_copy: bytes >= ZERO_COPY_MIN_BYTES && ranks > 1,
    }
}

/// Cuts a two-shot call of `bytes` again, once it is known that all ranks read each other's buffers directly. The
/// pieces then need not fit the sections of the data buffers.
pub fn enlarge_zero_copy_pieces(schedule: &mut ShmSchedule, bytes: usize, ranks: usize) {
    let pieces = cut_two_shot_share(two_shot_share(bytes, ranks), DATA_BUFFER_BYTES);
    schedule.steps = pieces.steps;
    schedule.piece_bytes = pieces.piece_bytes;
}

/// Adds the data steps of an AlltoAllv, once the largest block of any rank is known.
pub fn add_alltoallv_data_steps(schedule: &mut ShmSchedule, largest_block_bytes: usize, geometry: &Geometry) {
    if largest_block_bytes > 0 {
        let pieces = cut_block(largest_block_bytes, geometry.section_bytes(), RankSet::All);
        schedule.steps += pieces.steps;
        schedule.piece_bytes = pieces.piece_bytes;
    }
}

/// One shot reads (n - 1) x bytes from peers, and two shots 2 (n - 1) / n x bytes at the price of a second wait.
/// Two ranks read the same either way, but two shots halve the arithmetic and let peers read directly.
#[inline(always)]
fn prefers_two_shots(kind: CollectiveKind, bytes: usize, ranks: usize) -> bool {
    match ranks {
        1 => false,
        2 => kind == CollectiveKind::AllReduce && bytes >= PAIR_TWO_SHOT_MIN_BYTES,
        _ => bytes >= TWO_SHOT_MIN_BYTES && bytes * (ranks - 2) >= TWO_SHOT_MIN_SAVED_BYTES,
    }
}

/// How a block is cut: into pieces of `piece_bytes`, which take `steps` in all.
struct Pieces {
    steps: u64,
    piece_bytes: usize,
}

/// Cuts a rank's share of a two-shot reduction into an even number of pieces, which take two steps each.
#[inline(always)]
fn cut_two_shot_share(share_bytes: usize, max_piece_bytes: usize) -> Pieces {
    let pieces = 2 * share_bytes.div_ceil(2 * max_piece_bytes);
    Pieces { steps: 2 * pieces as u64, piece_bytes: share_bytes.div_ceil(pieces).next_multiple_of(PIECE_ALIGNMENT) }
}

/// Cuts a block into equal pieces, which take one step each.
#[inline(always)]
fn cut_block(bytes: usize, mut max_piece_bytes: usize, writers: RankSet) -> Pieces {
    if writers != RankSet::All {
        let finer = (bytes / ONE_WAY_MIN_PIECES).max(ONE_WAY_MIN_PIECE_BYTES).next_multiple_of(PIECE_ALIGNMENT);
        max_piece_bytes = max_piece_bytes.min(finer);
    }
    if bytes <= max_piece_bytes {
        return Pieces { steps: 1, piece_bytes: bytes };
    }
    let steps = bytes.div_ceil(max_piece_bytes);
    Pieces { steps: steps as u64, piece_bytes: bytes.div_ceil(steps).next_multiple_of(PIECE_ALIGNMENT) }
}
