// What the threads of one block share.
#pragma once
#include "layout.cuh"

enum MoveKind : u32 { COPY, SEND_LINES, RECEIVE_LINES };

// One run of bytes for moves.cuh to carry.
struct Move {
    u8 *to;
    const u8 *from;
    u32 len;
    MoveKind kind;
    // The flag of the lines.
    u32 flag;
    // The place in the bounce buffer, if either address is pageable.
    u32 bounce_offset;
};

struct Block {
    // The low-latency algorithm puts the ranks' inputs here to reduce them.
    Vector inputs[LINE_BUFFER_BYTES / sizeof(Vector)];
    Move moves[DIRECTIONS];
    ControlBlock *control;
    DeviceState *device_state;
    // A copy of the device state, from the start of the launch.
    DeviceState state;

    // The collective that is running, with the history hash up to and including it.
    Call call;
    u64 history_hash;
    // Each rank's factor in a pre-multiplied sum.
    u64 scalars[MAX_RANKS];
    // The longest block that each rank sends in an AlltoAllv.
    u64 block_lens[MAX_RANKS];

    // Grows whenever the block gets further, and whenever it reports a wait.
    u32 progress;
    u32 reports;
    // 1 in a block that carries sends and receives, and otherwise 0.
    u32 bounce_index;
    // `check_launch` keeps these.
    bool has_checked_launch;
    bool must_fail;
    // What `running_launch` held when this block ended.
    u64 launch_at_end;
};

static __shared__ Block block;

// A block's place among those of its launch that have the same role.
struct Role {
    u32 index;
    u32 blocks;
    // The blocks of the communicator in this launch, in all roles.
    u32 launch_blocks;
    // Whether the proxy thread posts the work. Otherwise it is in the kernel's arguments.
    bool is_proxied;
};

INLINE u32 own_rank() { return block.state.rank; }
INLINE u32 rank_count() { return block.state.ranks; }
INLINE u64 launch_number() { return block.state.launches + 1; }
// Names something that the proxy thread posts, so that it differs from all that was posted to earlier launches.
INLINE u64 in_this_launch(u64 number) { return launch_number() << 32 | (u32)number; }
INLINE Scratch *scratch_of(u32 rank) { return block.state.scratch[rank]; }
INLINE bool is_first_warp() { return threadIdx.x < WARP_SIZE; }
INLINE bool has_bit(u32 bits, u32 index) { return bits >> index & 1; }
INLINE u64 at_most(u64 value, u64 limit) { return value < limit ? value : limit; }

// Returns the lanes of the warp in which `condition` holds. All lanes must call it.
INLINE u32 lanes_where(bool condition) { return __ballot_sync(~0u, condition); }
