#include "client/read_ahead.hpp"

#include <algorithm>

namespace ggml_gxcl {

namespace {

// No more than this is fetched in advance. Larger outputs take so long that a second round adds little.
constexpr std::size_t max_bytes = 8 * mib;
constexpr std::size_t max_reads = 64;

} // namespace

void ReadAhead::start(CachedGraph &graph) {
    // Rank 0's own memory can be read without a round.
    if (rank_ == 0) {
        return;
    }
    graph_ = &graph;
    noted_bytes_ = 0;
    wait_for_fetched();
    fetched_.resize(graph.reads_after_last_run.size());
    for (std::size_t index = 0; index < fetched_.size(); index++) {
        Fetched &fetched = fetched_[index];
        fetched.region = graph.reads_after_last_run[index];
        fetched.data.resize(fetched.region.size());
        queues_.push_with_result(rank_, command::Read{fetched.region},
                                 {fetched.data.data(), fetched.data.size(), 1, 0});
    }
    graph.reads_after_last_run.clear();
}

bool ReadAhead::try_read(const Region &region, const Destination &destination) {
    if (graph_ == nullptr) {
        return false;
    }
    std::vector<Region> &noted = graph_->reads_after_last_run;
    if (noted.size() < max_reads && noted_bytes_ + region.size() <= max_bytes) {
        noted.push_back(region);
        noted_bytes_ += region.size();
    }
    const auto is_wanted = [&](const Fetched &fetched) { return fetched.region == region; };
    const auto found = std::find_if(fetched_.begin(), fetched_.end(), is_wanted);
    if (found == fetched_.end()) {
        return false;
    }
    wait_for_fetched();
    copy_rows(destination.start, destination.stride, found->data.data(), region.row_bytes, region.row_bytes,
              region.rows);
    return true;
}

void ReadAhead::wait_for_fetched() {
    if (!fetched_.empty() && queues_.has_pending_results(rank_)) {
        queues_.finish();
    }
}

} // namespace ggml_gxcl
