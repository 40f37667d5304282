// The algorithm for small collectives. It takes one step, with no fence, and so one trip between the ranks.
//
// Each rank sends its tile for each target in lines. It then copies what it gets to the receive buffer, or reduces it in
// the block's shared memory. Lines double the bytes, so a rank sends 2 (n - 1) times its block.
#pragma once
#include "moves.cuh"
#include "reduce.cuh"
#include "steps.cuh"

// Returns where a rank's input waits to be reduced.
INLINE u8 *shared_input(u32 rank) { return (u8 *)block.inputs + rank * line_share(); }

// Returns where the tile from a rank goes.
INLINE Tile incoming_tile(u32 rank, u64 offset) {
    if (!has_bit(block.call.sources, rank))
        return {};
    if (block.call.op == NO_OPERATOR)
        return recv_tile(rank, offset);
    return {shared_input(rank), recv_tile(own_rank(), offset).len};
}

INLINE bool reduce_shared_inputs(u64 offset) {
    Tile output = recv_tile(own_rank(), offset);
    u8 *own_input = shared_input(own_rank());
    bool writes_output = block.call.keeps_f32 || is_whole_vectors(output.start, output.len);
    u8 *result = block.call.keeps_f32 ? f32_output(offset) : writes_output ? output.start : own_input;
    reduce(result, shared_input(0), line_share(), own_input, output.len);
    if (writes_output)
        return true;
    if (threadIdx.x == 0)
        block.moves[0] = {output.start, result, output.len, COPY};
    return run_moves(1);
}

// Runs one channel of the block's call. Returns false if the host aborts.
INLINE bool run_low_latency(u32 channel, u64 &step) {
    u32 rank = own_rank();
    u32 peer = threadIdx.x;
    bool has_peer = peer < rank_count();
    u64 offset = channel * block.call.tile_len;
    u32 bounce_offset = peer * block.call.tile_len;
    step++;

    if (has_peer) {
        clear_lines_if_due(channel, step);
        Tile tile = send_tile(peer, offset);
        u8 *to = peer == rank ? incoming_tile(rank, offset).start : (u8 *)lines_of(peer, rank, channel, step);
        block.moves[peer] = {to, tile.start, tile.len, peer == rank ? COPY : SEND_LINES, line_flag(step), bounce_offset};
    }
    if (!run_moves(rank_count()))
        return false;

    if (has_peer) {
        send_header<false>(channel, step);
        Tile tile = peer == rank ? Tile{} : incoming_tile(peer, offset);
        u8 *from = (u8 *)lines_of(rank, peer, channel, step);
        block.moves[peer] = {tile.start, from, tile.len, RECEIVE_LINES, line_flag(step), bounce_offset};
    }
    if (!await_headers<false>(channel, step) || !run_moves(rank_count()))
        return false;
    return block.call.op == NO_OPERATOR || reduce_shared_inputs(offset);
}
