// Tests the worker's parts in one process: that it refuses bad commands, its weight cache, and its settings.

#include "check.hpp"
#include "common/ggml_version.hpp"
#include "common/tensor_format.hpp"
#include "worker/executor.hpp"

#include <fstream>
#include <random>
#include <unistd.h>

using namespace ggml_gxcl;
namespace fs = std::filesystem;

namespace {

constexpr BufferId buffer = 1;
constexpr std::uint64_t buffer_size = 4096;
constexpr std::uint64_t huge = ~std::uint64_t{0};

Bytes batch_of(const Command &command, ByteView payload = {}) {
    Bytes batch;
    append_command(batch, command, payload.size());
    return batch.append(payload);
}

Bytes run(Executor &executor, const Command &command, ByteView payload = {}) {
    return executor.run(batch_of(command, payload));
}

TensorHeader floats_at(std::uint64_t offset, std::int64_t count) {
    const auto size = static_cast<std::uint64_t>(4 * count);
    return {buffer, offset, {count, 1, 1, 1}, {4, size, size, size}, GGML_TYPE_F32, GGML_OP_NONE, 0, no_tensor, 0, 0, 0,
            0,      0};
}

// Describes a graph that squares the tensor `input`, and writes the result to `output`.
Bytes square_graph(const TensorHeader &input, TensorHeader output = floats_at(64, 4), std::int32_t source = 0) {
    output.op = GGML_OP_SQR;
    output.flags = GGML_TENSOR_FLAG_COMPUTE;
    output.is_node = 1;
    output.source_count = 1;
    Bytes description;
    append_value(description, input);
    append_value(description, output);
    append_value(description, source);
    return description;
}

void good_commands_run(Executor &executor) {
    CHECK(run(executor, command::Allocate{buffer, buffer_size}) == "\1");
    CHECK(run(executor, command::Allocate{2, std::uint64_t{1} << 60}) == Bytes(1, '\0'));
    const float input[] = {1, 2, 3, 4};
    run(executor, command::Write{Region::contiguous(buffer, 0, 16)},
        ByteView(reinterpret_cast<const char *>(input), 16));
    run(executor, command::DefineGraph{1}, square_graph(floats_at(0, 4)));
    run(executor, command::Compute{1});
    const Bytes result = run(executor, command::Read{Region::contiguous(buffer, 64 + 12, 4)});
    CHECK(ByteReader(result).read_value<float>() == 16);
}

void regions_outside_a_buffer_are_refused(Executor &executor) {
    const Region inside = Region::contiguous(buffer, 0, 8);
    const std::pair<Region, const char *> cases[] = {
        {Region::contiguous(9, 0, 8), "no buffer 9"},
        {Region::contiguous(buffer, buffer_size - 7, 8), "outside buffer 1"},
        {Region::contiguous(buffer, huge - 3, 8), "outside buffer 1"},
        {{buffer, 0, 4, 2, buffer_size - 3}, "outside buffer 1"},
        {{buffer, 0, 4, 2, huge - 1}, "outside buffer 1"},
        {{buffer, 0, 2, 3, std::uint64_t{1} << 63}, "outside buffer 1"},
        {{buffer, 0, 8, (std::uint64_t{1} << 61) + 1, 0}, "moves more than"},
        {{buffer, 0, 8, 0, 8}, "empty region"},
    };
    for (const auto &bad_case : cases) {
        const Region &region = bad_case.first;
        const char *words = bad_case.second;
        CHECK_THROWS(words, run(executor, command::Write{region}, "12345678"));
        CHECK_THROWS(words, run(executor, command::Read{region}));
        CHECK_THROWS(words, run(executor, command::Copy{region, inside}));
        CHECK_THROWS(words, run(executor, command::Copy{inside, region}));
        CHECK_THROWS(words, run(executor, command::Send{region, 0}));
        CHECK_THROWS(words, run(executor, command::Receive{region, 0}));
    }
    CHECK_THROWS("comes with 3", run(executor, command::Write{inside}, "123"));
    CHECK_THROWS("outside buffer 1", run(executor, command::Fill{buffer, 1, huge, 0}));
    CHECK_THROWS("outside buffer 1", run(executor, command::AllReduce{0, buffer, 4, buffer_size, gxclFloat32}));
}

void unknown_ids_are_refused(Executor &executor) {
    CHECK_THROWS("is not free", run(executor, command::Allocate{buffer, 64}));
    CHECK_THROWS("no buffer 9", run(executor, command::SetUsage{9, BufferUsage::weights}));
    CHECK_THROWS("usage is unknown", run(executor, command::SetUsage{buffer, BufferUsage{3}}));
    CHECK_THROWS("is not free", run(executor, command::DefineGraph{1}, square_graph(floats_at(0, 4))));
    CHECK_THROWS("no graph 9", run(executor, command::Compute{9}));
    CHECK_THROWS("no graph 9", run(executor, command::FreeGraph{9}));
    CHECK_THROWS("no rank 1", run(executor, command::Send{Region::contiguous(buffer, 0, 8), 1}));
    CHECK_THROWS("no rank 5", run(executor, command::SplitCommunicator{}, "\5"));
    CHECK_THROWS("no communicator 1", run(executor, command::AllReduce{1, buffer, 0, 8, gxclFloat32}));
    CHECK_THROWS("no all-reduce of type", run(executor, command::AllReduce{0, buffer, 0, 8, gxclFloat64}));
    CHECK_THROWS("no compression 3", run(executor, command::AllReduce{0, buffer, 0, 8, gxclFloat32, 3}));
    CHECK_THROWS("within an element", run(executor, command::AllReduce{0, buffer, 0, 6, gxclFloat32}));
    CHECK_THROWS("no weight cache", run(executor, command::WriteFromCache{Region::contiguous(buffer, 0, 8), {}}));
    CHECK_THROWS("opcode 99", executor.run(ByteView("\143\0\0\0\0\0\0\0", 8)));
    CHECK_THROWS("names none", run(executor, command::QueryOp{}));

    const Bytes whole = batch_of(command::DefineGraph{2}, square_graph(floats_at(0, 4)));
    for (std::size_t size = 1; size < whole.size(); size++) {
        CHECK_THROWS("cut short", executor.run(ByteView(whole).substr(0, size)));
    }
}

void bad_graphs_are_refused(Executor &executor) {
    const auto define_with_input = [&](auto change) {
        TensorHeader input = floats_at(0, 4);
        change(input);
        run(executor, command::DefineGraph{2}, square_graph(input));
    };
    CHECK_THROWS("outside buffer", define_with_input([](auto &it) { it.offset = buffer_size - 15; }));
    CHECK_THROWS("outside buffer", define_with_input([](auto &it) { it.nb[0] = 2000; }));
    CHECK_THROWS("no buffer 0", define_with_input([](auto &it) { it.buffer = 0; }));
    CHECK_THROWS("impossible shape", define_with_input([](auto &it) { it.ne[1] = -1; }));
    CHECK_THROWS("impossible shape", define_with_input([](auto &it) { it.nb[0] = huge / 3 + 1; }));
    CHECK_THROWS("no known type", define_with_input([](auto &it) { it.type = GGML_TYPE_COUNT; }));
    CHECK_THROWS("no known op", define_with_input([](auto &it) { it.op = -1; }));
    CHECK_THROWS("a custom op", define_with_input([](auto &it) { it.op = GGML_OP_MAP_CUSTOM1; }));
    CHECK_THROWS("do not fit its type", define_with_input([](auto &it) { it.type = GGML_TYPE_Q4_0; }));
    // ggml has withdrawn type 4, whose blocks now have no size.
    CHECK_THROWS("do not fit its type", define_with_input([](auto &it) { it.type = 4; }));
    CHECK_THROWS("where 10 fit", define_with_input([](auto &it) { it.source_count = 11; }));
    CHECK_THROWS("a later one", define_with_input([](auto &it) { it.view_source = 1; }));
    CHECK_THROWS("view of a view", define_with_input([](auto &it) { it.view_source = 0; }));
    CHECK_THROWS("a later one",
                 run(executor, command::DefineGraph{2}, square_graph(floats_at(0, 4), floats_at(64, 4), -2)));

    TensorHeader view = floats_at(4, 4);
    view.view_source = 0;
    CHECK_THROWS("outside its source", run(executor, command::DefineGraph{2}, square_graph(floats_at(0, 4), view)));
}

// AddressSanitizer is the judge here: a damaged command must be run within its buffer, or be refused.
void damaged_commands_stay_in_bounds(Executor &executor) {
    const Region rows{buffer, 8, 4, 2, 16};
    const Bytes originals[] = {
        batch_of(command::Write{rows}, "12345678"),
        batch_of(command::Read{rows}),
        batch_of(command::Copy{rows, rows}),
        batch_of(command::Fill{buffer, 8, 8, 1}),
        batch_of(command::AllReduce{0, buffer, 8, 8, gxclFloat32}),
        batch_of(command::DefineGraph{2}, square_graph(floats_at(0, 4))) + batch_of(command::FreeGraph{2}),
    };
    std::mt19937 random(1);
    int refusals = 0;
    constexpr int trials = 20000;
    for (int trial = 0; trial < trials; trial++) {
        Bytes batch = originals[random() % std::size(originals)];
        // The opcode stays, since other commands may rightly allocate or compute.
        constexpr std::size_t header_size = 8;
        const std::size_t end =
            std::min(batch.size(), batch_of(command::DefineGraph{2}).size() + 2 * sizeof(TensorHeader));
        batch[header_size + random() % (end - header_size)] = static_cast<char>(random());
        try {
            executor.run(batch);
        } catch (const std::runtime_error &) {
            refusals++;
        }
    }
    CHECK(refusals > trials / 4 && refusals < trials);
}

void an_allocation_counts_before_it_is_written(Executor &executor) {
    constexpr std::uint64_t size = 256 * mib;
    const auto resident_bytes = [] {
        std::uint64_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages >> pages;
        return pages * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    };
    const std::uint64_t before = resident_bytes();
    CHECK(run(executor, command::Allocate{3, size}) == "\1");
    CHECK(resident_bytes() > before + size * 9 / 10);
}

void a_freed_buffer_takes_its_graphs_with_it(Executor &executor) {
    run(executor, command::Free{buffer});
    CHECK_THROWS("no graph 1", run(executor, command::Compute{1}));
    CHECK_THROWS("no buffer 1", run(executor, command::Free{buffer}));
}

constexpr std::size_t piece_size = 1000;

Bytes piece(char letter) { return Bytes(piece_size, letter); }

void store(WeightCache &cache, const std::string &letters) {
    for (const char letter : letters) {
        cache.store(sha256(piece(letter)), piece(letter));
    }
}

std::string find(WeightCache &cache, const std::string &letters) {
    std::string found;
    for (const char letter : letters) {
        Bytes data;
        if (cache.load(sha256(piece(letter)), piece_size, data)) {
            CHECK(data == piece(letter));
            found += letter;
        }
    }
    return found;
}

void the_cache_keeps_to_its_limit(const fs::path &folder) {
    WeightCache first_run(folder, 3 * piece_size);
    store(first_run, "abcde");
    // A run does not evict its own pieces. Looking them up in this order leaves b the least recently used.
    CHECK(find(first_run, "bacde") == "bac");

    std::ofstream(folder / "weights-v1/notes.txt") << "the user's own file";
    WeightCache second_run(folder, 3 * piece_size);
    WeightCache beside_it(folder, 3 * piece_size);
    store(second_run, "f");
    store(beside_it, "g");
    CHECK(find(second_run, "abcfg") == "cfg");

    WeightCache lowered(folder, piece_size);
    CHECK(find(lowered, "cfg") == "g");
    CHECK(fs::exists(folder / "weights-v1/notes.txt"));
}

void the_cache_replaces_damaged_pieces(const fs::path &folder) {
    WeightCache cache(folder, piece_size);
    store(cache, "a");
    // This is the SHA-256 of a thousand times "a".
    const fs::path path = folder / "weights-v1/41edece42d63e8d9bf515a9ba6932e1c20cbc9f5a5d134645adb5db1b9737ea3";
    CHECK(fs::exists(path));
    for (const Bytes &damaged : {piece('b'), Bytes("a"), piece('a') + "a"}) {
        std::ofstream(path) << damaged;
        CHECK(find(cache, "a").empty());
        store(cache, "a");
        CHECK(find(cache, "a") == "a");
    }
    CHECK_THROWS("GXCL_GGML_CACHE", WeightCache(path, piece_size));
    fs::remove_all(folder);
    store(cache, "b");
    CHECK(find(cache, "ab").empty());
}

void settings_are_read_as_users_type_them() {
    CHECK(parse_size("V", "20G") == 20 * gib);
    CHECK(parse_size("V", "1.5 GiB") == 1536 * mib);
    CHECK(parse_size("V", "512mb") == 512 * mib);
    CHECK(parse_size("V", "50000000") == 50000000);
    for (const char *bad : {"20", "G", "-1G", "1,5G", "nan", "infG", "99999999T", "5 gigs"}) {
        CHECK_THROWS("such as 20G", parse_size("V", bad));
    }
    CHECK(threads_in_arguments({"llama", "-t", "3", "-ts", "1,2"}) == 3);
    CHECK(threads_in_arguments({"llama", "--threads", "4,8"}) == 4);
    CHECK(threads_in_arguments({"llama", "-t", "-1"}) == 0);
    CHECK(threads_in_arguments({"llama", "-t"}) == 0);
}

void versions_match_by_number_and_commit() {
    const GgmlVersion version{"0.12.0", "3c585b3"};
    CHECK(version.matches({"0.12.0", "3c585b3aa-dirty"}));
    CHECK(version.matches({"0.12.0", "unknown"}));
    CHECK(!version.matches({"0.12.0", "4c585b3"}));
    CHECK(!version.matches({"0.12.1", "3c585b3"}));
}

} // namespace

int main() {
    ggml_backend_load_all();
    check_ggml_layout();
    Job job;
    job.exchange_process_infos(0, "");
    Settings settings;
    settings.device_name = "CPU";
    Executor executor(job, settings);
    job.exchange_device_infos(executor.describe_device());

    RUN(good_commands_run)(executor);
    RUN(regions_outside_a_buffer_are_refused)(executor);
    RUN(unknown_ids_are_refused)(executor);
    RUN(bad_graphs_are_refused)(executor);
    RUN(damaged_commands_stay_in_bounds)(executor);
    RUN(an_allocation_counts_before_it_is_written)(executor);
    RUN(a_freed_buffer_takes_its_graphs_with_it)(executor);

    const fs::path scratch = fs::temp_directory_path() / join_text("gxcl-worker-test-", getpid());
    RUN(the_cache_keeps_to_its_limit)(scratch / "limit");
    RUN(the_cache_replaces_damaged_pieces)(scratch / "damage");
    fs::remove_all(scratch);

    RUN(settings_are_read_as_users_type_them)();
    RUN(versions_match_by_number_and_commit)();
}
