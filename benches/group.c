/* Times a batch of all-reduces in one group, and the same calls one by one.
 * Usage: gxcl run -n RANKS -- bench_group CALLS BYTES */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "../c_tests/check.h"

enum { TURNS = 15, BATCHES = 50 };

static gxclComm_t comm;

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double time_a_batch(float *values, size_t calls, size_t count, int is_grouped) {
    OK(gxclBarrier(comm, NULL));
    double start = microseconds();
    for (int batch = 0; batch < BATCHES; batch++) {
        if (is_grouped) OK(gxclGroupStart());
        for (float *own = values; own < values + calls * count; own += count)
            OK(gxclAllReduce(own, own, count, gxclFloat32, gxclSum, comm, NULL));
        if (is_grouped) OK(gxclGroupEnd());
    }
    return (microseconds() - start) / BATCHES;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
    qsort(values, TURNS, sizeof *values, ascending);
    return values[TURNS / 2];
}

int main(int argc, char **argv) {
    size_t calls = argc == 3 ? strtoul(argv[1], NULL, 10) : 0, count = calls ? strtoul(argv[2], NULL, 10) / 4 : 0;
    if (!count) return fputs("usage: gxcl run -n RANKS -- bench_group CALLS BYTES\n", stderr), 2;
    float *values = calloc(calls, count * sizeof *values);
    double apart[TURNS], grouped[TURNS], ratios[TURNS];
    int rank;
    CHECK(values);
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    for (int turn = 0; turn < TURNS; turn++) {
        apart[turn] = time_a_batch(values, calls, count, 0);
        grouped[turn] = time_a_batch(values, calls, count, 1);
        ratios[turn] = grouped[turn] / apart[turn];
    }
    if (rank == 0)
        printf("one by one %.1f us, grouped %.1f us, ratio %.2f\n", median(apart), median(grouped), median(ratios));
    free(values);
    OK(gxclCommDestroy(comm));
    return 0;
}
