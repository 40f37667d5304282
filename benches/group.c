/* Times a batch of all-reduces in one group, and the same calls one by one.
 * Usage: gxcl run -n RANKS -- bench_group CALLS BYTES */
#include "timing.h"

enum { ROUNDS = 15, BATCHES_PER_ROUND = 50 };

static gxclComm_t comm;
/* A batch has `calls` all-reduces, each on its own `count` floats of `values`. */
static size_t calls, count;
static float *values;

static void run_batch_one_by_one(void) {
    for (size_t call = 0; call < calls; call++) {
        float *buffer = values + call * count;
        OK(gxclAllReduce(buffer, buffer, count, gxclFloat32, gxclSum, comm, NULL));
    }
}

static void run_batch_grouped(void) {
    OK(gxclGroupStart());
    run_batch_one_by_one();
    OK(gxclGroupEnd());
}

static double microseconds_per_batch(void (*run_batch)(void)) {
    OK(gxclBarrier(comm, NULL));
    double start = wall_seconds();
    for (int batch = 0; batch < BATCHES_PER_ROUND; batch++) run_batch();
    return 1e6 * (wall_seconds() - start) / BATCHES_PER_ROUND;
}

int main(int argc, char **argv) {
    if (argc == 3) {
        calls = strtoul(argv[1], NULL, 10);
        count = strtoul(argv[2], NULL, 10) / sizeof *values;
    }
    if (calls == 0 || count == 0) {
        fputs("usage: gxcl run -n RANKS -- bench_group CALLS BYTES\n", stderr);
        return 2;
    }
    values = calloc(calls, count * sizeof *values);
    CHECK(values);
    int rank;
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));

    /* The ratio is taken within each round, so that it holds on a noisy machine. */
    double one_by_one[ROUNDS], grouped[ROUNDS], ratios[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        one_by_one[round] = microseconds_per_batch(run_batch_one_by_one);
        grouped[round] = microseconds_per_batch(run_batch_grouped);
        ratios[round] = grouped[round] / one_by_one[round];
    }
    if (rank == 0)
        printf("one by one %.1f us, grouped %.1f us, ratio %.2f\n", median(one_by_one, ROUNDS), median(grouped, ROUNDS),
               median(ratios, ROUNDS));
    free(values);
    OK(gxclCommDestroy(comm));
    return 0;
}
