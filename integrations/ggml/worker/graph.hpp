// Turns a list of tensors from rank 0 into a ggml graph, and checks it on the way.
//
// The checks cover types, op numbers, references and the bounds of each tensor. They do not cover whether an op's
// shapes and parameters fit each other, so a worker has to trust rank 0.
#pragma once

#include "worker/buffers.hpp"

#include <vector>

namespace ggml_gxcl {

class Graph {
public:
    // With null for `buffers`, the tensors get no addresses. Such a graph serves only for questions about its ops.
    Graph(ByteView description, const Buffers *buffers);

    // The tensors point to each other, so a graph stays where it is.
    Graph(const Graph &) = delete;
    Graph &operator=(const Graph &) = delete;

    ggml_cgraph *handle() const { return graph_; }

    // Lists the nodes, and the tensors that they refer to.
    std::vector<ggml_tensor> &tensors() { return tensors_; }

private:
    std::vector<ggml_tensor> tensors_;
    // ggml aborts if its own allocation fails, so it gets memory of ours for the graph.
    std::vector<std::max_align_t> graph_memory_;
    ggml_cgraph *graph_ = nullptr;
};

} // namespace ggml_gxcl
