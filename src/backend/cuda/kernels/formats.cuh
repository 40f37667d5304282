// Conversions between f32 and the narrower floats, by the rules of docs/reference/arithmetic.md.
#pragma once
#include "layout.cuh"

INLINE float widen_f16(u32 bits) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"((u16)bits));
    return wide;
}

// Returns the float whose bits are the low ones of `bits`.
INLINE float widen(Format format, u32 bits) {
    if (format == F32)
        return __uint_as_float(bits);
    if (format == BF16)
        return __uint_as_float(bits << 16);
    if (format == F16)
        return widen_f16(bits);
    // E5M2 is the high byte of an f16. E4M3 is an f16 with one exponent bit less, and its only NaN is all ones.
    if (format == E5M2)
        return widen_f16(bits << 8);
    if ((bits & 0x7f) == 0x7f)
        return __uint_as_float(0x7fc00000);
    return widen_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0f;
}

// Drops the low `dropped` bits, and rounds to nearest even.
INLINE u32 shift_rounding(u32 bits, u32 dropped) {
    return (bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped;
}

// The value is not NaN. One that is too large saturates, except that E5M2 keeps an infinity.
INLINE u32 narrow_to_8_bits(Format format, float value) {
    u32 mantissa_bits = format == E4M3 ? 3 : 2;
    // The exponent of the smallest normal number, with the bias of f32.
    u32 lowest_exponent = format == E4M3 ? 127 - 6 : 127 - 14;
    u32 largest = format == E4M3 ? 0x7e : 0x7b;
    u32 sign = __float_as_uint(value) >> 31 << 7;
    u32 magnitude = __float_as_uint(value) & 0x7fffffff;
    if (format == E5M2 && magnitude == 0x7f800000)
        return sign | 0x7c;
    if (magnitude < lowest_exponent << 23) {
        // The last bit of this number is worth the smallest subnormal, so adding it does the rounding.
        u32 addend = (lowest_exponent - mantissa_bits + 23) << 23;
        return sign | __float_as_uint(__uint_as_float(magnitude) + __uint_as_float(addend)) - addend;
    }
    u32 rounded = shift_rounding(magnitude, 23 - mantissa_bits) - (lowest_exponent - 1 << mantissa_bits);
    return sign | (rounded < largest ? rounded : largest);
}

// Rounds to nearest even, and returns the element's bits. Every NaN becomes the format's canonical one.
INLINE u32 narrow(Format format, float value) {
    bool is_nan = value != value;
    if (format == F32)
        return is_nan ? 0x7fc00000 : __float_as_uint(value);
    if (format == BF16)
        return is_nan ? 0x7fc0 : shift_rounding(__float_as_uint(value), 16);
    if (format == F16) {
        u16 half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
        return is_nan ? 0x7e00 : half;
    }
    if (is_nan)
        return format == E4M3 ? 0x7f : 0x7e;
    return narrow_to_8_bits(format, value);
}
