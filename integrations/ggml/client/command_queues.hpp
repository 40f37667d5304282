// Collects commands for each rank, and gets them run.
//
// The commands that go to a worker in one message are a batch. In a round, all ranks get their batches and run them.
//
// Commands are queued in one order for all ranks, and every flush empties all queues. So each rank reaches an
// all-reduce or a copy at the same place in that order, and none can wait for a command that has not been sent. For
// that to hold, a caller must queue an all-reduce or a copy on all its ranks before it flushes.
#pragma once

#include "worker/executor.hpp"

#include <deque>

namespace ggml_gxcl {

// The place for a command's result, which must stay valid until the next `finish`.
struct Destination {
    char *start;
    std::size_t row_bytes;
    std::size_t rows;
    std::size_t stride;

    template <class T> static Destination of(T &value) { return {reinterpret_cast<char *>(&value), sizeof(T), 1, 0}; }

    // Fills it with 0xFF bytes, which are NaN in every float type.
    void mark_as_failed() const;
};

class CommandQueues {
public:
    CommandQueues(Job &job, Executor &own_executor);

    void push(int rank, const Command &command, ByteView payload = {});
    void push_with_result(int rank, const Command &command, const Destination &destination, ByteView payload = {});
    // Takes the region's rows from `data`, where they are `stride` bytes apart.
    void push_write(int rank, const Region &region, const char *data, std::size_t stride);

    // Starts a round: it sends the workers their batches, and runs rank 0's own. It waits for the workers only if
    // results are due.
    void flush();
    void flush_if_full();

    // Starts a round, and returns when every rank has run all its commands and the results are in their destinations.
    void finish();

    // This includes the results of rank 0's own commands.
    bool has_pending_results(int rank) const { return !queue_of(rank).destinations.empty(); }

    std::uint64_t rounds() const { return rounds_; }

    // Tells the workers to exit. Returns false if that has not been sent within the time.
    bool send_exit(std::chrono::milliseconds timeout);

    // Drops all commands, and marks the pending results as failed. The communicators must have been aborted.
    void discard() noexcept;

private:
    struct BatchInFlight {
        BatchHeader header;
        Bytes commands;
        // This comes last, so that its destructor has waited before the commands are freed.
        gxcl::Request request;
    };

    struct Queue {
        Bytes commands;
        std::vector<Destination> destinations;
        std::size_t result_bytes = 0;
        // This is true from the sending of a batch until a reply shows that the worker has run it.
        bool is_unconfirmed = false;
        std::deque<BatchInFlight> in_flight;
        Bytes reply;
    };

    Queue &queue_of(int rank) { return queues_[static_cast<std::size_t>(rank)]; }
    const Queue &queue_of(int rank) const { return queues_[static_cast<std::size_t>(rank)]; }

    void send_batch(int rank, BatchAction action);
    static void retire_oldest_batch(Queue &queue);
    void run_own_commands();
    void receive_replies();
    static void deliver_results(Queue &queue, ByteView results);

    Job &job_;
    Executor &own_executor_;
    // A deque never moves its elements, which the requests point into.
    std::deque<Queue> queues_;
    std::uint64_t rounds_ = 0;
};

} // namespace ggml_gxcl
