#include "worker/worker.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace ggml_gxcl {

namespace {

std::atomic<bool> is_idle{false};

// gxcl warns when a receive has waited for a minute, which for the worker of an idle server is normal.
void log_unless_idle(gxcl::LogLevel level, std::string_view line) {
    if (level != gxcl::LogLevel::warning || !is_idle) {
        print_line(line);
    }
}

// A terminal sends Ctrl-C to the whole process group, and llama.cpp may take it to mean only "stop this answer". So a
// worker in rank 0's group leaves the decision to rank 0, and exits if that does.
void leave_interrupts_to_rank_zero(const Job &job) {
    const bool shares_group = job.process(0).process_group == job.process(job.rank()).process_group;
    if (job.is_on_this_machine(0) && shares_group) {
        std::signal(SIGINT, SIG_IGN);
    }
}

BatchHeader receive_header(const gxcl::Communicator &world) {
    BatchHeader header{};
    is_idle = true;
    world.recv(&header, sizeof(header), gxclUint8, 0, command_tag);
    is_idle = false;
    require(header.action <= BatchAction::exit, "a batch has an unknown header");
    require(header.size <= max_message_bytes, "a batch has ", header.size, " bytes, and the limit is ",
            max_message_bytes);
    return header;
}

void run_batches(const gxcl::Communicator &world, Executor &executor) {
    // The buffer never shrinks, which saves clearing it for each batch.
    Bytes buffer;
    while (true) {
        const BatchHeader header = receive_header(world);
        if (header.action == BatchAction::exit) {
            return;
        }
        buffer.resize(std::max<std::size_t>(buffer.size(), header.size));
        world.recv(buffer.data(), header.size, 0, command_tag);
        Bytes &results = executor.run(ByteView(buffer.data(), header.size));
        if (header.action == BatchAction::run_and_reply) {
            results.push_back(0);
            world.send(results, 0, reply_tag);
        }
    }
}

} // namespace

int serve_rank_zero(Job &job, Executor &executor) {
    try {
        gxcl::set_log_callback(log_unless_idle);
        // GXCL_TIMEOUT_MS must not end a worker that only has nothing to do. It still applies on rank 0.
        job.world().set_timeout(std::chrono::seconds(0));
        leave_interrupts_to_rank_zero(job);
        run_batches(job.world(), executor);
        job.leave();
        return EXIT_SUCCESS;
    } catch (const std::exception &error) {
        print_line(job.report_failure(error));
        return EXIT_FAILURE;
    }
}

} // namespace ggml_gxcl
