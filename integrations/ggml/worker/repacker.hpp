// Lets a CPU rank use ggml's repacked matrix kernels, which need a weight's rows interleaved.
//
// llama.cpp repacks weights while it loads them, but only for its own CPU device. A rank here learns what a weight is
// for when the first graph uses it, and repacks it then, in place. After that the weight can only be multiplied by.
#pragma once

#include "worker/graph.hpp"

#include <map>

namespace ggml_gxcl {

class Repacker {
public:
    // With null for the device, nothing is repacked.
    explicit Repacker(ggml_backend_dev_t cpu);

    // Repacks the weights that this graph is the first to use, and marks each of its tensors that is repacked.
    void apply_to(Graph &graph);

    // Throws if any of these bytes belongs to a repacked weight.
    void check_not_repacked(const Extent &extent) const;

    // Call this before a buffer is freed.
    void forget(const Extent &whole_buffer);

private:
    using Users = std::vector<const ggml_tensor *>;

    struct Weight {
        // This is a copy of the tensor as its first graph had it. Only its layout, name, buffer and `extra` are used.
        ggml_tensor tensor;
        bool is_repacked;
    };

    void apply_to_weight(ggml_tensor &weight, const Users &users);
    bool try_to_repack(ggml_tensor &weight, const Users &users);
    bool can_use_repacked(const ggml_tensor &weight, const Users &users) const;
    const Weight *find_overlapping(const char *start, std::size_t size) const;

    ggml_backend_dev_t cpu_;
    // ggml picks a kernel by the type of a weight's buffer. So a repacked weight names one of these small buffers as
    // its own, while its data stays where it was.
    std::vector<ggml_backend_buffer_ptr> marker_buffers_;
    // These are the weights that graphs have used, by address. They do not overlap.
    std::map<const char *, Weight> weights_;
    // Repacking reads from a copy.
    Bytes original_;
};

} // namespace ggml_gxcl
