// Fetches a graph's outputs from one rank in the same round that runs the graph.
//
// A failure must be reported when the graph is run, since ggml gives a read no way to fail. So rank 0 waits for the
// graph, and reading the logits afterwards would take a second round. A program reads the same bytes after each run of
// a graph, however, and those are asked for in advance.
#pragma once

#include "client/graph_cache.hpp"

namespace ggml_gxcl {

class ReadAhead {
public:
    ReadAhead(CommandQueues &queues, int rank) : queues_(queues), rank_(rank) {}

    // Call this when the graph has been queued. It queues the reads that followed the graph's last run.
    void start(CachedGraph &graph);

    // Call this before any other command that writes to the rank's memory or frees its graphs.
    void stop() { graph_ = nullptr; }

    // Notes the read for the graph's next run. Returns true if it has filled the destination.
    bool try_read(const Region &region, const Destination &destination);

private:
    struct Fetched {
        Region region;
        Bytes data;
    };

    void wait_for_fetched();

    CommandQueues &queues_;
    int rank_;
    // This is the graph that has run last. It is null if the memory may have changed since.
    CachedGraph *graph_ = nullptr;
    std::vector<Fetched> fetched_;
    std::size_t noted_bytes_ = 0;
};

} // namespace ggml_gxcl
