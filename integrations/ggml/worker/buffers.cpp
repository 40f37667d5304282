#include "worker/buffers.hpp"

#include <algorithm>

namespace ggml_gxcl {

namespace {

// ggml copies to and from tensors only, so this describes an extent as a tensor of bytes.
ggml_tensor as_tensor(const Extent &extent) {
    ggml_tensor tensor{};
    tensor.type = GGML_TYPE_I8;
    tensor.buffer = extent.buffer;
    tensor.data = extent.start;
    tensor.ne[0] = static_cast<std::int64_t>(extent.size);
    tensor.nb[0] = 1;
    for (int dimension = 1; dimension < GGML_MAX_DIMS; dimension++) {
        tensor.ne[dimension] = 1;
        tensor.nb[dimension] = extent.size;
    }
    return tensor;
}

} // namespace

void Buffers::add(BufferId id, ggml_backend_buffer_ptr buffer) {
    require(id != 0 && buffers_.count(id) == 0, "the buffer id ", id, " is not free");
    buffers_.emplace(id, std::move(buffer));
}

void Buffers::remove(BufferId id) { require(buffers_.erase(id) == 1, "there is no buffer ", id); }

Extent Buffers::whole(BufferId id) const {
    const auto found = buffers_.find(id);
    require(found != buffers_.end(), "there is no buffer ", id);
    ggml_backend_buffer_t buffer = found->second.get();
    return {buffer, static_cast<char *>(ggml_backend_buffer_get_base(buffer)), ggml_backend_buffer_get_size(buffer)};
}

Extent Buffers::locate(BufferId id, std::uint64_t offset, std::uint64_t size) const {
    const Extent all = whole(id);
    require(offset <= all.size && size <= all.size - offset, size, " bytes at offset ", offset, " are outside buffer ",
            id, ", which has ", all.size);
    return {all.buffer, all.start + offset, size};
}

Extent Buffers::locate(const Region &region) const {
    require(region.rows != 0 && region.row_bytes != 0, "a command names an empty region");
    require(region.row_bytes <= max_piece_bytes / region.rows, "a command moves more than ", max_piece_bytes, " bytes");
    std::uint64_t span = 0;
    const bool overflows = __builtin_mul_overflow(region.rows - 1, region.stride, &span) ||
                           __builtin_add_overflow(span, region.row_bytes, &span);
    require(!overflows, "rows with a stride of ", region.stride, " are outside buffer ", region.buffer);
    return locate(region.buffer, region.offset, span);
}

void Buffers::write(const Region &region, ByteView data) const {
    ggml_tensor tensor = as_tensor(locate(region));
    require(data.size() == region.size(), "a write of ", region.size(), " bytes comes with ", data.size());
    ggml_backend_tensor_set_2d(&tensor, data.data(), 0, region.row_bytes, region.rows, region.stride, region.row_bytes);
}

void Buffers::read(const Region &region, char *data) const {
    const ggml_tensor tensor = as_tensor(locate(region));
    ggml_backend_tensor_get_2d(&tensor, data, 0, region.row_bytes, region.rows, region.stride, region.row_bytes);
}

void Buffers::fill(const Extent &extent, std::uint8_t byte) {
    if (extent.size == ggml_backend_buffer_get_size(extent.buffer)) {
        ggml_backend_buffer_clear(extent.buffer, byte);
        return;
    }
    // Some devices lack a memset of part of a buffer, or need it aligned, so this writes the bytes instead.
    const Bytes piece(std::min(extent.size, max_piece_bytes), static_cast<char>(byte));
    ggml_tensor tensor = as_tensor(extent);
    for (std::size_t offset = 0; offset < extent.size; offset += piece.size()) {
        ggml_backend_tensor_set(&tensor, piece.data(), offset, std::min(piece.size(), extent.size - offset));
    }
}

} // namespace ggml_gxcl
