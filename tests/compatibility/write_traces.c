/* Makes small calls of each kind that a trace records. The release wrote traces/ with this program; see README.md. */
#include <gxcl.h>
#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 2, COUNT = 3 };

static void check(gxclResult_t result) {
    if (result != gxclSuccess) {
        fprintf(stderr, "%s\n", gxclGetLastError(NULL));
        exit(1);
    }
}

static void run_collectives(gxclComm_t comm, int rank) {
    float input[RANKS * COUNT];
    float output[RANKS * COUNT];
    for (int i = 0; i < RANKS * COUNT; i++) input[i] = 0.1f * (float)(10 * rank + i);

    check(gxclAllReduce(input, output, COUNT, gxclFloat32, gxclAvg, comm, NULL));
    check(gxclReduce(input, output, COUNT, gxclFloat32, gxclMax, 1, comm, NULL));
    check(gxclBroadcast(input, output, COUNT, gxclFloat32, 1, comm, NULL));
    check(gxclAllGather(input, output, COUNT, gxclFloat32, comm, NULL));
    check(gxclReduceScatter(input, output, COUNT, gxclFloat32, gxclSum, comm, NULL));
    check(gxclAlltoAll(input, output, COUNT, gxclFloat32, comm, NULL));
    check(gxclGather(input, output, COUNT, gxclFloat32, 0, comm, NULL));
    check(gxclScatter(input, output, COUNT, gxclFloat32, 0, comm, NULL));

    const size_t counts[RANKS] = {1, 4};
    check(gxclAllGatherv(input, output, counts, NULL, gxclFloat32, comm, NULL));

    gxclRedOp_t scaled_sum;
    float scalar = (float)rank + 0.5f;
    check(gxclRedOpCreatePreMulSum(&scaled_sum, &scalar, gxclFloat32, gxclScalarHostImmediate, comm));
    check(gxclAllReduce(input, output, COUNT, gxclFloat32, scaled_sum, comm, NULL));

    /* The file format has no code for bfloat16, so the type goes into the record's name. */
    uint16_t halves[COUNT] = {0x3f80, 0x4000, 0xc040};
    check(gxclAllReduce(halves, halves, COUNT, gxclBfloat16, gxclSum, comm, NULL));
}

static void run_exchange(gxclComm_t comm, int rank) {
    const char *text = rank == 0 ? "ping" : "pong";
    gxclPart_t part = {text, 4, NULL, 0};
    gxclPayload_t sends[RANKS] = {{NULL, 0}, {NULL, 0}};
    gxclPayload_t received[RANKS];
    gxclSparePool_t pool;
    sends[1 - rank] = (gxclPayload_t){&part, 1};
    check(gxclSparePoolCreate(&pool, 0, 0));
    check(gxclExchange(sends, received, pool, comm));
    check(gxclSparePoolRecycle(pool, received, RANKS));
}

static void record_own_tensors(gxclComm_t comm) {
    const int32_t values[] = {1, -2, 3, -4, 5, -6};
    const size_t shape[] = {2, 3};
    uint64_t first_id, second_id;
    gxclTensor_t first = {"embed", "layer 0", values, gxclInt32, shape, 2, NULL, 0};
    gxclTensor_t second = {"norm", "layer 1", values, gxclInt32, shape, 1, &first_id, 1};
    check(gxclTraceTensor(&first, &first_id, comm));
    check(gxclTraceTensor(&second, &second_id, comm));
}

int main(void) {
    gxclComm_t comm;
    int rank;
    check(gxclCommInitFromEnv(&comm));
    check(gxclCommUserRank(comm, &rank));
    run_collectives(comm, rank);
    run_exchange(comm, rank);
    record_own_tensors(comm);
    check(gxclCommDestroy(comm));
    return 0;
}
