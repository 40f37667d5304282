// Sums of f32, f16 and bf16, which are nearly all that engines reduce. A thread takes 16 bytes at a time.
#pragma once
#include "block.cuh"
#include "formats.cuh"

// Where the ranks' inputs are. All are aligned, and may be read up to the end of their last vector.
struct Inputs {
    const u8 *first;
    u32 stride;
    // This rank's own input need not lie among the others.
    const u8 *own;

    __device__ const u8 *of(u32 rank) const { return rank == own_rank() ? own : first + rank * stride; }
};

// The elements of one vector, as f32.
template <Format FORMAT> struct Floats {
    enum { PER_WORD = FORMAT == F32 ? 1 : 2, COUNT = 4 * PER_WORD };
    float values[COUNT];

    __device__ void add(const Floats &other) {
#pragma unroll
        for (u32 i = 0; i < COUNT; i++)
            values[i] += other.values[i];
    }
};

// Widens a rank's vector, and applies its factor if there is one.
template <Format FORMAT> INLINE Floats<FORMAT> widen_vector(Vector vector, u32 rank, Operator op) {
    Floats<FORMAT> floats;
#pragma unroll
    for (u32 i = 0; i < floats.COUNT; i++)
        floats.values[i] = widen(FORMAT, vector.words[i / floats.PER_WORD] >> i % floats.PER_WORD * 16);
    if (op == PREMUL_SUM) {
        float factor = widen(FORMAT, block.scalars[rank]);
#pragma unroll
        for (u32 i = 0; i < floats.COUNT; i++)
            floats.values[i] *= factor;
    }
    return floats;
}

// Sums the subtree of up to four ranks that starts at `first`. All loads are in flight before the first addition.
template <Format FORMAT> INLINE Floats<FORMAT> sum_subtree(Inputs inputs, u32 offset, u32 first, Operator op) {
    u32 ranks = rank_count() - first;
    Vector vectors[4] = {};
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        if (i < ranks)
            vectors[i] = *(const Vector *)(inputs.of(first + i) + offset);
    }
    auto input = [&](u32 i) { return widen_vector<FORMAT>(vectors[i], first + i, op); };
    Floats<FORMAT> sum = input(0);
    if (ranks > 1)
        sum.add(input(1));
    if (ranks > 2) {
        Floats<FORMAT> right = input(2);
        if (ranks > 3)
            right.add(input(3));
        sum.add(right);
    }
    return sum;
}

template <Format FORMAT> INLINE void store_vector(u8 *output, u32 offset, const Floats<FORMAT> &floats) {
    if (FORMAT != F32 && block.call.keeps_f32) {
#pragma unroll
        for (u32 half = 0; half < floats.PER_WORD; half++) {
            Vector vector;
#pragma unroll
            for (u32 i = 0; i < 4; i++)
                vector.words[i] = __float_as_uint(floats.values[4 * half + i]);
            ((Vector *)(output + 2 * offset))[half] = vector;
        }
        return;
    }
    Vector vector = {};
#pragma unroll
    for (u32 i = 0; i < floats.COUNT; i++)
        vector.words[i / floats.PER_WORD] |= narrow(FORMAT, floats.values[i]) << i % floats.PER_WORD * 16;
    *(Vector *)(output + offset) = vector;
}

// The order of the additions is that of the tree in docs/reference/arithmetic.md.
template <Format FORMAT> INLINE void sum_vectors(u8 *output, Inputs inputs, u32 len) {
    Operator op = block.call.op;
#pragma unroll 1
    for (u32 offset = threadIdx.x * sizeof(Vector); offset < len; offset += blockDim.x * sizeof(Vector)) {
        Floats<FORMAT> sum = {};
#pragma unroll 1
        for (u32 first = 0; first < rank_count(); first += 4) {
            Floats<FORMAT> subtree = sum_subtree<FORMAT>(inputs, offset, first, op);
            if (first == 0)
                sum = subtree;
            else
                sum.add(subtree);
        }
        if (op == AVERAGE) {
#pragma unroll
            for (u32 i = 0; i < sum.COUNT; i++)
                sum.values[i] /= rank_count();
        }
        store_vector(output, offset, sum);
    }
}
