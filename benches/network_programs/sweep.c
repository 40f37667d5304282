/* Times calls between hosts. benches/network builds it once for each library, and starts a rank on each host.
 *
 * Each argument is a row, OP:BYTES or OP:BYTES:ROOT. The default root is rank 0. For each row, rank 0 prints the
 * row, the microseconds of one call, and the bytes that all hosts have sent for one call.
 */
#include "backend.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCHES = 5, LONG_BATCHES = 3 };
static const double BATCH_SECONDS = 0.01, LONG_BATCH_SECONDS = 0.1;
/* The ranks agree on a start that is this many times as far away as agreeing takes. */
static const double NOTICE_FACTOR = 3;
/* A stream holds this many bytes, within these numbers of messages. */
enum { STREAM_BYTES = 32 << 20, MIN_MESSAGES = 4, MAX_MESSAGES = 10000 };

static const char *const op_names[OPS] = {
    "allreduce", "allreduce-int32", "allreduce-bf16", "allreduce-int8sum", "allgather", "reducescatter",
    "reducescatter-int32", "alltoall", "broadcast", "reduce", "reduce-int32", "gather", "scatter", "sends"};

typedef struct {
    Op op;
    size_t bytes;
    int root;
    void *input, *output;
} Row;

int rank, ranks;

void die(const char *why) {
    fprintf(stderr, "sweep: rank %d: %s\n", rank, why);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double largest_of_all(double value) {
    double all[MAX_RANKS];
    share(value, all);
    for (int peer = 0; peer < ranks; peer++) value = all[peer] > value ? all[peer] : value;
    return value;
}

/* Adds up what the hosts' interfaces have sent. Of the ranks of a host, only one has COUNTS_BYTES set. */
static double bytes_sent_by_all_hosts(void) {
    double own = 0, all[MAX_RANKS], total = 0;
    largest_of_all(0);
    if (getenv("COUNTS_BYTES")) {
        FILE *counter = fopen("/sys/class/net/eth0/statistics/tx_bytes", "r");
        if (!counter || fscanf(counter, "%lf", &own) != 1) die("cannot read the counter of eth0");
        fclose(counter);
    }
    share(own, all);
    for (int peer = 0; peer < ranks; peer++) total += all[peer];
    return total;
}

static void stream(const Row *row) {
    size_t messages = STREAM_BYTES / row->bytes;
    messages = messages < MIN_MESSAGES ? MIN_MESSAGES : messages > MAX_MESSAGES ? MAX_MESSAGES : messages;
    for (size_t message = 0; message < messages; message++) {
        if (rank == 0) send_to(1, row->input, row->bytes);
        if (rank == 1) receive_from(0, row->output, row->bytes);
    }
    /* The stream is over when its sender knows that all has arrived. */
    if (rank == 1) send_to(0, row->input, 1);
    if (rank == 0) receive_from(1, row->output, 1);
}

/* Starts so many calls on all ranks at one moment, and returns the seconds until the last rank is done. The hosts share a
 * machine, and so its clock. */
static double time_back_to_back(const Row *row, long calls) {
    double before_agreeing = largest_of_all(now());
    double after_agreeing = largest_of_all(now());
    double start = after_agreeing + NOTICE_FACTOR * (after_agreeing - before_agreeing);
    while (now() < start) sched_yield();
    for (long call = 0; call < calls; call++) {
        if (row->op == SENDS) {
            stream(row);
        } else {
            collective(row->op, row->input, row->output, row->bytes, row->root);
        }
    }
    return largest_of_all(now()) - start;
}

/* Calls with a root are timed one by one, because they would overlap. */
static double time_batch(const Row *row, long calls) {
    int has_root = row->op >= BROADCAST && row->op <= SCATTER;
    if (!has_root) return time_back_to_back(row, calls);
    double seconds = 0;
    for (long call = 0; call < calls; call++) seconds += time_back_to_back(row, 1);
    return seconds;
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static Row parse_row(const char *text) {
    Row row = {.op = 0, .root = 0};
    char name[32];
    if (sscanf(text, "%31[^:]:%zu:%d", name, &row.bytes, &row.root) < 2) die("a row is OP:BYTES or OP:BYTES:ROOT");
    while (row.op < OPS && strcmp(name, op_names[row.op]) != 0) row.op++;
    if (row.op == OPS) die("unknown operation");
    row.input = malloc(row.bytes);
    row.output = malloc(row.bytes);
    if (!row.input || !row.output) die("out of memory");
    /* These bytes are an ordinary number in every type. */
    memset(row.input, 0x3c, row.bytes);
    memset(row.output, 0, row.bytes);
    return row;
}

static void measure(const char *text) {
    Row row = parse_row(text);
    /* The first batch also opens the connections. */
    long calls = 1;
    double seconds = time_batch(&row, calls);
    while (seconds < LONG_BATCH_SECONDS && (seconds = time_batch(&row, calls)) < BATCH_SECONDS) calls *= 2;

    int batches = seconds < LONG_BATCH_SECONDS ? BATCHES : LONG_BATCHES;
    double times[BATCHES];
    double sent_before = bytes_sent_by_all_hosts();
    for (int batch = 0; batch < batches; batch++) times[batch] = time_batch(&row, calls) / (double)calls;
    double sent = (bytes_sent_by_all_hosts() - sent_before) / (double)(batches * calls);
    qsort(times, (size_t)batches, sizeof *times, ascending);
    if (rank == 0) printf("%s %.1f %.0f\n", text, times[batches / 2] * 1e6, sent);
    fflush(stdout);
    free(row.input);
    free(row.output);
}

int main(int argc, char **argv) {
    start();
    if (ranks < 2 || ranks > MAX_RANKS) die("a job has 2 to 64 ranks");
    for (int index = 1; index < argc; index++) measure(argv[index]);
    finish();
    return 0;
}
