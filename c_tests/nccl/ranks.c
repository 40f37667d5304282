/* What each of several processes does. */
#include "client.h"
#include <math.h>
#include <sys/mman.h>

static void *forbidden(void) { return mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

/* Each call in its plain form, with a NULL config, and with a config. */
#define CALL(name, ...) OK(form ? nccl##name##Config(__VA_ARGS__, form == 2 ? &config : NULL) : nccl##name(__VA_ARGS__))

void check_collectives(ncclComm_t comm, int rank) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    ncclConfigExt_t extension = {NULL, {77, 1}, {5}};
    config.ext = &extension;
    config.maxCTAs = 4;
    for (int form = 0; form < 3; form++) {
        int own[RANKS], all[RANKS], one = -1, root = form + 1;
        for (int i = 0; i < RANKS; i++)
            own[i] = 10 * rank + i + form;
        CALL(AllReduce, own, all, RANKS, ncclInt32, ncclSum, comm, NULL);
        CHECK(all[0] == 60 + 4 * form && all[3] == 72 + 4 * form);
        CALL(Broadcast, rank == root ? own : forbidden(), all, RANKS, ncclInt32, root, comm, (cudaStream_t)1);
        CHECK(all[2] == 10 * root + 2 + form);
        CALL(Reduce, own, rank == root ? &one : NULL, 1, ncclInt32, ncclMax, root, comm, (cudaStream_t)2);
        CHECK(one == (rank == root ? 30 + form : -1));
        all[rank] = own[0];
        CALL(AllGather, &all[rank], all, 1, ncclInt32, comm, NULL);
        CHECK(all[0] == form && all[3] == 30 + form);
        memcpy(all, own, sizeof all);
        CALL(ReduceScatter, all, &all[rank], 1, ncclInt32, ncclMin, comm, NULL);
        CHECK(all[rank] == rank + form);
        CALL(AlltoAll, own, all, 1, ncclInt32, comm, NULL);
        CHECK(all[0] == rank + form && all[3] == 30 + rank + form);
        CALL(Gather, own, rank == root ? all : NULL, 1, ncclInt32, root, comm, NULL);
        CHECK(rank != root || (all[0] == form && all[3] == 30 + form));
        CALL(Scatter, rank == root ? own : NULL, &one, 1, ncclInt32, root, comm, NULL);
        CHECK(one == 10 * root + rank + form);
        OK(ncclBcast(&one, 1, ncclInt32, 0, comm, NULL));
        CHECK(one == 10 * root + form);
    }
    CHECK(ncclBcast(&config, 1, ncclChar, RANKS, comm, NULL) == ncclInvalidArgument);
    CHECK(ncclBcast(&config, 1, ncclNumTypes, 0, comm, NULL) == ncclInvalidArgument);
    CHECK(ncclAllReduce(&config, &config, 1, ncclChar, ncclNumOps, comm, NULL) == ncclInvalidArgument);
    OK(ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, comm, NULL));
}

/* As vLLM builds them: every rank passes its own input to each broadcast, and its one output to each reduce. */
void check_uneven_gather_and_scatter(ncclComm_t comm, int rank) {
    static const size_t counts[RANKS] = {3, 0, 200000, 41}, starts[RANKS + 1] = {0, 3, 3, 200003, 200044};
    /* The rank's own part ends where memory does. */
    char *pages = forbidden();
    size_t usable = (1 << 20) - (64 << 10);
    CHECK(mprotect(pages, usable, PROT_READ | PROT_WRITE) == 0);
    float *own = (float *)(pages + usable) - counts[rank], *all = calloc(starts[RANKS], sizeof *all);
    for (size_t i = 0; i < counts[rank]; i++)
        own[i] = (float)(starts[rank] + i);

    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++)
        OK(ncclBroadcast(own, all + starts[root], counts[root], ncclFloat, root, comm, NULL));
    OK(ncclGroupEnd());
    for (size_t i = 0; i < starts[RANKS]; i++)
        CHECK(all[i] == (float)i);

    OK(ncclGroupStart());
    for (int root = 0; root < RANKS; root++)
        OK(ncclReduce(all + starts[root], own, counts[root], ncclFloat, ncclSum, root, comm, NULL));
    OK(ncclGroupEnd());
    for (size_t i = 0; i < counts[rank]; i++)
        CHECK(own[i] == (float)(RANKS * (starts[rank] + i)));
    free(all);
}

void check_arithmetic(ncclComm_t comm, int rank) {
    int8_t byte = 100;
    OK(ncclAllReduce(&byte, &byte, 1, ncclInt8, ncclAvg, comm, NULL));
    CHECK(byte == -28); /* 400 wraps to -112 */
    float values[2] = {rank == 2 ? 5.0f : NAN, NAN};
    OK(ncclAllReduce(values, values, 2, ncclFloat, ncclMin, comm, NULL));
    CHECK(values[0] == 5 && isnan(values[1]));

    for (int residence = ncclScalarDevice; residence <= ncclScalarHostImmediate; residence++) {
        ncclRedOp_t op;
        float scalar = (float)rank, value = 1;
        OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, (ncclScalarResidence_t)residence, comm));
        CHECK(ncclAllReduce(&value, &value, 1, ncclInt32, op, comm, NULL) == ncclInvalidArgument);
        OK(ncclGroupStart());
        OK(ncclAllReduce(&value, &value, 1, ncclFloat, op, comm, NULL));
        OK(ncclRedOpDestroy(op, comm));
        scalar = 100;
        OK(ncclGroupEnd());
        CHECK(value == (residence == ncclScalarDevice ? 400 : 6));
    }
}

