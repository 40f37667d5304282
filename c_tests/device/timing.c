/* Times an all-reduce on whichever libnccl.so.2 is loaded, beside an empty kernel and a plain copy. One thread drives all
 * ranks, which go round the GPUs. Usage: device_timing RANKS LARGEST_BYTES */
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
static void *empty_kernels[MAX_RANKS];

static const char EMPTY_KERNEL_PTX[] = ".version 8.0\n.target sm_70\n.address_size 64\n.visible .entry empty(\n)\n{\nret;\n}\n";

/* Puts one call's worth of work on the streams. */
typedef void (*Work)(size_t bytes);

static double now_in_microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

/* Switching is left out where it can be, since it takes time. */
static void switch_to(int gpu) {
    if (gpus > 1) use_gpu(gpu);
}

static void all_reduce(size_t bytes) {
    const size_t count = bytes / sizeof(float);
    OK(ncclGroupStart());
    for (int rank = 0; rank < ranks; rank++) {
        OK(ncclAllReduce(inputs[rank], outputs[rank], count, ncclFloat, ncclSum, comms[rank], streams[rank % gpus]));
    }
    OK(ncclGroupEnd());
}

/* Each rank's input goes to the next rank's output. No all-reduce can move less. */
static void copy_round(size_t bytes) {
    for (int rank = 0; rank < ranks; rank++) {
        switch_to(rank % gpus);
        copy(outputs[(rank + 1) % ranks], inputs[rank], bytes, streams[rank % gpus]);
    }
}

static void empty_kernel(size_t bytes) {
    (void)bytes;
    for (int gpu = 0; gpu < gpus; gpu++) {
        switch_to(gpu);
        launch_one_thread(empty_kernels[gpu], streams[gpu]);
    }
}

/* Returns the microseconds per call of one round. Unless `graphs` is NULL, it has the calls of each GPU. */
static double time_round(Work work, size_t bytes, int calls, void **graphs) {
    const double start = now_in_microseconds();
    for (int gpu = 0; graphs && gpu < gpus; gpu++) {
        switch_to(gpu);
        replay(graphs[gpu], streams[gpu]);
    }
    for (int call = 0; !graphs && call < calls; call++) work(bytes);
    for (int gpu = 0; gpu < gpus; gpu++) {
        switch_to(gpu);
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
static double median_time(Work work, size_t bytes, int calls, void **graphs) {
    double times[ROUNDS];
    time_round(work, bytes, calls, graphs);
    for (int round = 0; round < ROUNDS; round++) times[round] = time_round(work, bytes, calls, graphs);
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
        empty_kernels[rank] = load_kernel(EMPTY_KERNEL_PTX, "empty");
        for (size_t index = 0; index < bytes / sizeof(float); index++) scratch[index] = input_value(index, rank);
        copy_and_wait(inputs[rank], scratch, bytes, streams[rank]);
    }
    OK(ncclCommInitAll(comms, ranks, devices));
}

/* Prints the time of a call when it is made directly, and when it is replayed in a graph. */
static void print_times(Work work, size_t bytes) {
    const int calls = bytes < (1 << 20) ? 100 : 5;
    void *graphs[MAX_RANKS];
    printf(" %10.1f", median_time(work, bytes, calls, NULL));
    for (int gpu = 0; gpu < gpus; gpu++) {
        switch_to(gpu);
        begin_capture(streams[gpu]);
    }
    for (int call = 0; call < calls; call++) work(bytes);
    for (int gpu = 0; gpu < gpus; gpu++) {
        switch_to(gpu);
        graphs[gpu] = end_capture(streams[gpu]);
    }
    printf(" %10.1f", median_time(work, bytes, calls, graphs));
    for (int gpu = 0; gpu < gpus; gpu++) destroy_graph(graphs[gpu]);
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

    printf("%d ranks on %d GPUs, in microseconds\n", ranks, gpus);
    printf("%12s %10s %10s %10s %10s\n%12s", "bytes", "all-reduce", "in a graph", "copy", "in a graph", "empty kernel");
    print_times(empty_kernel, 0);
    for (size_t bytes = SMALLEST_BYTES; bytes <= largest_bytes; bytes *= 16) {
        printf("\n%12zu", bytes);
        print_times(all_reduce, bytes);
        check_output(scratch, bytes);
        print_times(copy_round, bytes);
    }
    putchar('\n');
    for (int rank = 0; rank < ranks; rank++) OK(ncclCommDestroy(comms[rank]));
    free(scratch);
    return 0;
}
