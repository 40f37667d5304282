// The buffers of this rank's device. Every access checks the buffer's id and its bounds first.
#pragma once

#include "common/commands.hpp"

#include <ggml-cpp.h>
#include <unordered_map>

namespace ggml_gxcl {

// Bytes that are known to be inside a buffer.
struct Extent {
    ggml_backend_buffer_t buffer;
    // On a GPU this address has a meaning only for the buffer's back end.
    char *start;
    std::size_t size;

    bool is_host_memory() const { return ggml_backend_buffer_is_host(buffer); }
};

class Buffers {
public:
    void add(BufferId id, ggml_backend_buffer_ptr buffer);
    void remove(BufferId id);

    Extent whole(BufferId id) const;
    Extent locate(BufferId id, std::uint64_t offset, std::uint64_t size) const;
    // Returns the bytes from the start of the region's first row to the end of its last.
    Extent locate(const Region &region) const;

    void write(const Region &region, ByteView data) const;
    // `data` must have room for the region.
    void read(const Region &region, char *data) const;
    static void fill(const Extent &extent, std::uint8_t byte);

private:
    std::unordered_map<BufferId, ggml_backend_buffer_ptr> buffers_;
};

} // namespace ggml_gxcl
