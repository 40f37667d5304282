// Writes a graph, or a single op, as tensor_format.hpp describes.
#pragma once

#include "client/remote_buffer.hpp"

#include <vector>

namespace ggml_gxcl {

struct EncodedGraph {
    Bytes description;
    std::size_t tensor_count;
    // These are the buffers that the graph's tensors are in.
    std::vector<ggml_backend_buffer_t> buffers;
};

// Throws if the graph needs a tensor that is not on this rank.
EncodedGraph encode_graph(const ggml_cgraph &graph, int rank);

// Leaves out names and addresses, so that the same op in each layer of a model has the same bytes.
Bytes encode_op(const ggml_tensor &op);

} // namespace ggml_gxcl
