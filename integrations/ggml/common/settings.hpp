// What the user has asked of this rank. docs/guides/llama-cpp.md lists the settings.
#pragma once

#include "common/bytes.hpp"

#include <filesystem>
#include <vector>

namespace ggml_gxcl {

struct Settings {
    // An empty name lets the rank choose its device.
    std::string device_name;
    // An empty path switches the weight cache off.
    std::filesystem::path cache_folder;
    std::uint64_t cache_limit = 64 * gib;
    bool repacks_weights = true;
    // Rank 0's setting counts for the job. It is a gxclCompression_t, or 0 for exact sums.
    std::uint64_t compression = 0;
    // This is llama.cpp's -t, or 0 if that is not given.
    int threads = 0;

    // Throws if a variable has a bad value.
    static Settings from_process();
};

// Parses a size such as "20G", "1.5 GiB" or "512mb". All units are powers of 1024. Throws with the variable's name.
std::uint64_t parse_size(const char *variable, const std::string &text);

// Returns the value of llama.cpp's -t or --threads, or the first of llama-bench's list. Returns 0 if there is none.
int threads_in_arguments(const std::vector<std::string> &arguments);

} // namespace ggml_gxcl
