// The steps of a channel, of which all collectives are made.
//
// A call's blocks are cut into tiles, and the channels take the tiles in turn. In a step, a channel writes data into
// the scratch memory of the same channel on other ranks, and then sends a header to every rank, even to those that get
// no data. The header is checked against the step's number and the history hash. So a rank that has made another call
// never seems to have sent one, and its data is never used.
//
// A rank sends the header of step s only after it has read the data of step s - 1. It may write the data of step s + 1
// before it has seen the headers of step s. Its peers may then still be reading that of step s - 1, so the steps take
// turns on three buffers.
#pragma once
#include "lines.cuh"

// A part of one of the caller's buffers.
struct Tile {
    u8 *start;
    u32 len;
};

INLINE Span span_in_buffer(const Span *spans, bool is_split, u64 buffer_len, u32 rank) {
    if (block.call.has_spans)
        return spans[rank];
    u64 offset = is_split ? at_most(rank * block.call.block_len, buffer_len) : 0;
    return {offset, at_most(buffer_len - offset, block.call.block_len)};
}

// Returns where the block for a rank lies in the send buffer.
INLINE Span send_span(u32 rank) {
    return span_in_buffer(block.call.send_spans, block.call.splits_send, block.call.send_len, rank);
}

// Returns where the block from a rank lies in the receive buffer.
INLINE Span recv_span(u32 rank) {
    return span_in_buffer(block.call.recv_spans, block.call.splits_recv, block.call.recv_len, rank);
}

// A tile that starts beyond the end of its block is empty.
INLINE Tile tile_of(u8 *buffer, Span span, u64 offset) {
    u32 len = offset < span.len ? at_most(span.len - offset, block.call.tile_len) : 0;
    return {buffer + span.offset + offset, len};
}

// Returns the tile that goes to a rank. It is empty if the rank is no target.
INLINE Tile send_tile(u32 rank, u64 offset) {
    return tile_of(block.call.send, has_bit(block.call.targets, rank) ? send_span(rank) : Span{}, offset);
}

INLINE Tile recv_tile(u32 rank, u64 offset) { return tile_of(block.call.recv, recv_span(rank), offset); }

// Returns where the reduction of the tile at `offset` goes, in a call whose output is in f32.
INLINE u8 *f32_output(u64 offset) { return block.call.recv + offset * (sizeof(float) / block.call.element_len); }

// Each sender has a share of a buffer of lines, for this many bytes of data.
INLINE u32 line_share() { return LINE_BUFFER_BYTES / rank_count() / 128 * 128; }

INLINE Line *lines_of(u32 receiver, u32 sender, u32 channel, u64 step) {
    return scratch_of(receiver)->channels[channel].lines[step % BUFFERS] + sender * line_share() / LINE_DATA_BYTES;
}

// Thread r calls this for rank r in every step, whatever its algorithm, before any lines of the step are sent.
INLINE void clear_lines_if_due(u32 channel, u64 step) {
    if ((step + BUFFERS) % USES_PER_CLEARING < BUFFERS)
        clear_lines(lines_of(threadIdx.x, own_rank(), channel, step), line_share());
}

// Thread r sends the header to rank r. With IS_FENCED, all that the block has written before its last barrier arrives
// first.
template <bool IS_FENCED> INLINE void send_header(u32 channel, u64 step) {
    Header *header = &scratch_of(threadIdx.x)->channels[channel].headers[step % BUFFERS][own_rank()];
    u64 first = block.call.exchanges_counts ? send_span(threadIdx.x).len : block.call.scalar;
    u64 second = block.call.block_len;
    u64 check = header_check(mix(block.history_hash, step), first, second);
    store_relaxed(&header->first, first);
    store_relaxed(&header->second, second);
    if (IS_FENCED)
        store_release(&header->check, check);
    else
        store_relaxed(&header->check, check);
}

INLINE void report_mismatch(LengthMismatch *mismatch, u64 sent, u64 expected) {
    store_relaxed(&mismatch->sent, sent + 1);
    store_relaxed(&mismatch->expected, expected + 1);
}

// Returns whether the header has come, and keeps its values.
template <bool IS_FENCED> INLINE bool poll_header(const Header *header, u32 sender, u64 sequence) {
    u64 first = load_relaxed(&header->first);
    u64 second = load_relaxed(&header->second);
    u64 check = IS_FENCED ? load_acquire(&header->check) : load_relaxed(&header->check);
    if (!flag_equals(check, header_check(sequence, first, second)))
        return false;
    if (block.call.exchanges_counts && first != block.call.recv_spans[sender].len) {
        report_mismatch(&block.control->block_mismatches[sender], first, block.call.recv_spans[sender].len);
        return false;
    }
    block.scalars[sender] = first;
    block.block_lens[sender] = second;
    return true;
}

// All threads wait for the headers of all ranks. Returns false if the host aborts.
template <bool IS_FENCED> INLINE bool await_headers(u32 channel, u64 step) {
    u32 sender = threadIdx.x % MAX_RANKS;
    bool is_missing = threadIdx.x < rank_count();
    note_progress();
    check_launch();
    return wait_in_block([&](u32 &awaited) {
        if (is_missing) {
            const Header *header = &scratch_of(own_rank())->channels[channel].headers[step % BUFFERS][sender];
            is_missing = !poll_header<IS_FENCED>(header, sender, mix(block.history_hash, step));
        }
        awaited = lanes_where(is_missing);
        return awaited == 0;
    });
}
