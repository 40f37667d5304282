// The blocks that run a launch's sends and receives.
//
// The messages from one rank to another are cut into tiles, which pass in order through a ring of slots in the
// receiver's scratch memory. The receiver acknowledges each. So a send that fits in the ring does not wait for its
// receive. A small message is one tile, and travels in lines.
//
// Each lane of the first warp follows one direction: the receives from one rank, or the sends to one. The block moves a
// tile for every lane that is ready, so no direction holds up another. With several blocks, block b of B takes the tiles
// whose numbers are b modulo B, and so has slots of its own.
#pragma once
#include "moves.cuh"
#include "steps.cuh"

INLINE u32 transfer_tile_len() { return TRANSFER_BUFFER_BYTES / TRANSFER_SLOTS / rank_count() / 128 * 128; }

// What one lane knows of its direction.
struct Direction {
    u32 peer;
    bool is_send;
    // Whether there is a message, of which this block has a tile left.
    bool is_active;
    u8 *to;
    const u8 *from;
    u64 len;
    u64 tile_count;
    // The message's first tile, counted over all messages in this direction.
    u64 first_tile;
    // The tile that this block takes next, counted from the start of the message.
    u64 tile_index;
    // The index in the arguments at which to look for the next message, or else the number of the next posted one.
    u64 next_message;

    __device__ bool is_local() const { return peer == own_rank(); }
    __device__ bool uses_lines() const { return len <= TRANSFER_LINE_BYTES; }
    __device__ u64 tile() const { return first_tile + tile_index; }
    __device__ u32 slot() const { return tile() % TRANSFER_SLOTS; }
    // How often the slot has been used before.
    __device__ u64 lap() const { return tile() / TRANSFER_SLOTS; }
    __device__ Connection *incoming() const { return &scratch_of(own_rank())->connections[peer]; }
    __device__ Connection *outgoing() const { return &scratch_of(peer)->connections[own_rank()]; }

    __device__ void begin_message(Transfer transfer, Role role) {
        to = transfer.to;
        from = transfer.from;
        len = transfer.len_and_direction >> 8;
        tile_count = len <= transfer_tile_len() ? 1 : (len - 1) / transfer_tile_len() + 1;
        // The number of blocks is a power of two.
        tile_index = (role.index - first_tile) & (role.blocks - 1);
        is_active = true;
        end_message_if_done();
    }

    __device__ void end_message_if_done() {
        if (tile_index < tile_count)
            return;
        is_active = false;
        first_tile += tile_count;
        tile_index = 0;
    }
};

INLINE void take_from_arguments(Direction &direction, const KernelArguments &arguments, const CommArguments &comm,
                                Role role) {
    const Transfer *transfers = (const Transfer *)&arguments.words[comm.transfers_start];
#pragma unroll 1
    for (; !direction.is_active && direction.next_message < comm.transfer_count; direction.next_message++) {
        if ((transfers[direction.next_message].len_and_direction & 255) == threadIdx.x)
            direction.begin_message(transfers[direction.next_message], role);
    }
}

// A proxied launch has one such block.
INLINE void take_posted(Direction &direction, Role role) {
    if (flag_equals(load_acquire(&block.control->transfers_posted[threadIdx.x]), direction.next_message))
        direction.begin_message(block.control->posted_transfers[threadIdx.x], role);
}

// Returns whether a send's next slot is free, or a receive's next tile has come.
INLINE bool poll_direction(const Direction &direction) {
    if (direction.is_local())
        return direction.is_active;
    const Header *header = &direction.incoming()->headers[direction.slot()];
    u64 len = load_relaxed(&header->first);
    u64 tile_index = load_relaxed(&header->second);
    const u64 *flag = direction.is_send ? &direction.incoming()->acknowledgements[direction.slot()] : &header->check;
    u64 expected = direction.is_send ? direction.lap() : header_check(direction.tile(), len, tile_index);
    if (!flag_equals(load_acquire(flag), expected))
        return false;
    if (direction.is_send)
        return true;
    if (!direction.is_active) {
        // The proxy thread may have a receive from any source for this message.
        store_relaxed(&block.control->unmatched_messages[direction.peer], in_this_launch(direction.next_message));
        return false;
    }
    if (len != direction.len && tile_index == 0 && direction.tile_index == 0)
        report_mismatch(&block.control->message_mismatches[direction.peer], len, direction.len);
    return len == direction.len && tile_index == direction.tile_index;
}

