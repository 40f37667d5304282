/* Tests, through NCCL's interface, that every collective, type and operator gives the same bits on a GPU as on the
 * host. Each of three processes is a rank of one device communicator and of one host communicator. */
#include "device.h"
#include <sys/wait.h>

enum { PROCESSES = 3, BUFFER_BYTES = 4 << 20 };

/* These bytes after the largest output are compared too, to catch a call that writes too far. */
enum { GUARD_BYTES = 16 };

typedef enum {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALL_GATHER,
    ALL_TO_ALL,
    GATHER,
    SCATTER,
    SEND_RECV,
    KIND_COUNT
} Kind;

typedef struct {
    Kind kind;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
} Call;

/* The host's or the GPU's side of the comparison. */
typedef struct {
    ncclComm_t comm;
    cudaStream_t stream;
    void *send;
    void *recv;
} Side;

static const size_t TYPE_BYTES[ncclNumTypes] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

static int rank;
static Side host;
static Side device;
static void *device_output_copy;

static int reduces(Kind kind) { return kind == ALL_REDUCE || kind == REDUCE || kind == REDUCE_SCATTER; }

static ncclResult_t make_call(Side side, Call call) {
    const int root = (int)(call.count % PROCESSES);
    switch (call.kind) {
    case ALL_REDUCE: return ncclAllReduce(side.send, side.recv, call.count, call.type, call.op, side.comm, side.stream);
    case REDUCE: return ncclReduce(side.send, side.recv, call.count, call.type, call.op, root, side.comm, side.stream);
    case REDUCE_SCATTER:
        return ncclReduceScatter(side.send, side.recv, call.count, call.type, call.op, side.comm, side.stream);
    case BROADCAST: return ncclBroadcast(side.send, side.recv, call.count, call.type, root, side.comm, side.stream);
    case ALL_GATHER: return ncclAllGather(side.send, side.recv, call.count, call.type, side.comm, side.stream);
    case ALL_TO_ALL: return ncclAlltoAll(side.send, side.recv, call.count, call.type, side.comm, side.stream);
    case GATHER: return ncclGather(side.send, side.recv, call.count, call.type, root, side.comm, side.stream);
    case SCATTER: return ncclScatter(side.send, side.recv, call.count, call.type, root, side.comm, side.stream);
    case SEND_RECV:
        OK(ncclGroupStart());
        OK(ncclSend(side.send, call.count, call.type, (rank + 1) % PROCESSES, side.comm, side.stream));
        OK(ncclRecv(side.recv, call.count, call.type, (rank + PROCESSES - 1) % PROCESSES, side.comm, side.stream));
        return ncclGroupEnd();
    default: return ncclInternalError;
    }
}

/* Makes the call on both sides and compares the outputs. Unless `graph` is NULL, the GPU replays that instead. */
static void compare(Call call, void *graph) {
    /* The inputs are arbitrary bits, so NaNs, infinities and subnormal numbers are among them. */
    const size_t bytes = PROCESSES * call.count * TYPE_BYTES[call.type] + GUARD_BYTES;
    unsigned char *input = host.send;
    for (size_t i = 0; i < bytes; i++) input[i] = (unsigned char)(random() >> 8);
    memset(host.recv, 0xa5, bytes);
    copy_and_wait(device.send, host.send, bytes, device.stream);
    copy_and_wait(device.recv, host.recv, bytes, device.stream);

    if (graph) {
        replay(graph, device.stream);
    } else {
        OK(make_call(device, call));
    }
    OK(make_call(host, call));

    copy_and_wait(device_output_copy, device.recv, bytes, device.stream);
    if (memcmp(device_output_copy, host.recv, bytes) != 0) {
        fprintf(stderr, "rank %d: call %d differs, for %zu of type %d with operator %d\n", rank, call.kind, call.count,
                call.type, call.op);
        exit(1);
    }
}

