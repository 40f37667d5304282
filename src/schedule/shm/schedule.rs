//! The schedule of one call in shared memory: who writes, who reads, and in how many steps.

use super::geometry::{BUFFERS_PER_RANK, HEADERS_PER_RANK, PIECE_ALIGNMENT, WINDOW};

/// Each algorithm has a file of its name in `backend/collectives/shm`, which says how it works and what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShmAlgorithm {
    /// Each writer publishes one block, the same for all readers.
    OneShot,
    /// Each writer publishes a different block for each reader.
    Scatter,
    /// A reduce-scatter, interleaved with an all-gather of its results.
    TwoShot,
}

/// The ranks that write, or that read, in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankSet {
    All,
    Only(u32),
    AllBut(u32),
}

impl RankSet {
    #[inline(always)]
    pub fn contains(self, rank: usize) -> bool {
        match self {
            Self::All => true,
            Self::Only(root) => rank == root as usize,
            Self::AllBut(root) => rank != root as usize,
        }
    }
}

/// How one call runs in shared memory. It is the same on all ranks.
#[derive(Clone, Copy, Debug)]
pub struct ShmSchedule {
    pub algorithm: ShmAlgorithm,
    pub writers: RankSet,
    pub readers: RankSet,
    pub steps: u64,
    /// How much of a block one step moves.
    pub piece_bytes: usize,
    /// True if the data fits in the step header, so that no data buffer is used.
    pub is_inline: bool,
    /// True if each rank's first step header says which of its buffers peers may read directly.
    pub allows_zero_copy: bool,
}

impl ShmSchedule {
    /// How many steps earlier the memory that a rank writes in a step of this call was last used.
    #[inline(always)]
    pub fn reuse_distance(&self, writes_data: bool) -> u64 {
        if writes_data && !self.is_inline { BUFFERS_PER_RANK } else { HEADERS_PER_RANK }
    }

    /// The ranks that set their sequence flag in step `index` of the call. In the first step all do, so that every
    /// reader can check that all ranks have made the same call.
    #[inline(always)]
    pub fn publishers(&self, index: u64) -> RankSet {
        if index == 0 { RankSet::All } else { self.writers }
    }
}

/// How many bytes of a two-shot reduction each rank reduces. The last ranks get what is left, which may be nothing.
#[inline(always)]
pub fn two_shot_share(bytes: usize, ranks: usize) -> usize {
    bytes.div_ceil(ranks).next_multiple_of(PIECE_ALIGNMENT)
}

/// Whether step `index` of a two-shot call carries results. A window of steps with inputs alternates with a window of
/// steps with their results.
#[inline(always)]
pub fn is_two_shot_result_step(index: u64) -> bool {
    index % (2 * WINDOW) >= WINDOW
}
