// Tests each call that communicates in each of its forms, and the checks of sizes.
#include <array>
#if __cplusplus >= 202002L
#include <span>
#endif

#include "check.hpp"

using gxcl::Communicator;
using Ints = std::vector<int>;

struct Bfloat16 {
    std::uint16_t bits;
};

template <> struct gxcl::DataType<Bfloat16> {
    static constexpr gxclDataType_t value = gxclBfloat16;
};

static_assert(gxcl::data_type_v<signed char> == gxclInt8 && gxcl::data_type_v<unsigned char> == gxclUint8);
static_assert(gxcl::data_type_v<short> == gxclInt16 && gxcl::data_type_v<unsigned short> == gxclUint16);
static_assert(gxcl::data_type_v<const int> == gxclInt32 && gxcl::data_type_v<unsigned> == gxclUint32);
static_assert(gxcl::data_type_v<long> == gxclInt64 && gxcl::data_type_v<unsigned long long> == gxclUint64);
static_assert(gxcl::data_type_v<bool> == gxclBool && gxcl::data_type_v<std::byte> == gxclUint8);
static_assert(gxcl::data_type_v<double> == gxclFloat64 && gxcl::data_type_v<std::complex<float>> == gxclComplex64);

// True if comm.all_reduce takes arguments of these types.
template <class... Arguments> constexpr bool can_all_reduce() {
    auto call = [](auto &&...arguments) -> decltype(std::declval<Communicator>().all_reduce(arguments...)) {};
    return std::is_invocable_v<decltype(call), Arguments...>;
}

static_assert(can_all_reduce<float *, float *, int, gxclRedOp_t>());
static_assert(!can_all_reduce<float *, float *, gxclRedOp_t>(), "an operator is no count");
static_assert(!can_all_reduce<float *, double *, int>(), "the element types differ");
static_assert(!can_all_reduce<Ints &, Ints &, int>(), "a count is neither an operator nor a stream");

// Rank r holds 10r, 10r + 1 and 10r + 2.
static Ints input_of(int rank) { return {10 * rank, 10 * rank + 1, 10 * rank + 2}; }

// Compares an output, and overwrites it so that the next call has to fill it again.
static bool take(Ints &output, const Ints &expected) {
    const bool is_equal = output == expected;
    std::fill(output.begin(), output.end(), -1);
    return is_equal;
}

static void test_all_reduce(const Communicator &comm) {
    const Ints input = input_of(comm.rank());
    Ints output(RANKS);
    comm.all_reduce(input, output);
    CHECK(take(output, {30, 33, 36}));
    comm.all_reduce(input.data(), output.data(), 3, gxclMax);
    CHECK(take(output, {20, 21, 22}));
    comm.all_reduce(input.data(), output.data(), 3, gxclInt32, gxclMin, nullptr);
    CHECK(take(output, {0, 1, 2}));

    // A bf16 has eight significant bits.
    std::vector<float> rounded = {257.0f};
    comm.all_reduce(rounded, comm.compressed_sum(gxclCompressionBf16));
    CHECK(rounded[0] == 256.0f * RANKS);

    Ints in_place = {1, 1, 1};
    comm.all_reduce(in_place);
    comm.all_reduce(in_place.data(), 2);
    comm.all_reduce(in_place.data(), 1, gxclInt32, gxclProd);
    CHECK(take(in_place, {729, 9, 3}));
}

static void test_rooted_calls(const Communicator &comm) {
    constexpr int root = 1;
    const int rank = comm.rank();
    const bool is_root = rank == root;
    const Ints input = input_of(rank);
    const Ints root_input = is_root ? input : Ints{};
    const int *root_input_pointer = is_root ? input.data() : nullptr;
    Ints output(RANKS);
    Ints root_output(is_root ? RANKS : 0);
    const auto on_root = [&](Ints values) { return is_root ? values : Ints{}; };

    comm.broadcast(root_input, output, root);
    CHECK(take(output, input_of(root)));
    comm.broadcast(root_input_pointer, output.data(), 3, root);
    CHECK(take(output, input_of(root)));
    comm.broadcast(root_input_pointer, output.data(), 3, gxclInt32, root);
    CHECK(take(output, input_of(root)));

    output = input;
    comm.broadcast(output, 0);
    CHECK(output == input_of(0));
    output = input;
    comm.broadcast(output.data(), 2, 1);
    comm.broadcast(&output[2], 1, gxclInt32, 2);
    CHECK(take(output, {10, 11, 22}));

    comm.reduce(input, root_output, gxclSum, root);
    CHECK(take(root_output, on_root({30, 33, 36})));
    comm.reduce(input.data(), root_output.data(), 3, gxclMax, root);
    CHECK(take(root_output, on_root({20, 21, 22})));
    comm.reduce(input.data(), root_output.data(), 3, gxclInt32, gxclMin, root);
    CHECK(take(root_output, on_root({0, 1, 2})));

    Ints one = {rank};
    comm.gather(one, root_output, root);
    CHECK(take(root_output, on_root({0, 1, 2})));
    if (is_root) {
        comm.gather(input.data(), root_output.data(), 1, root);
    } else {
        comm.gather(input.data(), nullptr, 1, root);
    }
    CHECK(take(root_output, on_root({0, 10, 20})));
    comm.gather(&input[1], root_output.data(), 1, gxclInt32, root);
    CHECK(take(root_output, on_root({1, 11, 21})));

    comm.scatter(root_input, one, root);
    CHECK(take(one, {10 + rank}));
    comm.scatter(root_input_pointer, one.data(), 1, root);
    CHECK(take(one, {10 + rank}));
    comm.scatter(root_input_pointer, one.data(), 1, gxclInt32, root);
    CHECK(take(one, {10 + rank}));
}

