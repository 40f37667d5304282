/* Measures what a request adds to a small all-reduce, and how the cost of matching sends and receives grows with their
 * number. Linear matching gives a ratio near 10 for ten times the calls.
 * Usage: gxcl run -n 2 -- bench_requests */
#include "timing.h"

enum { SMALL_COUNT = 16, LATENCY_ROUNDS = 101, CALLS_PER_ROUND = 2000 };
enum { FEW_CALLS = 10000, MANY_CALLS = 100000, MATCHING_ROUNDS = 3 };
enum { SENDER = 0, RECEIVER = 1 };

static gxclComm_t comm;
static int rank;
static float small_buffer[SMALL_COUNT];
/* Message number i holds the value i, and is sent from and received into messages[i]. */
static int messages[MANY_CALLS];
static gxclRequest_t requests[MANY_CALLS];

static void all_reduce_blocking(void) {
    OK(gxclAllReduce(small_buffer, small_buffer, SMALL_COUNT, gxclFloat32, gxclSum, comm, NULL));
}

static void all_reduce_as_request(void) {
    gxclRequest_t request;
    OK(gxclGroupStart());
    OK(gxclAllReduce(small_buffer, small_buffer, SMALL_COUNT, gxclFloat32, gxclSum, comm, NULL));
    OK(gxclGroupEndAsync(&request));
    OK(gxclRequestWait(request));
}

static double microseconds_per_call(void (*all_reduce)(void)) {
    OK(gxclBarrier(comm, NULL));
    double start = wall_seconds();
    for (int call = 0; call < CALLS_PER_ROUND; call++) all_reduce();
    return 1e6 * (wall_seconds() - start) / CALLS_PER_ROUND;
}

/* The difference is taken within each round, so that it holds on a noisy machine. */
static void report_latency(void) {
    double blocking[LATENCY_ROUNDS], as_request[LATENCY_ROUNDS], differences[LATENCY_ROUNDS];
    for (int round = 0; round < LATENCY_ROUNDS; round++) {
        blocking[round] = microseconds_per_call(all_reduce_blocking);
        as_request[round] = microseconds_per_call(all_reduce_as_request);
        differences[round] = as_request[round] - blocking[round];
    }
    if (rank == 0)
        printf("%zu-byte all-reduce: blocking %.3f us, as a request %.3f us, difference %.3f us\n\n", sizeof small_buffer,
               median(blocking, LATENCY_ROUNDS), median(as_request, LATENCY_ROUNDS), median(differences, LATENCY_ROUNDS));
}

/* How the calls of one rank are issued. */
typedef enum { ONE_BY_ONE, ONE_GROUP, ONE_REQUEST_EACH } Batching;
/* Whether all messages have one tag, or each has its own. With REVERSED_TAGS, the last message is received first. */
typedef enum { SAME_TAG, REVERSED_TAGS } Tags;

typedef struct {
    const char *name;
    Batching sends;
    Batching receives;
    Tags tags;
    /* The peer that the receives name. */
    int source;
} Pattern;

static const Pattern PATTERNS[] = {
    {"grouped sends, received one by one", ONE_GROUP, ONE_BY_ONE, SAME_TAG, SENDER},
    {"tags in reverse order, grouped", ONE_GROUP, ONE_GROUP, REVERSED_TAGS, SENDER},
    {"tags in reverse order, one by one", ONE_GROUP, ONE_BY_ONE, REVERSED_TAGS, SENDER},
    {"one request per call", ONE_REQUEST_EACH, ONE_REQUEST_EACH, SAME_TAG, SENDER},
    {"one request per call, reverse tags", ONE_REQUEST_EACH, ONE_REQUEST_EACH, REVERSED_TAGS, SENDER},
    {"any source, one by one", ONE_GROUP, ONE_BY_ONE, SAME_TAG, GXCL_ANY_SOURCE},
    {"any source, grouped, reverse tags", ONE_GROUP, ONE_GROUP, REVERSED_TAGS, GXCL_ANY_SOURCE},
};

static void send_or_receive(const Pattern *pattern, int call, int calls) {
    int is_reversed = pattern->tags == REVERSED_TAGS;
    int number = rank == RECEIVER && is_reversed ? calls - 1 - call : call;
    uint64_t tag = is_reversed ? (uint64_t)number : 0;
    if (rank == SENDER)
        OK(gxclSendTagged(&messages[number], 1, gxclInt32, RECEIVER, tag, comm, NULL));
    else
        OK(gxclRecvTagged(&messages[number], 1, gxclInt32, pattern->source, tag, NULL, comm, NULL));
}

static void run_pattern(const Pattern *pattern, int calls) {
    switch (rank == SENDER ? pattern->sends : pattern->receives) {
    case ONE_BY_ONE:
        for (int call = 0; call < calls; call++) send_or_receive(pattern, call, calls);
        break;
    case ONE_GROUP:
        OK(gxclGroupStart());
        for (int call = 0; call < calls; call++) send_or_receive(pattern, call, calls);
        OK(gxclGroupEnd());
        break;
    case ONE_REQUEST_EACH:
        for (int call = 0; call < calls; call++) {
            OK(gxclGroupStart());
            send_or_receive(pattern, call, calls);
            OK(gxclGroupEndAsync(&requests[call]));
        }
        for (int call = 0; call < calls; call++) OK(gxclRequestWait(requests[call]));
        break;
    }
}

/* Returns the CPU time of both ranks together, as the median of a few rounds. */
static double cpu_seconds_of(const Pattern *pattern, int calls) {
    double seconds[MATCHING_ROUNDS];
    for (int round = 0; round < MATCHING_ROUNDS; round++) {
        for (int number = 0; number < calls; number++) messages[number] = rank == SENDER ? number : -1;
        OK(gxclBarrier(comm, NULL));
        double start = cpu_seconds();
        run_pattern(pattern, calls);
        seconds[round] = cpu_seconds() - start;
        for (int number = 0; number < calls; number++) CHECK(messages[number] == number);
    }
    OK(gxclAllReduce(seconds, seconds, MATCHING_ROUNDS, gxclFloat64, gxclSum, comm, NULL));
    return median(seconds, MATCHING_ROUNDS);
}

static void report_matching(void) {
    if (rank == 0) printf("%-36s %10d %10d %7s\n", "CPU seconds for this many calls:", FEW_CALLS, MANY_CALLS, "ratio");
    for (size_t index = 0; index < sizeof PATTERNS / sizeof *PATTERNS; index++) {
        const Pattern *pattern = &PATTERNS[index];
        double few = cpu_seconds_of(pattern, FEW_CALLS);
        double many = cpu_seconds_of(pattern, MANY_CALLS);
        if (rank == 0) printf("%-36s %10.4f %10.4f %7.1f\n", pattern->name, few, many, many / few);
    }
}

int main(void) {
    int ranks;
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    if (ranks != 2) {
        fputs("usage: gxcl run -n 2 -- bench_requests\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    report_latency();
    report_matching();
    OK(gxclCommDestroy(comm));
    return 0;
}
