// Builds error messages, and prints lines for the user.
#pragma once

#include <cstddef>
#include <cstdio>
#include <iomanip>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ggml_gxcl {

template <class... Parts> std::string join_text(const Parts &...parts) {
    std::ostringstream stream;
    stream << std::fixed << std::setprecision(1);
    (stream << ... << parts);
    return stream.str();
}

// An error whose message already names the rank at fault, which need not be the one that throws it.
struct NamedRankError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

template <class... Parts> [[noreturn]] void throw_error(const Parts &...parts) {
    throw std::runtime_error(join_text(parts...));
}

template <class... Parts> void require(bool condition, const Parts &...parts) {
    if (!condition) {
        throw_error(parts...);
    }
}

// This writes to stderr and not to ggml's log, which some of llama.cpp's programs switch off.
template <class... Parts> void print_line(const Parts &...parts) {
    std::fprintf(stderr, "gxcl: %s\n", join_text(parts...).c_str());
}

inline std::string in_mib(std::size_t bytes) { return join_text(static_cast<double>(bytes) / (1 << 20), " MiB"); }

} // namespace ggml_gxcl