static void test_calls_with_a_block_for_each_rank(const Communicator &comm) {
    const int rank = comm.rank();
    const Ints input = input_of(rank);
    Ints output(RANKS);
    Ints one = {rank};

    comm.all_gather(one, output);
    CHECK(take(output, {0, 1, 2}));
    comm.all_gather(input.data(), output.data(), 1);
    CHECK(take(output, {0, 10, 20}));
    comm.all_gather(&input[2], output.data(), 1, gxclInt32);
    CHECK(take(output, {2, 12, 22}));

    comm.reduce_scatter(input, one);
    CHECK(take(one, {30 + 3 * rank}));
    comm.reduce_scatter(input.data(), one.data(), 1, gxclMax);
    CHECK(take(one, {20 + rank}));
    comm.reduce_scatter(input.data(), one.data(), 1, gxclInt32, gxclMin);
    CHECK(take(one, {rank}));

    const Ints transposed = {rank, 10 + rank, 20 + rank};
    comm.all_to_all(input, output);
    CHECK(take(output, transposed));
    comm.all_to_all(input.data(), output.data(), 1);
    CHECK(take(output, transposed));
    comm.all_to_all(input.data(), output.data(), 1, gxclInt32);
    CHECK(take(output, transposed));
}

static void test_variable_counts(const Communicator &comm) {
    const int rank = comm.rank();
    const Ints input = input_of(rank);
    const std::vector<std::size_t> counts = {2, 0, 1};
    const std::size_t ones[RANKS] = {1, 1, 1};
    Ints output(RANKS, -1);

    comm.all_gather_v(input, output, counts);
    CHECK(take(output, {0, 1, 20}));
    // The displacement of an empty block does not count towards the size of the output.
    comm.all_gather_v(input.data(), output, counts, {1, 99, 0});
    CHECK(take(output, {20, 0, 1}));
    comm.all_gather_v(input.data(), output.data(), counts, {}, gxclInt32);
    CHECK(take(output, {0, 1, 20}));

    const Ints shares[RANKS] = {{20, 21, -1}, {-1, -1, -1}, {22, -1, -1}};
    comm.reduce_scatter_v(input, output, counts, gxclMax);
    CHECK(take(output, shares[rank]));
    comm.reduce_scatter_v(input.data(), output.data(), counts, gxclInt32, gxclMax);
    CHECK(take(output, shares[rank]));

    comm.all_to_all_v(input, ones, {}, output, ones, {2, 1, 0});
    CHECK(take(output, {20 + rank, 10 + rank, rank}));
    comm.all_to_all_v(input.data(), ones, {}, output.data(), ones, {}, gxclInt32);
    CHECK(take(output, {rank, 10 + rank, 20 + rank}));
}

static void test_send_and_recv(const Communicator &comm) {
    const int next = (comm.rank() + 1) % RANKS;
    const int previous = (comm.rank() + RANKS - 1) % RANKS;
    const Ints input = input_of(comm.rank());
    Ints untagged(RANKS);
    int tagged[2] = {-1, -1};
    int sender = -1;

    gxcl::Group group;
    comm.send(&input[1], 1, next, gxcl::Tag{7});
    comm.send(&input[2], 1, gxclInt32, next, gxcl::Tag{UINT64_MAX});
    comm.send(input, next);
    comm.recv(untagged, previous);
    comm.recv(&tagged[1], 1, gxclInt32, previous, gxcl::Tag{UINT64_MAX});
    comm.recv(tagged, 1, gxcl::any_source(&sender), gxcl::Tag{7});
    group.end();
    CHECK(untagged == input_of(previous));
    CHECK(tagged[0] == 10 * previous + 1 && tagged[1] == 10 * previous + 2);
    CHECK(sender == previous);
}

