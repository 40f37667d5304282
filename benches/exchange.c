/* Times a layer whose compute takes as long as its exchange: once with the exchange first, and once with the two
 * overlapped in eight chunks. `scripts/bench-shaped --exchange BYTES` runs it on shaped links.
 * Usage: bench_exchange BYTES_FOR_EACH_PEER */
#include "timing.h"

enum { CHUNKS = 8, MAX_RANKS = 64 };

static int rank, ranks;
static gxclComm_t comm;
static gxclSparePool_t pool;
/* Every peer is sent this one part. */
static gxclPart_t part;
static gxclPayload_t sends[MAX_RANKS];
static size_t chunk_ends[CHUNKS];
static uint64_t compute_steps;

static void exchange_alone(void) {
    gxclPayload_t received[MAX_RANKS];
    part.nChunks = 0;
    OK(gxclExchange(sends, received, pool, comm));
    OK(gxclSparePoolRecycle(pool, received, (size_t)ranks));
}

static void compute_alone(void) { compute(compute_steps); }

static void exchange_then_compute(void) {
    exchange_alone();
    compute_alone();
}

static void exchange_beside_compute(void) {
    gxclPayload_t received[MAX_RANKS];
    part.nChunks = CHUNKS;
    OK(gxclExchangeBegin(sends, received, chunk_ends, CHUNKS, pool, comm));
    for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
        OK(gxclExchangeWait(chunk, comm));
        compute(compute_steps / CHUNKS);
    }
    OK(gxclExchangeEnd(comm));
    OK(gxclSparePoolRecycle(pool, received, (size_t)ranks));
}

static void prepare_payloads(size_t bytes) {
    for (size_t chunk = 0; chunk < CHUNKS; chunk++) chunk_ends[chunk] = bytes * (chunk + 1) / CHUNKS;
    part = (gxclPart_t){calloc(bytes, 1), bytes, chunk_ends, 0};
    for (int peer = 0; peer < ranks; peer++)
        if (peer != rank) sends[peer] = (gxclPayload_t){&part, 1};
}

int main(int argc, char **argv) {
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    CHECK(argc == 2 && ranks <= MAX_RANKS);
    prepare_payloads(strtoul(argv[1], NULL, 10));
    OK(gxclSparePoolCreate(&pool, 0, 0));

    double exchange_seconds = time_on_all_ranks(exchange_alone, comm);
    compute_steps = compute_steps_lasting(exchange_seconds, comm);
    double compute_seconds = time_on_all_ranks(compute_alone, comm);
    double serial_seconds = time_on_all_ranks(exchange_then_compute, comm);
    double overlapped_seconds = time_on_all_ranks(exchange_beside_compute, comm);
    if (rank == 0) {
        printf("transfer %.1f ms, compute %.1f ms\n", 1e3 * exchange_seconds, 1e3 * compute_seconds);
        printf("one after the other %.1f ms, overlapped %.1f ms: a ratio of %.2f\n", 1e3 * serial_seconds,
               1e3 * overlapped_seconds, overlapped_seconds / serial_seconds);
    }
    OK(gxclCommDestroy(comm));
    return 0;
}
