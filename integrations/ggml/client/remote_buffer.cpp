#include "client/remote_buffer.hpp"

namespace ggml_gxcl {

RemoteBuffer *remote_buffer(ggml_backend_buffer_t buffer) {
    const bool is_ours = buffer != nullptr && buffer->iface.get_base == get_buffer_base;
    return is_ours ? static_cast<RemoteBuffer *>(buffer->context) : nullptr;
}

BufferUsage usage_of(ggml_backend_buffer_t buffer) {
    const RemoteBuffer &remote = *remote_buffer(buffer);
    // Only the graph allocator resets a buffer.
    if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE || remote.has_been_reset) {
        return BufferUsage::compute;
    }
    // llama.cpp clears a KV cache when it makes one, and never clears weights.
    const bool seems_to_hold_weights = remote.is_under_meta_backend && !remote.has_been_cleared;
    if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS || seems_to_hold_weights) {
        return BufferUsage::weights;
    }
    return BufferUsage::other;
}

void *get_buffer_base(ggml_backend_buffer_t) { return buffer_base; }

} // namespace ggml_gxcl
