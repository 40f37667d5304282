// Tests gxcl::Group and gxcl::Request.
#include <future>

#include "check.hpp"

using gxcl::Communicator;
using gxcl::Group;
using gxcl::Request;
using namespace std::chrono_literals;

static_assert(!std::is_copy_constructible_v<Request> && std::is_nothrow_move_constructible_v<Request>);
static_assert(!std::is_copy_constructible_v<Group>);

static Request start_sum(const Communicator &comm, int &value) {
    Group group;
    comm.all_reduce(&value, 1);
    return group.end_async();
}

static Request start_recv(const Communicator &comm, int &value, int peer) {
    Group group;
    comm.recv(&value, 1, peer);
    return group.end_async();
}

// Fails unless a call runs at once, which shows that no group has been left open.
static void check_no_group_is_open(const Communicator &comm) {
    int value = 1;
    comm.all_reduce(&value, 1);
    CHECK(value == RANKS);
}

static void test_a_group_ends_with_its_scope(const Communicator &comm) {
    int value = 1;
    {
        Group outer;
        {
            Group inner;
            comm.all_reduce(&value, 1);
        }
        CHECK(value == 1);
    }
    CHECK(value == RANKS);

    Group group;
    group.end();
    THROWS(group.end(), gxclInvalidUsage, "ended already");
}

static void test_the_destructor_reports_a_failure(const Communicator &comm) {
    const auto send_to_self_without_recv = [&] {
        const int value = 0;
        Group group;
        comm.send(&value, 1, comm.rank());
    };
    THROWS(send_to_self_without_recv(), gxclInvalidUsage, "");
    check_no_group_is_open(comm);
}

static void test_an_exception_discards_the_group(const Communicator &comm) {
    // Only rank 0 makes this call, so it would hang or mismatch if it ran.
    if (comm.rank() == 0) {
        int value = 5;
        try {
            Group outer;
            Group inner;
            comm.all_reduce(&value, 1, gxclProd);
            throw std::logic_error("the program's own");
        } catch (const std::logic_error &) {
        }
        CHECK(value == 5);
    }
    check_no_group_is_open(comm);
}

static void test_a_group_runs_in_a_destructor_during_unwinding(const Communicator &comm) {
    struct SumOnExit {
        const Communicator &comm;
        int &value;
        ~SumOnExit() {
            Group group;
            comm.all_reduce(&value, 1);
        }
    };
    int value = 1;
    try {
        const SumOnExit guard{comm, value};
        throw std::logic_error("the program's own");
    } catch (const std::logic_error &) {
    }
    CHECK(value == RANKS);
}

static void test_a_refused_end_async_leaves_no_group_open(const Communicator &comm) {
    const auto end_inner_group = [] {
        Group outer;
        Group inner;
        const Request request = inner.end_async();
    };
    THROWS(end_inner_group(), gxclInvalidUsage, "");
    check_no_group_is_open(comm);

    Group group;
    int value = 0;
    THROWS(comm.broadcast(&value, 1, RANKS), gxclInvalidArgument, "root");
    THROWS(group.end_async().wait(), gxclInvalidArgument, "root");
    check_no_group_is_open(comm);
}

static void test_waiting(const Communicator &comm) {
    const int rank = comm.rank();
    int value = -1;
    Request request;
    CHECK(!request && request.test());
    // Rank 1 sends only after the barrier, so rank 0's receive cannot be complete before that.
    if (rank == 0) {
        request = start_recv(comm, value, 1);
        CHECK(!request.test());
        CHECK(!request.wait_for(-1s) && !request.wait_for(1500us));
        CHECK(request);
    }
    comm.barrier();
    if (rank == 1) {
        comm.send(&rank, 1, 0);
    }
    CHECK(request.wait_for(std::chrono::hours::max()));
    CHECK(!request && value == (rank == 0 ? 1 : -1));
    request.wait();
}

static void test_destruction_and_assignment_wait(const Communicator &comm) {
    int first = 1;
    int second = 2;
    {
        Request request = start_sum(comm, first);
        request = start_sum(comm, second);
        CHECK(first == RANKS);
        const Request moved = std::move(request);
    }
    CHECK(second == 2 * RANKS);
}

static void test_completion_callback(const Communicator &comm) {
    int value = 1;
    const auto seen_value = std::make_shared<std::promise<int>>();
    Request request = start_sum(comm, value);
    request.on_completion([seen_value, &value](gxclResult_t result) {
        seen_value->set_value(result == gxclSuccess ? value : -1);
        throw std::runtime_error("this exception is expected, and must not reach gxcl");
    });
    CHECK(seen_value->get_future().get() == RANKS);
    request.wait();
    THROWS(request.on_completion([](gxclResult_t) {}), gxclInvalidArgument, "");
}

static void test_a_failed_request_throws() {
    const auto pair = Communicator::init_all(2);
    int value = 0;
    Request request = start_recv(pair[0], value, 1);
    pair[0].revoke();
    THROWS(request.wait(), gxclInvalidUsage, "revoked");
    CHECK(!request);
}

void test_groups_and_requests(const Communicator &world) {
    test_a_group_ends_with_its_scope(world);
    test_the_destructor_reports_a_failure(world);
    test_an_exception_discards_the_group(world);
    test_a_group_runs_in_a_destructor_during_unwinding(world);
    test_a_refused_end_async_leaves_no_group_open(world);
    test_waiting(world);
    test_destruction_and_assignment_wait(world);
    test_completion_callback(world);
    test_a_failed_request_throws();
}
