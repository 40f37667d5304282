// Keeps pieces of weights on disk, so that rank 0 need not send them again.
//
// Format, version 1: FOLDER/weights-v1/ has a file for each piece, whose name is the SHA-256 of its bytes in
// hexadecimal. A file's time of modification is that of its last use. The file `size` holds the total size of the
// pieces in decimal. Processes that share the folder lock that file while they add or remove pieces.
#pragma once

#include "common/commands.hpp"

#include <filesystem>

namespace ggml_gxcl {

class WeightCache {
public:
    // Throws if the folder cannot be made or written to.
    WeightCache(const std::filesystem::path &folder, std::uint64_t limit);
    ~WeightCache();

    WeightCache(const WeightCache &) = delete;
    WeightCache &operator=(const WeightCache &) = delete;

    // Reads the piece into `data`. Returns false if it is missing or damaged.
    bool load(const Digest &digest, std::size_t size, Bytes &data);

    // Keeps the piece if there is room. The cache is only a shortcut, so a failure is printed and not thrown.
    void store(const Digest &digest, ByteView data);

private:
    class Lock;

    std::filesystem::path path_of(const Digest &digest) const;
    void store_while_locked(const std::filesystem::path &path, ByteView data);
    std::uint64_t evict_down_to(std::uint64_t target, std::filesystem::file_time_type used_before) const;
    std::uint64_t read_total_size() const;
    void write_total_size(std::uint64_t size) const;

    std::filesystem::path folder_;
    std::uint64_t limit_;
    int size_file_ = -1;
    // Pieces that were used after this time are not evicted. Otherwise a model that is larger than the limit would push
    // out its own first pieces with its last, and none would ever be found.
    std::filesystem::file_time_type opened_at_;
    // This is set once a piece could not be stored. After that, only damaged pieces are replaced.
    bool is_full_ = false;
};

} // namespace ggml_gxcl
