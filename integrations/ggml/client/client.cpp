#include "client/client.hpp"

#include "client/graph_encoder.hpp"

#include <algorithm>
#include <numeric>

namespace ggml_gxcl {

namespace {

// The answers about a rank's ops are forgotten when there are this many. Each batch size adds a few dozen.
constexpr std::size_t max_op_answers = 8192;

constexpr std::chrono::seconds shutdown_timeout{2};

// Calls `action(region, host_offset)` for pieces that cover the rows, each of at most max_piece_bytes.
template <class Action> void for_each_piece(const ggml_tensor &tensor, const Rows &rows, Action action) {
    const BufferId buffer = remote_buffer(buffer_of(tensor))->checked_id();
    const std::uint64_t start = offset_of(tensor) + rows.offset;
    const std::size_t rows_per_piece =
        std::max<std::size_t>(max_piece_bytes / std::max<std::size_t>(rows.row_bytes, 1), 1);
    for (std::size_t row = 0; row < rows.count; row += rows_per_piece) {
        // A row that is larger than a piece is itself cut.
        for (std::size_t column = 0; column < rows.row_bytes; column += max_piece_bytes) {
            Region region{};
            region.buffer = buffer;
            region.offset = start + row * rows.tensor_stride + column;
            region.row_bytes = std::min(rows.row_bytes - column, max_piece_bytes);
            region.rows = std::min(rows.count - row, rows_per_piece);
            region.stride = rows.tensor_stride;
            // A GPU copies one long row much faster than many short ones.
            const bool has_gaps = rows.tensor_stride != region.row_bytes || rows.host_stride != region.row_bytes;
            if (!has_gaps) {
                region = Region::contiguous(buffer, region.offset, region.size());
            }
            action(region, row * rows.host_stride + column);
        }
    }
}

int rank_of(const ggml_tensor &tensor) { return remote_buffer(buffer_of(tensor))->rank; }

} // namespace

// Runs an action under the lock, unless the job has ended. Returns whether it has succeeded.
template <class Action> bool Client::attempt(Action action) {
    const std::lock_guard lock(mutex_);
    if (failure_) {
        return false;
    }
    try {
        action();
        queues_.flush_if_full();
        return true;
    } catch (const std::exception &error) {
        fail(error);
        return false;
    }
}

void Client::fail(const std::exception &error) {
    failure_ = job_.explain_failure(error);
    queues_.discard();
    print_line(*failure_);
}

Client::Client(Job &job, Executor &own_executor, const Settings &settings)
    : job_(job), compression_(settings.compression), queues_(job, own_executor), upload_(job, queues_) {
    std::vector<int> world;
    ranks_.reserve(static_cast<std::size_t>(job.size()));
    for (int rank = 0; rank < job.size(); rank++) {
        ranks_.push_back({GraphCache(queues_, rank), ReadAhead(queues_, rank)});
        update_threads(rank, job.process(0).requested_threads);
        world.push_back(rank);
    }
    communicators_.emplace(world, 0);
}

void Client::allocate(RemoteBuffer &buffer, std::size_t size) {
    // These outlive the attempt, since a failure writes to the destinations of pending results.
    std::uint8_t is_allocated = 0;
    MemoryInfo memory{};
    const bool is_answered = attempt([&] {
        upload_.end();
        const BufferId id = next_buffer_id_++;
        queues_.push_with_result(buffer.rank, command::Allocate{id, size}, Destination::of(is_allocated));
        finish();
        if (is_allocated != 0) {
            buffer.id = id;
            upload_.note_allocation(buffer.rank == 0 ? 0 : size);
            return;
        }
        queues_.push_with_result(buffer.rank, command::QueryMemory{}, Destination::of(memory));
        finish();
        buffer.allocation_error =
            join_text(job_.name_of(buffer.rank), " is out of memory: it needs ", in_mib(size), " more, and has ",
                      in_mib(memory.free), " free; give it less with -ts, or use a smaller context");
        print_line(buffer.allocation_error);
    });
    if (!is_answered) {
        // The failure never changes once it is set, so it can be read without the lock.
        buffer.allocation_error = *failure_;
    }
}

void Client::free(const RemoteBuffer &buffer) {
    attempt([&] {
        upload_.end();
        prepare_to_modify(buffer.rank);
        state_of(buffer.rank).graphs.clear();
        queues_.push(buffer.rank, command::Free{buffer.id});
        queues_.flush();
    });
}

void Client::fill(const RemoteBuffer &buffer, std::size_t offset, std::size_t size, std::uint8_t byte) {
    attempt([&] {
        prepare_to_modify(buffer.rank);
        queues_.push(buffer.rank, command::Fill{buffer.id, offset, size, byte});
    });
}

void Client::write(const ggml_tensor &tensor, const char *data, const Rows &rows) {
    attempt([&] {
        const RemoteBuffer &buffer = *remote_buffer(buffer_of(tensor));
        const bool is_loading = !buffer.is_used_by_graph && usage_of(buffer_of(tensor)) == BufferUsage::weights;
        if (is_loading) {
            state_of(buffer.rank).read_ahead.stop();
        } else {
            prepare_to_modify(buffer.rank);
        }
        for_each_piece(tensor, rows, [&](const Region &region, std::size_t host_offset) {
            if (is_loading) {
                upload_.write(buffer.rank, region, data + host_offset, rows.host_stride);
            } else {
                queues_.push_write(buffer.rank, region, data + host_offset, rows.host_stride);
            }
            queues_.flush_if_full();
        });
    });
}

void Client::start_read(const ggml_tensor &tensor, char *data, const Rows &rows) {
    const bool is_started = attempt([&] {
        const int rank = rank_of(tensor);
        upload_.complete_lookups();
        for_each_piece(tensor, rows, [&](const Region &region, std::size_t host_offset) {
            const Destination destination{data + host_offset, region.row_bytes, region.rows, rows.host_stride};
            if (!state_of(rank).read_ahead.try_read(region, destination)) {
                queues_.push_with_result(rank, command::Read{region}, destination);
                queues_.flush_if_full();
            }
        });
    });
    if (!is_started) {
        Destination{data, rows.row_bytes, rows.count, rows.host_stride}.mark_as_failed();
    }
}

void Client::copy(const ggml_tensor &from, const ggml_tensor &to) {
    attempt([&] {
        const int sender = rank_of(from);
        const int receiver = rank_of(to);
        prepare_to_modify(receiver);
        const std::size_t size = ggml_nbytes(&from);
        for_each_piece(from, {0, size, 1, size, size}, [&](const Region &source, std::size_t offset) {
            const Region target =
                Region::contiguous(remote_buffer(buffer_of(to))->id, offset_of(to) + offset, source.size());
            if (sender == receiver) {
                queues_.push(sender, command::Copy{source, target});
            } else {
                queues_.push(sender, command::Send{source, static_cast<std::uint64_t>(receiver)});
                queues_.push(receiver, command::Receive{target, static_cast<std::uint64_t>(sender)});
            }
        });
    });
}

bool Client::compute(int rank, const ggml_cgraph &graph, bool more_ranks_follow) {
    return attempt([&] {
        upload_.end();
        upload_.forget_allocations();
        prepare_to_modify(rank);
        Rank &state = state_of(rank);
        CachedGraph &cached = state.graphs.find_or_define(graph);
        queues_.push(rank, command::Compute{cached.id});
        state.read_ahead.start(cached);
        state.has_unfinished_graphs = true;
        if (more_ranks_follow || cached.outputs == Outputs::absent) {
            return;
        }
        if (cached.outputs == Outputs::with_data) {
            finish();
            return;
        }
        // The program can see no result of this batch, so nobody waits for it. With a split by layers, the first rank
        // then starts on the prompt's next batch while the later ranks are still on this one.
        queues_.flush();
        for (Rank &each : ranks_) {
            each.has_unfinished_graphs = false;
        }
    });
}

void Client::synchronize(int rank) {
    attempt([&] {
        if (state_of(rank).has_unfinished_graphs || queues_.has_pending_results(rank)) {
            finish();
        }
    });
}

CommunicatorId Client::communicator_of(const std::vector<int> &ranks) {
    CommunicatorId id = 0;
    attempt([&] {
        const auto [entry, is_new] = communicators_.try_emplace(ranks, communicators_.size());
        id = entry->second;
        if (!is_new) {
            return;
        }
        const Bytes members(ranks.begin(), ranks.end());
        for (int rank = 0; rank < job_.size(); rank++) {
            queues_.push(rank, command::SplitCommunicator{}, members);
        }
        finish();
    });
    return id;
}

void Client::all_reduce(CommunicatorId communicator, const std::vector<int> &ranks, ggml_tensor *const *tensors,
                        gxclDataType_t type) {
    attempt([&] {
        upload_.complete_lookups();
        for (std::size_t member = 0; member < ranks.size(); member++) {
            const int rank = ranks[member];
            const ggml_tensor &tensor = *tensors[member];
            const RemoteBuffer *buffer = remote_buffer(buffer_of(tensor));
            require(buffer != nullptr && buffer->rank == rank, "the tensor ", tensor.name, " is not on GXCL", rank);
            state_of(rank).read_ahead.stop();
            // A rank whose slice of a weight is empty has not computed its part of the sum, and adds zeros.
            if ((tensor.flags & GGML_TENSOR_FLAG_COMPUTE) == 0) {
                queues_.push(rank, command::Fill{buffer->id, offset_of(tensor), ggml_nbytes(&tensor), 0});
            }
            queues_.push(rank, command::AllReduce{communicator, buffer->id, offset_of(tensor), ggml_nbytes(&tensor),
                                                  type, compression_});
            state_of(rank).has_unfinished_graphs = true;
        }
    });
}

void Client::set_threads(int rank, int threads) {
    attempt([&] { update_threads(rank, threads); });
}

MemoryInfo Client::query_memory(int rank) {
    MemoryInfo memory{};
    const bool is_answered = attempt([&] {
        queues_.push_with_result(rank, command::QueryMemory{}, Destination::of(memory));
        finish();
    });
    return is_answered ? memory : MemoryInfo{};
}

OpInfo Client::query_op(int rank, const ggml_tensor &op) {
    OpInfo answer{};
    const bool is_answered = attempt([&] {
        std::unordered_map<Bytes, OpInfo> &answers = state_of(rank).op_answers;
        Bytes question = encode_op(op);
        if (const auto known = answers.find(question); known != answers.end()) {
            answer = known->second;
            return;
        }
        queues_.push_with_result(rank, command::QueryOp{}, Destination::of(answer), question);
        finish();
        if (answers.size() == max_op_answers) {
            answers.clear();
        }
        answers.emplace(std::move(question), answer);
    });
    // A refusal would make ggml abort, since it cannot move the op. If it tries the op instead, the graph fails.
    return is_answered ? answer : OpInfo{true, ggml_nbytes(&op)};
}

void Client::shut_down() {
    // Another thread may be in a long call. The workers then exit when they see that this process has gone.
    const std::unique_lock lock(mutex_, shutdown_timeout);
    if (!lock.owns_lock() || failure_) {
        return;
    }
    failure_ = "the process is exiting";
    try {
        if (queues_.send_exit(shutdown_timeout)) {
            job_.leave();
        }
    } catch (const gxcl::Error &) {
        // A worker is gone, which no longer matters. The others exit when this process has.
    }
}

// Call this before queueing a command that may write to the rank's memory.
void Client::prepare_to_modify(int rank) {
    upload_.complete_lookups();
    state_of(rank).read_ahead.stop();
}

void Client::finish() {
    queues_.finish();
    for (Rank &rank : ranks_) {
        rank.has_unfinished_graphs = false;
    }
}

// Without -t, the program's number is its default for rank 0's whole machine, which says nothing about another rank.
// A rank that was started with a -t of its own keeps that.
void Client::update_threads(int rank, int program_threads) {
    const int rank_zero_request = job_.process(0).requested_threads;
    const int own_request = job_.process(rank).requested_threads;
    int threads = rank_zero_request == 0 ? 0 : std::max(program_threads, 0);
    if (own_request != 0 && own_request != rank_zero_request) {
        threads = own_request;
    }
    if (threads != state_of(rank).threads) {
        state_of(rank).threads = threads;
        queues_.push(rank, command::SetThreads{static_cast<std::uint64_t>(threads)});
    }
}

} // namespace ggml_gxcl
