// How a graph, or a single op, is written in a command.
//
// It is a list of tensors, in which a tensor refers only to itself and to earlier ones, by their index. Each tensor is
// a TensorHeader, and then three lists whose lengths the header gives: the indices of its sources as int32_t, its op's
// parameters as int32_t, and the characters of its name. The rest of each list is empty or zero.
#pragma once

#include "common/commands.hpp"

#include <ggml.h>

namespace ggml_gxcl {

constexpr std::int32_t no_tensor = -1;

struct TensorHeader {
    // The buffer is 0 in a view, which is in that of its view source. It is also 0 in a tensor without an address.
    BufferId buffer;
    // This counts from the start of the view source's data if there is one, and otherwise from that of the buffer.
    std::uint64_t offset;
    // These are ggml's numbers of elements, and strides in bytes.
    std::int64_t ne[GGML_MAX_DIMS];
    std::uint64_t nb[GGML_MAX_DIMS];
    std::int32_t type;
    std::int32_t op;
    std::int32_t flags;
    std::int32_t view_source;
    // The number of ops that use the tensor, also beyond this graph. A device needs it to decide which ops it can fuse.
    std::int32_t use_count;
    // This is 1 for a node, which the graph computes, and 0 for a tensor that it only refers to.
    std::uint8_t is_node;
    std::uint8_t source_count;
    std::uint8_t parameter_count;
    std::uint8_t name_length;
};

// Such an op has the function's address in its parameters, which means nothing in another process.
inline bool calls_a_function_of_the_program(ggml_op op) {
    return op == GGML_OP_CUSTOM || op == GGML_OP_MAP_CUSTOM1 || op == GGML_OP_MAP_CUSTOM2 || op == GGML_OP_MAP_CUSTOM3;
}

} // namespace ggml_gxcl
