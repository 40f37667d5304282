/* Times an all-reduce and as much compute: each alone, one after the other, and with the all-reduce as a request that
 * advances during the compute. `scripts/bench-shaped --overlap BYTES` runs it on shaped links.
 * Usage: bench_overlap BYTES */
#include "timing.h"

static gxclComm_t comm;
static float *values;
static size_t count;
static uint64_t compute_steps;

static void all_reduce_alone(void) { OK(gxclAllReduce(values, values, count, gxclFloat32, gxclSum, comm, NULL)); }

static void compute_alone(void) { compute(compute_steps); }

static void all_reduce_then_compute(void) {
    all_reduce_alone();
    compute_alone();
}

static void all_reduce_beside_compute(void) {
    gxclRequest_t request;
    OK(gxclGroupStart());
    all_reduce_alone();
    OK(gxclGroupEndAsync(&request));
    compute_alone();
    OK(gxclRequestWait(request));
}

int main(int argc, char **argv) {
    if (argc == 2) count = strtoul(argv[1], NULL, 10) / sizeof *values;
    if (count == 0) {
        fputs("usage: gxcl run -n RANKS -- bench_overlap BYTES\n", stderr);
        return 2;
    }
    values = calloc(count, sizeof *values);
    CHECK(values);
    int rank;
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));

    double all_reduce_seconds = time_on_all_ranks(all_reduce_alone, comm);
    compute_steps = compute_steps_lasting(all_reduce_seconds, comm);
    double compute_seconds = time_on_all_ranks(compute_alone, comm);
    double serial_seconds = time_on_all_ranks(all_reduce_then_compute, comm);
    double overlapped_seconds = time_on_all_ranks(all_reduce_beside_compute, comm);
    if (rank == 0) {
        printf("all-reduce %.1f ms, compute %.1f ms\n", 1e3 * all_reduce_seconds, 1e3 * compute_seconds);
        printf("one after the other %.1f ms, overlapped %.1f ms: a ratio of %.2f\n", 1e3 * serial_seconds,
               1e3 * overlapped_seconds, overlapped_seconds / serial_seconds);
    }
    free(values);
    OK(gxclCommDestroy(comm));
    return 0;
}
