#include "worker/weight_cache.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <fcntl.h>
#include <fstream>
#include <sys/file.h>
#include <system_error>
#include <unistd.h>
#include <vector>

namespace ggml_gxcl {

namespace {

namespace fs = std::filesystem;

// The cache leaves this much of the disk to others.
constexpr std::uint64_t min_free_disk = 256 * mib;

struct Entry {
    fs::file_time_type last_use;
    std::uint64_t size;
    fs::path path;
};

bool is_piece_name(const std::string &name) {
    return name.size() == 2 * sizeof(Digest) && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Lists the pieces, the least recently used first. Other files are left alone.
std::vector<Entry> list_pieces(const fs::path &folder) {
    std::vector<Entry> entries;
    for (const fs::directory_entry &file : fs::directory_iterator(folder)) {
        if (is_piece_name(file.path().filename()) && file.is_regular_file()) {
            entries.push_back({file.last_write_time(), file.file_size(), file.path()});
        }
    }
    const auto is_older = [](const Entry &left, const Entry &right) { return left.last_use < right.last_use; };
    std::sort(entries.begin(), entries.end(), is_older);
    return entries;
}

// The kernel stamps files by a coarser clock, which could make a new piece seem older than the cache's opening.
void mark_as_used(const fs::path &path) {
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

[[noreturn]] void throw_errno(const char *action) { throw std::system_error(errno, std::generic_category(), action); }

} // namespace

class WeightCache::Lock {
public:
    explicit Lock(int file) : file_(file) {
        while (flock(file_, LOCK_EX) != 0) {
            if (errno != EINTR) {
                throw_errno("locking it");
            }
        }
    }

    ~Lock() { flock(file_, LOCK_UN); }

    Lock(const Lock &) = delete;
    Lock &operator=(const Lock &) = delete;

private:
    int file_;
};

WeightCache::WeightCache(const fs::path &folder, std::uint64_t limit)
    : folder_(folder / "weights-v1"), limit_(limit), opened_at_(fs::file_time_type::clock::now()) {
    try {
        fs::create_directories(folder_);
        size_file_ = open((folder_ / "size").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (size_file_ < 0) {
            throw_errno("writing to it");
        }
        // The limit may have been lowered, or pieces deleted by hand.
        const Lock lock(size_file_);
        write_total_size(evict_down_to(limit_, fs::file_time_type::max()));
    } catch (const std::system_error &error) {
        close(size_file_);
        throw_error("cannot use ", folder, ", which GXCL_GGML_CACHE names: ", error.code().message());
    }
}

WeightCache::~WeightCache() { close(size_file_); }

bool WeightCache::load(const Digest &digest, std::size_t size, Bytes &data) {
    const fs::path path = path_of(digest);
    std::error_code missing;
    if (fs::file_size(path, missing) != size) {
        return false;
    }
    data.resize(size);
    std::ifstream file(path, std::ios::binary);
    if (!file.read(data.data(), static_cast<std::streamsize>(size)) || sha256(data) != digest) {
        return false;
    }
    mark_as_used(path);
    return true;
}

void WeightCache::store(const Digest &digest, ByteView data) {
    try {
        const Lock lock(size_file_);
        store_while_locked(path_of(digest), data);
    } catch (const std::runtime_error &error) {
        if (!is_full_) {
            print_line("the weight cache ", folder_, " takes no more weights: ", error.what());
        }
        is_full_ = true;
    }
}

fs::path WeightCache::path_of(const Digest &digest) const {
    std::ostringstream name;
    for (const unsigned byte : digest) {
        name << std::hex << std::setw(2) << std::setfill('0') << byte;
    }
    return folder_ / name.str();
}

void WeightCache::store_while_locked(const fs::path &path, ByteView data) {
    // A file that is already there is damaged, or has just been stored for another rank. Either way it is replaced.
    std::error_code missing;
    const std::uint64_t found_size = fs::file_size(path, missing);
    const bool is_replacement = !missing && found_size == data.size();
    if (is_full_ && !is_replacement) {
        return;
    }

    std::uint64_t total = read_total_size();
    if (!is_replacement) {
        const bool has_wrong_size = !missing;
        if (has_wrong_size) {
            fs::remove(path);
        }
        if (has_wrong_size || total + data.size() > limit_) {
            // Listing the folder is slow, so this makes room for many pieces at once.
            const std::uint64_t room =
                std::min<std::uint64_t>(std::max<std::uint64_t>(limit_ / 16, data.size()), limit_);
            total = evict_down_to(limit_ - room, opened_at_);
            write_total_size(total);
        }
        require(total + data.size() <= limit_, "it has reached GXCL_GGML_CACHE_LIMIT");
        require(fs::space(folder_).available >= min_free_disk + data.size(), "the disk is nearly full");
        write_total_size(total + data.size());
    }

    // Readers take no lock, so a piece gets its name only when it is whole.
    const fs::path partial = folder_ / "partial";
    std::ofstream file(partial, std::ios::binary);
    file.write(data.data(), static_cast<std::streamsize>(data.size()));
    file.close();
    if (!file) {
        throw_errno("writing a file");
    }
    mark_as_used(partial);
    fs::rename(partial, path);
}

// Returns the size of the pieces that are left, which is above the target if too few are old enough.
std::uint64_t WeightCache::evict_down_to(std::uint64_t target, fs::file_time_type used_before) const {
    const std::vector<Entry> entries = list_pieces(folder_);
    std::uint64_t total = 0;
    for (const Entry &entry : entries) {
        total += entry.size;
    }
    for (const Entry &entry : entries) {
        if (total <= target || entry.last_use >= used_before) {
            break;
        }
        fs::remove(entry.path);
        total -= entry.size;
    }
    return total;
}

std::uint64_t WeightCache::read_total_size() const {
    char digits[20];
    const ssize_t length = pread(size_file_, digits, sizeof(digits), 0);
    if (length < 0) {
        throw_errno("reading its size");
    }
    std::uint64_t size = 0;
    std::from_chars(digits, digits + length, size);
    return size;
}

void WeightCache::write_total_size(std::uint64_t size) const {
    // A fixed width makes each write replace the whole of the one before.
    const std::string line = join_text(std::setfill('0'), std::setw(20), size, "\n");
    if (pwrite(size_file_, line.data(), line.size(), 0) < 0) {
        throw_errno("writing its size");
    }
}

} // namespace ggml_gxcl
