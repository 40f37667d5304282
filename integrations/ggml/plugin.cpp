// The entry point of libggml-gxcl.so, a ggml back end whose devices are the ranks of a gxcl job.
//
// Every rank starts the same program, which loads this library and calls ggml_backend_init. On rank 0 that returns the
// devices GXCL0, GXCL1 and so on, and the program goes on. On the other ranks, the workers, it never returns: they run
// rank 0's commands, and exit when rank 0 does.
//
// - common/ has the protocol and the job. Read commands.hpp first.
// - client/ runs on rank 0, on the threads that call ggml. It starts at client.hpp.
// - worker/ runs commands on a rank's own ggml device, rank 0's included. It starts at executor.hpp.

#include "client/ggml_interface.hpp"
#include "common/ggml_version.hpp"
#include "worker/worker.hpp"

#include <cstdlib>
#include <unistd.h>

namespace ggml_gxcl {

namespace {

// This is the state of the process's rank. On rank 0 it is never destroyed, since the program may free its buffers
// during exit.
struct Session {
    Job job;
    std::optional<Executor> executor;
    std::optional<Client> client;
    pid_t process = getpid();
};

Session *rank_zero_session = nullptr;

void check_launch(const gxcl::Launch &launch) {
    require(launch.ranks != 0,
            "libggml-gxcl.so needs a launcher, which starts the program once for each device, as in:\n",
            "    gxcl run --ggml -n 2 -- llama-server -dev GXCL0,GXCL1 -sm tensor -m model.gguf\n",
            "On several hosts, give --hosts a,b in place of -n 2.");
    require(launch.ranks <= max_ranks, "the job has ", launch.ranks, " ranks, and llama.cpp can use ", max_ranks);
    const char *secret = std::getenv("GXCL_SECRET");
    const bool has_secret = secret != nullptr && *secret != '\0';
    require(has_secret || !launch.can_span_hosts,
            "a worker runs whatever rank 0 tells it, so a job that other hosts can ",
            "reach needs a secret; set GXCL_SECRET to the same long, random text on every rank");
}

// A rank that cannot start still joins and says why, so that all ranks fail at once, with its name.
Settings read_settings_and_compare_ranks(Job &job) {
    Settings settings;
    std::string problem;
    try {
        check_ggml_layout();
        settings = Settings::from_process();
    } catch (const std::runtime_error &error) {
        problem = error.what();
    }
    job.exchange_process_infos(settings.threads, problem);
    return settings;
}

void open_device(Session &session, const Settings &settings) {
    DeviceInfo info{};
    try {
        info = session.executor.emplace(session.job, settings).describe_device();
    } catch (const std::exception &error) {
        info.problem = error.what();
    }
    session.job.exchange_device_infos(info);
}

void shut_down_workers() {
    // A forked child inherits this handler, but has no part in the job.
    if (rank_zero_session->process == getpid()) {
        rank_zero_session->client->shut_down();
    }
}

ggml_backend_reg_t start_rank_zero(std::unique_ptr<Session> session, const Settings &settings) {
    const GgmlVersion built_for = GgmlVersion::of_headers();
    if (!built_for.matches(GgmlVersion::of_library())) {
        print_line("libggml-gxcl.so was built for ", built_for.text(), ", and this program has ",
                   GgmlVersion::of_library().text(), "; it goes on, since a check of their layouts has passed");
    }
    ggml_backend_reg_t registry = make_registry(session->client.emplace(session->job, *session->executor, settings));
    rank_zero_session = session.release();
    std::atexit(shut_down_workers);
    return registry;
}

// Returns null on failure, after which llama.cpp says that the devices do not exist.
ggml_backend_reg_t start() {
    // If the launcher's variables cannot be read, this process may be a worker.
    bool may_be_worker = true;
    int worker_status = EXIT_FAILURE;
    try {
        const gxcl::Launch launch = gxcl::query_launch();
        may_be_worker = launch.rank != 0;
        check_launch(launch);
        auto session = std::make_unique<Session>();
        const Settings settings = read_settings_and_compare_ranks(session->job);
        open_device(*session, settings);
        if (launch.rank == 0) {
            return start_rank_zero(std::move(session), settings);
        }
        worker_status = serve_rank_zero(session->job, *session->executor);
    } catch (const std::exception &error) {
        print_line(error.what());
    }
    // A worker must not return, or it would run the whole program by itself.
    if (may_be_worker) {
        std::exit(worker_status);
    }
    return nullptr;
}

} // namespace

} // namespace ggml_gxcl

// llama.cpp loads its back ends several times.
extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
    static const ggml_backend_reg_t registry = ggml_gxcl::start();
    return registry;
}
