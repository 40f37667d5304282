/* The tests that each of four processes runs as one rank. */
#include "client.h"
#include <math.h>
#include <sys/mman.h>

enum { MAPPING_BYTES = 1 << 20, LAST_RANK = RANKS - 1 };

/* These are the values of cudaStreamLegacy and cudaStreamPerThread, which a host communicator accepts. */
#define LEGACY_STREAM ((cudaStream_t)1)
#define PER_THREAD_STREAM ((cudaStream_t)2)

/* Any access to this memory crashes the test. */
static void *inaccessible_memory(void) {
    return mmap(NULL, MAPPING_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

typedef enum { PLAIN, WITH_NULL_CONFIG, WITH_CONFIG } Form;

/* Makes a collective call in the form that the variables `form` and `config` of the caller choose. */
#define CALL(name, ...) OK(form == PLAIN ? nccl##name(__VA_ARGS__) : nccl##name##Config(__VA_ARGS__, config))

static void test_collectives_in_form(ncclComm_t comm, int rank, Form form, const ncclCollConfig_t *config) {
    /* Each form has its own root and values, so that a stale result shows. */
    const int offset = (int)form;
    const int root = 1 + offset;
    const int is_root = rank == root;
    int input[RANKS];
    int output[RANKS];
    int single = -1;
    for (int i = 0; i < RANKS; i++) input[i] = 10 * rank + i + offset;

    CALL(AllReduce, input, output, RANKS, ncclInt32, ncclSum, comm, NULL);
    CHECK(output[0] == 60 + RANKS * offset && output[3] == 72 + RANKS * offset);

    CALL(Broadcast, is_root ? input : inaccessible_memory(), output, RANKS, ncclInt32, root, comm, LEGACY_STREAM);
    CHECK(output[2] == 10 * root + 2 + offset);

    CALL(Reduce, input, is_root ? &single : NULL, 1, ncclInt32, ncclMax, root, comm, PER_THREAD_STREAM);
    CHECK(single == (is_root ? 30 + offset : -1));

    output[rank] = input[0];
    CALL(AllGather, &output[rank], output, 1, ncclInt32, comm, NULL);
    CHECK(output[0] == offset && output[3] == 30 + offset);

    memcpy(output, input, sizeof output);
    CALL(ReduceScatter, output, &output[rank], 1, ncclInt32, ncclMin, comm, NULL);
    CHECK(output[rank] == rank + offset);

    CALL(AlltoAll, input, output, 1, ncclInt32, comm, NULL);
    CHECK(output[0] == rank + offset && output[3] == 30 + rank + offset);

    CALL(Gather, input, is_root ? output : NULL, 1, ncclInt32, root, comm, NULL);
    if (is_root) CHECK(output[0] == offset && output[3] == 30 + offset);

    CALL(Scatter, is_root ? input : NULL, &single, 1, ncclInt32, root, comm, NULL);
    CHECK(single == 10 * root + rank + offset);

    OK(ncclBcast(&single, 1, ncclInt32, 0, comm, NULL));
    CHECK(single == 10 * root + offset);
}

void test_collectives(ncclComm_t comm, int rank) {
    ncclConfigExt_t unknown_extension = {NULL, {77, 1}, {5}};
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.ext = &unknown_extension;
    config.maxCTAs = 4;
    test_collectives_in_form(comm, rank, PLAIN, NULL);
    test_collectives_in_form(comm, rank, WITH_NULL_CONFIG, NULL);
    test_collectives_in_form(comm, rank, WITH_CONFIG, &config);

    char byte = 0;
    CHECK(ncclBcast(&byte, 1, ncclChar, RANKS, comm, NULL) == ncclInvalidArgument);
    CHECK(ncclBcast(&byte, 1, ncclNumTypes, 0, comm, NULL) == ncclInvalidArgument);
    CHECK(ncclAllReduce(&byte, &byte, 1, ncclChar, ncclNumOps, comm, NULL) == ncclInvalidArgument);
    OK(ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, comm, NULL));
}

/* Allocates floats that end where accessible memory does, so that an access beyond them crashes. */
static float *floats_before_a_guard_page(size_t count) {
    const size_t largest_page_bytes = 64 << 10;
    const size_t usable_bytes = MAPPING_BYTES - largest_page_bytes;
    char *memory = inaccessible_memory();
    CHECK(mprotect(memory, usable_bytes, PROT_READ | PROT_WRITE) == 0);
    return (float *)(memory + usable_bytes) - count;
}

/* vLLM builds these from groups: every rank passes its own input to each broadcast, and its one output to each reduce,
 * whatever that call's count. */
void test_uneven_gather_and_scatter(ncclComm_t comm, int rank) {
    static const size_t counts[RANKS] = {3, 0, 200000, 41};
    static const size_t starts[RANKS] = {0, 3, 3, 200003};
    const size_t total = starts[LAST_RANK] + counts[LAST_RANK];
    float *own = floats_before_a_guard_page(counts[rank]);
    float *all = calloc(total, sizeof *all);
    for (size_t i = 0; i < counts[rank]; i++) own[i] = (float)(starts[rank] + i);

    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++) {
        OK(ncclBroadcast(own, all + starts[root], counts[root], ncclFloat, root, comm, NULL));
    }
    OK(ncclGroupEnd());
    for (size_t i = 0; i < total; i++) CHECK(all[i] == (float)i);

    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++) {
        OK(ncclReduce(all + starts[root], own, counts[root], ncclFloat, ncclSum, root, comm, NULL));
    }
    OK(ncclGroupEnd());
    for (size_t i = 0; i < counts[rank]; i++) CHECK(own[i] == (float)(RANKS * (starts[rank] + i)));
    free(all);
}

