// The ggml device that this rank computes on: its CPU, or one of its GPUs.
#pragma once

#include "common/job.hpp"

#include <ggml-cpp.h>
#include <ggml-cpu.h>

namespace ggml_gxcl {

class LocalDevice {
public:
    // Opens the device with this name, or the best one if the name is empty.
    LocalDevice(const Job &job, const std::string &name);
    ~LocalDevice();

    LocalDevice(const LocalDevice &) = delete;
    LocalDevice &operator=(const LocalDevice &) = delete;

    ggml_backend_dev_t handle() const { return device_; }
    bool is_cpu() const;
    DeviceInfo describe() const;

    // Returns this rank's share of the memory, which ranks that use the same device divide equally.
    MemoryInfo memory() const;

    // Returns null if the memory is lacking.
    ggml_backend_buffer_ptr allocate(std::size_t size) const;

    OpInfo query_op(const ggml_tensor *op) const;

    // A count of 0 means this rank's share of the cores. A GPU ignores the count.
    void set_threads(int threads);

    // Returns when the graph has run.
    void compute(ggml_cgraph *graph);

private:
    template <class Function> Function *find_function(const char *name) const;
    bool is_device_of(int rank) const;
    int share_of_cores() const;
    void free_thread_pool();

    const Job &job_;
    ggml_backend_dev_t device_;
    ggml_backend_ptr backend_;
    ggml_backend_buffer_type_t buffer_type_;
    // This is 0 until the threads have been set.
    int threads_ = 0;
    // Without a pool, a ggml that is built without OpenMP would start new threads for each graph.
    ggml_threadpool_t thread_pool_ = nullptr;
    int thread_pool_size_ = 0;
};

} // namespace ggml_gxcl
