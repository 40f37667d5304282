// How much memory and how many cores this process can use. ggml's CPU device calls all installed memory free.
#pragma once

#include "common/commands.hpp"

#include <sched.h>

namespace ggml_gxcl {

struct HostMemory {
    // These three respect the limits of the process's cgroup. Other ranks on the machine draw on the same memory.
    std::uint64_t total;
    std::uint64_t available;
    std::uint64_t free_swap;
    // This is what `ulimit -v` leaves to this process.
    std::uint64_t free_address_space;

    static HostMemory measure();
};

// Counts the physical cores of these CPUs, but no more than the cgroup's CPU quota is worth.
int usable_cores(const cpu_set_t &cpus);

} // namespace ggml_gxcl
