/* Times an all-reduce on whichever libnccl.so.2 is loaded. One thread drives all ranks, which go round the GPUs.
   Usage: device_timing RANKS LARGEST_BYTES */
#include "device.h"
#include <time.h>

enum { ROUNDS = 7 };

static int ranks, gpus;
static ncclComm_t comms[MOST_RANKS];
static cudaStream_t streams[MOST_RANKS];
static void *inputs[MOST_RANKS], *outputs[MOST_RANKS];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static void all_reduce(size_t bytes, int calls) {
    for (int call = 0; call < calls; call++) {
        OK(ncclGroupStart());
        for (int rank = 0; rank < ranks; rank++)
            OK(ncclAllReduce(inputs[rank], outputs[rank], bytes / 4, ncclFloat, ncclSum, comms[rank], streams[rank % gpus]));
        OK(ncclGroupEnd());
    }
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

/* Microseconds a call: the median of the rounds, after one to warm up. */
static double measure(size_t bytes, int calls, void *graph) {
    double times[ROUNDS + 1];
    for (int round = 0; round <= ROUNDS; round++) {
        double start = now();
        if (graph)
            replay(graph, streams[0]);
        else
            all_reduce(bytes, calls);
        for (int gpu = 0; gpu < gpus; gpu++) {
            if (gpus > 1)
                use_gpu(gpu);
            synchronize(streams[gpu]);
        }
        times[round] = (now() - start) / calls;
    }
    qsort(times + 1, ROUNDS, sizeof *times, ascending);
    return times[1 + ROUNDS / 2];
}

static float input(size_t index, int rank) { return (float)((index * 31 + (size_t)rank * 7) % 1009); }

static void check(float *values, size_t count) {
    use_gpu(0);
    copy(values, outputs[0], 4 * count, streams[0]);
    for (size_t index = 0; index < count; index++) {
        for (int rank = 0; rank < ranks; rank++)
            values[index] -= input(index, rank);
        CHECK(values[index] == 0);
    }
}

int main(int argc, char **argv) {
    int devices[MOST_RANKS];
    size_t largest = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
    ranks = argc == 3 ? atoi(argv[1]) : 0;
    CHECK(ranks >= 1 && ranks <= MOST_RANKS && largest >= 64);
    float *values = malloc(largest);
    CHECK(values);
    gpus = count_gpus() < ranks ? count_gpus() : ranks;
    for (int rank = 0; rank < ranks; rank++) {
        use_gpu(devices[rank] = rank % gpus);
        streams[rank] = new_stream();
        CUDA(cuMemAlloc_v2, (void **, size_t), (&inputs[rank], largest));
        CUDA(cuMemAlloc_v2, (void **, size_t), (&outputs[rank], largest));
        for (size_t index = 0; index < largest / 4; index++)
            values[index] = input(index, rank);
        copy(inputs[rank], values, largest, streams[rank]);
    }
    OK(ncclCommInitAll(comms, ranks, devices));
    printf("%d ranks on %d GPUs\n%10s %10s %10s\n", ranks, gpus, "bytes", "eager us", gpus == 1 ? "graph us" : "");
    for (size_t bytes = 64; bytes <= largest; bytes *= 16) {
        int calls = bytes < 1 << 20 ? 100 : 5;
        printf("%10zu %10.1f", bytes, measure(bytes, calls, NULL));
        if (gpus == 1) {
            begin_capture(streams[0]);
            all_reduce(bytes, calls);
            void *graph = end_capture(streams[0]);
            printf(" %10.1f", measure(bytes, calls, graph));
            destroy_graph(graph);
        }
        putchar('\n');
        check(values, bytes / 4);
    }
    for (int rank = 0; rank < ranks; rank++)
        OK(ncclCommDestroy(comms[rank]));
    free(values);
    return 0;
}
