// The objects that ggml sees on rank 0: a registry with one device for each rank, and their buffers and back ends.
// They only translate ggml's calls for the Client.
//
// The tables of functions are filled by name, since ggml's versions differ in which entries they have.
#pragma once

#include "client/client.hpp"

#include <atomic>

namespace ggml_gxcl {

// This is the context of a ggml device of ours, and of its buffer type.
struct Device {
    Client *client = nullptr;
    int rank = 0;
    std::string name;
    std::string description;
    ggml_backend_device device{};
    ggml_backend_buffer_type buffer_type{};
    // This is true if the latest model has been split by tensors, for which ggml's meta back end wraps the device.
    std::atomic<bool> is_under_meta_backend{false};

    const DeviceInfo &info() const { return client->job().device(rank); }
};

inline Device &device_of(ggml_backend_dev_t device) { return *static_cast<Device *>(device->context); }

// In ggml_device.cpp. The registry lives until the process ends.
ggml_backend_reg_t make_registry(Client &client);

// In ggml_buffer.cpp.
ggml_backend_buffer_type_i buffer_type_functions();

// In ggml_backend.cpp.
ggml_backend_t make_backend(ggml_backend_dev_t device, const char *parameters);
void *find_optional_function(ggml_backend_reg_t registry, const char *name);

} // namespace ggml_gxcl
