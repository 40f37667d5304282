//! The collectives that can be measured, with the shapes of their buffers.

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Collective {
    #[value(aliases = ["allreduce", "all-reduce"])]
    AllReduce,
    #[value(aliases = ["allgather", "all-gather"])]
    AllGather,
    #[value(aliases = ["reducescatter", "reduce-scatter"])]
    ReduceScatter,
    #[value(aliases = ["all_to_all", "all-to-all"])]
    Alltoall,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    /// Each rank sends to the next and receives from the one before.
    Sendrecv,
}

/// How many blocks of `count` elements each buffer of a call holds.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub send: usize,
    pub recv: usize,
}

impl Collective {
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    pub fn only_root_receives(self) -> bool {
        matches!(self, Self::Reduce | Self::Gather)
    }

    pub fn blocks(self, ranks: usize) -> Blocks {
        match self {
            Self::AllGather | Self::Gather => Blocks { send: 1, recv: ranks },
            Self::ReduceScatter | Self::Scatter => Blocks { send: ranks, recv: 1 },
            Self::Alltoall => Blocks { send: ranks, recv: ranks },
            Self::AllReduce | Self::Broadcast | Self::Reduce | Self::Sendrecv => Blocks { send: 1, recv: 1 },
        }
    }

    /// The ratio of bus bandwidth to algorithm bandwidth, as nccl-tests define them.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let share_of_peers = (ranks - 1) as f64 / ranks as f64;
        match self {
            Self::AllReduce => 2.0 * share_of_peers,
            Self::Broadcast | Self::Reduce | Self::Sendrecv => 1.0,
            Self::AllGather | Self::ReduceScatter | Self::Alltoall | Self::Gather | Self::Scatter => share_of_peers,
        }
    }
}
