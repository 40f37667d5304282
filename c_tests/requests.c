/* Tests requests, the log callback and gxclCommInitFromEnvConfig, on three ranks. */
#define _POSIX_C_SOURCE 200809L
#include <semaphore.h>
#include <time.h>

#include "check.h"

enum { RANKS = 3 };

static gxclComm_t comm;
static int rank;

static void sleep_briefly(void) {
    const struct timespec millisecond = {0, 1000000};
    nanosleep(&millisecond, NULL);
}

static gxclResult_t wait_until_ready(gxclComm_t non_blocking) {
    for (;;) {
        gxclResult_t status;
        OK(gxclCommGetAsyncError(non_blocking, &status));
        if (status != gxclInProgress) return status;
        sleep_briefly();
    }
}

static gxclRequest_t start_sum(int *value) {
    gxclRequest_t request;
    OK(gxclGroupStart());
    OK(gxclAllReduce(value, value, 1, gxclInt32, gxclSum, comm, NULL));
    OK(gxclGroupEndAsync(&request));
    return request;
}

static gxclRequest_t start_recv(int *value, int peer, gxclComm_t on) {
    gxclRequest_t request;
    OK(gxclGroupStart());
    OK(gxclRecv(value, 1, gxclInt32, peer, on, NULL));
    OK(gxclGroupEndAsync(&request));
    return request;
}

static void test_requests_may_be_waited_for_in_any_order(void) {
    enum { REQUESTS = 100 };
    int values[REQUESTS];
    gxclRequest_t requests[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) {
        values[i] = i;
        requests[i] = start_sum(&values[i]);
    }
    for (int i = REQUESTS - 1; i >= 0; i--) {
        OK(gxclRequestWait(requests[i]));
        CHECK(values[i] == RANKS * i);
    }
    CHECK(gxclRequestWait(requests[0]) == gxclInvalidArgument);
}

/* Rank 1 sends only after the barrier, which rank 0's outstanding receive must not hold up. */
static void test_polling_and_timeouts(void) {
    if (rank != 0) {
        OK(gxclBarrier(comm, NULL));
        if (rank == 1) OK(gxclSend(&rank, 1, gxclInt32, 0, comm, NULL));
        return;
    }
    int value = -1;
    int done = -1;
    gxclRequest_t request = start_recv(&value, 1, comm);
    OK(gxclRequestTest(request, &done));
    CHECK(done == 0);
    CHECK(gxclRequestWaitTimeout(request, 0) == gxclInProgress);
    CHECK(gxclRequestWaitTimeout(request, 5) == gxclInProgress);

    OK(gxclBarrier(comm, NULL));
    while (!done) {
        sleep_briefly();
        OK(gxclRequestTest(request, &done));
    }
    CHECK(value == 1);
    OK(gxclRequestWaitTimeout(request, 0));
    CHECK(gxclRequestTest(request, &done) == gxclInvalidArgument);
}

static void test_a_refused_end_leaves_the_group_open(void) {
    int value = 1;
    gxclRequest_t request;
    CHECK(gxclGroupEndAsync(&request) == gxclInvalidUsage);
    OK(gxclGroupStart());
    OK(gxclGroupStart());
    OK(gxclAllReduce(&value, &value, 1, gxclInt32, gxclSum, comm, NULL));
    CHECK(gxclGroupEndAsync(&request) == gxclInvalidUsage);
    OK(gxclGroupEnd());
    CHECK(gxclGroupEndAsync(NULL) == gxclInvalidArgument);
    OK(gxclGroupEndAsync(&request));
    OK(gxclRequestWait(request));
    CHECK(value == RANKS);
}

typedef struct {
    sem_t has_run;
    gxclResult_t result;
} Completion;

static void note_completion(gxclResult_t result, void *user) {
    Completion *completion = (Completion *)user;
    completion->result = result;
    sem_post(&completion->has_run);
}

static void expect_completion(gxclRequest_t request, Completion *completion) {
    CHECK(sem_init(&completion->has_run, 0, 0) == 0);
    OK(gxclRequestSetCallback(request, note_completion, completion));
}

static void test_completion_callback(void) {
    static Completion first;
    static Completion second;
    int value = 1;
    gxclRequest_t request = start_sum(&value);
    expect_completion(request, &first);
    CHECK(sem_wait(&first.has_run) == 0);
    CHECK(first.result == gxclSuccess && value == RANKS);

    /* A callback that is set on a complete request runs too. */
    expect_completion(request, &second);
    CHECK(sem_wait(&second.has_run) == 0);
    CHECK(second.result == gxclSuccess);
    OK(gxclRequestWait(request));
}

static void test_an_abort_completes_a_request_with_an_error(void) {
    static Completion completion;
    gxclComm_t pair[2];
    int value = 0;
    int done = 0;
    OK(gxclCommInitAll(pair, 2, NULL));
    gxclRequest_t request = start_recv(&value, 1, pair[0]);
    expect_completion(request, &completion);
    OK(gxclCommAbort(pair[0]));

    CHECK(sem_wait(&completion.has_run) == 0);
    CHECK(completion.result != gxclSuccess);
    OK(gxclRequestTest(request, &done));
    CHECK(done == 1);
    CHECK(gxclRequestWait(request) == completion.result);
    OK(gxclCommDestroy(pair[1]));
}

static void count_warnings_about_root_7(int level, const char *line, void *count) {
    enum { WARNING = 2 };
    if (level == WARNING && strstr(line, "root 7")) ++*(int *)count;
}

static void test_log_callback(void) {
    static int warnings;
    int value = 0;
    OK(gxclSetLogCallback(count_warnings_about_root_7, &warnings));
    FAILS(gxclBcast(&value, 1, gxclInt32, 7, comm, NULL), gxclInvalidArgument, "root 7");
    CHECK(warnings == 1);
    OK(gxclSetLogCallback(NULL, NULL));
    FAILS(gxclBcast(&value, 1, gxclInt32, 7, comm, NULL), gxclInvalidArgument, "root 7");
    CHECK(warnings == 1);
}

static void test_non_blocking_init_from_the_environment(void) {
    gxclConfig_t config = GXCL_CONFIG_INITIALIZER;
    gxclComm_t second;
    config.blocking = 0;
    gxclResult_t result = gxclCommInitFromEnvConfig(&second, &config);
    CHECK(result == gxclSuccess || result == gxclInProgress);
    OK(wait_until_ready(second));
    OK(gxclBarrier(comm, NULL));
    OK(gxclCommDestroy(second));

    /* Only rank 0 begins a third init, so that one can end only by being cancelled. */
    if (rank == 0) {
        gxclComm_t third;
        CHECK(gxclCommInitFromEnvConfig(&third, &config) == gxclInProgress);
        OK(gxclCommAbort(third));
    }
}

int main(void) {
    int ranks;
    CHECK(setenv("GXCL_DEBUG", "WARN", 1) == 0);
    OK(gxclCommInitFromEnvConfig(&comm, NULL));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    CHECK(ranks == RANKS);
    test_requests_may_be_waited_for_in_any_order();
    test_polling_and_timeouts();
    test_a_refused_end_leaves_the_group_open();
    test_completion_callback();
    test_an_abort_completes_a_request_with_an_error();
    test_log_callback();
    test_non_blocking_init_from_the_environment();
    OK(gxclCommDestroy(comm));
    return 0;
}
