/* Tests each call that communicates, through the header, on three ranks. */
#include "check.h"

enum { RANKS = 3 };

static gxclComm_t comm;
static int rank;

static int equals(const int *values, int first, int second, int third) {
    return values[0] == first && values[1] == second && values[2] == third;
}

static void test_fixed_counts(void) {
    const int input[RANKS] = {10 * rank, 10 * rank + 1, 10 * rank + 2};
    int output[RANKS] = {0, 0, 0};

    OK(gxclAllReduce(input, output, RANKS, gxclInt, gxclSum, comm, NULL));
    CHECK(equals(output, 30, 33, 36));

    /* Off the root, the output keeps the previous result. */
    OK(gxclReduce(input, output, RANKS, gxclInt32, gxclMax, 1, comm, NULL));
    CHECK(rank == 1 ? equals(output, 20, 21, 22) : equals(output, 30, 33, 36));

    OK(gxclBcast(output, RANKS, gxclInt32, 1, comm, NULL));
    CHECK(equals(output, 20, 21, 22));

    OK(gxclBroadcast(input, output, RANKS, gxclInt32, 0, comm, NULL));
    CHECK(equals(output, 0, 1, 2));

    OK(gxclAllGather(input, output, 1, gxclInt32, comm, NULL));
    CHECK(equals(output, 0, 10, 20));

    OK(gxclAlltoAll(input, output, 1, gxclInt32, comm, NULL));
    CHECK(equals(output, rank, 10 + rank, 20 + rank));

    OK(gxclGather(&input[1], output, 1, gxclInt32, 2, comm, NULL));
    if (rank == 2) CHECK(equals(output, 1, 11, 21));

    OK(gxclScatter(input, output, 1, gxclInt32, 2, comm, NULL));
    CHECK(output[0] == 20 + rank);

    OK(gxclReduceScatter(input, output, 1, gxclInt32, gxclBitXor, comm, NULL));
    CHECK(output[0] == (rank ^ (10 + rank) ^ (20 + rank)));

    OK(gxclBarrier(comm, NULL));
}

static void test_variable_counts(void) {
    const int input[RANKS] = {10 * rank, 10 * rank + 1, 10 * rank + 2};
    int output[RANKS] = {-1, -1, -1};

    const size_t counts[RANKS] = {2, 0, 1};
    const size_t displacements[RANKS] = {1, 0, 0};
    OK(gxclAllGatherv(input, output, counts, displacements, gxclInt32, comm, NULL));
    CHECK(equals(output, 20, 0, 1));

    /* Each rank's block of the averages 10, 11 and 12 replaces the start of the previous result. */
    OK(gxclReduceScatterv(input, output, counts, gxclInt32, gxclAvg, comm, NULL));
    if (rank == 0) CHECK(equals(output, 10, 11, 1));
    if (rank == 1) CHECK(equals(output, 20, 0, 1));
    if (rank == 2) CHECK(equals(output, 12, 0, 1));

    const size_t ones[RANKS] = {1, 1, 1};
    const size_t reversed[RANKS] = {2, 1, 0};
    OK(gxclAlltoAllv(input, ones, NULL, output, ones, reversed, gxclInt32, comm, NULL));
    CHECK(equals(output, 20 + rank, 10 + rank, rank));
}

static void test_pre_multiplied_sum(void) {
    enum { COUNT = 1 << 18 };
    void *memory;
    OK(gxclHostAlloc(&memory, COUNT * sizeof(float)));
    float *values = (float *)memory;
    for (int i = 0; i < COUNT; i++) values[i] = (float)i;

    /* The scalars are 0, 1 and 2, so each call triples the values. */
    float scalar = (float)rank;
    gxclRedOp_t op;
    OK(gxclRedOpCreatePreMulSum(&op, &scalar, gxclFloat, gxclScalarHostImmediate, comm));
    OK(gxclAllReduce(values, values, COUNT, gxclFloat, op, comm, NULL));
    OK(gxclAllReduce(values, values, COUNT, gxclFloat, op, comm, NULL));
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == 9.0f * (float)i);
    OK(gxclRedOpDestroy(op, comm));
    OK(gxclHostFree(memory));
}

static void test_send_and_recv_in_a_ring(void) {
    enum { TAG = 42 };
    const int next = (rank + 1) % RANKS;
    const int previous = (rank + RANKS - 1) % RANKS;
    int untagged = -1;
    int tagged = -1;
    int source = -1;
    OK(gxclGroupStart());
    OK(gxclSendTagged(&next, 1, gxclInt32, next, TAG, comm, NULL));
    OK(gxclSend(&rank, 1, gxclInt32, next, comm, NULL));
    OK(gxclRecv(&untagged, 1, gxclInt32, previous, comm, NULL));
    OK(gxclRecvTagged(&tagged, 1, gxclInt32, GXCL_ANY_SOURCE, TAG, &source, comm, NULL));
    OK(gxclGroupEnd());
    CHECK(untagged == previous);
    CHECK(tagged == rank && source == previous);
}

int main(void) {
    int ranks;
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    CHECK(ranks == RANKS);
    test_fixed_counts();
    test_variable_counts();
    test_pre_multiplied_sum();
    test_send_and_recv_in_a_ring();
    OK(gxclCommFinalize(comm));
    OK(gxclCommDestroy(comm));
    return 0;
}
