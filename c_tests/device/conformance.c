/* Through NCCL's interface, every collective, type and operator gives the same bits on a GPU as on the host. */
#include "device.h"
#include <sys/wait.h>

enum Call { ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, ALL_TO_ALL, GATHER, SCATTER, SEND_RECV, CALLS };
enum { SIZE = 3, BYTES = 4 << 20 };

static const size_t WIDTHS[ncclNumTypes] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

/* One side of the comparison. */
typedef struct {
    ncclComm_t comm;
    cudaStream_t stream;
    void *send, *recv;
} Side;

static int rank;
static Side host, device;
static unsigned char *fetched;

static void make(Side on, enum Call call, size_t count, ncclDataType_t type, ncclRedOp_t op) {
    int root = (int)(count % SIZE);
    if (call == SEND_RECV) {
        OK(ncclGroupStart());
        OK(ncclSend(on.send, count, type, (rank + 1) % SIZE, on.comm, on.stream));
        OK(ncclRecv(on.recv, count, type, (rank + SIZE - 1) % SIZE, on.comm, on.stream));
    }
    OK(call == ALL_REDUCE       ? ncclAllReduce(on.send, on.recv, count, type, op, on.comm, on.stream)
       : call == REDUCE         ? ncclReduce(on.send, on.recv, count, type, op, root, on.comm, on.stream)
       : call == REDUCE_SCATTER ? ncclReduceScatter(on.send, on.recv, count, type, op, on.comm, on.stream)
       : call == BROADCAST      ? ncclBroadcast(on.send, on.recv, count, type, root, on.comm, on.stream)
       : call == ALL_GATHER     ? ncclAllGather(on.send, on.recv, count, type, on.comm, on.stream)
       : call == ALL_TO_ALL     ? ncclAlltoAll(on.send, on.recv, count, type, on.comm, on.stream)
       : call == GATHER         ? ncclGather(on.send, on.recv, count, type, root, on.comm, on.stream)
       : call == SCATTER        ? ncclScatter(on.send, on.recv, count, type, root, on.comm, on.stream)
                                : ncclGroupEnd());
}

/* Arbitrary bits, so NaNs, infinities and subnormal numbers are among them. With a graph, that makes the call. */
static void compare(enum Call call, size_t count, ncclDataType_t type, ncclRedOp_t op, void *graph) {
    size_t bytes = SIZE * count * WIDTHS[type] + 16;
    for (size_t at = 0; at < bytes; at++)
        ((unsigned char *)host.send)[at] = (unsigned char)(random() >> 8);
    memset(host.recv, 0xa5, bytes);
    copy(device.send, host.send, bytes, device.stream);
    copy(device.recv, host.recv, bytes, device.stream);
    if (graph)
        replay(graph, device.stream);
    else
        make(device, call, count, type, op);
    make(host, call, count, type, op);
    copy(fetched, device.recv, bytes, device.stream);
    if (memcmp(fetched, host.recv, bytes) != 0) {
        fprintf(stderr, "rank %d: call %d differs, for %zu of type %d with operator %d\n", rank, call, count, type, op);
        exit(1);
    }
}

static void be_rank(ncclUniqueId *ids) {
    int ordinal;
    alarm(200);
    srandom((unsigned)rank + 1);
    /* Rank 0 has no context yet, as a program may not that has only just started. */
    if (rank > 0)
        use_gpu(rank % count_gpus());
    OK(ncclCommInitRank(&device.comm, SIZE, ids[0], rank));
    OK(ncclMemAlloc(&device.send, BYTES));
    OK(ncclMemAlloc(&device.recv, BYTES));
    OK(ncclCommCuDevice(device.comm, &ordinal));
    CHECK(ordinal == rank % count_gpus());
    use_gpu(ordinal);
    device.stream = new_stream();
    setenv("GXCL_DEVICE", "host", 1);
    OK(ncclCommInitRank(&host.comm, SIZE, ids[1], rank));
    CHECK((host.send = malloc(BYTES)) && (host.recv = malloc(BYTES)) && (fetched = malloc(BYTES)));
    FAILS(ncclBcast(device.send, 1, ncclInt, 0, host.comm, NULL), ncclInvalidArgument, "no device memory");

    for (int call = 0; call < CALLS; call++) {
        for (int type = 0; type < ncclNumTypes; type++)
            for (int op = 0; op < (call <= REDUCE_SCATTER ? ncclNumOps : 1); op++)
                compare((enum Call)call, 3001 + (size_t)(type + op), (ncclDataType_t)type, (ncclRedOp_t)op, NULL);
        compare((enum Call)call, 500000, ncclHalf, ncclAvg, NULL);
    }
    begin_capture(device.stream);
    make(device, ALL_REDUCE, 4096, ncclBfloat16, ncclSum);
    void *graph = end_capture(device.stream);
    for (int round = 0; round < 100; round++)
        compare(ALL_REDUCE, 4096, ncclBfloat16, ncclSum, round % 10 == 9 ? NULL : graph);
    destroy_graph(graph);
    OK(ncclCommDestroy(device.comm));
    OK(ncclMemFree(device.send));
    exit(0);
}

int main(void) {
    ncclUniqueId ids[2];
    int status;
    OK(ncclGetUniqueId(&ids[0]));
    OK(ncclGetUniqueId(&ids[1]));
    for (rank = 0; rank < SIZE; rank++)
        if (fork() == 0)
            be_rank(ids);
    for (int child = 0; child < SIZE; child++)
        CHECK(wait(&status) > 0 && status == 0);
    puts("passed");
    return 0;
}
