// Rank 0's side of the back end: it turns ggml's calls into commands for the ranks.
//
// Any thread may call it. No method throws. The first failure is printed and ends the job. After that, graphs and
// allocations fail, reads give 0xFF bytes, and the other calls do nothing.
#pragma once

#include "client/read_ahead.hpp"
#include "client/remote_buffer.hpp"
#include "client/weight_upload.hpp"

#include <map>
#include <mutex>

namespace ggml_gxcl {

// Rows of a tensor, and their counterpart in the program's memory, as ggml's two-dimensional copies name them.
struct Rows {
    std::size_t offset;
    std::size_t row_bytes;
    std::size_t count;
    std::size_t tensor_stride;
    std::size_t host_stride;
};

class Client {
public:
    Client(Job &job, Executor &own_executor, const Settings &settings);

    const Job &job() const { return job_; }

    // Sets the buffer's id, or else its allocation error, which it also prints.
    void allocate(RemoteBuffer &buffer, std::size_t size);
    void free(const RemoteBuffer &buffer);
    void fill(const RemoteBuffer &buffer, std::size_t offset, std::size_t size, std::uint8_t byte);

    // The data has been copied when this returns.
    void write(const ggml_tensor &tensor, const char *data, const Rows &rows);
    // The data is there once the tensor's rank has been synchronised.
    void start_read(const ggml_tensor &tensor, char *data, const Rows &rows);
    // Both tensors must be in our buffers. Between two ranks, the data goes straight from one to the other.
    void copy(const ggml_tensor &from, const ggml_tensor &to);

    // Queues a graph, and returns false if the job has failed. A graph with outputs has run when this returns, unless
    // `more_ranks_follow`, which says that other ranks are about to get their shares of the same graph.
    bool compute(int rank, const ggml_cgraph &graph, bool more_ranks_follow);

    // Returns when the rank's reads and graphs are done.
    void synchronize(int rank);

    // Returns the id of a communicator of these ranks, in this order.
    CommunicatorId communicator_of(const std::vector<int> &ranks);
    // Sums one tensor of each rank in place. They must be contiguous, and alike in type and shape.
    void all_reduce(CommunicatorId communicator, const std::vector<int> &ranks, ggml_tensor *const *tensors,
                    gxclDataType_t type);

    // Takes the number of threads that the program asks of this rank.
    void set_threads(int rank, int threads);
    MemoryInfo query_memory(int rank);
    OpInfo query_op(int rank, const ggml_tensor &op);

    // Makes the workers exit. Call it when the process does.
    void shut_down();

private:
    struct Rank {
        GraphCache graphs;
        ReadAhead read_ahead;
        // This is true while the rank has queued graphs that a synchronisation must wait for.
        bool has_unfinished_graphs = false;
        // This is 0 for the rank's share of the cores.
        int threads = 0;
        std::unordered_map<Bytes, OpInfo> op_answers{};
    };

    template <class Action> bool attempt(Action action);
    void fail(const std::exception &error);

    Rank &state_of(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }
    void prepare_to_modify(int rank);
    void finish();
    void update_threads(int rank, int program_threads);

    Job &job_;
    // The all-reduce commands carry this, so all ranks follow rank 0's setting.
    std::uint64_t compression_;
    std::timed_mutex mutex_;
    CommandQueues queues_;
    WeightUpload upload_;
    std::vector<Rank> ranks_;
    std::map<std::vector<int>, CommunicatorId> communicators_;
    BufferId next_buffer_id_ = 1;
    // This is set once the job has ended, and says why.
    std::optional<std::string> failure_;
};

} // namespace ggml_gxcl
