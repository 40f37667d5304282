// Reduces one tile of the block's call.
#pragma once
#include "reduce_elements.cuh"

// Whether `reduce` can work on a caller's memory directly. Otherwise the tile must pass through memory of gxcl's.
INLINE bool is_whole_vectors(const u8 *address, u32 len) {
    return (((u64)address | len) & (PAGEABLE | sizeof(Vector) - 1)) == 0;
}

// All threads of the block call this. The output may be one of the inputs. No barrier follows.
NOINLINE void reduce(u8 *output, const u8 *first_input, u32 stride, const u8 *own_input, u32 len) {
    Inputs inputs = {first_input, stride, own_input};
    Format format = block.call.format;
    if (block.call.op >= PRODUCT || format > BF16)
        reduce_elements(output, inputs, len);
    else if (format == F32)
        sum_vectors<F32>(output, inputs, len);
    else if (format == F16)
        sum_vectors<F16>(output, inputs, len);
    else
        sum_vectors<BF16>(output, inputs, len);
}
