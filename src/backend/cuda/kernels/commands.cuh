// The blocks that copy to and from pinned memory for the proxy thread. Each serves one ring of commands until END.
#pragma once
#include "moves.cuh"

enum {
    END_COMMAND,
    COPY_COMMAND,
    // From this bit up, each word of a command holds the number of the ring's lap.
    LAP_SHIFT = 57,
};

// Returns false if the host aborts.
INLINE bool run_commands(const CommArguments &comm, Role role) {
    __shared__ u64 command[COMMAND_WORDS];
    ControlBlock *control = block.control;
    u32 channel = role.index;
    u64 cursor = block.state.cursors[channel];
    // Announcement in ../commands/area.rs unpacks the word.
    if (channel == 0 && threadIdx.x == 0)
        store_release(&control->announcement.value, (cursor + 1) << 40 | (u64)comm.batch_number << 8 | role.blocks);

#pragma unroll 1
    for (;;) {
        // Every word of a command bears the lap of the ring, so that all can be read in one trip over the bus.
        bool is_missing = threadIdx.x < COMMAND_WORDS;
        auto has_command = [&](u32 &) {
            if (is_missing) {
                u64 word = load_acquire(&control->commands[channel][cursor % RING_DEPTH][threadIdx.x]);
                command[threadIdx.x] = word & (1ull << LAP_SHIFT) - 1;
                is_missing = !flag_equals(word >> LAP_SHIFT, (cursor / RING_DEPTH + 1) % (1 << 64 - LAP_SHIFT));
            }
            return !lanes_where(is_missing);
        };
        if (!wait_in_block(has_command))
            return false;
        cursor++;
        if (command[0] == END_COMMAND)
            break;
        if (threadIdx.x == 0)
            block.moves[0] = {(u8 *)command[1], (const u8 *)command[2], (u32)command[3], COPY};
        run_moves(1);
        if (threadIdx.x == 0)
            store_release(&control->completed[channel].value, cursor);
    }

    if (threadIdx.x == 0) {
        block.device_state->cursors[channel] = cursor;
        // END carries the two halves of the history hash after the launch's calls.
        if (channel == 0)
            block.device_state->history_hash = command[1] << 32 | command[2];
        store_relaxed(&control->completed[channel].value, cursor);
    }
    return true;
}