INLINE Move move_of_tile(const Direction &direction) {
    u32 tile_len = transfer_tile_len();
    u64 offset = direction.tile_index * tile_len;
    u32 bounce_offset = (direction.is_send * rank_count() + direction.peer) * tile_len;
    Move move = {direction.to + offset,        direction.from + offset, (u32)at_most(direction.len - offset, tile_len), COPY,
                 line_flag(direction.lap()), bounce_offset};
    if (direction.is_local())
        return move;
    u32 receiver = direction.is_send ? direction.peer : own_rank();
    u32 sender = direction.is_send ? own_rank() : direction.peer;
    Line *lines = scratch_of(receiver)->connections[sender].lines[direction.slot()];
    u8 *tile = scratch_of(receiver)->transfer_tiles + (sender * TRANSFER_SLOTS + direction.slot()) * tile_len;
    if (direction.is_send && (direction.lap() + 1) % USES_PER_CLEARING == 0)
        clear_lines(lines, TRANSFER_LINE_BYTES);
    if (direction.uses_lines())
        move.kind = direction.is_send ? SEND_LINES : RECEIVE_LINES;
    if (direction.is_send)
        move.to = direction.uses_lines() ? (u8 *)lines : tile;
    else
        move.from = direction.uses_lines() ? (u8 *)lines : tile;
    return move;
}

// Sends the header of a tile that has been written, or acknowledges one that has been read.
INLINE void tell_peer(const Direction &direction) {
    Header *header = &direction.outgoing()->headers[direction.slot()];
    u64 *flag = &direction.outgoing()->acknowledgements[direction.slot()];
    u64 value = direction.lap() + 1;
    if (direction.is_send) {
        store_relaxed(&header->first, direction.len);
        store_relaxed(&header->second, direction.tile_index);
        flag = &header->check;
        value = header_check(direction.tile(), direction.len, direction.tile_index);
    }
    if (direction.uses_lines())
        store_relaxed(flag, value);
    else
        store_release(flag, value);
}

INLINE void finish_tile(Direction &direction, Role role) {
    if (!direction.is_local())
        tell_peer(direction);
    direction.tile_index += role.blocks;
    direction.end_message_if_done();
    if (role.is_proxied && !direction.is_active) {
        store_release(&block.control->transfers_completed[threadIdx.x], direction.next_message);
        direction.next_message++;
    }
}

// Returns false if the host aborts.
INLINE bool run_transfers(const KernelArguments &arguments, const CommArguments &comm, Role role) {
    Direction direction = {threadIdx.x % MAX_RANKS, threadIdx.x >= MAX_RANKS};
    bool has_direction = threadIdx.x < DIRECTIONS && direction.peer < rank_count();
    if (has_direction) {
        direction.first_tile = block.state.tile_counts[threadIdx.x];
        direction.next_message = role.is_proxied ? load_relaxed(&block.control->transfers_completed[threadIdx.x]) + 1 : 0;
    }

    bool is_ready = false;
    bool has_ended = false;
    auto poll = [&](u32 &awaited) {
        if (has_direction && !direction.is_active) {
            if (role.is_proxied)
                take_posted(direction, role);
            else
                take_from_arguments(direction, arguments, comm, role);
        }
        bool looks_for_message = role.is_proxied && !direction.is_send;
        is_ready = has_direction && (direction.is_active || looks_for_message) && poll_direction(direction);
        u32 active_lanes = lanes_where(direction.is_active);
        awaited = active_lanes << MAX_RANKS;
        has_ended = !active_lanes && (!role.is_proxied || lanes_where(is_told_to_end()));
        return has_ended || lanes_where(is_ready);
    };
    auto describe = [&] {
        if (direction.is_active) {
            store_relaxed(&block.control->awaited_lens[threadIdx.x], direction.len);
            store_relaxed(&block.control->awaited_tiles[threadIdx.x], direction.tile());
        } else if (has_direction) {
            store_relaxed(&block.control->finished_tiles[threadIdx.x], direction.first_tile);
        }
    };

#pragma unroll 1
    for (;;) {
        bool has_failed = is_first_warp() && !wait_in_first_warp(poll, describe);
        if (__syncthreads_or(has_failed || has_ended)) {
            if (__syncthreads_or(has_failed))
                return false;
            break;
        }
        if (threadIdx.x < DIRECTIONS)
            block.moves[threadIdx.x] = is_ready ? move_of_tile(direction) : Move{};
        if (!run_moves(DIRECTIONS))
            return false;
        if (is_ready)
            finish_tile(direction, role);
        note_progress();
    }

    if (role.index != 0)
        return true;
    if (role.blocks > 1 && !await_started_blocks(role))
        return false;
    if (has_direction) {
        block.device_state->tile_counts[threadIdx.x] = direction.first_tile;
        store_relaxed(&block.control->finished_tiles[threadIdx.x], direction.first_tile);
    }
    return true;
}
