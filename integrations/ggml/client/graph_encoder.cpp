#include "client/graph_encoder.hpp"

#include "common/tensor_format.hpp"

#include <algorithm>
#include <ggml-impl.h>
#include <unordered_map>

namespace ggml_gxcl {

namespace {

// Returns the length of an array without the run of `blank` values at its end.
template <class T, std::size_t capacity> std::uint8_t used_length(const T (&values)[capacity], T blank) {
    std::size_t length = capacity;
    while (length != 0 && values[length - 1] == blank) {
        length--;
    }
    return static_cast<std::uint8_t>(length);
}

class Encoder {
public:
    // Without a rank, tensors are written without names and addresses.
    explicit Encoder(std::optional<int> rank) : rank_(rank) {}

    void add_node(const ggml_tensor &node, std::int32_t use_count) {
        // An op can be its own source, whose index is known only once the others have been added.
        for (const ggml_tensor *source : node.src) {
            if (source != &node) {
                index_of(source);
            }
        }
        TensorHeader header = describe(node);
        indices_[&node] = static_cast<std::int32_t>(encoded_.tensor_count);
        std::int32_t sources[GGML_MAX_SRC];
        for (std::size_t place = 0; place < GGML_MAX_SRC; place++) {
            sources[place] = index_of(node.src[place]);
        }
        header.op = node.op;
        header.use_count = use_count;
        header.is_node = 1;
        header.source_count = used_length(sources, no_tensor);
        header.parameter_count = used_length(node.op_params, 0);
        append(node, header, sources);
    }

    EncodedGraph take() { return std::move(encoded_); }

private:
    // A tensor that is not a node of this graph is added when it is first needed. It is only data then, without an op.
    std::int32_t index_of(const ggml_tensor *tensor) {
        if (tensor == nullptr) {
            return no_tensor;
        }
        if (const auto known = indices_.find(tensor); known != indices_.end()) {
            return known->second;
        }
        const TensorHeader header = describe(*tensor);
        const auto index = static_cast<std::int32_t>(encoded_.tensor_count);
        indices_[tensor] = index;
        append(*tensor, header, nullptr);
        return index;
    }

    TensorHeader describe(const ggml_tensor &tensor) {
        TensorHeader header{};
        header.type = tensor.type;
        header.op = GGML_OP_NONE;
        header.flags = tensor.flags;
        std::copy_n(tensor.ne, GGML_MAX_DIMS, header.ne);
        std::copy_n(tensor.nb, GGML_MAX_DIMS, header.nb);
        header.view_source = index_of(tensor.view_src);
        header.offset = tensor.view_offs;
        if (rank_) {
            header.name_length = static_cast<std::uint8_t>(strnlen(tensor.name, GGML_MAX_NAME - 1));
            if (tensor.view_src == nullptr) {
                set_address(header, tensor);
            }
        }
        return header;
    }

    void set_address(TensorHeader &header, const ggml_tensor &tensor) {
        const RemoteBuffer *remote = remote_buffer(tensor.buffer);
        if (remote == nullptr && ggml_is_empty(&tensor)) {
            return;
        }
        require(remote != nullptr && remote->rank == *rank_, "a graph for GXCL", *rank_, " needs the tensor ",
                tensor.name, ", which is not on that device");
        header.buffer = remote->checked_id();
        header.offset = offset_of(tensor);
        if (std::find(encoded_.buffers.begin(), encoded_.buffers.end(), tensor.buffer) == encoded_.buffers.end()) {
            encoded_.buffers.push_back(tensor.buffer);
        }
    }

    void append(const ggml_tensor &tensor, const TensorHeader &header, const std::int32_t *sources) {
        append_value(encoded_.description, header);
        append_values(encoded_.description, sources, header.source_count);
        append_values(encoded_.description, tensor.op_params, header.parameter_count);
        append_values(encoded_.description, tensor.name, header.name_length);
        encoded_.tensor_count++;
    }

    std::optional<int> rank_;
    std::unordered_map<const ggml_tensor *, std::int32_t> indices_;
    EncodedGraph encoded_{};
};

bool does_rank_need(const ggml_tensor &node, int rank) {
    if ((node.flags & GGML_TENSOR_FLAG_COMPUTE) == 0 || ggml_is_empty(&node)) {
        return false;
    }
    // ggml's scheduler leaves views of other devices' tensors in a graph. A rank keeps its own views, although they
    // compute nothing, because GPUs look for them in the runs of ops that they fuse.
    const RemoteBuffer *remote = remote_buffer(buffer_of(node));
    return !ggml_op_is_empty(node.op) || (remote != nullptr && remote->rank == rank);
}

} // namespace

EncodedGraph encode_graph(const ggml_cgraph &graph, int rank) {
    Encoder encoder(rank);
    for (int index = 0; index < graph.n_nodes; index++) {
        if (does_rank_need(*graph.nodes[index], rank)) {
            encoder.add_node(*graph.nodes[index], ggml_node_get_use_count(&graph, index));
        }
    }
    return encoder.take();
}

Bytes encode_op(const ggml_tensor &op) {
    Encoder encoder(std::nullopt);
    encoder.add_node(op, 0);
    return encoder.take().description;
}

} // namespace ggml_gxcl
