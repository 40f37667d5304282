// Small data travels in lines, which have a flag beside every four bytes. The receiver polls the lines themselves, so
// the sender needs no fence, and the data takes one trip.
#pragma once
#include "waiting.cuh"

// A flag has 30 bits of a sequence number, so a line that is left alone for long enough would look new again. The
// sender therefore clears its lines once in this many uses.
static const u64 USES_PER_CLEARING = 1 << 20;

// A flag is never 0, which is that of a cleared line.
INLINE u32 line_flag(u64 sequence) { return (u32)sequence | 0xc0000000; }

INLINE void store_line(Line *line, u64 first, u64 second) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" : : "l"(line), "l"(first), "l"(second) : "memory");
}

INLINE Line load_line(const Line *line) {
    Line value;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.words[0]), "=l"(value.words[1])
                 : "l"(line)
                 : "memory");
    return value;
}

// One thread clears the lines for `len` bytes of data. That is slow, and rare.
INLINE void clear_lines(Line *lines, u32 len) {
#pragma unroll 1
    for (u32 index = 0; index < len / LINE_DATA_BYTES; index++)
        store_line(lines + index, 0, 0);
}

// Reads up to 8 bytes at any address.
INLINE u64 read_bytes(const u8 *from, u32 len) {
    if (len == 8 && (u64)from % 4 == 0)
        return ((const u32 *)from)[0] | (u64)((const u32 *)from)[1] << 32;
    u64 bytes = 0;
#pragma unroll 1
    for (u32 index = 0; index < len; index++)
        bytes |= (u64)from[index] << 8 * index;
    return bytes;
}

INLINE void write_bytes(u8 *to, u64 bytes, u32 len) {
    if (len == 8 && (u64)to % 4 == 0) {
        ((u32 *)to)[0] = bytes;
        ((u32 *)to)[1] = bytes >> 32;
        return;
    }
#pragma unroll 1
    for (u32 index = 0; index < len; index++)
        to[index] = bytes >> 8 * index;
}

INLINE void send_lines(const Move &move, u32 thread) {
    u64 flag = (u64)move.flag << 32;
#pragma unroll 1
    for (u32 offset = thread * LINE_DATA_BYTES; offset < move.len; offset += blockDim.x * LINE_DATA_BYTES) {
        u64 data = read_bytes(move.from + offset, at_most(move.len - offset, LINE_DATA_BYTES));
        store_line((Line *)move.to + offset / LINE_DATA_BYTES, flag | (u32)data, flag | data >> 32);
    }
}

// Returns false if the host aborts.
INLINE bool receive_lines(const Move &move, u32 thread) {
#pragma unroll 1
    for (u32 offset = thread * LINE_DATA_BYTES; offset < move.len; offset += blockDim.x * LINE_DATA_BYTES) {
        Line line;
        auto has_arrived = [&] {
            line = load_line((const Line *)move.from + offset / LINE_DATA_BYTES);
            bool has_first_word = flag_equals(line.words[0] >> 32, move.flag);
            bool has_second_word = flag_equals(line.words[1] >> 32, move.flag);
            return has_first_word && has_second_word;
        };
        if (!wait_in_thread(has_arrived))
            return false;
        u64 data = (u32)line.words[0] | line.words[1] << 32;
        write_bytes(move.to + offset, data, at_most(move.len - offset, LINE_DATA_BYTES));
    }
    return true;
}
