// The algorithms for large collectives, which send whole tiles and one fenced header in each step.
//
// ONE_SHOT sends each block straight to its target, which copies it out or reduces it. That is all that a gather, a
// scatter or a reduce-scatter needs. As an all-reduce of S bytes among n ranks it sends (n - 1) S from each.
//
// TWO_SHOT cuts the buffer of an all-reduce, a reduce or a broadcast into a block for each rank. That rank gets the
// block as in ONE_SHOT, and passes the result on in the next step. So no rank sends more than 2 (n - 1) / n x S.
//
// A channel writes the next tile to its peers before it waits for the last one, so the transfer of one overlaps with
// the reduction of the other.
#pragma once
#include "moves.cuh"
#include "reduce.cuh"
#include "steps.cuh"

// Returns where a sender's tile lies in the scratch memory of a receiver.
INLINE u8 *input_slot(u32 receiver, u32 sender, u32 channel, u64 step) {
    return scratch_of(receiver)->tiles[channel][step % BUFFERS] + sender * block.call.tile_len;
}

// The results of TWO_SHOT follow the inputs.
INLINE u8 *result_slot(u32 receiver, u32 sender, u32 channel, u64 step) {
    return input_slot(receiver, rank_count() + sender, channel, step);
}

INLINE void set_copy(u8 *to, const u8 *from, u32 len) {
    block.moves[threadIdx.x] = {to, from, len, COPY, 0, threadIdx.x * block.call.tile_len};
}

// Writes the tiles at `offset` to their targets, as the data of `step`.
INLINE bool send_tiles(u32 channel, u64 step, u64 offset) {
    u32 rank = own_rank();
    u32 peer = threadIdx.x;
    if (peer < rank_count()) {
        Tile tile = send_tile(peer, offset);
        u8 *to = input_slot(peer, rank, channel, step);
        if (peer == rank && block.call.op != NO_OPERATOR) {
            // The reduction reads this tile where it is, if it can.
            to = is_whole_vectors(tile.start, tile.len) ? tile.start : to;
        } else if (peer == rank && block.call.algorithm == ONE_SHOT) {
            to = recv_tile(rank, offset).start;
        }
        set_copy(to, tile.start, tile.len);
    }
    return run_moves(rank_count());
}

// Reduces the tiles at `offset`, which have come in `step`. Returns where the result is.
INLINE Tile reduce_tiles(u32 channel, u64 step, u64 offset) {
    u32 rank = own_rank();
    u8 *own_slot = input_slot(rank, rank, channel, step);
    Tile input = send_tile(rank, offset);
    Tile output = recv_tile(rank, offset);
    u8 *result = output.len > 0 && is_whole_vectors(output.start, output.len) ? output.start : own_slot;
    if (block.call.keeps_f32)
        result = f32_output(offset);
    const u8 *own_input = is_whole_vectors(input.start, input.len) ? input.start : own_slot;
    reduce(result, input_slot(rank, 0, channel, step), block.call.tile_len, own_input, input.len);
    return {result, input.len};
}

// Finishes the tiles at `offset`, which have come in `step`.
INLINE bool finish_one_shot(u32 channel, u64 step, u64 offset) {
    u32 rank = own_rank();
    u32 peer = threadIdx.x;
    if (block.call.op != NO_OPERATOR) {
        Tile result = reduce_tiles(channel, step, offset);
        if (peer == 0)
            set_copy(recv_tile(rank, offset).start, result.start, block.call.keeps_f32 ? 0 : result.len);
        return run_moves(1);
    }
    if (peer < rank_count()) {
        bool is_source = peer != rank && has_bit(block.call.sources, peer);
        Tile tile = is_source ? recv_tile(peer, offset) : Tile{};
        set_copy(tile.start, input_slot(rank, peer, channel, step), tile.len);
    }
    return run_moves(rank_count());
}

// Passes on the result of the tiles at `offset`, which have come in `step`, as data of the next step. It also copies
// out the peers' results for the tiles at `earlier_offset`, which have come in `step` too.
INLINE bool finish_two_shot(u32 channel, u64 step, u64 offset, u64 earlier_offset) {
    u32 rank = own_rank();
    u32 ranks = rank_count();
    bool is_broadcast = block.call.op == NO_OPERATOR;
    Tile result = {input_slot(rank, block.call.root, channel, step), recv_tile(rank, offset).len};
    if (!is_broadcast)
        result = reduce_tiles(channel, step, offset);

    if (threadIdx.x < ranks) {
        u32 target = threadIdx.x;
        u8 *to = target == rank ? recv_tile(rank, offset).start : result_slot(target, rank, channel, step + 1);
        set_copy(to, result.start, has_bit(block.call.result_targets, target) ? result.len : 0);
    } else if (threadIdx.x < 2 * ranks) {
        u32 source = threadIdx.x - ranks;
        Tile tile = recv_tile(source, earlier_offset);
        // The root of a broadcast gets no results, since it has the data already.
        if (is_broadcast && rank == block.call.root)
            set_copy(tile.start, send_tile(source, earlier_offset).start, tile.len);
        else
            set_copy(tile.start, result_slot(rank, source, channel, step), source == rank ? 0 : tile.len);
    }
    return run_moves(2 * ranks);
}

// Returns the length of the longest block of any rank. The headers of a step must have come.
INLINE u64 longest_block() {
    u64 longest = block.call.block_len;
#pragma unroll 1
    for (u32 rank = 0; block.call.exchanges_counts && rank < rank_count(); rank++)
        longest = block.block_lens[rank] > longest ? block.block_lens[rank] : longest;
    return longest;
}

// Runs one channel of the block's call. Returns false if the host aborts.
//
// Each turn of the loop sends the tiles at `offset`, and finishes those of the turn before. So the last sends nothing.
INLINE bool run_tiled(u32 channel, u64 &step) {
    // No block reaches this far, so the tiles here are empty.
    const u64 NO_OFFSET = 1ull << 62;
    bool is_two_shot = block.call.algorithm == TWO_SHOT;
    u64 stride = block.call.channels * block.call.tile_len;
    u64 first_offset = channel * block.call.tile_len;
#pragma unroll 1
    for (u64 offset = first_offset;; offset += stride) {
        if (!send_tiles(channel, step + 1, offset))
            return false;
        if (offset > first_offset) {
            if (!await_headers<true>(channel, step))
                return false;
            // The last results of TWO_SHOT take one more step.
            bool is_last_step = offset >= longest_block() + (is_two_shot ? stride : 0);
            u64 last_offset = offset - stride;
            u64 earlier_offset = last_offset > first_offset ? last_offset - stride : NO_OFFSET;
            bool has_finished = is_two_shot ? finish_two_shot(channel, step, last_offset, earlier_offset)
                                            : finish_one_shot(channel, step, last_offset);
            if (!has_finished || is_last_step)
                return has_finished;
        }
        step++;
        if (threadIdx.x < rank_count()) {
            clear_lines_if_due(channel, step);
            send_header<true>(channel, step);
        }
    }
}
