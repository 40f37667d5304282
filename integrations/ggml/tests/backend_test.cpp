// Tests the back end through ggml's public interface. It runs as three ranks under `gxcl run --ggml`.
//
// With an argument, it runs one case that ends the job instead. tests/CMakeLists.txt checks the message of each.

#include "check.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <numeric>
#include <random>
#include <unistd.h>
#include <vector>

namespace {

constexpr int ranks = 3;

using Floats = std::vector<float>;

ggml_backend_dev_t device_of(int rank) {
    ggml_backend_dev_t device = ggml_backend_dev_by_name(("GXCL" + std::to_string(rank)).c_str());
    CHECK(device != nullptr);
    return device;
}

// Tensors on one device. Make them in `context`, and then call `allocate`.
struct Workspace {
    ggml_backend_ptr backend;
    ggml_context_ptr context{ggml_init({1 << 20, nullptr, /*no_alloc=*/true})};
    std::vector<ggml_backend_buffer_ptr> buffers;

    explicit Workspace(ggml_backend_dev_t device) : backend(ggml_backend_dev_init(device, nullptr)) {}
    explicit Workspace(int rank) : Workspace(device_of(rank)) {}

    ggml_backend_buffer_t allocate() {
        buffers.emplace_back(ggml_backend_alloc_ctx_tensors(context.get(), backend.get()));
        CHECK(buffers.back() != nullptr);
        return buffers.back().get();
    }

    ggml_tensor *tensor_with(const Floats &values) {
        ggml_tensor *tensor =
            ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, static_cast<std::int64_t>(values.size()));
        allocate();
        ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
        return tensor;
    }

    ggml_cgraph *graph_for(ggml_tensor *output) {
        ggml_set_output(output);
        ggml_cgraph *graph = ggml_new_graph_custom(context.get(), 256, false);
        ggml_build_forward_expand(graph, output);
        allocate();
        return graph;
    }

    ggml_status compute(ggml_cgraph *graph) { return ggml_backend_graph_compute(backend.get(), graph); }
};

Floats values_of(const ggml_tensor *tensor) {
    Floats values(static_cast<std::size_t>(ggml_nelements(tensor)));
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
    return values;
}

Floats counting_from(float first, std::size_t count) {
    Floats values(count);
    std::iota(values.begin(), values.end(), first);
    return values;
}

Floats random_floats(std::size_t count) {
    std::mt19937 random(static_cast<unsigned>(count));
    Floats values(count);
    std::generate(values.begin(), values.end(), [&] { return std::normal_distribution<float>()(random); });
    return values;
}

// This is more than two of the pieces that rank 0 cuts transfers into, and no multiple of one.
constexpr std::size_t large_count = 2'300'001;

void data_comes_back_as_written(int rank) {
    Workspace workspace(rank);
    Floats expected = counting_from(0, large_count);
    ggml_tensor *tensor = workspace.tensor_with(expected);
    CHECK(values_of(tensor) == expected);

    // Two floats from each row of three go into rows of five, from the second float on.
    const Floats rows{-1, -2, 0, -3, -4, 0};
    ggml_backend_tensor_set_2d(tensor, rows.data(), 4, 8, 2, 20, 12);
    ggml_backend_tensor_memset(tensor, 0, 36, 4);
    const Floats start{0, -1, -2, 3, 4, 5, -3, -4, 8, 0};
    std::copy(start.begin(), start.end(), expected.begin());
    CHECK(values_of(tensor) == expected);

    Floats read(6, 0);
    ggml_backend_tensor_get_2d_async(workspace.backend.get(), tensor, read.data(), 4, 8, 2, 20, 12);
    // A read that is under way must not see a later write.
    ggml_backend_buffer_clear(tensor->buffer, 0);
    ggml_backend_synchronize(workspace.backend.get());
    CHECK(read == rows);
    CHECK(values_of(tensor) == Floats(large_count, 0));
}

void tensors_are_copied_between_any_two_ranks() {
    for (int sender = 0; sender < ranks; sender++) {
        for (int receiver = 0; receiver < ranks; receiver++) {
            Workspace source(sender);
            Workspace target(receiver);
            const Floats values = counting_from(static_cast<float>(sender), large_count);
            ggml_tensor *from = source.tensor_with(values);
            ggml_tensor *to = target.tensor_with(Floats(large_count, -1));
            ggml_backend_tensor_copy_async(source.backend.get(), target.backend.get(), from, to);
            CHECK(values_of(to) == values);
        }
    }
}

