#include "worker/local_device.hpp"

#include "worker/host_resources.hpp"

#include <algorithm>
#include <ggml-backend-impl.h>
#include <set>
#include <sys/mman.h>
#include <unistd.h>

namespace ggml_gxcl {

namespace {

// Commands address a buffer as plain bytes. Back ends such as OpenCL and CANN rearrange a tensor when it is written.
bool is_usable(ggml_backend_dev_t device) {
    static const std::set<std::string> plain_back_ends{"CPU", "CUDA", "ROCm", "MUSA", "SYCL", "Vulkan"};
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(device);
    return registry != nullptr && plain_back_ends.count(ggml_backend_reg_name(registry)) != 0;
}

std::vector<ggml_backend_dev_t> usable_devices() {
    std::vector<ggml_backend_dev_t> devices;
    for (std::size_t index = 0; index < ggml_backend_dev_count(); index++) {
        if (is_usable(ggml_backend_dev_get(index))) {
            devices.push_back(ggml_backend_dev_get(index));
        }
    }
    return devices;
}

ggml_backend_dev_t find_named_device(const std::string &name) {
    ggml_backend_dev_t device = ggml_backend_dev_by_name(name.c_str());
    if (device != nullptr && is_usable(device)) {
        return device;
    }
    std::string names;
    for (ggml_backend_dev_t usable : usable_devices()) {
        names += join_text(" ", ggml_backend_dev_name(usable));
    }
    throw_error("GXCL_GGML_DEVICE is \"", name, "\", and must be one of:", names);
}

std::size_t total_memory(ggml_backend_dev_t device) {
    std::size_t free = 0;
    std::size_t total = 0;
    ggml_backend_dev_memory(device, &free, &total);
    return total;
}

// Lists the devices of the best kind, the largest first. A build can show one GPU through both CUDA and Vulkan, so
// only those of the first back end count.
std::vector<ggml_backend_dev_t> best_devices() {
    for (const auto kind :
         {GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU, GGML_BACKEND_DEVICE_TYPE_CPU}) {
        std::vector<ggml_backend_dev_t> best;
        for (ggml_backend_dev_t device : usable_devices()) {
            if (ggml_backend_dev_type(device) == kind && (best.empty() || device->reg == best.front()->reg)) {
                best.push_back(device);
            }
        }
        const auto is_larger = [](auto left, auto right) { return total_memory(left) > total_memory(right); };
        std::stable_sort(best.begin(), best.end(), is_larger);
        if (!best.empty()) {
            return best;
        }
    }
    throw_error("the program has loaded no ggml back end to compute on; it must load those before libggml-gxcl.so");
}

// The ranks of one machine take its best devices in turn.
ggml_backend_dev_t choose_device(const Job &job) {
    std::size_t earlier_ranks = 0;
    for (int rank = 0; rank < job.rank(); rank++) {
        earlier_ranks += job.is_on_this_machine(rank) ? 1 : 0;
    }
    const std::vector<ggml_backend_dev_t> devices = best_devices();
    return devices[earlier_ranks % devices.size()];
}

// Makes the kernel give a buffer its pages now, so that the next check of the free memory counts them, on any rank.
void commit_pages(ggml_backend_buffer_t buffer) {
    const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
    const auto start = reinterpret_cast<std::uintptr_t>(ggml_backend_buffer_get_base(buffer));
    const std::uintptr_t first_page = (start + page - 1) / page * page;
    const std::uintptr_t end_page = (start + ggml_backend_buffer_get_size(buffer)) / page * page;
    if (first_page >= end_page) {
        return;
    }
    // Huge pages make this faster, and every later pass over the weights.
    madvise(reinterpret_cast<void *>(first_page), end_page - first_page, MADV_HUGEPAGE);
    for (std::uintptr_t address = first_page; address < end_page; address += page) {
        *reinterpret_cast<volatile char *>(address) = 0;
    }
}

} // namespace

LocalDevice::LocalDevice(const Job &job, const std::string &name)
    : job_(job), device_(name.empty() ? choose_device(job) : find_named_device(name)),
      backend_(ggml_backend_dev_init(device_, nullptr)), buffer_type_(ggml_backend_dev_buffer_type(device_)) {
    require(backend_ != nullptr, "ggml cannot open the device ", ggml_backend_dev_name(device_));
}

LocalDevice::~LocalDevice() { free_thread_pool(); }

bool LocalDevice::is_cpu() const { return ggml_backend_dev_type(device_) == GGML_BACKEND_DEVICE_TYPE_CPU; }

DeviceInfo LocalDevice::describe() const {
    DeviceInfo info{};
    info.name = ggml_backend_dev_name(device_);
    info.description = ggml_backend_dev_description(device_);
    ggml_backend_dev_props properties{};
    ggml_backend_dev_get_props(device_, &properties);
    info.id = properties.device_id != nullptr ? properties.device_id : properties.name;
    info.alignment = ggml_backend_buft_get_alignment(buffer_type_);
    info.max_buffer_size = ggml_backend_buft_get_max_size(buffer_type_);
    info.is_cpu = is_cpu();
    info.pads_tensors = buffer_type_->iface.get_alloc_size != nullptr;
    return info;
}

MemoryInfo LocalDevice::memory() const {
    std::uint64_t sharing_ranks = 0;
    for (int rank = 0; rank < job_.size(); rank++) {
        sharing_ranks += is_device_of(rank) ? 1 : 0;
    }
    if (is_cpu()) {
        const HostMemory host = HostMemory::measure();
        return {std::min(host.available / sharing_ranks, host.free_address_space), host.total / sharing_ranks};
    }
    std::size_t free = 0;
    std::size_t total = 0;
    ggml_backend_dev_memory(device_, &free, &total);
    return {free / sharing_ranks, total / sharing_ranks};
}

ggml_backend_buffer_ptr LocalDevice::allocate(std::size_t size) const {
    if (is_cpu()) {
        // Linux would grant such a buffer, and kill the process once the weights have filled its memory.
        const HostMemory host = HostMemory::measure();
        if (size > host.available + host.free_swap) {
            return nullptr;
        }
    }
    ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(buffer_type_, size));
    if (buffer == nullptr) {
        return nullptr;
    }
    if (is_cpu()) {
        commit_pages(buffer.get());
    } else {
        // CUDA's kernels read the padding after a quantised tensor, which must be zero.
        ggml_backend_buffer_clear(buffer.get(), 0);
    }
    return buffer;
}

