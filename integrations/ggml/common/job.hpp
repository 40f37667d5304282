// The ranks of the job: their communicators, what each knows about the others, and how a failure gets its name.
#pragma once

#include "common/commands.hpp"

#include <deque>
#include <sched.h>
#include <vector>

namespace ggml_gxcl {

// This is llama.cpp's limit on devices.
constexpr int max_ranks = 16;

// A string in a message of fixed size. Longer text is cut.
template <std::size_t capacity> struct FixedText {
    char characters[capacity];

    FixedText &operator=(const std::string &text) {
        std::memset(characters, 0, capacity);
        text.copy(characters, capacity);
        return *this;
    }

    std::string text() const { return std::string(characters, strnlen(characters, capacity)); }
};

// What every rank tells the others first. Its size and its first two fields must stay the same in later versions.
struct ProcessInfo {
    std::uint64_t protocol_version;
    FixedText<72> host_name;
    // This is the kernel's boot id, so containers that share cores and memory have the same.
    FixedText<40> machine_id;
    FixedText<32> ggml_version;
    FixedText<48> ggml_commit;
    // This says why the rank cannot take part. It is empty if the rank can.
    FixedText<512> problem;
    std::int32_t process_group;
    // This is the rank's own -t, or 0.
    std::int32_t requested_threads;
    cpu_set_t allowed_cpus;
};

// What every rank tells the others once it has opened its ggml device.
struct DeviceInfo {
    FixedText<512> problem;
    FixedText<64> name;
    FixedText<128> description;
    // This tells the devices of one machine apart. It is the PCI address, or the name if ggml knows none.
    FixedText<64> id;
    std::uint64_t alignment;
    std::uint64_t max_buffer_size;
    std::uint8_t is_cpu;
    // This is 1 if the device may need more bytes for a tensor than its data has.
    std::uint8_t pads_tensors;
    std::uint8_t has_weight_cache;
};

class Job {
public:
    // Joins the ranks that the launcher has started. It blocks until all have come.
    Job();

    int rank() const { return rank_; }
    int size() const { return size_; }
    const gxcl::Communicator &world() const { return communicators_.front().handle; }

    // All ranks call each of these once, in this order. If any rank has a problem, they throw on all, and name it.
    void exchange_process_infos(int requested_threads, const std::string &problem);
    void exchange_device_infos(const DeviceInfo &own);

    const ProcessInfo &process(int rank) const { return processes_.at(static_cast<std::size_t>(rank)); }
    const DeviceInfo &device(int rank) const { return devices_.at(static_cast<std::size_t>(rank)); }
    bool is_on_this_machine(int rank) const;

    // Returns text such as "rank 1 on host b".
    std::string name_of(int rank) const;

    // Makes a communicator of these ranks, in this order, under the next id. All ranks call it. The world's id is 0.
    void split(const std::vector<int> &members);
    const gxcl::Communicator &communicator(CommunicatorId id) const;

    // A worker calls this after any error. It tells rank 0 the cause, ends the communicators, and returns the message.
    std::string report_failure(const std::exception &error);

    // Rank 0 calls this after any error. It ends the communicators, which makes the workers exit, and returns a message
    // that names the rank at fault.
    std::string explain_failure(const std::exception &error);

    // Ends the communicators in an orderly way.
    void leave();

private:
    struct Members {
        // This is empty on a rank that is not a member.
        gxcl::Communicator handle;
        std::vector<int> ranks;
    };

    // Returns the cause of an error, or nothing if the error only follows from that of another live rank.
    std::optional<std::string> find_cause(const std::exception &error) const;
    std::vector<int> lost_ranks() const;
    std::optional<std::string> receive_report(std::chrono::milliseconds timeout) const;
    void wait_for_rank_zero_to_leave(std::chrono::milliseconds timeout) const;
    void abort_all() noexcept;

    int rank_ = 0;
    int size_ = 0;
    // A deque keeps references to the world valid when a split adds to it.
    std::deque<Members> communicators_;
    // This carries a worker's last message. It is separate because an error ends the communicator that it happens on.
    gxcl::Communicator reports_;
    std::vector<ProcessInfo> processes_;
    std::vector<DeviceInfo> devices_;
};

} // namespace ggml_gxcl