// A quantised weight, and its product with a few columns.
struct Product {
    static constexpr std::int64_t size = 256;
    Workspace workspace;
    ggml_tensor *weight;
    ggml_tensor *result;
    std::vector<char> quantised;

    explicit Product(ggml_backend_dev_t device) : workspace(device) {
        ggml_context *context = workspace.context.get();
        weight = ggml_set_name(ggml_new_tensor_2d(context, GGML_TYPE_Q4_0, size, size), "the-weight");
        ggml_backend_buffer_set_usage(workspace.allocate(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        quantised.resize(ggml_nbytes(weight));
        ggml_quantize_chunk(GGML_TYPE_Q4_0, random_floats(size * size).data(), quantised.data(), 0, size, size,
                            nullptr);
        // With a weight cache, this order checks that a piece which had to be sent late does not overwrite a newer one.
        const std::vector<char> earlier(quantised.size(), static_cast<char>(getpid()));
        ggml_backend_tensor_set(weight, earlier.data(), 0, earlier.size());
        ggml_backend_tensor_set(weight, quantised.data(), 0, quantised.size());

        ggml_tensor *input = ggml_reshape_2d(context, workspace.tensor_with(random_floats(size * 5)), size, 5);
        result = ggml_mul_mat(context, weight, input);
        CHECK(ggml_backend_dev_supports_op(device, result));
        CHECK(workspace.compute(workspace.graph_for(result)) == GGML_STATUS_SUCCESS);
    }
};

void a_product_matches_the_local_cpu(int rank) {
    const Floats expected = values_of(Product(ggml_backend_dev_by_name("CPU")).result);
    const Floats found = values_of(Product(device_of(rank)).result);
    // The values are about 16 in size. Devices differ in how they quantise the columns.
    const auto is_close = [](float left, float right) { return std::fabs(left - right) < 0.5F; };
    CHECK(std::equal(expected.begin(), expected.end(), found.begin(), is_close));
}

// From its second run on, a graph's output is fetched in advance.
void an_output_is_never_stale(int rank) {
    Workspace workspace(rank);
    ggml_tensor *input = workspace.tensor_with({0, 0});
    ggml_tensor *output = ggml_scale(workspace.context.get(), input, 2);
    ggml_cgraph *graph = workspace.graph_for(output);
    for (float step = 1; step < 6; step++) {
        const Floats values{step, -step};
        ggml_backend_tensor_set(input, values.data(), 0, 8);
        CHECK(workspace.compute(graph) == GGML_STATUS_SUCCESS);
        CHECK(values_of(output) == (Floats{2 * step, -2 * step}));
        ggml_backend_tensor_set(output, values.data(), 0, 8);
        CHECK(values_of(output) == values);
    }
}

void graphs_that_were_evicted_are_sent_again() {
    Workspace workspace(1);
    ggml_tensor *input = workspace.tensor_with({1});
    ggml_tensor *first = ggml_scale(workspace.context.get(), input, 1);
    ggml_tensor *last = first;
    for (int node = 0; node < 200; node++) {
        last = ggml_neg(workspace.context.get(), last);
    }
    ggml_cgraph *graph = workspace.graph_for(last);
    // Each factor makes another graph, and a hundred of those have more tensors than a worker keeps.
    for (int run = 0; run < 250; run++) {
        const auto factor = static_cast<float>(run % 100);
        std::copy_n(reinterpret_cast<const char *>(&factor), sizeof(factor),
                    reinterpret_cast<char *>(first->op_params));
        CHECK(workspace.compute(graph) == GGML_STATUS_SUCCESS);
        CHECK(values_of(last) == Floats{factor});
    }
}

template <class Function> Function optional_function(const char *name) {
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(device_of(0));
    return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(registry, name));
}

// Rank r holds r + 1 everywhere. `idle_rank` has not computed its tensor, and counts as 0.
Floats all_reduce(const std::vector<int> &members, int idle_rank = -1) {
    std::vector<Workspace> workspaces(members.begin(), members.end());
    std::vector<ggml_backend_t> backends;
    std::vector<ggml_tensor *> tensors;
    for (std::size_t index = 0; index < members.size(); index++) {
        backends.push_back(workspaces[index].backend.get());
        tensors.push_back(workspaces[index].tensor_with(Floats(large_count, static_cast<float>(members[index] + 1))));
        tensors.back()->flags = members[index] == idle_rank ? 0 : GGML_TENSOR_FLAG_COMPUTE;
    }
    void *group =
        optional_function<ggml_backend_comm_init_t>("ggml_backend_comm_init")(backends.data(), backends.size());
    if (group == nullptr) {
        return {};
    }
    CHECK(optional_function<ggml_backend_comm_allreduce_tensor_t>("ggml_backend_comm_allreduce_tensor")(
        group, tensors.data()));
    optional_function<ggml_backend_comm_free_t>("ggml_backend_comm_free")(group);
    for (const ggml_tensor *tensor : tensors) {
        CHECK(values_of(tensor) == values_of(tensors[0]));
    }
    return values_of(tensors[0]);
}

void any_set_of_ranks_can_sum() {
    CHECK(all_reduce({0, 1, 2}) == Floats(large_count, 6));
    CHECK(all_reduce({0, 1, 2}, 1) == Floats(large_count, 4));
    CHECK(all_reduce({2, 1}) == Floats(large_count, 5));
    CHECK(all_reduce({2, 0}) == Floats(large_count, 4));
    CHECK(all_reduce({1, 1}).empty());
}

void a_failed_allocation_is_not_the_end() {
    std::size_t free = 0;
    std::size_t total = 0;
    ggml_backend_dev_memory(device_of(1), &free, &total);
    CHECK(free > 0 && free <= total);
    CHECK(ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(device_of(1)), std::size_t{1} << 50) == nullptr);
    CHECK(values_of(Workspace(1).tensor_with({7})) == Floats{7});
}

