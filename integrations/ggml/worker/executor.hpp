// Runs commands on this rank's device. Rank 0 has an executor too, for its own share of the model.
#pragma once

#include "common/settings.hpp"
#include "worker/local_device.hpp"
#include "worker/repacker.hpp"
#include "worker/weight_cache.hpp"

#include <map>
#include <optional>
#include <unordered_map>

namespace ggml_gxcl {

class Executor {
public:
    // Opens the device and the weight cache. The job's ranks must have exchanged their process infos.
    Executor(Job &job, const Settings &settings);

    DeviceInfo describe_device() const;

    // Runs a batch, and returns the results of its commands, which are valid until the next call. It throws at the
    // first command that is malformed or fails.
    Bytes &run(ByteView batch);

private:
    void execute(const command::Allocate &command, ByteView payload);
    void execute(const command::Free &command, ByteView payload);
    void execute(const command::SetUsage &command, ByteView payload);
    void execute(const command::Fill &command, ByteView payload);
    void execute(const command::Write &command, ByteView payload);
    void execute(const command::WriteAndCache &command, ByteView payload);
    void execute(const command::WriteFromCache &command, ByteView payload);
    void execute(const command::Read &command, ByteView payload);
    void execute(const command::Copy &command, ByteView payload);
    void execute(const command::Send &command, ByteView payload);
    void execute(const command::Receive &command, ByteView payload);
    void execute(const command::DefineGraph &command, ByteView payload);
    void execute(const command::FreeGraph &command, ByteView payload);
    void execute(const command::Compute &command, ByteView payload);
    void execute(const command::SplitCommunicator &command, ByteView payload);
    void execute(const command::AllReduce &command, ByteView payload);
    void execute(const command::SetThreads &command, ByteView payload);
    void execute(const command::QueryMemory &command, ByteView payload);
    void execute(const command::QueryOp &command, ByteView payload);

    void check_access(const Region &region) const;
    void write(const Region &region, ByteView data);
    Bytes &read_into_staging(const Region &region);
    gxclRedOp_t sum_for(const command::AllReduce &command);
    int checked_peer(std::uint64_t peer) const;

    Job &job_;
    LocalDevice device_;
    Buffers buffers_;
    Repacker repacker_;
    std::unordered_map<GraphId, Graph> graphs_;
    // The compressed sums that have been created, by communicator and format.
    std::map<std::pair<CommunicatorId, std::uint64_t>, gxclRedOp_t> compressed_sums_;
    std::optional<WeightCache> weight_cache_;
    // Data passes through here between the device and a peer or the cache.
    Bytes staging_;
    Bytes results_;
};

} // namespace ggml_gxcl
