//! Sizes on which the kernel, the code that allocates its memory and the code that commands it must agree. The kernel has
//! them in `kernels/layout.cuh`.

/// The most ranks whose kernels work together.
pub const MAX_GROUP_RANKS: usize = 8;

/// The most channels of a collective among kernels.
pub const MAX_CHANNELS: usize = 32;

/// The most blocks that copy for the proxy thread. More gain nothing over PCIe.
pub const MAX_COPY_CHANNELS: usize = 8;

/// The most blocks that serve one communicator in a launch.
pub const MAX_BLOCKS: usize = 32;

/// The receives from each rank of a group, and then the sends to each.
pub const DIRECTIONS: usize = 2 * MAX_GROUP_RANKS;

/// The tiles that can be on their way from one rank to another, and the room for those of all senders.
pub const TRANSFER_SLOTS: usize = 32;
pub const TRANSFER_BUFFER_BYTES: usize = 8 << 20;

/// The size of a call for the kernel, without and with the spans of its blocks.
pub const CALL_WORDS: usize = 14;
pub const CALL_WORDS_WITH_SPANS: usize = CALL_WORDS + 4 * MAX_GROUP_RANKS;
pub const TRANSFER_WORDS: usize = 3;

/// The room for staging slots on a rank with a GPU: four slots for chunks of collectives, and sixteen for packets of
/// sends and receives, each with some padding.
pub const DEVICE_SLOT_BYTES: usize = 4 * ((1 << 20) + (16 << 10)) + 16 * ((256 << 10) + (4 << 10));

/// The number of commands that one channel's ring holds.
pub(super) const RING_DEPTH: usize = 32;

pub(super) const COMMAND_WORDS: usize = 4;

/// The kernel keeps its latest collectives in a ring of this many records.
pub(super) const CALL_RECORDS: usize = 128;
