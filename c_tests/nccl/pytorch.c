/* Makes the calls of PyTorch's nccl2 back end, in its order and with its ways of waiting. Each of four processes runs
 * these as one rank. */
#include "client.h"
#include <sched.h>

enum { LAST_RANK = RANKS - 1 };

/* Returns the final result of a call on comm that has returned `status`. */
static ncclResult_t wait_for(ncclComm_t comm, ncclResult_t status) {
    while (status == ncclInProgress) {
        sched_yield();
        OK(ncclCommGetAsyncError(comm, &status));
    }
    return status;
}

#define COMPLETE(comm, call) OK(wait_for(comm, call))

/* PyTorch waits for the parent, then for the handle, and then for the child. */
static void wait_for_child(ncclComm_t parent, ncclResult_t status, ncclComm_t volatile *child) {
    COMPLETE(parent, status);
    while (*child == NULL) sched_yield();
    COMPLETE(*child, ncclInProgress);
}

static ncclConfig_t make_config(int blocking) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    config.commName = "default_pg";
    config.netName = "Socket";
    config.splitShare = 1;
    config.hostCftMode = ncclHostCftDisable;
    return config;
}

/* `world` stands for PyTorch's store, through which it hands out ids. */
static void share_id(ncclComm_t world, ncclUniqueId *id) { OK(ncclBcast(id, sizeof *id, ncclChar, 0, world, NULL)); }

static ncclComm_t init(ncclComm_t world, int rank, int ranks, int blocking) {
    ncclUniqueId id;
    if (rank == 0) OK(ncclGetUniqueId(&id));
    share_id(world, &id);
    if (rank >= ranks) return NULL;
    ncclConfig_t config = make_config(blocking);
    ncclComm_t comm = NULL;
    const ncclResult_t status = ncclCommInitRankConfig(&comm, ranks, id, rank, &config);
    CHECK(comm != NULL);
    COMPLETE(comm, status);
    return comm;
}

/* PyTorch asks a new communicator for the rank and the size. Its barrier is an all-reduce of one float. */
static void check_membership(ncclComm_t comm, int expected_rank, int expected_ranks) {
    int rank;
    int ranks;
    OK(ncclCommUserRank(comm, &rank));
    OK(ncclCommCount(comm, &ranks));
    CHECK(rank == expected_rank && ranks == expected_ranks);
    float value = 1;
    COMPLETE(comm, ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, NULL));
    CHECK(value == (float)ranks);
}

static void test_reductions(ncclComm_t comm, int rank) {
    int value = rank;
    COMPLETE(comm, ncclReduce(&value, rank == 1 ? &value : NULL, 1, ncclInt, ncclSum, 1, comm, NULL));
    CHECK(value == (rank == 1 ? SUM_OF_RANKS : rank));

    /* An empty tensor has no memory. */
    COMPLETE(comm, ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, comm, NULL));

    /* NCCL lets the operator be destroyed before the call is complete. */
    float factor = 0.5f;
    float scaled = (float)rank;
    ncclRedOp_t op;
    OK(ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat, ncclScalarHostImmediate, comm));
    const ncclResult_t status = ncclAllReduce(&scaled, &scaled, 1, ncclFloat, op, comm, NULL);
    OK(ncclRedOpDestroy(op, comm));
    COMPLETE(comm, status);
    CHECK(scaled == 0.5f * SUM_OF_RANKS);
}

/* A lone send or receive gets a group of its own, and an all-gather into a list is a group of broadcasts. */
static void test_grouped_calls(ncclComm_t comm, int rank) {
    int value = rank;
    OK(ncclGroupStart());
    if (rank % 2 == 0) {
        OK(ncclSend(&value, 1, ncclInt, rank + 1, comm, NULL));
    } else {
        OK(ncclRecv(&value, 1, ncclInt, rank - 1, comm, NULL));
    }
    COMPLETE(comm, ncclGroupEnd());
    CHECK(value == rank - rank % 2);

    int list[RANKS];
    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++) OK(ncclBroadcast(&rank, &list[root], 1, ncclInt, root, comm, NULL));
    COMPLETE(comm, ncclGroupEnd());
    for (int root = 0; root < RANKS; root++) CHECK(list[root] == root);

    /* After a refused call PyTorch closes the group, and goes on. */
    OK(ncclGroupStart());
    CHECK(ncclSend(&value, 1, ncclInt, RANKS, comm, NULL) == ncclInvalidArgument);
    CHECK(ncclGroupEnd() == ncclInvalidArgument);
}

