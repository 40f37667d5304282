// The buffer types and their buffers.
//
// A failed allocation normally returns null. ggml's meta back end would abort on that, so it gets a placeholder
// instead. The first write to a placeholder throws. llama.cpp catches that while it loads a model or makes a context,
// and reports it as it does any other error there. A placeholder for the intermediate results of graphs fails the first
// graph.

#include "client/ggml_interface.hpp"

#include <memory>

namespace ggml_gxcl {

namespace {

Device &owner_of(ggml_backend_buffer_type_t type) { return *static_cast<Device *>(type->context); }

Client &client_of(ggml_backend_buffer_t buffer) { return *owner_of(buffer->buft).client; }

// Call this before a write. It returns false for a placeholder, which takes no data. If that placeholder is for weights
// or a KV cache, the first call throws instead.
bool check_is_allocated(ggml_backend_buffer_t buffer) {
    RemoteBuffer &remote = *remote_buffer(buffer);
    if (remote.id != 0) {
        return true;
    }
    if (!remote.has_thrown_allocation_error && usage_of(buffer) != BufferUsage::compute) {
        remote.has_thrown_allocation_error = true;
        throw std::runtime_error("gxcl: " + remote.allocation_error);
    }
    return false;
}

void free_buffer(ggml_backend_buffer_t buffer) {
    const std::unique_ptr<RemoteBuffer> remote(remote_buffer(buffer));
    if (remote->id != 0) {
        client_of(buffer).free(*remote);
    }
}

void set_rows(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data, std::size_t offset, std::size_t size,
              std::size_t count, std::size_t tensor_stride, std::size_t host_stride) {
    if (check_is_allocated(buffer)) {
        const Rows rows{offset, size, count, tensor_stride, host_stride};
        client_of(buffer).write(*tensor, static_cast<const char *>(data), rows);
    }
}

void get_rows(ggml_backend_buffer_t buffer, const ggml_tensor *tensor, void *data, std::size_t offset, std::size_t size,
              std::size_t count, std::size_t tensor_stride, std::size_t host_stride) {
    const Rows rows{offset, size, count, tensor_stride, host_stride};
    client_of(buffer).start_read(*tensor, static_cast<char *>(data), rows);
    client_of(buffer).synchronize(remote_buffer(buffer)->rank);
}

void set_bytes(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data, std::size_t offset,
               std::size_t size) {
    set_rows(buffer, tensor, data, offset, size, 1, size, size);
}

void get_bytes(ggml_backend_buffer_t buffer, const ggml_tensor *tensor, void *data, std::size_t offset,
               std::size_t size) {
    get_rows(buffer, tensor, data, offset, size, 1, size, size);
}

void fill_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, std::uint8_t byte, std::size_t offset,
                 std::size_t size) {
    if (check_is_allocated(buffer)) {
        client_of(buffer).fill(*remote_buffer(buffer), offset_of(*tensor) + offset, size, byte);
    }
}

void clear_buffer(ggml_backend_buffer_t buffer, std::uint8_t byte) {
    if (check_is_allocated(buffer)) {
        remote_buffer(buffer)->has_been_cleared = true;
        client_of(buffer).fill(*remote_buffer(buffer), 0, buffer->size, byte);
    }
}

bool copy_tensor(ggml_backend_buffer_t buffer, const ggml_tensor *from, ggml_tensor *to) {
    if (remote_buffer(buffer_of(*from)) == nullptr) {
        return false;
    }
    if (check_is_allocated(buffer)) {
        client_of(buffer).copy(*from, *to);
    }
    return true;
}

ggml_backend_buffer_i buffer_functions() {
    ggml_backend_buffer_i functions{};
    functions.free_buffer = free_buffer;
    functions.get_base = get_buffer_base;
    functions.memset_tensor = fill_tensor;
    functions.set_tensor = set_bytes;
    functions.get_tensor = get_bytes;
    functions.set_tensor_2d = set_rows;
    functions.get_tensor_2d = get_rows;
    functions.cpy_tensor = copy_tensor;
    functions.clear = clear_buffer;
    functions.reset = [](ggml_backend_buffer_t buffer) { remote_buffer(buffer)->has_been_reset = true; };
    return functions;
}

ggml_backend_buffer_t allocate_buffer(ggml_backend_buffer_type_t type, std::size_t size) {
    const Device &device = owner_of(type);
    auto remote = std::make_unique<RemoteBuffer>();
    remote->rank = device.rank;
    remote->is_under_meta_backend = device.is_under_meta_backend;
    device.client->allocate(*remote, size);
    if (remote->id == 0 && !remote->is_under_meta_backend) {
        return nullptr;
    }
    return ggml_backend_buffer_init(type, buffer_functions(), remote.release(), size);
}

std::size_t get_allocation_size(ggml_backend_buffer_type_t type, const ggml_tensor *tensor) {
    const Device &device = owner_of(type);
    if (device.info().pads_tensors == 0) {
        return ggml_nbytes(tensor);
    }
    return device.client->query_op(device.rank, *tensor).allocation_size;
}

} // namespace

ggml_backend_buffer_type_i buffer_type_functions() {
    ggml_backend_buffer_type_i functions{};
    functions.get_name = [](ggml_backend_buffer_type_t type) { return owner_of(type).name.c_str(); };
    functions.alloc_buffer = allocate_buffer;
    functions.get_alignment = [](ggml_backend_buffer_type_t type) { return owner_of(type).info().alignment; };
    functions.get_max_size = [](ggml_backend_buffer_type_t type) { return owner_of(type).info().max_buffer_size; };
    functions.get_alloc_size = get_allocation_size;
    return functions;
}

} // namespace ggml_gxcl
