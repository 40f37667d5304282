// The back ends, which are ggml's streams, and the all-reduce that its meta back end asks for.

#include "client/ggml_interface.hpp"

#include <algorithm>
#include <memory>
#include <set>

namespace ggml_gxcl {

namespace {

// This is the context of a ggml back end of ours.
struct Stream {
    Client &client;
    int rank;
    // The meta back end gives each graph to its back ends in turn. This is true in all of those but the last.
    bool more_ranks_follow = false;
};

// The back ends that sum their tensors with each other.
struct AllReduceGroup {
    Client &client;
    std::vector<int> ranks;
    CommunicatorId communicator;
};

ggml_guid_t backend_guid() {
    static ggml_guid guid = {0x67, 0x78, 0x63, 0x6c, 0x5e, 0x1b, 0x4c, 0x97,
                             0xa3, 0x0d, 0x72, 0xe8, 0x19, 0xb4, 0x66, 0xd1};
    return &guid;
}

bool is_ours(ggml_backend_t backend) { return ggml_guid_matches(backend->guid, backend_guid()); }

Stream &stream_of(ggml_backend_t backend) { return *static_cast<Stream *>(backend->context); }

void free_backend(ggml_backend_t backend) {
    // A pending read would otherwise be delivered to memory that the program has freed.
    ggml_backend_synchronize(backend);
    delete &stream_of(backend);
    delete backend;
}

// A write never waits for its rank, so the blocking one is enough.
void set_rows(ggml_backend_t, ggml_tensor *tensor, const void *data, std::size_t offset, std::size_t size,
              std::size_t count, std::size_t tensor_stride, std::size_t host_stride) {
    ggml_backend_tensor_set_2d(tensor, data, offset, size, count, tensor_stride, host_stride);
}

void set_bytes(ggml_backend_t, ggml_tensor *tensor, const void *data, std::size_t offset, std::size_t size) {
    ggml_backend_tensor_set(tensor, data, offset, size);
}

void get_rows(ggml_backend_t backend, const ggml_tensor *tensor, void *data, std::size_t offset, std::size_t size,
              std::size_t count, std::size_t tensor_stride, std::size_t host_stride) {
    const Stream &stream = stream_of(backend);
    const RemoteBuffer *buffer = remote_buffer(buffer_of(*tensor));
    if (buffer == nullptr || buffer->rank != stream.rank) {
        ggml_backend_tensor_get_2d(tensor, data, offset, size, count, tensor_stride, host_stride);
        return;
    }
    stream.client.start_read(*tensor, static_cast<char *>(data), {offset, size, count, tensor_stride, host_stride});
}

void get_bytes(ggml_backend_t backend, const ggml_tensor *tensor, void *data, std::size_t offset, std::size_t size) {
    get_rows(backend, tensor, data, offset, size, 1, size, size);
}

// All commands run in the order of their calls, whichever back end they come from. So the buffer's copy is enough.
bool copy_tensor(ggml_backend_t, ggml_backend_t, const ggml_tensor *from, ggml_tensor *to) {
    return remote_buffer(buffer_of(*to)) != nullptr && ggml_backend_buffer_copy_tensor(from, to);
}

ggml_status compute_graph(ggml_backend_t backend, ggml_cgraph *graph) {
    const Stream &stream = stream_of(backend);
    return stream.client.compute(stream.rank, *graph, stream.more_ranks_follow) ? GGML_STATUS_SUCCESS
                                                                                : GGML_STATUS_FAILED;
}

void set_threads(ggml_backend_t backend, int threads) {
    stream_of(backend).client.set_threads(stream_of(backend).rank, threads);
}

// Returns null unless the back ends are of different ranks of ours. ggml then sums by copies and additions instead.
void *make_all_reduce_group(ggml_backend_t *backends, std::size_t count) {
    if (count == 0 || !std::all_of(backends, backends + count, is_ours)) {
        return nullptr;
    }
    std::vector<int> ranks;
    for (std::size_t index = 0; index < count; index++) {
        ranks.push_back(stream_of(backends[index]).rank);
    }
    if (std::set<int>(ranks.begin(), ranks.end()).size() != count) {
        return nullptr;
    }
    for (std::size_t index = 0; index + 1 < count; index++) {
        stream_of(backends[index]).more_ranks_follow = true;
    }
    Client &client = stream_of(backends[0]).client;
    return new AllReduceGroup{client, ranks, client.communicator_of(ranks)};
}

void free_all_reduce_group(void *group) { delete static_cast<AllReduceGroup *>(group); }

std::optional<gxclDataType_t> summable_type(ggml_type type) {
    switch (type) {
    case GGML_TYPE_F32:
        return gxclFloat32;
    case GGML_TYPE_F16:
        return gxclFloat16;
    case GGML_TYPE_BF16:
        return gxclBfloat16;
    default:
        return std::nullopt;
    }
}

// False asks ggml to sum the tensors itself. A failure of the job is not reported here, but by the next graph.
bool all_reduce(void *handle, ggml_tensor **tensors) {
    const AllReduceGroup &group = *static_cast<AllReduceGroup *>(handle);
    const ggml_tensor *first = tensors[0];
    const auto is_like_first = [&](const ggml_tensor *tensor) {
        return tensor->type == first->type && ggml_are_same_shape(tensor, first) && ggml_is_contiguous(tensor);
    };
    const std::optional<gxclDataType_t> type = summable_type(first->type);
    if (!type || !std::all_of(tensors, tensors + group.ranks.size(), is_like_first)) {
        return false;
    }
    if (!ggml_is_empty(first)) {
        group.client.all_reduce(group.communicator, group.ranks, tensors, *type);
    }
    return true;
}

} // namespace

ggml_backend_t make_backend(ggml_backend_dev_t handle, const char *) {
    ggml_backend_i functions{};
    functions.get_name = [](ggml_backend_t backend) { return device_of(backend->device).name.c_str(); };
    functions.free = free_backend;
    functions.set_tensor_async = set_bytes;
    functions.get_tensor_async = get_bytes;
    functions.set_tensor_2d_async = set_rows;
    functions.get_tensor_2d_async = get_rows;
    functions.cpy_tensor_async = copy_tensor;
    functions.synchronize = [](ggml_backend_t backend) {
        stream_of(backend).client.synchronize(stream_of(backend).rank);
    };
    functions.graph_compute = compute_graph;
    const Device &device = device_of(handle);
    return new ggml_backend{backend_guid(), functions, handle, new Stream{*device.client, device.rank}};
}

void *find_optional_function(ggml_backend_reg_t, const char *name) {
    // The conversions to ggml's types check the signatures. The map is not static, since ggml also asks during exit.
    const std::map<std::string, void *> functions{
        {"ggml_backend_set_n_threads", reinterpret_cast<void *>(ggml_backend_set_n_threads_t{set_threads})},
        {"ggml_backend_comm_init", reinterpret_cast<void *>(ggml_backend_comm_init_t{make_all_reduce_group})},
        {"ggml_backend_comm_free", reinterpret_cast<void *>(ggml_backend_comm_free_t{free_all_reduce_group})},
        {"ggml_backend_comm_allreduce_tensor",
         reinterpret_cast<void *>(ggml_backend_comm_allreduce_tensor_t{all_reduce})},
    };
    const auto found = functions.find(name);
    return found == functions.end() ? nullptr : found->second;
}

} // namespace ggml_gxcl