/* Sums a 1 from each rank. The scalar is the rank when the operator is created, and 100 when the call runs. */
static float pre_multiplied_sum(ncclComm_t comm, int rank, ncclScalarResidence_t residence) {
    ncclRedOp_t op;
    float scalar = (float)rank;
    float value = 1;
    OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, residence, comm));
    CHECK(ncclAllReduce(&value, &value, 1, ncclInt32, op, comm, NULL) == ncclInvalidArgument);
    OK(ncclGroupStart());
    OK(ncclAllReduce(&value, &value, 1, ncclFloat, op, comm, NULL));
    OK(ncclRedOpDestroy(op, comm));
    scalar = 100;
    OK(ncclGroupEnd());
    return value;
}

void test_arithmetic(ncclComm_t comm, int rank) {
    /* The sum, 400, wraps to -112 before it is divided. */
    int8_t byte = 100;
    OK(ncclAllReduce(&byte, &byte, 1, ncclInt8, ncclAvg, comm, NULL));
    CHECK(byte == -28);

    /* A minimum is NaN only if all inputs are. */
    float values[2] = {rank == 2 ? 5.0f : NAN, NAN};
    OK(ncclAllReduce(values, values, 2, ncclFloat, ncclMin, comm, NULL));
    CHECK(values[0] == 5 && isnan(values[1]));

    CHECK(pre_multiplied_sum(comm, rank, ncclScalarDevice) == 100 * RANKS);
    CHECK(pre_multiplied_sum(comm, rank, ncclScalarHostImmediate) == SUM_OF_RANKS);
}

void test_send_and_recv(ncclComm_t comm, int rank) {
    int sent[2] = {rank, -rank};
    int received[RANKS][2];
    OK(ncclGroupStart());
    /* Every rank, this one included, gets two messages in order and then an empty one. */
    for (int peer = 0; peer < RANKS; peer++) {
        for (int i = 0; i < 2; i++) {
            OK(ncclRecv(&received[peer][i], 1, ncclInt, peer, comm, NULL));
            OK(ncclSend(&sent[i], 1, ncclInt, peer, comm, NULL));
        }
        OK(ncclSend(NULL, 0, ncclInt, peer, comm, NULL));
        OK(ncclRecv(NULL, 0, ncclInt, peer, comm, NULL));
    }
    /* A rank may send a buffer to itself in place. */
    OK(ncclSend(sent, 2, ncclInt, rank, comm, NULL));
    OK(ncclRecv(sent, 2, ncclInt, rank, comm, NULL));
    OK(ncclGroupEnd());
    for (int peer = 0; peer < RANKS; peer++) CHECK(received[peer][0] == peer && received[peer][1] == -peer);

    CHECK(ncclSend(sent, 1, ncclInt, rank, comm, NULL) == ncclInvalidUsage);
    CHECK(ncclRecv(sent, 1, ncclInt, -1, comm, NULL) == ncclInvalidArgument);
}

