#include "client/command_queues.hpp"

#include <algorithm>

namespace ggml_gxcl {

namespace {

// A queue is sent once it holds this many bytes of commands, or expects this many bytes of results.
constexpr std::size_t full_batch_bytes = 2 * mib;
constexpr std::size_t full_reply_bytes = 16 * mib;

// This many batches can be on their way to each worker. They keep the links busy while rank 0 reads the next weights.
constexpr std::size_t max_batches_in_flight = 4;

} // namespace

void Destination::mark_as_failed() const {
    for (std::size_t row = 0; row < rows; row++) {
        std::memset(start + row * stride, 0xFF, row_bytes);
    }
}

CommandQueues::CommandQueues(Job &job, Executor &own_executor)
    : job_(job), own_executor_(own_executor), queues_(static_cast<std::size_t>(job.size())) {}

void CommandQueues::push(int rank, const Command &command, ByteView payload) {
    Bytes &commands = queue_of(rank).commands;
    append_command(commands, command, payload.size());
    commands.append(payload);
}

void CommandQueues::push_with_result(int rank, const Command &command, const Destination &destination,
                                     ByteView payload) {
    push(rank, command, payload);
    Queue &queue = queue_of(rank);
    queue.destinations.push_back(destination);
    queue.result_bytes += destination.row_bytes * destination.rows;
}

void CommandQueues::push_write(int rank, const Region &region, const char *data, std::size_t stride) {
    Bytes &commands = queue_of(rank).commands;
    append_command(commands, command::Write{region}, region.size());
    for (std::size_t row = 0; row < region.rows; row++) {
        commands.append(data + row * stride, region.row_bytes);
    }
}

void CommandQueues::flush() {
    for (int rank = 1; rank < job_.size(); rank++) {
        if (has_pending_results(rank)) {
            finish();
            return;
        }
    }
    for (int rank = 1; rank < job_.size(); rank++) {
        if (!queue_of(rank).commands.empty()) {
            send_batch(rank, BatchAction::run);
        }
    }
    run_own_commands();
}

void CommandQueues::flush_if_full() {
    const auto is_full = [](const Queue &queue) {
        return queue.commands.size() >= full_batch_bytes || queue.result_bytes >= full_reply_bytes;
    };
    if (std::any_of(queues_.begin(), queues_.end(), is_full)) {
        flush();
    }
}

void CommandQueues::finish() {
    for (int rank = 1; rank < job_.size(); rank++) {
        const Queue &queue = queue_of(rank);
        if (!queue.commands.empty() || queue.is_unconfirmed) {
            send_batch(rank, BatchAction::run_and_reply);
        }
    }
    run_own_commands();
    receive_replies();
}

bool CommandQueues::send_exit(std::chrono::milliseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    const auto is_sent = [&](BatchInFlight &batch) {
        return batch.request.wait_for(deadline - std::chrono::steady_clock::now());
    };
    for (int rank = 1; rank < job_.size(); rank++) {
        Queue &queue = queue_of(rank);
        if (!std::all_of(queue.in_flight.begin(), queue.in_flight.end(), is_sent)) {
            return false;
        }
        queue.commands.clear();
        send_batch(rank, BatchAction::exit);
        if (!is_sent(queue.in_flight.back())) {
            return false;
        }
    }
    return true;
}

void CommandQueues::discard() noexcept {
    for (Queue &queue : queues_) {
        for (const Destination &destination : queue.destinations) {
            destination.mark_as_failed();
        }
        queue.destinations.clear();
        queue.commands.clear();
        queue.in_flight.clear();
    }
}

void CommandQueues::send_batch(int rank, BatchAction action) {
    Queue &queue = queue_of(rank);
    BatchInFlight &batch = queue.in_flight.emplace_back();
    batch.header = {action, queue.commands.size()};
    batch.commands.swap(queue.commands);

    gxcl::Group group;
    job_.world().send(&batch.header, sizeof(batch.header), gxclUint8, rank, command_tag);
    if (action != BatchAction::exit) {
        job_.world().send(batch.commands, rank, command_tag);
    }
    batch.request = group.end_async();
    queue.is_unconfirmed = true;

    if (queue.in_flight.size() > max_batches_in_flight) {
        retire_oldest_batch(queue);
    }
}

// The queue must have no commands. It takes over the batch's memory for its next ones.
void CommandQueues::retire_oldest_batch(Queue &queue) {
    BatchInFlight &batch = queue.in_flight.front();
    batch.request.wait();
    queue.commands.swap(batch.commands);
    queue.commands.clear();
    queue.in_flight.pop_front();
}

void CommandQueues::run_own_commands() {
    Queue &queue = queue_of(0);
    deliver_results(queue, own_executor_.run(queue.commands));
    queue.commands.clear();
    rounds_++;
}

void CommandQueues::receive_replies() {
    gxcl::Group group;
    for (int rank = 1; rank < job_.size(); rank++) {
        Queue &queue = queue_of(rank);
        if (queue.is_unconfirmed) {
            queue.reply.resize(queue.result_bytes + 1);
            job_.world().recv(queue.reply, rank, reply_tag);
        }
    }
    group.end();

    for (int rank = 1; rank < job_.size(); rank++) {
        Queue &queue = queue_of(rank);
        deliver_results(queue, queue.reply);
        queue.is_unconfirmed = false;
        while (!queue.in_flight.empty()) {
            retire_oldest_batch(queue);
        }
    }
}

void CommandQueues::deliver_results(Queue &queue, ByteView results) {
    ByteReader reader(results);
    for (const Destination &to : queue.destinations) {
        const ByteView result = reader.read_bytes(to.row_bytes * to.rows);
        copy_rows(to.start, to.stride, result.data(), to.row_bytes, to.row_bytes, to.rows);
    }
    queue.destinations.clear();
    queue.result_bytes = 0;
}

} // namespace ggml_gxcl