void custom_ops_are_left_to_the_program() {
    Workspace workspace(1);
    const auto do_nothing = [](ggml_tensor *, const ggml_tensor *, int, int, void *) {};
    ggml_tensor *op = ggml_map_custom1(workspace.context.get(), workspace.tensor_with({1}), do_nothing, 1, nullptr);
    CHECK(!ggml_backend_dev_supports_op(device_of(1), op));
}

// Finds a worker among the launcher's children, by its rank in its environment.
pid_t process_of(int rank) {
    const std::string parent = std::to_string(getppid());
    std::ifstream children("/proc/" + parent + "/task/" + parent + "/children");
    for (pid_t child = 0; children >> child;) {
        std::ifstream environment("/proc/" + std::to_string(child) + "/environ");
        for (std::string variable; std::getline(environment, variable, '\0');) {
            if (variable == "GXCL_RANK=" + std::to_string(rank)) {
                return child;
            }
        }
    }
    CHECK(false);
    return 0;
}

void check_that_the_job_has_failed(Workspace &workspace, ggml_cgraph *graph) {
    CHECK(workspace.compute(graph) == GGML_STATUS_FAILED);
    CHECK(std::isnan(values_of(ggml_graph_node(graph, -1))[0]));
    CHECK(ggml_backend_alloc_buffer(workspace.backend.get(), 64) == nullptr);
    std::puts("the failure was reported");
}

void end_the_job(const std::string &how) {
    Workspace workspace(2);
    ggml_tensor *input = workspace.tensor_with({1});
    ggml_cgraph *graph = workspace.graph_for(ggml_neg(workspace.context.get(), input));
    CHECK(workspace.compute(graph) == GGML_STATUS_SUCCESS);
    if (how == "kill") {
        kill(process_of(2), SIGKILL);
    } else if (how == "bad-offset") {
        input->data = static_cast<char *>(input->data) + (1 << 20);
    }
    check_that_the_job_has_failed(workspace, graph);
}

// This passes in one of two ways, depending on whether this CPU and this ggml have repacked kernels.
void a_repacked_weight_is_never_read_as_plain() {
    const Product product(device_of(1));
    std::vector<char> read(product.quantised.size());
    ggml_backend_tensor_get(product.weight, read.data(), 0, read.size());
    CHECK(read == product.quantised || read == std::vector<char>(read.size(), '\xFF'));
    std::puts(read == product.quantised ? "the weight was not repacked" : "the read was refused");
}

} // namespace

int main(int argument_count, char **arguments) {
    ggml_backend_load_all();
    if (argument_count > 1) {
        const std::string name = arguments[1];
        name == "repacked" ? a_repacked_weight_is_never_read_as_plain() : end_the_job(name);
        return 0;
    }
    for (int rank = 0; rank < ranks; rank++) {
        RUN(data_comes_back_as_written)(rank);
        RUN(a_product_matches_the_local_cpu)(rank);
        RUN(an_output_is_never_stale)(rank);
    }
    RUN(tensors_are_copied_between_any_two_ranks)();
    RUN(graphs_that_were_evicted_are_sent_again)();
    RUN(any_set_of_ranks_can_sum)();
    RUN(a_failed_allocation_is_not_the_end)();
    RUN(custom_ops_are_left_to_the_program)();
}
