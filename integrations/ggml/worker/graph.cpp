#include "worker/graph.hpp"

#include "common/tensor_format.hpp"

#include <algorithm>
#include <atomic>
#include <ggml-impl.h>

namespace ggml_gxcl {

namespace {

// These lie far above the uids that ggml gives out, which count from 1.
std::atomic<std::uint64_t> next_uid{std::uint64_t{1} << 63};

// A tensor as rank 0 has described it.
struct Description {
    TensorHeader header;
    std::int32_t sources[GGML_MAX_SRC];
    std::int32_t parameters[GGML_MAX_OP_PARAMS / sizeof(std::int32_t)];
    char name[GGML_MAX_NAME - 1];
};

std::vector<Description> read_descriptions(ByteView bytes) {
    std::vector<Description> descriptions;
    for (ByteReader reader(bytes); !reader.is_at_end();) {
        Description description{};
        description.header = reader.read_value<TensorHeader>();
        reader.read_values(description.sources, description.header.source_count);
        reader.read_values(description.parameters, description.header.parameter_count);
        reader.read_values(description.name, description.header.name_length);
        descriptions.push_back(description);
    }
    return descriptions;
}

// Throws unless ggml can work out the tensor's number of elements and its size without an overflow.
void check_shape(const ggml_tensor &tensor) {
    const std::int64_t block = ggml_blck_size(tensor.type);
    require(block > 0 && tensor.ne[0] % block == 0, "the rows of tensor ", tensor.name, " do not fit its type");

    // No real tensor comes near this limit, and below it ggml's sums of four terms cannot overflow.
    constexpr std::uint64_t limit = std::uint64_t{1} << 56;
    std::uint64_t elements = 1;
    for (int dimension = 0; dimension < GGML_MAX_DIMS; dimension++) {
        const auto length = static_cast<std::uint64_t>(tensor.ne[dimension]);
        const std::uint64_t divisor = std::max<std::uint64_t>(length, 1);
        require(elements <= limit / divisor && tensor.nb[dimension] <= limit / divisor, "tensor ", tensor.name,
                " has an impossible shape");
        elements *= divisor;
    }
    // With a smaller stride, ggml_nbytes would count less than a quantised row takes.
    const bool is_quantised = block > 1;
    require(!is_quantised || ggml_is_empty(&tensor) || tensor.nb[0] >= ggml_type_size(tensor.type),
            "the blocks of tensor ", tensor.name, " overlap");
}

ggml_tensor make_tensor(const Description &description) {
    const TensorHeader &header = description.header;
    ggml_tensor tensor{};
    std::copy_n(description.name, header.name_length, tensor.name);
    require(header.type >= 0 && header.type < GGML_TYPE_COUNT, "tensor ", tensor.name, " has no known type");
    require(header.op >= 0 && header.op < GGML_OP_COUNT, "tensor ", tensor.name, " has no known op");
    tensor.type = static_cast<ggml_type>(header.type);
    tensor.op = static_cast<ggml_op>(header.op);
    require(!calls_a_function_of_the_program(tensor.op), "tensor ", tensor.name, " has a custom op");
    tensor.flags = header.flags;
    std::copy_n(header.ne, GGML_MAX_DIMS, tensor.ne);
    std::copy_n(header.nb, GGML_MAX_DIMS, tensor.nb);
    std::copy_n(description.parameters, header.parameter_count, tensor.op_params);
    check_shape(tensor);
    return tensor;
}

// Gives the last of the tensors its sources and its view source.
void link_last_tensor(std::vector<ggml_tensor> &tensors, const Description &description) {
    ggml_tensor &tensor = tensors.back();
    const auto tensor_at = [&](std::int32_t index) -> ggml_tensor * {
        if (index == no_tensor) {
            return nullptr;
        }
        require(static_cast<std::size_t>(index) < tensors.size(), "tensor ", tensor.name, " refers to a later one");
        return &tensors[static_cast<std::size_t>(index)];
    };
    for (std::size_t place = 0; place < description.header.source_count; place++) {
        tensor.src[place] = tensor_at(description.sources[place]);
    }
    tensor.view_src = tensor_at(description.header.view_source);
    if (tensor.view_src != nullptr) {
        require(tensor.view_src->view_src == nullptr, "tensor ", tensor.name, " is a view of a view");
        tensor.view_offs = description.header.offset;
    }
}

void set_address(ggml_tensor &tensor, const TensorHeader &header, const TensorHeader *viewed, const Buffers &buffers) {
    const std::size_t size = ggml_nbytes(&tensor);
    const BufferId buffer = viewed == nullptr ? header.buffer : viewed->buffer;
    if (size == 0) {
        // An empty slice of a split tensor may have no buffer, or an offset past the end of one.
        const Extent extent = buffer == 0 ? Extent{} : buffers.whole(buffer);
        tensor.buffer = extent.buffer;
        tensor.data = extent.start;
        tensor.view_offs = 0;
        return;
    }
    std::uint64_t offset = header.offset;
    if (viewed != nullptr) {
        const std::size_t viewed_size = ggml_nbytes(tensor.view_src);
        require(offset <= viewed_size && size <= viewed_size - offset, "the view ", tensor.name,
                " is outside its source");
        offset += viewed->offset;
    }
    const Extent extent = buffers.locate(buffer, offset, size);
    tensor.buffer = extent.buffer;
    tensor.data = extent.start;
}

} // namespace

Graph::Graph(ByteView description, const Buffers *buffers) {
    const std::vector<Description> descriptions = read_descriptions(description);
    const std::size_t count = descriptions.size();
    tensors_.reserve(count);

    graph_memory_.resize(ggml_graph_overhead_custom(count, /*grads=*/false) / sizeof(std::max_align_t) + 1);
    const std::size_t memory_size = graph_memory_.size() * sizeof(std::max_align_t);
    const ggml_context_ptr context(ggml_init({memory_size, graph_memory_.data(), /*no_alloc=*/true}));
    graph_ = ggml_new_graph_custom(context.get(), count, /*grads=*/false);
    // The uid tells a device that it may reuse what it has prepared for this graph.
    graph_->uid = next_uid++;

    for (const Description &described : descriptions) {
        const TensorHeader &header = described.header;
        ggml_tensor &tensor = tensors_.emplace_back(make_tensor(described));
        link_last_tensor(tensors_, described);
        if (buffers != nullptr) {
            const bool is_view = tensor.view_src != nullptr;
            const auto viewed_index = static_cast<std::size_t>(header.view_source);
            set_address(tensor, header, is_view ? &descriptions[viewed_index].header : nullptr, *buffers);
        }
        const std::size_t slot = ggml_hash_insert(&graph_->visited_hash_set, &tensor);
        graph_->use_counts[slot] = header.use_count;
        if (header.is_node != 0) {
            ggml_graph_add_node(graph_, &tensor);
        }
    }
}

} // namespace ggml_gxcl
