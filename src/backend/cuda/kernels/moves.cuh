// Carries a table of moves with all threads of a block. The kernels send, receive and copy only through this.
//
// Each move starts at the warp after the last one that the move before has used. So small moves run side by side, and
// a large one gets the whole block.
//
// The GPU cannot reach pageable memory. The proxy thread copies that to or from a bounce buffer when it is asked to, so
// the peers of a rank with pageable buffers notice nothing but the delay.
#pragma once
#include "lines.cuh"

// A thread keeps this many loads in flight, since one over PCIe takes a microsecond.
enum { LOADS_IN_FLIGHT = 4 };

template <typename Unit> INLINE Unit load_aligned(const u8 *address) { return *(const Unit *)address; }

// This reads the two aligned words around the address, and so up to three bytes on either side of the result.
INLINE u32 load_unaligned(const u8 *address) {
    const u32 *words = (const u32 *)((u64)address & ~3ull);
    return ((u64)words[1] << 32 | words[0]) >> (u64)address % 4 * 8;
}

// Copies whole units to an aligned address. Each warp takes one contiguous run in each pass.
template <typename Unit, Unit load(const u8 *)> INLINE void copy_units(u8 *to, const u8 *from, u32 len, u32 thread) {
    const u32 row = WARP_SIZE * sizeof(Unit);
    u32 start = thread / WARP_SIZE * LOADS_IN_FLIGHT * row + thread % WARP_SIZE * sizeof(Unit);
#pragma unroll 1
    for (u32 offset = start; offset < len; offset += blockDim.x * LOADS_IN_FLIGHT * sizeof(Unit)) {
        const u8 *source = from + offset;
        u8 *target = to + offset;
        if (offset + (LOADS_IN_FLIGHT - 1) * row < len) {
            Unit units[LOADS_IN_FLIGHT];
            for (u32 i = 0; i < LOADS_IN_FLIGHT; i++)
                units[i] = load(source + i * row);
            for (u32 i = 0; i < LOADS_IN_FLIGHT; i++)
                *(Unit *)(target + i * row) = units[i];
            continue;
        }
#pragma unroll 1
        for (u32 at = 0; offset + at < len; at += row)
            *(Unit *)(target + at) = load(source + at);
    }
}

// Copies up to 1 GiB. The body goes in vectors if both addresses can be aligned for those, and otherwise in words. The
// bytes before and after it go one to a thread.
INLINE void copy(u8 *to, const u8 *from, u32 len, u32 thread) {
    u32 differing_bits = (u64)to ^ (u64)from;
    u32 unit_mask = differing_bits % 16 == 0 ? 15 : 3;
    // An unaligned load must stay inside the buffer.
    u32 margin = differing_bits % 4 == 0 ? 0 : 4;
    u32 head_len = at_most((-(u64)to & unit_mask) + margin, len);
    u32 body_len = (len - at_most(head_len + margin, len)) & ~unit_mask;
    u32 tail_offset = head_len + body_len + thread;
    if (unit_mask == 15)
        copy_units<Vector, load_aligned<Vector>>(to + head_len, from + head_len, body_len, thread);
    else if (margin == 0)
        copy_units<u32, load_aligned<u32>>(to + head_len, from + head_len, body_len, thread);
    else
        copy_units<u32, load_unaligned>(to + head_len, from + head_len, body_len, thread);
    if (thread < head_len)
        to[thread] = from[thread];
    if (tail_offset < len)
        to[tail_offset] = from[tail_offset];
}

INLINE bool is_pageable(const u8 *address) { return (u64)address & PAGEABLE; }

// Has the proxy thread copy between `address` and the bounce buffer, and waits for that. Returns false on an abort.
NOINLINE bool copy_on_host(const u8 *address, u32 bounce_offset, u32 len, bool is_to_bounce_buffer) {
    HostCopy *request = &block.control->host_copies[block.bounce_index][threadIdx.x];
    u64 number = load_relaxed(&request->completed) + 1;
    store_relaxed(&request->address, (u64)address & ~PAGEABLE);
    store_relaxed(&request->bounce_offset, bounce_offset);
    store_relaxed(&request->len_and_target, (u64)len << 1 | is_to_bounce_buffer);
    store_release(&request->requested, number);
    return wait_in_thread([&] { return flag_equals(load_acquire(&request->completed), number); });
}

// Carries the first `count` moves of the block's table, and returns false if the host aborts. Thread i must have
// written move i. When it returns, all threads of the block can read what has been written to memory that the GPU can
// reach.
NOINLINE bool run_moves(u32 count) {
    bool has_failed = false;
    u8 *pageable_target = nullptr;
    Move &own = block.moves[threadIdx.x % DIRECTIONS];
    u32 bounce_offset = 0;
    if (threadIdx.x < count && own.len > 0 && (is_pageable(own.from) || is_pageable(own.to)) && own.to != own.from) {
        bounce_offset = block.bounce_index * BOUNCE_BYTES + own.bounce_offset;
        u8 *bounce = (u8 *)block.control + CONTROL_BYTES + bounce_offset;
        if (is_pageable(own.from)) {
            has_failed = !copy_on_host(own.from, bounce_offset, own.len, true);
            own.from = bounce;
        }
        if (is_pageable(own.to)) {
            pageable_target = own.to;
            own.to = bounce;
        }
    }
    if (__syncthreads_or(has_failed))
        return false;

    u32 thread = threadIdx.x;
#pragma unroll 1
    for (u32 index = 0; index < count; index++) {
        if (block.moves[index].len == 0)
            continue;
        Move move = block.moves[index];
        if (move.to == move.from)
            continue;
        u32 used_threads = move.len / LINE_DATA_BYTES;
        if (move.kind == COPY) {
            copy(move.to, move.from, move.len, thread);
            used_threads = move.len / (LOADS_IN_FLIGHT * sizeof(Vector));
        } else if (move.kind == SEND_LINES) {
            send_lines(move, thread);
        } else {
            has_failed |= !receive_lines(move, thread);
        }
        u32 used_warps = used_threads ? (used_threads + WARP_SIZE - 1) / WARP_SIZE : 1;
        // The number of threads is a power of two.
        thread = (thread - used_warps * WARP_SIZE) & (blockDim.x - 1);
    }
    if (__syncthreads_or(has_failed))
        return false;

    // If the host aborts here, it has failed the call already, and no peer depends on this copy.
    if (pageable_target)
        copy_on_host(pageable_target, bounce_offset, own.len, false);
    return true;
}