void test_registration(ncclComm_t comm, int rank) {
    enum { COUNT = 1 << 18 };
    const size_t bytes = COUNT * sizeof(int);
    void *memory;
    OK(ncclMemAlloc(&memory, bytes));
    CHECK((uintptr_t)memory % NCCL_WIN_REQUIRED_ALIGNMENT == 0);

    void *registration;
    ncclWindow_t window;
    void *window_address;
    OK(ncclCommRegister(comm, memory, bytes, &registration));
    OK(ncclCommWindowRegister(comm, memory, bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
    OK(ncclWinGetUserPtr(comm, window, &window_address));
    CHECK(window_address == memory);

    int *values = memory;
    values[COUNT - 1] = rank;
    OK(ncclAllReduce(values, values, COUNT, ncclInt, ncclSum, comm, NULL));
    CHECK(values[COUNT - 1] == SUM_OF_RANKS);

    OK(ncclCommWindowDeregister(comm, window));
    OK(ncclCommDeregister(comm, registration));
    FAILS(ncclCommDeregister(comm, registration), ncclInvalidUsage, "not registered");
    CHECK(ncclWinGetUserPtr(comm, window, &window_address) == ncclInvalidArgument);
    OK(ncclMemFree(memory));
}

static uint64_t memory_statistic(ncclComm_t comm, ncclCommMemStat_t statistic) {
    uint64_t value = UINT64_MAX;
    OK(ncclCommMemStats(comm, statistic, &value));
    return value;
}

void test_suspension(ncclComm_t comm, int rank) {
    FAILS(ncclCommResume(comm), ncclInvalidUsage, "not suspended");
    OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    CHECK(memory_statistic(comm, ncclStatGpuMemSuspended) == 1);
    CHECK(memory_statistic(comm, ncclStatGpuMemTotal) == 0);
    FAILS(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "already");
    FAILS(ncclBcast(&rank, 1, ncclInt, 0, comm, NULL), ncclInvalidUsage, "resume");

    OK(ncclCommResume(comm));
    CHECK(memory_statistic(comm, ncclStatGpuMemSuspended) == 0);
    CHECK(sum_over_ranks(comm, rank) == SUM_OF_RANKS);
}

/* Rank 1 stays out, and the keys reverse the order of the others. */
void test_split(ncclComm_t comm, int rank) {
    const int expected_ranks[RANKS] = {2, -1, 1, 0};
    ncclComm_t child;
    OK(ncclCommSplit(comm, rank == 1 ? NCCL_SPLIT_NOCOLOR : 0, -rank, &child, NULL));
    if (rank == 1) {
        CHECK(child == NCCL_COMM_NULL);
    } else {
        int child_rank;
        OK(ncclCommUserRank(child, &child_rank));
        CHECK(child_rank == expected_ranks[rank]);
    }
    OK(ncclCommDestroy(child));
}

/* The last rank leaves, and comes back as a newcomer. */
void test_shrink_and_grow(ncclComm_t comm, int rank) {
    ncclComm_t smaller = NCCL_COMM_NULL;
    if (rank != LAST_RANK) {
        int excluded = LAST_RANK;
        CHECK(ncclCommShrink(comm, &excluded, 0, &smaller, NULL, NCCL_SHRINK_DEFAULT) == ncclInvalidArgument);
        OK(ncclCommShrink(comm, &excluded, 1, &smaller, NULL, NCCL_SHRINK_DEFAULT));
        int size;
        OK(ncclCommCount(smaller, &size));
        CHECK(size == RANKS - 1);
    }

    ncclUniqueId id;
    if (rank == 0) OK(ncclCommGetUniqueId(smaller, &id));
    OK(ncclBcast(&id, sizeof id, ncclChar, 0, comm, NULL));
    ncclComm_t larger;
    if (rank == LAST_RANK) {
        OK(ncclCommGrow(NULL, RANKS, &id, LAST_RANK, &larger, NULL));
    } else {
        OK(ncclCommGrow(smaller, RANKS, rank == 0 ? &id : NULL, -1, &larger, NULL));
    }
    CHECK(sum_over_ranks(larger, rank) == SUM_OF_RANKS);
    OK(ncclCommDestroy(larger));
    OK(ncclCommDestroy(smaller));
}

/* PyTorch deregisters its buffers from a broken communicator before it aborts that. */
void test_deregister_after_revoke_and_then_abort(ncclComm_t comm) {
    char buffer[128] = {0};
    void *registration;
    OK(ncclCommRegister(comm, buffer, sizeof buffer, &registration));
    OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    CHECK(ncclBcast(buffer, 1, ncclChar, 0, comm, NULL) == ncclInvalidUsage);
    OK(ncclCommDeregister(comm, registration));
    OK(ncclCommAbort(comm));
}
