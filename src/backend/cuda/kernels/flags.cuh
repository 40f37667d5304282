// Loads, stores and comparisons of the words by which GPUs and the host synchronise.
#pragma once
#include "layout.cuh"

INLINE u64 load_acquire(const u64 *word) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

INLINE u64 load_relaxed(const u64 *word) {
    u64 value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

INLINE void store_release(u64 *word, u64 value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

INLINE void store_relaxed(u64 *word, u64 value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

// Every comparison that a wait depends on is one of these two. The compiler never emits `set` itself, so the tests can
// find each such comparison in the PTX, and disable it to see that they notice.
INLINE bool flag_equals(u64 flag, u64 expected) {
    u32 result;
    asm("set.eq.u32.u64 %0, %1, %2;" : "=r"(result) : "l"(flag), "l"(expected));
    return result;
}

INLINE bool flag_has_reached(u64 flag, u64 expected) {
    u32 result;
    asm("set.ge.u32.u64 %0, %1, %2;" : "=r"(result) : "l"(flag), "l"(expected));
    return result;
}

// This is the function of the same name in src/types/hash.rs.
INLINE u64 mix(u64 hash, u64 word) {
    u64 product = (hash ^ word) * 0x9e3779b97f4a7c15ull;
    return (product << 29 | product >> 35) + 1;
}

// The sequence number is hashed by itself first. Otherwise an old number and an old value could cancel out with new ones.
INLINE u64 header_check(u64 sequence, u64 first, u64 second) { return mix(mix(mix(0, sequence), first), second); }