OpInfo LocalDevice::query_op(const ggml_tensor *op) const {
    return {ggml_backend_dev_supports_op(device_, op), ggml_backend_buft_get_alloc_size(buffer_type_, op)};
}

void LocalDevice::set_threads(int threads) {
    if (!is_cpu()) {
        return;
    }
    threads_ = std::min(threads == 0 ? share_of_cores() : threads, GGML_MAX_N_THREADS);
    if (threads_ > thread_pool_size_) {
        free_thread_pool();
        ggml_threadpool_params parameters = ggml_threadpool_params_default(threads_);
        thread_pool_ = find_function<decltype(ggml_threadpool_new)>("ggml_threadpool_new")(&parameters);
        thread_pool_size_ = threads_;
        const auto attach = find_function<decltype(ggml_backend_cpu_set_threadpool)>("ggml_backend_cpu_set_threadpool");
        attach(backend_.get(), thread_pool_);
    }
    find_function<decltype(ggml_backend_cpu_set_n_threads)>("ggml_backend_set_n_threads")(backend_.get(), threads_);
}

void LocalDevice::compute(ggml_cgraph *graph) {
    if (threads_ == 0) {
        set_threads(0);
    }
    const ggml_status status = ggml_backend_graph_compute(backend_.get(), graph);
    if (status == GGML_STATUS_ALLOC_FAILED) {
        throw std::bad_alloc();
    }
    if (status != GGML_STATUS_SUCCESS) {
        throw_error(ggml_backend_dev_name(device_), " could not run a graph: ", ggml_status_to_string(status));
    }
}

// ggml may have loaded its CPU back end at run time, so its functions cannot be linked against.
template <class Function> Function *LocalDevice::find_function(const char *name) const {
    void *address = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device_), name);
    require(address != nullptr, "ggml's CPU back end lacks ", name);
    return reinterpret_cast<Function *>(address);
}

bool LocalDevice::is_device_of(int rank) const {
    return job_.is_on_this_machine(rank) && job_.device(rank).id.text() == job_.device(job_.rank()).id.text();
}

int LocalDevice::share_of_cores() const {
    const cpu_set_t &own_cpus = job_.process(job_.rank()).allowed_cpus;
    int sharing_ranks = 0;
    for (int rank = 0; rank < job_.size(); rank++) {
        cpu_set_t common_cpus;
        CPU_AND(&common_cpus, &own_cpus, &job_.process(rank).allowed_cpus);
        sharing_ranks += is_device_of(rank) && CPU_COUNT(&common_cpus) != 0 ? 1 : 0;
    }
    return std::max(usable_cores(own_cpus) / std::max(sharing_ranks, 1), 1);
}

void LocalDevice::free_thread_pool() {
    if (thread_pool_ == nullptr) {
        return;
    }
    find_function<decltype(ggml_backend_cpu_set_threadpool)>("ggml_backend_cpu_set_threadpool")(backend_.get(),
                                                                                                nullptr);
    find_function<decltype(ggml_threadpool_free)>("ggml_threadpool_free")(thread_pool_);
    thread_pool_ = nullptr;
}

} // namespace ggml_gxcl
