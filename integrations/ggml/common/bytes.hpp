// Puts plain structs into byte strings, and takes them out again. All hosts that gxcl supports are little-endian.
#pragma once

#include "common/messages.hpp"

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

namespace ggml_gxcl {

using Bytes = std::string;
using ByteView = std::string_view;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;
constexpr std::size_t gib = 1024 * mib;

template <class T> void append_values(Bytes &bytes, const T *values, std::size_t count) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would send uninitialised bytes");
    bytes.append(reinterpret_cast<const char *>(values), count * sizeof(T));
}

template <class T> void append_value(Bytes &bytes, const T &value) { append_values(bytes, &value, 1); }

class ByteReader {
public:
    explicit ByteReader(ByteView bytes) : rest_(bytes) {}

    bool is_at_end() const { return rest_.empty(); }

    ByteView read_bytes(std::size_t size) {
        require(size <= rest_.size(), "a command is cut short");
        const ByteView bytes = rest_.substr(0, size);
        rest_.remove_prefix(size);
        return bytes;
    }

    // Fills the first `count` places of an array.
    template <class T, std::size_t capacity> void read_values(T (&values)[capacity], std::size_t count) {
        require(count <= capacity, "a command has a list of ", count, " values, where ", capacity, " fit");
        std::memcpy(values, read_bytes(count * sizeof(T)).data(), count * sizeof(T));
    }

    template <class T> T read_value() {
        T value;
        std::memcpy(&value, read_bytes(sizeof(T)).data(), sizeof(T));
        return value;
    }

private:
    ByteView rest_;
};

// Copies rows between two buffers. A stride is the distance from the start of one row to that of the next.
inline void copy_rows(char *to, std::size_t to_stride, const char *from, std::size_t from_stride, std::size_t row_bytes,
                      std::size_t rows) {
    for (std::size_t row = 0; row < rows; row++) {
        std::memmove(to + row * to_stride, from + row * from_stride, row_bytes);
    }
}

} // namespace ggml_gxcl
