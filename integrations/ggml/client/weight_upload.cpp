#include "client/weight_upload.hpp"

#include <algorithm>

namespace ggml_gxcl {

namespace {

// A smaller piece is sent faster than a file is opened.
constexpr std::size_t min_cached_bytes = 4 * kib;

// Rank 0 waits for the answers once the lookups hold this much, or are this many.
constexpr std::size_t max_lookup_bytes = 32 * mib;
constexpr std::size_t max_lookups = 1024;

constexpr std::chrono::seconds progress_interval{2};

} // namespace

WeightUpload::WeightUpload(const Job &job, CommandQueues &queues)
    : job_(job), queues_(queues), totals_by_rank_(static_cast<std::size_t>(job.size())) {}

void WeightUpload::write(int rank, const Region &region, const char *data, std::size_t stride) {
    // The piece of a failed lookup is written late, and must not land on top of this one.
    if (overlaps_lookup(region)) {
        complete_lookups();
    }
    if (job_.device(rank).has_weight_cache != 0 && region.size() >= min_cached_bytes) {
        start_lookup(rank, region, data, stride);
    } else {
        queues_.push_write(rank, region, data, stride);
    }
    if (lookup_bytes_ >= max_lookup_bytes || lookups_.size() >= max_lookups) {
        complete_lookups();
    }
    if (rank != 0) {
        totals_by_rank_[static_cast<std::size_t>(rank)].written += region.size();
        show_progress();
    }
}

void WeightUpload::complete_lookups() {
    if (lookups_.empty()) {
        return;
    }
    queues_.finish();
    for (const Lookup &lookup : lookups_) {
        if (lookup.is_cached != 0) {
            totals_by_rank_[static_cast<std::size_t>(lookup.rank)].cached += lookup.data.size();
        } else {
            queues_.push(lookup.rank, command::WriteAndCache{lookup.region, lookup.digest}, lookup.data);
            queues_.flush_if_full();
        }
    }
    lookups_.clear();
    lookup_bytes_ = 0;
}

void WeightUpload::end() {
    complete_lookups();
    if (!started_at_) {
        return;
    }
    queues_.finish();
    const std::chrono::duration<double> time = Clock::now() - *started_at_;
    for (int rank = 1; rank < job_.size(); rank++) {
        const Totals totals = std::exchange(totals_by_rank_[static_cast<std::size_t>(rank)], {});
        if (totals.written != 0) {
            print_line(job_.name_of(rank), " has its weights after ", time.count(),
                       " s: ", in_mib(totals.written - totals.cached), " sent, ", in_mib(totals.cached),
                       " from its cache");
        }
    }
    started_at_.reset();
    allocated_bytes_ = 0;
}

bool WeightUpload::overlaps_lookup(const Region &region) const {
    const auto overlaps = [&](const Lookup &lookup) { return lookup.region.may_overlap(region); };
    return std::any_of(lookups_.begin(), lookups_.end(), overlaps);
}

void WeightUpload::start_lookup(int rank, const Region &region, const char *data, std::size_t stride) {
    Lookup &lookup = lookups_.emplace_back(Lookup{rank, region, {}, {}, 0});
    lookup.data.reserve(region.size());
    for (std::size_t row = 0; row < region.rows; row++) {
        lookup.data.append(data + row * stride, region.row_bytes);
    }
    lookup.digest = sha256(lookup.data);
    lookup_bytes_ += region.size();
    queues_.push_with_result(rank, command::WriteFromCache{region, lookup.digest}, Destination::of(lookup.is_cached));
}

void WeightUpload::show_progress() {
    const Clock::time_point now = Clock::now();
    if (!started_at_) {
        started_at_ = now;
        shown_at_ = now;
    }
    if (now - shown_at_ < progress_interval) {
        return;
    }
    shown_at_ = now;
    std::size_t written = 0;
    for (const Totals &totals : totals_by_rank_) {
        written += totals.written;
    }
    const std::chrono::duration<double> time = now - *started_at_;
    const auto bytes_per_second = static_cast<std::size_t>(static_cast<double>(written) / time.count());
    print_line("loading the workers' weights: ", in_mib(written), " of ", in_mib(std::max(written, allocated_bytes_)),
               ", at ", in_mib(bytes_per_second), "/s");
}

} // namespace ggml_gxcl