static void set_up_device(ncclUniqueId id) {
    /* Rank 0 has no context at its init, like a program that has only just started. */
    if (rank > 0) use_gpu(rank % count_gpus());
    OK(ncclCommInitRank(&device.comm, PROCESSES, id, rank));
    OK(ncclMemAlloc(&device.send, BUFFER_BYTES));
    OK(ncclMemAlloc(&device.recv, BUFFER_BYTES));
    int ordinal;
    OK(ncclCommCuDevice(device.comm, &ordinal));
    CHECK(ordinal == rank % count_gpus());
    use_gpu(ordinal);
    device.stream = new_stream();
}

static void set_up_host(ncclUniqueId id) {
    setenv("GXCL_DEVICE", "host", 1);
    OK(ncclCommInitRank(&host.comm, PROCESSES, id, rank));
    host.send = malloc(BUFFER_BYTES);
    host.recv = malloc(BUFFER_BYTES);
    device_output_copy = malloc(BUFFER_BYTES);
    CHECK(host.send && host.recv && device_output_copy);
}

static void test_every_type_and_operator(Kind kind) {
    const int operators = reduces(kind) ? ncclNumOps : 1;
    for (int type = 0; type < ncclNumTypes; type++) {
        for (int op = 0; op < operators; op++) {
            /* The count varies so that the root and the alignment of the blocks do. */
            const size_t count = 3001 + (size_t)(type + op);
            compare((Call){kind, count, (ncclDataType_t)type, (ncclRedOp_t)op}, NULL);
        }
    }
    compare((Call){kind, 500000, ncclHalf, ncclAvg}, NULL);
}

/* Every tenth round makes the call directly, between the replays. */
static void test_graph_replays(void) {
    const Call call = {ALL_REDUCE, 4096, ncclBfloat16, ncclSum};
    begin_capture(device.stream);
    OK(make_call(device, call));
    void *graph = end_capture(device.stream);
    for (int round = 0; round < 100; round++) compare(call, round % 10 == 9 ? NULL : graph);
    destroy_graph(graph);
}

/* Without symmetric memory NCCL gives no window, and callers then keep to the ordinary calls. */
static void test_windows(void) {
    ncclWindow_t window = (ncclWindow_t)&window;
    void *address = &address;
    CHECK(ncclCommWindowRegister(device.comm, NULL, 0, &window, NCCL_WIN_DEFAULT) == ncclInvalidArgument);
    window = (ncclWindow_t)&window;
    OK(ncclCommWindowRegister(device.comm, device.send, BUFFER_BYTES, &window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK(window == NULL);
    OK(ncclWinGetUserPtr(device.comm, window, &address));
    CHECK(address == NULL);
    OK(ncclCommWindowDeregister(device.comm, window));
}

static void run_rank(ncclUniqueId device_id, ncclUniqueId host_id) {
    alarm(200);
    srandom((unsigned)rank + 1);
    set_up_device(device_id);
    set_up_host(host_id);
    FAILS(ncclBcast(device.send, 1, ncclInt, 0, host.comm, NULL), ncclInvalidArgument, "no device memory");
    test_windows();
    for (int kind = 0; kind < KIND_COUNT; kind++) test_every_type_and_operator((Kind)kind);
    test_graph_replays();
    OK(ncclCommDestroy(device.comm));
    OK(ncclMemFree(device.send));
}

int main(void) {
    ncclUniqueId device_id;
    ncclUniqueId host_id;
    OK(ncclGetUniqueId(&device_id));
    OK(ncclGetUniqueId(&host_id));
    for (rank = 0; rank < PROCESSES; rank++) {
        if (fork() == 0) {
            run_rank(device_id, host_id);
            exit(0);
        }
    }
    for (int child = 0; child < PROCESSES; child++) {
        int status;
        CHECK(wait(&status) > 0 && status == 0);
    }
    puts("passed");
    return 0;
}
