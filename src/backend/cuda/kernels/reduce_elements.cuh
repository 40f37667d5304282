// Reductions of any type with any operator. A thread takes one element at a time, and branches on the type, which keeps
// the code small.
//
// A value is 64 bits: an integer that has been extended, an f64, or an f32 in the high half. So the sign of every float
// is in the same place.
#pragma once
#include "reduce_vectors.cuh"

INLINE bool is_integer(Format format) { return format == SIGNED || format == UNSIGNED; }
INLINE float as_f32(u64 value) { return __uint_as_float(value >> 32); }
INLINE double as_f64(u64 value) { return __longlong_as_double(value); }
INLINE u64 value_of(float number) { return (u64)__float_as_uint(number) << 32; }
INLINE u64 value_of(double number) { return __double_as_longlong(number); }

// The address is a multiple of `len`.
INLINE u64 load_element(const u8 *address, u32 len) {
    return len == 4 ? *(const u32 *)address : len == 1 ? *address : len == 8 ? *(const u64 *)address : *(const u16 *)address;
}

INLINE void store_element(u8 *address, u64 bits, u32 len) {
    if (len == 4)
        *(u32 *)address = bits;
    else if (len == 1)
        *address = bits;
    else if (len == 8)
        *(u64 *)address = bits;
    else
        *(u16 *)address = bits;
}

// The arithmetic of one call.
struct Arithmetic {
    Format format;
    u32 element_len;

    // Only as many low bits count as an element has.
    __device__ u64 decode(u64 bits) const {
        u32 unused_bits = 64 - 8 * element_len;
        if (format == SIGNED)
            return (s64)(bits << unused_bits) >> unused_bits;
        if (format == UNSIGNED)
            return bits << unused_bits >> unused_bits;
        return format == F64 ? bits : value_of(widen(format, bits));
    }

    __device__ u64 encode(u64 value) const {
        if (is_integer(format))
            return value;
        if (format == F64)
            return is_nan(value) ? 0x7ff8000000000000 : value;
        return narrow(format, as_f32(value));
    }

    __device__ bool is_nan(u64 value) const {
        u64 infinity = format == F64 ? 0x7ff0000000000000 : 0x7f80000000000000;
        return value << 1 > infinity << 1;
    }

    // Returns a number that sorts as the value does. For floats, -0 is below +0.
    __device__ u64 sort_key(u64 value) const {
        const u64 sign = 1ull << 63;
        if (format == UNSIGNED)
            return value;
        return format != SIGNED && value >= sign ? ~value : value ^ sign;
    }

    __device__ u64 multiply(u64 a, u64 b) const {
        if (is_integer(format))
            return a * b;
        return format == F64 ? value_of(as_f64(a) * as_f64(b)) : value_of(as_f32(a) * as_f32(b));
    }

    __device__ u64 combine(Operator op, u64 a, u64 b) const {
        if (op < PRODUCT) {
            if (is_integer(format))
                return a + b;
            return format == F64 ? value_of(as_f64(a) + as_f64(b)) : value_of(as_f32(a) + as_f32(b));
        }
        if (op == PRODUCT)
            return multiply(a, b);
        if (op > MAX)
            return op == BIT_AND ? a & b : op == BIT_OR ? a | b : a ^ b;
        if (!is_integer(format) && (is_nan(a) || is_nan(b)))
            return is_nan(a) ? b : a;
        return (sort_key(a) < sort_key(b)) == (op == MIN) ? a : b;
    }

    // An integer sum wraps first, and is then divided toward zero.
    __device__ u64 divide(u64 sum, u32 divisor) const {
        if (!is_integer(format))
            return format == F64 ? value_of(as_f64(sum) / divisor) : value_of(as_f32(sum) / divisor);
        u64 wrapped = decode(sum);
        bool is_negative = format == SIGNED && (s64)wrapped < 0;
        u64 magnitude = (is_negative ? -wrapped : wrapped) / divisor;
        return is_negative ? -magnitude : magnitude;
    }
};

// The three loops are the three levels of the tree in docs/reference/arithmetic.md.
INLINE u64 reduce_ranks(Arithmetic arithmetic, Operator op, Inputs inputs, u32 offset) {
    u32 ranks = rank_count();
    u32 rank = 0;
    u64 all = 0;
#pragma unroll 1
    do {
        u64 of_four = 0;
#pragma unroll 1
        do {
            u64 of_two = 0;
#pragma unroll 1
            do {
                u64 input = arithmetic.decode(load_element(inputs.of(rank) + offset, arithmetic.element_len));
                if (op == PREMUL_SUM)
                    input = arithmetic.multiply(input, arithmetic.decode(block.scalars[rank]));
                of_two = rank % 2 == 0 ? input : arithmetic.combine(op, of_two, input);
                rank++;
            } while (rank < ranks && rank % 2 != 0);
            of_four = (rank - 1) % 4 < 2 ? of_two : arithmetic.combine(op, of_four, of_two);
        } while (rank < ranks && rank % 4 != 0);
        all = rank <= 4 ? of_four : arithmetic.combine(op, all, of_four);
    } while (rank < ranks);
    return all;
}

INLINE void reduce_elements(u8 *output, Inputs inputs, u32 len) {
    Arithmetic arithmetic = {block.call.format, block.call.element_len};
    Operator op = block.call.op;
#pragma unroll 1
    for (u32 index = threadIdx.x; index * arithmetic.element_len < len; index += blockDim.x) {
        u32 offset = index * arithmetic.element_len;
        u64 result = reduce_ranks(arithmetic, op, inputs, offset);
        if (op == AVERAGE)
            result = arithmetic.divide(result, rank_count());
        if (block.call.keeps_f32)
            ((float *)output)[index] = as_f32(result);
        else
            store_element(output + offset, arithmetic.encode(result), arithmetic.element_len);
    }
}
