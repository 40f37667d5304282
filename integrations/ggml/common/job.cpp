#include "common/job.hpp"

#include "common/ggml_version.hpp"

#include <algorithm>
#include <fstream>
#include <future>
#include <numeric>
#include <sys/utsname.h>
#include <unistd.h>

namespace ggml_gxcl {

namespace {

using namespace std::chrono_literals;

using FailureReport = FixedText<1024>;

// A new thread has no current CUDA context, so gxcl makes a host communicator even if ggml has started CUDA.
gxcl::Communicator join_as_host_rank() {
    return std::async(std::launch::async, [] { return gxcl::Communicator::from_environment(); }).get();
}

std::string own_host_name() {
    utsname names{};
    uname(&names);
    return names.nodename;
}

std::string own_machine_id() {
    std::string boot_id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
    return boot_id.empty() ? own_host_name() : boot_id;
}

template <class Info> std::vector<Info> all_gather(const gxcl::Communicator &world, const Info &own) {
    std::vector<Info> all(static_cast<std::size_t>(world.size()));
    world.all_gather(&own, all.data(), sizeof(Info), gxclUint8);
    return all;
}

GgmlVersion ggml_version_of(const ProcessInfo &process) {
    return {process.ggml_version.text(), process.ggml_commit.text()};
}

} // namespace

Job::Job() {
    gxcl::Communicator joined = join_as_host_rank();
    rank_ = joined.rank();
    size_ = joined.size();
    std::vector<int> all_ranks(static_cast<std::size_t>(size_));
    std::iota(all_ranks.begin(), all_ranks.end(), 0);
    communicators_.push_back({std::move(joined), all_ranks});
    reports_ = world().split(0, rank_);
}

void Job::exchange_process_infos(int requested_threads, const std::string &problem) {
    const GgmlVersion own_version = GgmlVersion::of_library();
    ProcessInfo own{};
    own.protocol_version = protocol_version;
    own.host_name = own_host_name();
    own.machine_id = own_machine_id();
    own.ggml_version = own_version.number;
    own.ggml_commit = own_version.commit;
    own.problem = problem;
    own.process_group = getpgrp();
    own.requested_threads = requested_threads;
    sched_getaffinity(0, sizeof(own.allowed_cpus), &own.allowed_cpus);
    processes_ = all_gather(world(), own);

    const GgmlVersion first_version = ggml_version_of(process(0));
    for (int rank = 0; rank < size_; rank++) {
        const ProcessInfo &other = process(rank);
        require(other.protocol_version == process(0).protocol_version, name_of(rank),
                " has another version of libggml-gxcl.so than ", name_of(0), "; use the same gxcl on all hosts");
        const GgmlVersion version = ggml_version_of(other);
        require(version.matches(first_version), name_of(rank), " runs ", version.text(), ", but ", name_of(0), " runs ",
                first_version.text(), "; use the same version of llama.cpp on all hosts");
    }
    for (int rank = 0; rank < size_; rank++) {
        const std::string its_problem = process(rank).problem.text();
        require(its_problem.empty(), name_of(rank), " cannot start: ", its_problem);
    }
}

void Job::exchange_device_infos(const DeviceInfo &own) {
    devices_ = all_gather(world(), own);
    for (int rank = 0; rank < size_; rank++) {
        const std::string its_problem = device(rank).problem.text();
        require(its_problem.empty(), name_of(rank), " cannot start: ", its_problem);
    }
}

bool Job::is_on_this_machine(int rank) const {
    return process(rank).machine_id.text() == process(rank_).machine_id.text();
}

std::string Job::name_of(int rank) const {
    return join_text("rank ", rank, " on host ", process(rank).host_name.text());
}

void Job::split(const std::vector<int> &members) {
    for (const int member : members) {
        require(member < size_, "there is no rank ", member);
    }
    const auto own_place = std::find(members.begin(), members.end(), rank_);
    const int color = own_place == members.end() ? GXCL_SPLIT_NOCOLOR : 0;
    const int key = static_cast<int>(own_place - members.begin());
    communicators_.push_back({world().split(color, key), members});
}

const gxcl::Communicator &Job::communicator(CommunicatorId id) const {
    require(id < communicators_.size() && communicators_[id].handle, "this rank is in no communicator ", id);
    return communicators_[id].handle;
}

std::string Job::report_failure(const std::exception &error) {
    const std::optional<std::string> cause = find_cause(error);
    try {
        if (cause) {
            FailureReport report;
            report = *cause;
            reports_.send(&report, sizeof(report), gxclUint8, 0);
        }
        // Unlike an abort, a revoke fails the peers' calls without making this rank count as lost.
        for (const Members &members : communicators_) {
            if (members.handle) {
                members.handle.revoke();
            }
        }
        // If this rank exited at once, rank 0 could blame it for another's failure.
        wait_for_rank_zero_to_leave(2s);
    } catch (const gxcl::Error &) {
        // The report cannot be sent when rank 0 has already ended the job, and then nobody needs it.
    }
    abort_all();
    return cause.value_or(join_text(name_of(rank_), " exits because the job has failed: ", error.what()));
}

std::string Job::explain_failure(const std::exception &error) {
    std::optional<std::string> cause = find_cause(error);
    if (dynamic_cast<const gxcl::Error *>(&error) != nullptr) {
        // A worker that seems lost may have sent a report long ago, and exited since. That report has arrived by now.
        const std::chrono::milliseconds timeout = cause ? 100ms : 1s;
        if (const std::optional<std::string> report = receive_report(timeout)) {
            cause = report;
        }
    }
    abort_all();
    return cause.value_or(join_text(name_of(rank_), " cannot go on: ", error.what()));
}

void Job::leave() {
    communicators_.clear();
    reports_ = {};
}

std::optional<std::string> Job::find_cause(const std::exception &error) const {
    if (dynamic_cast<const std::bad_alloc *>(&error) != nullptr) {
        return join_text(name_of(rank_), " is out of memory");
    }
    if (dynamic_cast<const NamedRankError *>(&error) != nullptr) {
        return error.what();
    }
    const auto *call_error = dynamic_cast<const gxcl::Error *>(&error);
    if (call_error == nullptr || call_error->result() == gxclSystemError) {
        return join_text(name_of(rank_), " has failed: ", error.what());
    }
    std::string names;
    for (const int rank : lost_ranks()) {
        names += (names.empty() ? "" : " and ") + name_of(rank);
    }
    if (names.empty()) {
        return std::nullopt;
    }
    return join_text("lost ", names, " (", error.what(), ")");
}

std::vector<int> Job::lost_ranks() const {
    for (const Members &members : communicators_) {
        if (!members.handle || members.handle.status() == gxclSuccess) {
            continue;
        }
        std::vector<int> lost;
        for (const int index : members.handle.failed_ranks()) {
            lost.push_back(members.ranks.at(static_cast<std::size_t>(index)));
        }
        // Once rank 0 is gone the workers exit, and may see each other go.
        if (std::count(lost.begin(), lost.end(), 0) != 0) {
            return {0};
        }
        if (!lost.empty()) {
            return lost;
        }
    }
    return {};
}

// Rank 0 waits for any worker, and a worker for rank 0. If the time runs out, this ends the reports communicator.
std::optional<std::string> Job::receive_report(std::chrono::milliseconds timeout) const {
    FailureReport report{};
    try {
        gxcl::Group group;
        reports_.recv(&report, sizeof(report), gxclUint8, rank_ == 0 ? gxcl::any_source() : gxcl::Source(0));
        gxcl::Request request = group.end_async();
        if (request.wait_for(timeout)) {
            return report.text();
        }
        // This completes the request, which would otherwise keep waiting.
        reports_.revoke();
    } catch (const gxcl::Error &) {
        // The senders are gone, and have left no report.
    }
    return std::nullopt;
}

// Rank 0 never sends a report, so a receive of one ends only when rank 0 has left.
void Job::wait_for_rank_zero_to_leave(std::chrono::milliseconds timeout) const { receive_report(timeout); }

void Job::abort_all() noexcept {
    for (Members &members : communicators_) {
        gxclCommAbort(members.handle.release());
    }
    // A destroy delivers the report, which an abort would discard.
    reports_ = {};
}

} // namespace ggml_gxcl
