/* Times an all-reduce on whichever libnccl.so.2 is loaded. One thread drives all ranks, which go round the GPUs.
 * Usage: device_timing RANKS LARGEST_BYTES */
#include "device.h"
#include <time.h>

enum { MAX_RANKS = 8, ROUNDS = 7, SMALLEST_BYTES = 64 };

static int ranks;
static int gpus;
static ncclComm_t comms[MAX_RANKS];
/* The ranks of one GPU all use the stream of the first among them. */
static cudaStream_t streams[MAX_RANKS];
static void *inputs[MAX_RANKS];
static void *outputs[MAX_RANKS];

static double now_in_microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static void enqueue_all_reduces(size_t bytes, int calls) {
    const size_t count = bytes / sizeof(float);
    for (int call = 0; call < calls; call++) {
        OK(ncclGroupStart());
        for (int rank = 0; rank < ranks; rank++) {
            const cudaStream_t stream = streams[rank % gpus];
            OK(ncclAllReduce(inputs[rank], outputs[rank], count, ncclFloat, ncclSum, comms[rank], stream));
        }
        OK(ncclGroupEnd());
    }
}

/* Returns the microseconds per call of one round. Unless `graph` is NULL, it holds the calls and is replayed. */
static double time_round(size_t bytes, int calls, void *graph) {
    const double start = now_in_microseconds();
    if (graph) {
        replay(graph, streams[0]);
    } else {
        enqueue_all_reduces(bytes, calls);
    }
    for (int gpu = 0; gpu < gpus; gpu++) {
        if (gpus > 1) use_gpu(gpu);
        synchronize(streams[gpu]);
    }
    return (now_in_microseconds() - start) / calls;
}

static int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    if (a == b) return 0;
    return a < b ? -1 : 1;
}

/* Returns the median of the rounds, after one round to warm up. */
static double median_time(size_t bytes, int calls, void *graph) {
    double times[ROUNDS];
    time_round(bytes, calls, graph);
    for (int round = 0; round < ROUNDS; round++) times[round] = time_round(bytes, calls, graph);
    qsort(times, ROUNDS, sizeof *times, compare_doubles);
    return times[ROUNDS / 2];
}

/* The inputs are small whole numbers, so their sum is exact in any order. */
static float input_value(size_t index, int rank) { return (float)((index * 31 + (size_t)rank * 7) % 1009); }

static void check_output(float *scratch, size_t bytes) {
    use_gpu(0);
    copy_and_wait(scratch, outputs[0], bytes, streams[0]);
    for (size_t index = 0; index < bytes / sizeof(float); index++) {
        float expected = 0;
        for (int rank = 0; rank < ranks; rank++) expected += input_value(index, rank);
        CHECK(scratch[index] == expected);
    }
}

static void set_up_ranks(float *scratch, size_t bytes) {
    int devices[MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        devices[rank] = rank % gpus;
        use_gpu(devices[rank]);
        streams[rank] = new_stream();
        inputs[rank] = allocate_on_gpu(bytes);
        outputs[rank] = allocate_on_gpu(bytes);
        for (size_t index = 0; index < bytes / sizeof(float); index++) scratch[index] = input_value(index, rank);
        copy_and_wait(inputs[rank], scratch, bytes, streams[rank]);
    }
    OK(ncclCommInitAll(comms, ranks, devices));
}

/* Graphs are timed only where one stream serves all ranks. */
static void print_row(size_t bytes) {
    const int calls = bytes < (1 << 20) ? 100 : 5;
    printf("%10zu %10.1f", bytes, median_time(bytes, calls, NULL));
    if (gpus == 1) {
        begin_capture(streams[0]);
        enqueue_all_reduces(bytes, calls);
        void *graph = end_capture(streams[0]);
        printf(" %10.1f", median_time(bytes, calls, graph));
        destroy_graph(graph);
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    ranks = atoi(argv[1]);
    const size_t largest_bytes = strtoull(argv[2], NULL, 10);
    CHECK(ranks >= 1 && ranks <= MAX_RANKS && largest_bytes >= SMALLEST_BYTES);
    gpus = count_gpus() < ranks ? count_gpus() : ranks;
    float *scratch = malloc(largest_bytes);
    CHECK(scratch);
    set_up_ranks(scratch, largest_bytes);

    printf("%d ranks on %d GPUs\n%10s %10s %10s\n", ranks, gpus, "bytes", "eager us", gpus == 1 ? "graph us" : "");
    for (size_t bytes = SMALLEST_BYTES; bytes <= largest_bytes; bytes *= 16) {
        print_row(bytes);
        check_output(scratch, bytes);
    }
    for (int rank = 0; rank < ranks; rank++) OK(ncclCommDestroy(comms[rank]));
    free(scratch);
    return 0;
}
