// Sends weights to the workers, by way of their caches where they have one, and shows the progress.
//
// For a worker with a cache, rank 0 first sends only a piece's hash, and keeps a copy of the piece. After many pieces
// it waits for the answers, and sends those that were missing.
#pragma once

#include "client/command_queues.hpp"

#include <chrono>

namespace ggml_gxcl {

class WeightUpload {
public:
    WeightUpload(const Job &job, CommandQueues &queues);

    // Call this when a buffer has been allocated on a worker. The sum is the total that the progress refers to.
    void note_allocation(std::size_t size) { allocated_bytes_ += size; }
    // Call this when a graph runs. The buffers until then hold no weights of a later upload.
    void forget_allocations() { allocated_bytes_ = 0; }

    // Takes the region's rows from `data`, where they are `stride` bytes apart.
    void write(int rank, const Region &region, const char *data, std::size_t stride);

    // Call this before any other command is queued. It queues what the caches lack.
    void complete_lookups();

    // Call this when the program has turned to other work. It waits for the weights, and prints what they took.
    void end();

private:
    using Clock = std::chrono::steady_clock;

    struct Lookup {
        int rank;
        Region region;
        Bytes data;
        Digest digest;
        std::uint8_t is_cached;
    };

    struct Totals {
        std::size_t written = 0;
        std::size_t cached = 0;
    };

    bool overlaps_lookup(const Region &region) const;
    void start_lookup(int rank, const Region &region, const char *data, std::size_t stride);
    void show_progress();

    const Job &job_;
    CommandQueues &queues_;
    // A deque never moves its elements, which are the destinations of the answers.
    std::deque<Lookup> lookups_;
    std::size_t lookup_bytes_ = 0;

    // The rest describes the current upload, which is under way if it has a start.
    std::optional<Clock::time_point> started_at_;
    Clock::time_point shown_at_;
    std::size_t allocated_bytes_ = 0;
    std::vector<Totals> totals_by_rank_;
};

} // namespace ggml_gxcl
