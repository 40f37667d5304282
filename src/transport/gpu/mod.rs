//! How bytes get to and from a GPU: a host thread commands a kernel that is already running (`cuda/kernel.cu`), through
//! pinned memory. Nothing here calls CUDA, so no lock of the driver can hold it up.

mod area;
mod rings;

pub use area::{Announcement, StagingArea};
pub use rings::{Command, CommandRings, Mark};

/// The most blocks that serve one communicator. Each has a ring of commands.
pub const LANES: usize = 32;
