/* Times a layer whose compute takes as long as its transfer: exchanging first, and overlapped in eight chunks.
 * scripts/bench-shaped runs it on shaped links. Usage: bench_exchange BYTES_FOR_EACH_PEER */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "../c_tests/check.h"

enum { CHUNKS = 8, TURNS = 7, MOST_RANKS = 64 };

static int rank, ranks;
static gxclComm_t comm;
static gxclSparePool_t pool;
static gxclPart_t part;
static size_t ends[CHUNKS];
static volatile uint64_t sink;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A fixed amount of work, which takes longer if the transfer takes the CPU from it. */
static void compute(double steps) {
    uint64_t state = sink;
    for (uint64_t step = 0; step < (uint64_t)steps; step++) state = (state ^ state >> 29) * 0x9e3779b97f4a7c15u + 1;
    sink = state;
}

static void layer(int overlaps, double steps) {
    gxclPayload_t sends[MOST_RANKS], got[MOST_RANKS];
    part.nChunks = overlaps ? CHUNKS : 0;
    for (int peer = 0; peer < ranks; peer++) sends[peer] = (gxclPayload_t){peer == rank ? NULL : &part, peer != rank};
    OK(overlaps ? gxclExchangeBegin(sends, got, ends, CHUNKS, pool, comm) : gxclExchange(sends, got, pool, comm));
    for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
        if (overlaps) OK(gxclExchangeWait(chunk, comm));
        compute(steps / CHUNKS);
    }
    if (overlaps) OK(gxclExchangeEnd(comm));
    OK(gxclSparePoolRecycle(pool, got, (size_t)ranks));
}

static void compute_alone(int unused, double steps) { (void)unused, compute(steps); }

static int ascending(const void *a, const void *b) { return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b); }

/* The median, over the turns, of the slowest rank's time. */
static double timed(void (*work)(int, double), int overlaps, double steps) {
    double times[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        OK(gxclBarrier(comm, NULL));
        double start = seconds();
        work(overlaps, steps);
        times[turn] = seconds() - start;
    }
    OK(gxclAllReduce(times, times, TURNS, gxclFloat64, gxclMax, comm, NULL));
    qsort(times, TURNS, sizeof *times, ascending);
    return times[TURNS / 2];
}

int main(int argc, char **argv) {
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    CHECK(argc == 2 && ranks <= MOST_RANKS);
    size_t bytes = strtoul(argv[1], NULL, 10);
    for (size_t chunk = 0; chunk < CHUNKS; chunk++) ends[chunk] = bytes * (chunk + 1) / CHUNKS;
    part = (gxclPart_t){calloc(bytes, 1), bytes, ends, 0};
    OK(gxclSparePoolCreate(&pool, 0, 0));

    double transfer = timed(layer, 0, 0), steps = 3e7 * transfer / timed(compute_alone, 0, 3e7);
    double alone = timed(compute_alone, 0, steps), serial = timed(layer, 0, steps), overlapped = timed(layer, 1, steps);
    if (rank == 0)
        printf("transfer %.1f ms, compute %.1f ms\none after the other %.1f ms, overlapped %.1f ms: a ratio of %.2f\n",
               1e3 * transfer, 1e3 * alone, 1e3 * serial, 1e3 * overlapped, overlapped / serial);
    OK(gxclCommDestroy(comm));
    return 0;
}
