/* Each call that communicates, through the header, at three ranks. */
#include "check.h"

enum { RANKS = 3 };
static gxclComm_t comm;
static int rank;

static int are(const int *values, int a, int b, int c) { return values[0] == a && values[1] == b && values[2] == c; }

static void fixed_counts(void) {
    int own[RANKS] = {10 * rank, 10 * rank + 1, 10 * rank + 2}, got[RANKS] = {0, 0, 0};
    OK(gxclAllReduce(own, got, RANKS, gxclInt, gxclSum, comm, NULL));
    CHECK(are(got, 30, 33, 36));
    OK(gxclReduce(own, got, RANKS, gxclInt32, gxclMax, 1, comm, NULL));
    CHECK(rank == 1 ? are(got, 20, 21, 22) : are(got, 30, 33, 36));
    OK(gxclBcast(got, RANKS, gxclInt32, 1, comm, NULL));
    CHECK(are(got, 20, 21, 22));
    OK(gxclBroadcast(own, got, RANKS, gxclInt32, 0, comm, NULL));
    CHECK(are(got, 0, 1, 2));
    OK(gxclAllGather(own, got, 1, gxclInt32, comm, NULL));
    CHECK(are(got, 0, 10, 20));
    OK(gxclAlltoAll(own, got, 1, gxclInt32, comm, NULL));
    CHECK(are(got, rank, 10 + rank, 20 + rank));
    OK(gxclGather(own + 1, got, 1, gxclInt32, 2, comm, NULL));
    CHECK(rank != 2 || are(got, 1, 11, 21));
    OK(gxclScatter(own, got, 1, gxclInt32, 2, comm, NULL));
    CHECK(got[0] == 20 + rank);
    OK(gxclReduceScatter(own, got, 1, gxclInt32, gxclBitXor, comm, NULL));
    CHECK(got[0] == (rank ^ (10 + rank) ^ (20 + rank)));
    OK(gxclBarrier(comm, NULL));
}

static void variable_counts(void) {
    const size_t counts[RANKS] = {2, 0, 1}, places[RANKS] = {1, 0, 0}, ones[RANKS] = {1, 1, 1}, back[RANKS] = {2, 1, 0};
    int own[RANKS] = {10 * rank, 10 * rank + 1, 10 * rank + 2}, got[RANKS] = {-1, -1, -1};
    OK(gxclAllGatherv(own, got, counts, places, gxclInt32, comm, NULL));
    CHECK(are(got, 20, 0, 1));
    OK(gxclReduceScatterv(own, got, counts, gxclInt32, gxclAvg, comm, NULL));
    CHECK(rank == 0 ? are(got, 10, 11, 1) : rank == 1 ? are(got, 20, 0, 1) : are(got, 12, 0, 1));
    OK(gxclAlltoAllv(own, ones, NULL, got, ones, back, gxclInt32, comm, NULL));
    CHECK(are(got, 20 + rank, 10 + rank, rank));
}

static void pre_multiplied_sum(void) {
    enum { COUNT = 1 << 18 };
    void *memory;
    float scalar = (float)rank;
    gxclRedOp_t op;
    OK(gxclHostAlloc(&memory, COUNT * sizeof(float)));
    OK(gxclRedOpCreatePreMulSum(&op, &scalar, gxclFloat, gxclScalarHostImmediate, comm));
    float *values = (float *)memory;
    for (int i = 0; i < COUNT; i++) values[i] = (float)i;
    for (int turn = 0; turn < 2; turn++) OK(gxclAllReduce(values, values, COUNT, gxclFloat, op, comm, NULL));
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == 9.0f * (float)i);
    OK(gxclRedOpDestroy(op, comm));
    OK(gxclHostFree(memory));
}

static void ring(void) {
    int next = (rank + 1) % RANKS, previous = (rank + RANKS - 1) % RANKS, plain = -1, tagged = -1, source = -1;
    OK(gxclGroupStart());
    OK(gxclSendTagged(&next, 1, gxclInt32, next, 42, comm, NULL));
    OK(gxclSend(&rank, 1, gxclInt32, next, comm, NULL));
    OK(gxclRecv(&plain, 1, gxclInt32, previous, comm, NULL));
    OK(gxclRecvTagged(&tagged, 1, gxclInt32, GXCL_ANY_SOURCE, 42, &source, comm, NULL));
    OK(gxclGroupEnd());
    CHECK(plain == previous && tagged == rank && source == previous);
}

int main(void) {
    int ranks;
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    CHECK(ranks == RANKS);
    fixed_counts();
    variable_counts();
    pre_multiplied_sum();
    ring();
    OK(gxclCommFinalize(comm));
    OK(gxclCommDestroy(comm));
    return 0;
}
