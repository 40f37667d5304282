// Rank 0's record of a buffer on some rank, and the way from a ggml tensor to it.
#pragma once

#include "common/commands.hpp"

#include <ggml-backend-impl.h>
#include <optional>

namespace ggml_gxcl {

// Every buffer claims to start at this address, so a tensor's `data` is only an offset. Nothing may be read there.
inline char *const buffer_base = reinterpret_cast<char *>(std::uintptr_t{1} << 16);

// This is the context of a ggml buffer of ours.
struct RemoteBuffer {
    int rank = 0;
    // The id is 0 in a placeholder, which stands for a buffer that could not be allocated.
    BufferId id = 0;
    // In a placeholder, this says why. It is thrown into the program at most once.
    std::string allocation_error;
    bool has_thrown_allocation_error = false;

    // Some versions of ggml's meta back end, which splits tensors, do not pass a buffer's usage on. `usage_of` then
    // infers it from these three.
    bool is_under_meta_backend = false;
    bool has_been_reset = false;
    bool has_been_cleared = false;

    // The rank is told the usage when the first graph needs the buffer.
    bool is_used_by_graph = false;

    // Returns the id for a command. In a placeholder it throws the allocation error.
    BufferId checked_id() const {
        if (id == 0) {
            throw NamedRankError(allocation_error);
        }
        return id;
    }
};

// Returns null for another back end's buffer, and for an empty one, which ggml makes by itself.
RemoteBuffer *remote_buffer(ggml_backend_buffer_t buffer);

BufferUsage usage_of(ggml_backend_buffer_t buffer);

inline ggml_backend_buffer_t buffer_of(const ggml_tensor &tensor) {
    return tensor.view_src != nullptr ? tensor.view_src->buffer : tensor.buffer;
}

// Returns where the tensor's data starts in its buffer.
inline std::uint64_t offset_of(const ggml_tensor &tensor) {
    if (tensor.view_src != nullptr) {
        return offset_of(*tensor.view_src) + tensor.view_offs;
    }
    return reinterpret_cast<std::uintptr_t>(tensor.data) - reinterpret_cast<std::uintptr_t>(buffer_base);
}

// This is the `get_base` of our buffers, by which `remote_buffer` knows them.
void *get_buffer_base(ggml_backend_buffer_t buffer);

} // namespace ggml_gxcl
