#include "worker/executor.hpp"

#include <algorithm>

namespace ggml_gxcl {

namespace {

std::size_t element_size(std::uint64_t type) {
    require(type == gxclFloat32 || type == gxclFloat16 || type == gxclBfloat16, "there is no all-reduce of type ",
            type);
    return type == gxclFloat32 ? 4 : 2;
}

} // namespace

Executor::Executor(Job &job, const Settings &settings)
    : job_(job), device_(job, settings.device_name),
      repacker_(device_.is_cpu() && settings.repacks_weights ? device_.handle() : nullptr) {
    // Rank 0 has the model's file, so a cache would gain it nothing.
    if (!settings.cache_folder.empty() && job.rank() != 0) {
        weight_cache_.emplace(settings.cache_folder, settings.cache_limit);
    }
}

DeviceInfo Executor::describe_device() const {
    DeviceInfo info = device_.describe();
    info.has_weight_cache = weight_cache_.has_value();
    return info;
}

Bytes &Executor::run(ByteView batch) {
    results_.clear();
    for (ByteReader reader(batch); !reader.is_at_end();) {
        const CommandAndPayload next = read_command(reader);
        std::visit([&](const auto &command) { execute(command, next.payload); }, next.command);
        require(results_.size() <= max_message_bytes, "a batch has more than ", max_message_bytes, " bytes of results");
    }
    return results_;
}

void Executor::execute(const command::Allocate &command, ByteView) {
    ggml_backend_buffer_ptr buffer = device_.allocate(command.size);
    append_value<std::uint8_t>(results_, buffer != nullptr);
    if (buffer != nullptr) {
        buffers_.add(command.buffer, std::move(buffer));
    }
}

void Executor::execute(const command::Free &command, ByteView) {
    graphs_.clear();
    repacker_.forget(buffers_.whole(command.buffer));
    buffers_.remove(command.buffer);
}

void Executor::execute(const command::SetUsage &command, ByteView) {
    require(command.usage <= BufferUsage::compute, "a buffer's usage is unknown");
    const Extent whole = buffers_.whole(command.buffer);
    // The repacker looks only at buffers of weights, so repacked ones must stay in such a buffer.
    if (command.usage != BufferUsage::weights) {
        repacker_.check_not_repacked(whole);
    }
    ggml_backend_buffer_set_usage(whole.buffer, static_cast<ggml_backend_buffer_usage>(command.usage));
}

void Executor::execute(const command::Fill &command, ByteView) {
    const Extent extent = buffers_.locate(command.buffer, command.offset, command.size);
    repacker_.check_not_repacked(extent);
    Buffers::fill(extent, static_cast<std::uint8_t>(command.byte));
}

void Executor::execute(const command::Write &command, ByteView payload) { write(command.region, payload); }

void Executor::execute(const command::WriteAndCache &command, ByteView payload) {
    require(weight_cache_.has_value(), "this rank has no weight cache");
    write(command.region, payload);
    weight_cache_->store(command.digest, payload);
}

void Executor::execute(const command::WriteFromCache &command, ByteView) {
    require(weight_cache_.has_value(), "this rank has no weight cache");
    check_access(command.region);
    const bool is_cached = weight_cache_->load(command.digest, command.region.size(), staging_);
    if (is_cached) {
        write(command.region, staging_);
    }
    append_value<std::uint8_t>(results_, is_cached);
}

void Executor::execute(const command::Read &command, ByteView) {
    check_access(command.region);
    const std::size_t start = results_.size();
    results_.resize(start + command.region.size());
    buffers_.read(command.region, &results_[start]);
}

void Executor::execute(const command::Copy &command, ByteView) { write(command.to, read_into_staging(command.from)); }

void Executor::execute(const command::Send &command, ByteView) {
    job_.world().send(read_into_staging(command.region), checked_peer(command.peer), tensor_tag);
}

void Executor::execute(const command::Receive &command, ByteView) {
    check_access(command.region);
    staging_.resize(command.region.size());
    job_.world().recv(staging_, checked_peer(command.peer), tensor_tag);
    write(command.region, staging_);
}

void Executor::execute(const command::DefineGraph &command, ByteView payload) {
    const auto [entry, is_new] = graphs_.try_emplace(command.graph, payload, &buffers_);
    require(is_new, "the graph id ", command.graph, " is not free");
    repacker_.apply_to(entry->second);
}

void Executor::execute(const command::FreeGraph &command, ByteView) {
    require(graphs_.erase(command.graph) == 1, "there is no graph ", command.graph);
}

void Executor::execute(const command::Compute &command, ByteView) {
    const auto found = graphs_.find(command.graph);
    require(found != graphs_.end(), "there is no graph ", command.graph);
    if (ggml_graph_n_nodes(found->second.handle()) != 0) {
        const gxcl::Range range(job_.world(), "compute");
        device_.compute(found->second.handle());
    }
}

void Executor::execute(const command::SplitCommunicator &, ByteView payload) {
    std::vector<int> members;
    for (const char member : payload) {
        members.push_back(static_cast<unsigned char>(member));
    }
    job_.split(members);
}

gxclRedOp_t Executor::sum_for(const command::AllReduce &command) {
    if (command.compression == 0) {
        return gxclSum;
    }
    require(command.compression == gxclCompressionBf16 || command.compression == gxclCompressionInt8,
            "there is no compression ", command.compression);
    const std::pair key{command.communicator, command.compression};
    if (compressed_sums_.count(key) == 0) {
        const auto format = static_cast<gxclCompression_t>(command.compression);
        compressed_sums_.emplace(key, job_.communicator(command.communicator).compressed_sum(format));
    }
    return compressed_sums_.at(key);
}

void Executor::execute(const command::AllReduce &command, ByteView) {
    const gxcl::Communicator &communicator = job_.communicator(command.communicator);
    const Extent extent = buffers_.locate(command.buffer, command.offset, command.size);
    repacker_.check_not_repacked(extent);
    const std::size_t element = element_size(command.type);
    require(command.size % element == 0, "an all-reduce of ", command.size, " bytes ends within an element");
    const auto type = static_cast<gxclDataType_t>(command.type);
    const gxclRedOp_t sum = sum_for(command);

    // A rank with host memory takes the same pieces as one that stages them, since all must make the same calls.
    for (std::size_t done = 0; done < command.size; done += max_piece_bytes) {
        const std::size_t size = std::min<std::size_t>(command.size - done, max_piece_bytes);
        if (extent.is_host_memory()) {
            communicator.all_reduce(static_cast<void *>(extent.start + done), size / element, type, sum);
        } else {
            const Region piece = Region::contiguous(command.buffer, command.offset + done, size);
            communicator.all_reduce(static_cast<void *>(read_into_staging(piece).data()), size / element, type, sum);
            write(piece, staging_);
        }
    }
}

void Executor::execute(const command::SetThreads &command, ByteView) {
    device_.set_threads(static_cast<int>(std::min<std::uint64_t>(command.threads, GGML_MAX_N_THREADS)));
}

void Executor::execute(const command::QueryMemory &, ByteView) { append_value(results_, device_.memory()); }

void Executor::execute(const command::QueryOp &, ByteView payload) {
    Graph op_and_sources(payload, nullptr);
    require(!op_and_sources.tensors().empty(), "a question about an op names none");
    append_value(results_, device_.query_op(&op_and_sources.tensors().back()));
}

void Executor::check_access(const Region &region) const { repacker_.check_not_repacked(buffers_.locate(region)); }

void Executor::write(const Region &region, ByteView data) {
    check_access(region);
    buffers_.write(region, data);
}

Bytes &Executor::read_into_staging(const Region &region) {
    check_access(region);
    staging_.resize(region.size());
    buffers_.read(region, staging_.data());
    return staging_;
}

int Executor::checked_peer(std::uint64_t peer) const {
    require(peer < static_cast<std::uint64_t>(job_.size()), "there is no rank ", peer);
    return static_cast<int>(peer);
}

} // namespace ggml_gxcl
