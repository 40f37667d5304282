//! Sizes on which the kernel, the code that allocates its memory and the code that commands it must agree.

/// The most blocks that serve one communicator.
pub const MAX_CHANNELS: usize = 32;

/// The most ranks in a collective over peer memory.
pub const MAX_PEER_RANKS: usize = 8;

/// The scratch memory that the ranks together write, in one step, for one channel of one rank.
pub const PEER_REGION_BYTES: usize = 256 << 10;

/// The room for staging slots on a rank with a GPU: four slots for chunks of collectives, and sixteen for packets of
/// sends and receives, each with some padding.
pub const DEVICE_SLOT_BYTES: usize = 4 * ((1 << 20) + (16 << 10)) + 16 * ((256 << 10) + (4 << 10));

/// The number of commands that one channel's ring holds.
pub(super) const RING_DEPTH: usize = 32;

pub(super) const COMMAND_WORDS: usize = 4;