void check_transfers(ncclComm_t comm, int rank) {
    int sent[2] = {rank, -rank}, got[RANKS][2];
    OK(ncclGroupStart());
    for (int peer = 0; peer < RANKS; peer++) {
        for (int i = 0; i < 2; i++) {
            OK(ncclRecv(&got[peer][i], 1, ncclInt, peer, comm, NULL));
            OK(ncclSend(&sent[i], 1, ncclInt, peer, comm, NULL));
        }
        OK(ncclSend(NULL, 0, ncclInt, peer, comm, NULL));
        OK(ncclRecv(NULL, 0, ncclInt, peer, comm, NULL));
    }
    OK(ncclSend(sent, 2, ncclInt, rank, comm, NULL));
    OK(ncclRecv(sent, 2, ncclInt, rank, comm, NULL));
    OK(ncclGroupEnd());
    for (int peer = 0; peer < RANKS; peer++)
        CHECK(got[peer][0] == peer && got[peer][1] == -peer);
    CHECK(ncclSend(sent, 1, ncclInt, rank, comm, NULL) == ncclInvalidUsage);
    CHECK(ncclRecv(sent, 1, ncclInt, -1, comm, NULL) == ncclInvalidArgument);
}

void check_hints(ncclComm_t comm, int rank) {
    enum { COUNT = 1 << 18 };
    void *memory, *handle, *address;
    ncclWindow_t window;
    uint64_t value = 9;
    OK(ncclMemAlloc(&memory, COUNT * sizeof(int)));
    CHECK((uintptr_t)memory % NCCL_WIN_REQUIRED_ALIGNMENT == 0);
    OK(ncclCommRegister(comm, memory, COUNT * sizeof(int), &handle));
    OK(ncclCommWindowRegister(comm, memory, COUNT * sizeof(int), &window, NCCL_WIN_COLL_SYMMETRIC));
    OK(ncclWinGetUserPtr(comm, window, &address));
    CHECK(address == memory);
    ((int *)memory)[COUNT - 1] = rank;
    OK(ncclAllReduce(memory, memory, COUNT, ncclInt, ncclSum, comm, NULL));
    CHECK(((int *)memory)[COUNT - 1] == 6);
    OK(ncclCommWindowDeregister(comm, window));
    OK(ncclCommDeregister(comm, handle));
    FAILS(ncclCommDeregister(comm, handle), ncclInvalidUsage, "not registered");
    CHECK(ncclWinGetUserPtr(comm, window, &address) == ncclInvalidArgument);
    OK(ncclMemFree(memory));

    FAILS(ncclCommResume(comm), ncclInvalidUsage, "not suspended");
    OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    CHECK(ncclCommMemStats(comm, ncclStatGpuMemSuspended, &value) == ncclSuccess && value == 1);
    CHECK(ncclCommMemStats(comm, ncclStatGpuMemTotal, &value) == ncclSuccess && value == 0);
    FAILS(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "already");
    FAILS(ncclBcast(&value, 1, ncclUint64, 0, comm, NULL), ncclInvalidUsage, "resume");
    OK(ncclCommResume(comm));
    CHECK(ncclCommMemStats(comm, ncclStatGpuMemSuspended, &value) == ncclSuccess && value == 0);
    CHECK(sum_of(comm, rank) == 6);
}

/* Ends comm. */
void check_children(ncclComm_t comm, int rank) {
    ncclComm_t child, larger;
    ncclUniqueId id;
    int place, last = RANKS - 1;
    void *handle;
    OK(ncclCommSplit(comm, rank == 1 ? NCCL_SPLIT_NOCOLOR : 0, -rank, &child, NULL));
    CHECK((child == NCCL_COMM_NULL) == (rank == 1));
    CHECK(!child || (ncclCommUserRank(child, &place) == ncclSuccess && place == (rank ? 3 - rank : 2)));
    OK(ncclCommDestroy(child));

    /* The last rank leaves, and comes back as a newcomer. */
    if (rank != last) {
        CHECK(ncclCommShrink(comm, &last, 0, &child, NULL, NCCL_SHRINK_DEFAULT) == ncclInvalidArgument);
        OK(ncclCommShrink(comm, &last, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
        CHECK(ncclCommCount(child, &place) == ncclSuccess && place == last);
    }
    if (rank == 0)
        OK(ncclCommGetUniqueId(child, &id));
    OK(ncclBcast(&id, sizeof id, ncclChar, 0, comm, NULL));
    if (rank == last)
        OK(ncclCommGrow(NULL, RANKS, &id, last, &larger, NULL));
    else
        OK(ncclCommGrow(child, RANKS, rank == 0 ? &id : NULL, -1, &larger, NULL));
    CHECK(sum_of(larger, rank) == 6);

    /* PyTorch deregisters from a broken communicator before it aborts that. */
    OK(ncclCommRegister(comm, &id, sizeof id, &handle));
    OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    CHECK(ncclBcast(&id, 1, ncclChar, 0, comm, NULL) == ncclInvalidUsage);
    OK(ncclCommDeregister(comm, handle));
    OK(ncclCommAbort(comm));
    OK(ncclCommDestroy(larger));
    OK(ncclCommDestroy(rank == last ? NULL : child));
}