/* The allocator registers its segments at any time, also in a group or a suspension. None of these calls is polled. */
static void test_memory(ncclComm_t comm) {
    char segment[64];
    void *registration;
    ncclWindow_t window;
    OK(ncclGroupStart());
    OK(ncclCommRegister(comm, segment, sizeof segment, &registration));
    OK(ncclGroupEnd());
    OK(ncclCommWindowRegister(comm, segment, sizeof segment, &window, NCCL_WIN_COLL_SYMMETRIC));

    OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    for (int statistic = ncclStatGpuMemSuspend; statistic <= ncclStatGpuMemTotal; statistic++) {
        uint64_t value;
        OK(ncclCommMemStats(comm, (ncclCommMemStat_t)statistic, &value));
        CHECK(value == (statistic == ncclStatGpuMemSuspended));
    }
    OK(ncclCommWindowDeregister(comm, window));
    OK(ncclCommDeregister(comm, registration));
    OK(ncclCommResume(comm));
}

/* The odd ranks make a subgroup. */
static void test_subgroup(ncclComm_t comm, int rank, int blocking) {
    const int is_member = rank % 2;
    ncclConfig_t config = make_config(blocking);
    ncclComm_t child = NULL;
    const ncclResult_t status = ncclCommSplit(comm, is_member ? 1 : NCCL_SPLIT_NOCOLOR, rank, &child, &config);
    if (!is_member) {
        COMPLETE(comm, status);
        CHECK(child == NULL);
        return;
    }
    wait_for_child(comm, status, &child);
    check_membership(child, rank / 2, RANKS / 2);
    OK(ncclCommDestroy(child));
}

void test_pytorch_process_group(ncclComm_t world, int rank) {
    for (int blocking = 0; blocking <= 1; blocking++) {
        ncclComm_t comm = init(world, rank, RANKS, blocking);
        check_membership(comm, rank, RANKS);
        test_reductions(comm, rank);
        test_grouped_calls(comm, rank);
        test_memory(comm);
        test_subgroup(comm, rank, blocking);
        check_membership(comm, rank, RANKS);
        OK(ncclCommDestroy(comm));
    }
}

/* A reconfiguration makes only non-blocking communicators, and aborts each parent as soon as its child is ready. */
static ncclComm_t shrink_without_last_rank(ncclComm_t comm) {
    ncclConfig_t config = make_config(0);
    int excluded = LAST_RANK;
    ncclComm_t smaller = NULL;
    wait_for_child(comm, ncclCommShrink(comm, &excluded, 1, &smaller, &config, NCCL_SHRINK_ABORT), &smaller);
    OK(ncclCommAbort(comm));
    return smaller;
}

/* The last rank has no comm, and joins. No other rank passes the id, not even the one that has made it. */
static void grow_by_last_rank(ncclComm_t world, ncclComm_t comm, int rank) {
    ncclUniqueId id;
    if (rank == 0) OK(ncclCommGetUniqueId(comm, &id));
    share_id(world, &id);
    ncclConfig_t config = make_config(0);
    ncclComm_t larger = NULL;
    if (rank == LAST_RANK) {
        const ncclResult_t status = ncclCommGrow(NULL, RANKS, &id, rank, &larger, &config);
        CHECK(larger != NULL && (status == ncclSuccess || status == ncclInProgress));
        COMPLETE(larger, ncclInProgress);
    } else {
        wait_for_child(comm, ncclCommGrow(comm, RANKS, NULL, -1, &larger, &config), &larger);
        OK(ncclCommAbort(comm));
    }
    check_membership(larger, rank, RANKS);
    OK(ncclCommDestroy(larger));
}

static void test_replacing_a_rank(ncclComm_t world, int rank, int blocking) {
    ncclComm_t comm = init(world, rank, RANKS, blocking);
    check_membership(comm, rank, RANKS);
    CHECK(sum_over_ranks(world, 1) == RANKS);
    if (rank == LAST_RANK) {
        OK(ncclCommAbort(comm));
        grow_by_last_rank(world, NULL, rank);
        return;
    }
    float value = 1;
    CHECK(wait_for(comm, ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, NULL)) == ncclRemoteError);
    COMPLETE(comm, ncclCommRevoke(comm, 0));
    grow_by_last_rank(world, shrink_without_last_rank(comm), rank);
}

/* If no rank leaves, PyTorch grows the communicator that it has, even one that it has revoked. */
static void test_adding_a_rank(ncclComm_t world, int rank, int blocking, int is_revoked) {
    ncclComm_t comm = init(world, rank, RANKS - 1, blocking);
    CHECK(sum_over_ranks(world, 1) == RANKS);
    if (comm && is_revoked) COMPLETE(comm, ncclCommRevoke(comm, 0));
    grow_by_last_rank(world, comm, rank);
}

void test_pytorch_reconfiguration(ncclComm_t world, int rank) {
    for (int blocking = 0; blocking <= 1; blocking++) {
        test_replacing_a_rank(world, rank, blocking);
        test_adding_a_rank(world, rank, blocking, 0);
        test_adding_a_rank(world, rank, blocking, 1);
    }
}
