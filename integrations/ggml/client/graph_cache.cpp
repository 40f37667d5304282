#include "client/graph_cache.hpp"

#include "client/graph_encoder.hpp"

#include <ggml-impl.h>

namespace ggml_gxcl {

namespace {

// A rank holds the graphs of this many tensors, which takes it about 7 MB. A model of 32 layers has about 1,500.
constexpr std::size_t max_tensors = 16384;

// Graphs that have run in this many of the latest rounds stay, so that a model with more tensors is not sent again for
// each token. Most tokens take one round, but a program that reads more than the logits takes several.
constexpr std::uint64_t protected_rounds = 8;

Outputs find_outputs(const ggml_cgraph &graph) {
    Outputs outputs = Outputs::absent;
    for (int index = 0; index < graph.n_nodes; index++) {
        const ggml_tensor *node = graph.nodes[index];
        if ((node->flags & GGML_TENSOR_FLAG_OUTPUT) == 0) {
            continue;
        }
        if (!ggml_is_empty(node)) {
            return Outputs::with_data;
        }
        outputs = Outputs::all_empty;
    }
    return outputs;
}

} // namespace

CachedGraph &GraphCache::find_or_define(const ggml_cgraph &graph) {
    const auto known = by_uid_.find(graph.uid);
    const Position entry = known != by_uid_.end() ? known->second : find_by_description_or_define(graph);
    entry->last_round = queues_.rounds();
    entries_.splice(entries_.end(), entries_, entry);
    evict_old_graphs();
    return entry->graph;
}

void GraphCache::clear() {
    by_uid_.clear();
    by_description_.clear();
    entries_.clear();
    tensor_count_ = 0;
}

GraphCache::Position GraphCache::find_by_description_or_define(const ggml_cgraph &graph) {
    EncodedGraph encoded = encode_graph(graph, rank_);
    Position entry;
    if (const auto known = by_description_.find(encoded.description); known != by_description_.end()) {
        entry = known->second;
    } else {
        entry = entries_.emplace(entries_.end());
        entry->graph.id = next_id_++;
        entry->description = std::move(encoded.description);
        entry->tensor_count = encoded.tensor_count + 1;
        by_description_.emplace(entry->description, entry);
        tensor_count_ += entry->tensor_count;
        for (ggml_backend_buffer_t buffer : encoded.buffers) {
            announce_usage(buffer);
        }
        queues_.push(rank_, command::DefineGraph{entry->graph.id}, entry->description);
    }

    // The description leaves empty nodes out, so two graphs can share it and differ in their outputs.
    entry->graph.outputs = find_outputs(graph);
    by_uid_.erase(entry->uid);
    entry->uid = graph.uid;
    if (graph.uid != 0) {
        by_uid_.emplace(graph.uid, entry);
    }
    return entry;
}

void GraphCache::announce_usage(ggml_backend_buffer_t buffer) {
    RemoteBuffer &remote = *remote_buffer(buffer);
    if (!remote.is_used_by_graph) {
        queues_.push(rank_, command::SetUsage{remote.id, usage_of(buffer)});
        remote.is_used_by_graph = true;
    }
}

void GraphCache::evict_old_graphs() {
    while (tensor_count_ > max_tensors && entries_.front().last_round + protected_rounds <= queues_.rounds()) {
        const Entry &oldest = entries_.front();
        queues_.push(rank_, command::FreeGraph{oldest.graph.id});
        tensor_count_ -= oldest.tensor_count;
        by_uid_.erase(oldest.uid);
        by_description_.erase(oldest.description);
        entries_.pop_front();
    }
}

} // namespace ggml_gxcl
