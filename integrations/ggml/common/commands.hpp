// The protocol between rank 0 and the workers.
//
// Rank 0 sends a worker a BatchHeader and then a batch of commands. The worker runs them in order. If the header asks
// for a reply, the worker then sends the results of the batch's commands in one message. That has one more byte at the
// end, so that even a reply without results is a message to wait for.
//
// Every result has a size that rank 0 knows beforehand. A command that fails ends the job; see Job::report_failure.
#pragma once

#include "common/bytes.hpp"

#include <array>
#include <cstdint>
#include <gxcl.hpp>
#include <variant>

namespace ggml_gxcl {

// Raise this with every change to this file, to tensor_format.hpp or to the structs in job.hpp.
constexpr std::uint64_t protocol_version = 1;

constexpr gxcl::Tag command_tag{0};
constexpr gxcl::Tag reply_tag{1};
constexpr gxcl::Tag tensor_tag{2};

// Rank 0 cuts reads, writes and copies into pieces of at most this size, so that no queue grows with a tensor.
constexpr std::size_t max_piece_bytes = 4 * mib;
// A worker refuses a batch or a reply that is larger.
constexpr std::size_t max_message_bytes = 64 * mib;

enum class BatchAction : std::uint64_t { run, run_and_reply, exit };

struct BatchHeader {
    BatchAction action;
    std::uint64_t size;
};

// Rank 0 chooses the ids. It never uses one twice, and 0 means none.
using BufferId = std::uint64_t;
using GraphId = std::uint64_t;
// This is an index into Job's communicators.
using CommunicatorId = std::uint64_t;

using Digest = std::array<std::uint8_t, 32>;

inline Digest sha256(ByteView bytes) {
    Digest digest;
    gxcl::check(gxclSha256(bytes.data(), bytes.size(), digest.data()));
    return digest;
}

// Rows of bytes in a buffer. In a message the rows follow each other without gaps.
struct Region {
    BufferId buffer;
    std::uint64_t offset;
    std::uint64_t row_bytes;
    std::uint64_t rows;
    std::uint64_t stride;

    static Region contiguous(BufferId buffer, std::uint64_t offset, std::uint64_t size) {
        return {buffer, offset, size, 1, size};
    }

    std::uint64_t size() const { return row_bytes * rows; }
    std::uint64_t end() const { return offset + (rows - 1) * stride + row_bytes; }

    bool may_overlap(const Region &other) const {
        return buffer == other.buffer && offset < other.end() && other.offset < end();
    }

    bool operator==(const Region &other) const {
        return buffer == other.buffer && offset == other.offset && row_bytes == other.row_bytes && rows == other.rows &&
               stride == other.stride;
    }
};

// The values are those of ggml_backend_buffer_usage.
enum class BufferUsage : std::uint64_t { other, weights, compute };

struct MemoryInfo {
    std::uint64_t free;
    std::uint64_t total;
};

struct OpInfo {
    std::uint64_t is_supported;
    // The bytes that the device needs for the op's result, with its padding.
    std::uint64_t allocation_size;
};

// Some commands are followed by a payload, and some have a result. Their comments say which.
namespace command {

// The result is one byte, which is 0 if the memory is lacking.
struct Allocate {
    BufferId buffer;
    std::uint64_t size;
};

// This also frees all graphs, since any of them may point into the buffer.
struct Free {
    BufferId buffer;
};

struct SetUsage {
    BufferId buffer;
    BufferUsage usage;
};

struct Fill {
    BufferId buffer;
    std::uint64_t offset;
    std::uint64_t size;
    std::uint64_t byte;
};

// The payload is the data.
struct Write {
    Region region;
};

// The payload is the data, which the worker also keeps in its weight cache.
struct WriteAndCache {
    Region region;
    Digest digest;
};

// The result is one byte, which is 0 if the weight cache lacks the data.
struct WriteFromCache {
    Region region;
    Digest digest;
};

// The result is the data.
struct Read {
    Region region;
};

struct Copy {
    Region from;
    Region to;
};

struct Send {
    Region region;
    std::uint64_t peer;
};

struct Receive {
    Region region;
    std::uint64_t peer;
};

// The payload is a list of tensors, as tensor_format.hpp describes.
struct DefineGraph {
    GraphId graph;
};

struct FreeGraph {
    GraphId graph;
};

struct Compute {
    GraphId graph;
};

// All ranks run this. The payload has one byte for each member of the new communicator, which is its rank in the job.
struct SplitCommunicator {};

// Sums a tensor in place.
struct AllReduce {
    CommunicatorId communicator;
    BufferId buffer;
    std::uint64_t offset;
    std::uint64_t size;
    // This is a gxclDataType_t.
    std::uint64_t type;
    // This is a gxclCompression_t, or 0 for an exact sum.
    std::uint64_t compression = 0;
};

struct SetThreads {
    std::uint64_t threads;
};

// The result is a MemoryInfo.
struct QueryMemory {};

// The payload is a list of tensors without addresses, of which the last is the op. The result is an OpInfo.
struct QueryOp {};

} // namespace command

// A command's opcode is its index in this list.
using Command = std::variant<command::Allocate, command::Free, command::SetUsage, command::Fill, command::Write,
                             command::WriteAndCache, command::WriteFromCache, command::Read, command::Copy,
                             command::Send, command::Receive, command::DefineGraph, command::FreeGraph,
                             command::Compute, command::SplitCommunicator, command::AllReduce, command::SetThreads,
                             command::QueryMemory, command::QueryOp>;

struct CommandAndPayload {
    Command command;
    ByteView payload;
};

// Appends a command to a batch. The caller must append the payload next.
void append_command(Bytes &batch, const Command &command, std::size_t payload_size);

CommandAndPayload read_command(ByteReader &batch);

} // namespace ggml_gxcl
