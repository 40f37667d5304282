#include "backend.h"

#include <gxcl.h>

static gxclComm_t comm;
static gxclRedOp_t int8_sum;

static void check(gxclResult_t result) {
    if (result != gxclSuccess) die(gxclGetLastError(comm));
}

void start(void) {
    check(gxclCommInitFromEnv(&comm));
    check(gxclCommUserRank(comm, &rank));
    check(gxclCommCount(comm, &ranks));
    check(gxclRedOpCreateCompressedSum(&int8_sum, gxclCompressionInt8, comm));
}

void finish(void) { check(gxclCommDestroy(comm)); }

void share(double value, double *all) { check(gxclAllGather(&value, all, 1, gxclFloat64, comm, NULL)); }

static gxclResult_t call(Op op, void *input, void *output, size_t bytes, int root) {
    size_t count = bytes / 4, block = count / (size_t)ranks;
    switch (op) {
    case ALL_REDUCE: return gxclAllReduce(input, output, count, gxclFloat32, gxclSum, comm, NULL);
    case ALL_REDUCE_INT32: return gxclAllReduce(input, output, count, gxclInt32, gxclSum, comm, NULL);
    case ALL_REDUCE_BF16: return gxclAllReduce(input, output, bytes / 2, gxclBfloat16, gxclSum, comm, NULL);
    case ALL_REDUCE_INT8_SUM: return gxclAllReduce(input, output, count, gxclFloat32, int8_sum, comm, NULL);
    case ALL_GATHER: return gxclAllGather(input, output, block, gxclFloat32, comm, NULL);
    case REDUCE_SCATTER: return gxclReduceScatter(input, output, block, gxclFloat32, gxclSum, comm, NULL);
    case REDUCE_SCATTER_INT32: return gxclReduceScatter(input, output, block, gxclInt32, gxclSum, comm, NULL);
    case ALL_TO_ALL: return gxclAlltoAll(input, output, block, gxclFloat32, comm, NULL);
    case BROADCAST: return gxclBroadcast(output, output, count, gxclFloat32, root, comm, NULL);
    case REDUCE: return gxclReduce(input, output, count, gxclFloat32, gxclSum, root, comm, NULL);
    case REDUCE_INT32: return gxclReduce(input, output, count, gxclInt32, gxclSum, root, comm, NULL);
    case GATHER: return gxclGather(input, output, block, gxclFloat32, root, comm, NULL);
    case SCATTER: return gxclScatter(input, output, block, gxclFloat32, root, comm, NULL);
    default: die("this is no collective");
    }
}

void collective(Op op, void *input, void *output, size_t bytes, int root) { check(call(op, input, output, bytes, root)); }

void send_to(int peer, const void *data, size_t bytes) { check(gxclSend(data, bytes, gxclUint8, peer, comm, NULL)); }

void receive_from(int peer, void *data, size_t bytes) { check(gxclRecv(data, bytes, gxclUint8, peer, comm, NULL)); }
