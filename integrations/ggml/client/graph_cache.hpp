// Rank 0's record of the graphs that one rank holds, so that each is sent once.
//
// llama.cpp builds its graphs anew whenever the batch size changes, and gives them new uids. A graph is therefore
// looked up by its uid first, which is cheap, and then by its description. The least recently used graphs are freed.
#pragma once

#include "client/command_queues.hpp"

#include <list>
#include <unordered_map>

namespace ggml_gxcl {

// A graph's outputs are the tensors that the program will read after it has run.
enum class Outputs {
    // The graph has none. It is a part of a larger one, and the rest will follow.
    absent,
    // They have no elements. The graph ends a batch of a prompt, of which the program wants no logits.
    all_empty,
    with_data,
};

struct CachedGraph {
    GraphId id = 0;
    Outputs outputs = Outputs::absent;
    // The program read these after the graph's last run.
    std::vector<Region> reads_after_last_run;
};

class GraphCache {
public:
    GraphCache(CommandQueues &queues, int rank) : queues_(queues), rank_(rank) {}

    // Queues the graph's definition unless the rank has it. The result is valid until the next call on this cache.
    CachedGraph &find_or_define(const ggml_cgraph &graph);

    // Call this when the rank frees a buffer, and with that all its graphs.
    void clear();

private:
    struct Entry {
        CachedGraph graph;
        Bytes description;
        std::size_t tensor_count = 0;
        // This is the latest uid that the graph has come with, or 0.
        std::uint64_t uid = 0;
        std::uint64_t last_round = 0;
    };

    using Position = std::list<Entry>::iterator;

    Position find_by_description_or_define(const ggml_cgraph &graph);
    void announce_usage(ggml_backend_buffer_t buffer);
    void evict_old_graphs();

    CommandQueues &queues_;
    int rank_;
    // The least recently used comes first.
    std::list<Entry> entries_;
    std::unordered_map<std::uint64_t, Position> by_uid_;
    std::unordered_map<ByteView, Position> by_description_;
    std::size_t tensor_count_ = 0;
    GraphId next_id_ = 1;
};

} // namespace ggml_gxcl
