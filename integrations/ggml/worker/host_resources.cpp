#include "worker/host_resources.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <sys/resource.h>

namespace ggml_gxcl {

namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

// Reads the first number in a file. There is none where a cgroup's limit is "max".
std::optional<std::uint64_t> read_number(const fs::path &path) {
    std::ifstream file(path);
    std::uint64_t number = 0;
    return file >> number ? std::optional(number) : std::nullopt;
}

// Reads the number from a line such as "MemAvailable: 1024 kB". Returns 0 if there is no such line.
std::uint64_t read_field(const fs::path &path, const std::string &name) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        std::istringstream words(line);
        std::string first_word;
        std::uint64_t number = 0;
        if (words >> first_word >> number && first_word == name) {
            return number;
        }
    }
    return 0;
}

// Lists the folders of this process's cgroup and of its ancestors, in cgroup version 2.
std::vector<fs::path> cgroup_folders() {
    std::vector<fs::path> folders{"/sys/fs/cgroup"};
    std::ifstream file("/proc/self/cgroup");
    for (std::string line; std::getline(file, line);) {
        if (line.rfind("0::/", 0) == 0) {
            for (const fs::path &name : fs::path(line.substr(4))) {
                folders.push_back(folders.back() / name);
            }
        }
    }
    return folders;
}

std::uint64_t subtract_or_zero(std::uint64_t whole, std::uint64_t part) { return whole - std::min(whole, part); }

std::uint64_t address_space_left() {
    rlimit limit{};
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return unlimited;
    }
    return subtract_or_zero(limit.rlim_cur, read_field("/proc/self/status", "VmSize:") * kib);
}

} // namespace

HostMemory HostMemory::measure() {
    HostMemory memory{};
    memory.total = read_field("/proc/meminfo", "MemTotal:") * kib;
    memory.available = read_field("/proc/meminfo", "MemAvailable:") * kib;
    memory.free_swap = read_field("/proc/meminfo", "SwapFree:") * kib;
    memory.free_address_space = address_space_left();
    for (const fs::path &cgroup : cgroup_folders()) {
        if (const std::optional<std::uint64_t> swap_limit = read_number(cgroup / "memory.swap.max")) {
            const std::uint64_t swapped = read_number(cgroup / "memory.swap.current").value_or(0);
            memory.free_swap = std::min(memory.free_swap, subtract_or_zero(*swap_limit, swapped));
        }
        const std::optional<std::uint64_t> limit = read_number(cgroup / "memory.max");
        if (!limit) {
            continue;
        }
        // The kernel gives cached files up when memory runs short.
        const fs::path statistics = cgroup / "memory.stat";
        const std::uint64_t cached = read_field(statistics, "active_file") + read_field(statistics, "inactive_file");
        const std::uint64_t used = subtract_or_zero(read_number(cgroup / "memory.current").value_or(0), cached);
        memory.total = std::min(memory.total, *limit);
        memory.available = std::min(memory.available, subtract_or_zero(*limit, used));
    }
    return memory;
}

int usable_cores(const cpu_set_t &cpus) {
    // A core is known here by the first of its hardware threads.
    std::set<std::uint64_t> cores;
    for (std::size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &cpus)) {
            const std::string siblings =
                join_text("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list");
            cores.insert(read_number(siblings).value_or(cpu));
        }
    }
    std::uint64_t count = cores.size();
    for (const fs::path &cgroup : cgroup_folders()) {
        std::ifstream file(cgroup / "cpu.max");
        std::uint64_t quota = 0;
        std::uint64_t period = 0;
        if (file >> quota >> period && period != 0) {
            count = std::min(count, quota / period);
        }
    }
    return std::max(static_cast<int>(count), 1);
}

} // namespace ggml_gxcl
