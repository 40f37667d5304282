// Tests the ways to make, query and end a gxcl::Communicator.
#include <thread>

#include "check.hpp"

using gxcl::Communicator;
using namespace std::chrono_literals;

static_assert(!std::is_copy_constructible_v<Communicator> && std::is_nothrow_move_constructible_v<Communicator>);

static int sum_of_ones(const Communicator &comm) {
    int value = 1;
    comm.all_reduce(&value, 1);
    return value;
}

static bool is_valid(gxclComm_t handle) {
    int rank = 0;
    return gxclCommUserRank(handle, &rank) == gxclSuccess;
}

static void wait_until_ready(const Communicator &comm) {
    while (comm.status() == gxclInProgress) {
        std::this_thread::sleep_for(1ms);
    }
    gxcl::check(comm.status());
}

static gxclConfig_t non_blocking() {
    gxclConfig_t config = gxcl::default_config();
    config.blocking = 0;
    return config;
}

static void test_ownership() {
    Communicator comm;
    CHECK(!comm);
    THROWS(comm.barrier(), gxclInvalidArgument, "NULL");
    THROWS(comm.split(0), gxclInvalidArgument, "NULL");

    comm = Communicator::from_id(gxcl::unique_id(), 0, 1);
    CHECK(comm && comm.rank() == 0 && comm.size() == 1 && comm.device() == -1);
    const gxclComm_t first = comm.handle();
    comm = comm.split(0);
    CHECK(!is_valid(first));

    const gxclComm_t second = comm.release();
    CHECK(!comm && is_valid(second));
    {
        const Communicator owner(second);
    }
    CHECK(!is_valid(second));

    THROWS(Communicator::from_id(gxcl::unique_id(), 2, 2), gxclInvalidArgument, "rank 2");
    THROWS(Communicator::init_all(-1), gxclInvalidArgument, "out of range");
    THROWS(Communicator::init_all(1 << 30), gxclInvalidArgument, "out of range");
    THROWS(Communicator::init_all(2, {0}), gxclInvalidArgument, "the list of devices has 1");
}

static void test_one_thread_makes_several_ranks_in_a_group() {
    const gxclUniqueId id = gxcl::unique_id();
    std::vector<Communicator> parents;
    gxcl::Group inits;
    for (int rank = 0; rank < 2; rank++) {
        parents.push_back(Communicator::from_id(id, rank, 2));
    }
    inits.end();

    // The children get their handles at the end of the group, after the vector has moved them.
    std::vector<Communicator> children;
    gxcl::Group splits;
    for (const Communicator &parent : parents) {
        children.push_back(parent.split(0, -parent.rank()));
    }
    splits.end();
    CHECK(children[0].rank() == 1 && children[1].rank() == 0);
}

// The communicator is destroyed before the group, whose end then writes to the place of its handle.
static void test_an_init_in_a_discarded_group() {
    const auto fail_after_one_init = [] {
        const gxclUniqueId id = gxcl::unique_id();
        gxcl::Group group;
        const auto valid = Communicator::from_id(id, 0, 2);
        const auto invalid = Communicator::from_id(id, 5, 2);
    };
    THROWS(fail_after_one_init(), gxclInvalidArgument, "rank 5");
}

static void test_non_blocking() {
    const auto parent = Communicator::from_environment(non_blocking());
    wait_until_ready(parent);
    const auto child = parent.split(parent.rank() % 2);
    wait_until_ready(parent);
    wait_until_ready(child);
    CHECK(child.size() == (parent.rank() == 1 ? 1 : 2));
    parent.barrier();
    wait_until_ready(parent);

    // The other rank never comes, and the destructor cancels the init.
    const auto lonely = Communicator::from_id(gxcl::unique_id(), 0, 2, non_blocking());
    CHECK(lonely.status() == gxclInProgress);
}

static void test_shrink_and_grow(const Communicator &world) {
    constexpr int last = RANKS - 1;
    const int rank = world.rank();
    CHECK(static_cast<bool>(world.split(rank == last ? GXCL_SPLIT_NOCOLOR : 0)) == (rank != last));

    // The last rank leaves, and comes back as a newcomer.
    Communicator comm;
    if (rank != last) {
        comm = world.shrink({last});
        CHECK(sum_of_ones(comm) == last);
    }
    gxclUniqueId id = rank == 0 ? comm.grow_id() : gxclUniqueId{};
    world.broadcast(id.internal, 0);
    if (rank == last) {
        comm = Communicator::from_grow_id(id, last, RANKS);
    } else if (rank == 0) {
        comm = comm.grow(RANKS, id);
    } else {
        comm = comm.grow(RANKS);
    }
    CHECK(sum_of_ones(comm) == RANKS);
}

static void test_timeout() {
    const auto pair = Communicator::init_all(2);
    THROWS(pair[0].set_timeout(-1s), gxclInvalidArgument, "");
    THROWS(pair[0].set_timeout(std::chrono::hours::max()), gxclInvalidArgument, "out of range");
    pair[0].set_hop_budget(24h);
    pair[0].set_timeout(20ms);
    const gxcl::Range range(pair[0], "a barrier that times out");
    THROWS(pair[0].barrier(), gxclTimeout, "rank 1");
    CHECK(pair[0].status() == gxclTimeout);
    CHECK(pair[0].counters().calls == 0 && pair[0].peer_counters(1).arrivalWaitNs > 0);
}

static void test_abort_from_another_thread() {
    const auto pair = Communicator::init_all(2);
    CHECK(pair[1].failed_ranks().empty());
    std::thread aborter([&] {
        std::this_thread::sleep_for(20ms);
        pair[0].abort();
    });
    bool barrier_failed = false;
    try {
        pair[0].barrier();
    } catch (const gxcl::Error &) {
        barrier_failed = true;
    }
    aborter.join();
    CHECK(barrier_failed && !pair[0]);
    pair[0].abort();

    int value = 0;
    THROWS(pair[1].recv(&value, 1, 0), gxclRemoteError, "rank 0");
    CHECK(pair[1].failed_ranks() == std::vector<int>{0});
}

void test_lifecycle(const Communicator &world) {
    test_ownership();
    test_one_thread_makes_several_ranks_in_a_group();
    test_an_init_in_a_discarded_group();
    test_non_blocking();
    test_shrink_and_grow(world);
    test_timeout();
    test_abort_from_another_thread();
}