static void test_kinds_of_range(const Communicator &comm) {
    // A C array is a range, unless a count follows it.
    const double halves[2] = {0.5, 1.5};
    double sums[2] = {0, 0};
    comm.all_reduce(halves, sums, gxclSum);
    CHECK(sums[0] == 1.5 && sums[1] == 4.5);
    comm.all_reduce(halves, sums, 1, gxclMax);
    CHECK(sums[0] == 0.5 && sums[1] == 4.5);
    sums[1] = comm.rank();
    comm.broadcast(sums, 1, 0);
    CHECK(sums[1] == comm.rank());
    comm.broadcast(sums, 2);
    CHECK(sums[1] == 2);

    std::array<std::complex<float>, 1> complex = {{{1, 2}}};
    comm.all_reduce(complex);
    CHECK(complex[0] == std::complex<float>(3, 6));

    std::array<Bfloat16, 1> one_then_three = {{{0x3f80}}};
    comm.all_reduce(one_then_three);
    CHECK(one_then_three[0].bits == 0x4040);

    std::string text = "...";
    comm.broadcast(std::string_view("abc"), text, 0);
    CHECK(text == "abc");

    Ints empty;
    comm.all_reduce(empty);

#if __cplusplus >= 202002L
    Ints all(RANKS, comm.rank());
    const std::span<const int> own = std::span(all).subspan(static_cast<std::size_t>(comm.rank()), 1);
    comm.all_gather(own, std::span(all));
    CHECK(all == (Ints{0, 1, 2}));
    comm.all_reduce(std::span(all).last<2>());
    CHECK(all == (Ints{0, 3, 6}));
#endif
}

static void test_streams(const Communicator &comm) {
    // A cudaStream_t points to a struct that is never defined. A host communicator takes only the streams 0, 1 and 2.
    using CudaStream = struct OpaqueStream *;
    Ints values = {1};
    comm.all_reduce(values, gxclSum, reinterpret_cast<CudaStream>(2));
    comm.barrier(nullptr);
    THROWS(comm.all_reduce(values, gxclSum, reinterpret_cast<CudaStream>(64)), gxclInvalidArgument, "stream");
    CHECK(values[0] == RANKS);
}

// Only one rank makes these calls, so none of them may reach the peers.
static void test_wrong_sizes(const Communicator &comm) {
    const int root = comm.rank();
    Ints two(2);
    Ints three(3);
    THROWS(comm.all_reduce(three, two), gxclInvalidArgument, "all_reduce: the output has 2 elements, and needs 3");
    THROWS(comm.broadcast(two, three, root), gxclInvalidArgument, "the input has 2");
    THROWS(comm.reduce(three, two, gxclSum, root), gxclInvalidArgument, "the output has 2");
    THROWS(comm.all_gather(two, three), gxclInvalidArgument, "needs 6");
    THROWS(comm.reduce_scatter(three, two), gxclInvalidArgument, "needs 6");
    THROWS(comm.gather(two, three, root), gxclInvalidArgument, "needs 6");
    THROWS(comm.scatter(three, two, root), gxclInvalidArgument, "needs 6");
    THROWS(comm.all_to_all(two, two), gxclInvalidArgument, "a multiple of 3");
    THROWS(comm.all_to_all(three, two), gxclInvalidArgument, "needs 3");

    const std::size_t ones[RANKS] = {1, 1, 1};
    const std::size_t too_few[2] = {1, 1};
    const std::size_t far[RANKS] = {0, 1, SIZE_MAX};
    Ints none;
    THROWS(comm.all_gather_v(two, three, too_few), gxclInvalidArgument, "a list of counts has 2");
    THROWS(comm.all_gather_v(two, three, ones, too_few), gxclInvalidArgument, "a list of displacements has 2");
    THROWS(comm.all_gather_v(two, three, ones, far), gxclInvalidArgument, "the output has 3");
    THROWS(comm.all_gather_v(none, three, ones), gxclInvalidArgument, "the input has 0");
    THROWS(comm.reduce_scatter_v(two, three, ones), gxclInvalidArgument, "needs at least 3");
    THROWS(comm.reduce_scatter_v(three, none, ones), gxclInvalidArgument, "the output has 0");
    THROWS(comm.all_to_all_v(two, ones, {}, three, ones, {}), gxclInvalidArgument, "the input has 2");
    THROWS(comm.all_to_all_v(three, ones, {}, two, ones, {}), gxclInvalidArgument, "the output has 2");
}

void test_collectives(const Communicator &world) {
    if (world.rank() == 0) {
        test_wrong_sizes(world);
    }
    test_all_reduce(world);
    test_rooted_calls(world);
    test_calls_with_a_block_for_each_rank(world);
    test_variable_counts(world);
    test_send_and_recv(world);
    test_kinds_of_range(world);
    test_streams(world);
}
