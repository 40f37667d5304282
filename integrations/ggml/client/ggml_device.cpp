// The registry and its devices.

#include "client/ggml_interface.hpp"
#include "common/tensor_format.hpp"

namespace ggml_gxcl {

namespace {

struct Registry {
    ggml_backend_reg registry{};
    std::deque<Device> devices;
};

Registry &registry_of(ggml_backend_reg_t registry) { return *static_cast<Registry *>(registry->context); }

void get_memory(ggml_backend_dev_t handle, std::size_t *free, std::size_t *total) {
    const Device &device = device_of(handle);
    const MemoryInfo memory = device.client->query_memory(device.rank);
    *free = memory.free;
    *total = memory.total;
}

// Newer versions of ggml have this capability, without which llama.cpp does not map the model's file.
template <class Capabilities>
auto allow_mapped_files(Capabilities &capabilities) -> decltype(void(capabilities.mmap_support)) {
    capabilities.mmap_support = true;
}

template <class... Capabilities> void allow_mapped_files(Capabilities &...) {}

void get_properties(ggml_backend_dev_t handle, ggml_backend_dev_props *properties) {
    const Device &device = device_of(handle);
    *properties = {};
    properties->name = device.name.c_str();
    properties->description = device.description.c_str();
    properties->type = ggml_backend_dev_type(handle);
    get_memory(handle, &properties->memory_free, &properties->memory_total);
    properties->caps.async = true;
    allow_mapped_files(properties->caps);
}

// Before llama.cpp allocates a weight, it asks about the weight's op with a buffer of the type that it will use.
void note_whether_under_meta_backend(Device &device, const ggml_tensor &op) {
    for (const ggml_tensor *source : op.src) {
        if (source == nullptr || source->buffer == nullptr) {
            continue;
        }
        if (ggml_backend_buft_is_meta(source->buffer->buft)) {
            device.is_under_meta_backend = true;
        } else if (source->buffer->buft == &device.buffer_type) {
            device.is_under_meta_backend = false;
        }
    }
}

bool supports_op(ggml_backend_dev_t handle, const ggml_tensor *op) {
    Device &device = device_of(handle);
    note_whether_under_meta_backend(device, *op);
    if (calls_a_function_of_the_program(op->op)) {
        return false;
    }
    // All ranks run the same ggml, whose CPU device has the same ops everywhere. Asking our own saves a round.
    if (device.info().is_cpu != 0) {
        if (ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)) {
            return ggml_backend_dev_supports_op(cpu, op);
        }
    }
    return device.client->query_op(device.rank, *op).is_supported != 0;
}

ggml_backend_device_i device_functions() {
    ggml_backend_device_i functions{};
    functions.get_name = [](ggml_backend_dev_t handle) { return device_of(handle).name.c_str(); };
    functions.get_description = [](ggml_backend_dev_t handle) { return device_of(handle).description.c_str(); };
    functions.get_memory = get_memory;
    // llama.cpp splits a model only over GPUs, so a CPU rank is one too.
    functions.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    functions.get_props = get_properties;
    functions.init_backend = make_backend;
    functions.get_buffer_type = [](ggml_backend_dev_t handle) { return &device_of(handle).buffer_type; };
    functions.supports_op = supports_op;
    functions.supports_buft = [](ggml_backend_dev_t handle, ggml_backend_buffer_type_t type) {
        return type == &device_of(handle).buffer_type;
    };
    return functions;
}

void add_device(Registry &registry, Client &client, int rank) {
    Device &device = registry.devices.emplace_back();
    device.client = &client;
    device.rank = rank;
    device.name = join_text("GXCL", rank);
    device.description = join_text(device.info().name.text(), " of ", client.job().name_of(rank), ", ",
                                   device.info().description.text());
    device.device = {device_functions(), &registry.registry, &device};
    device.buffer_type = {buffer_type_functions(), &device.device, &device};
}

} // namespace

ggml_backend_reg_t make_registry(Client &client) {
    auto *registry = new Registry;
    for (int rank = 0; rank < client.job().size(); rank++) {
        add_device(*registry, client, rank);
    }
    ggml_backend_reg_i functions{};
    functions.get_name = [](ggml_backend_reg_t) { return "GXCL"; };
    functions.get_device_count = [](ggml_backend_reg_t handle) { return registry_of(handle).devices.size(); };
    functions.get_device = [](ggml_backend_reg_t handle, std::size_t index) -> ggml_backend_dev_t {
        std::deque<Device> &devices = registry_of(handle).devices;
        return index < devices.size() ? &devices[index].device : nullptr;
    };
    functions.get_proc_address = find_optional_function;
    registry->registry = {GGML_BACKEND_API_VERSION, functions, registry};
    return &registry->registry;
}

} // namespace ggml_gxcl
