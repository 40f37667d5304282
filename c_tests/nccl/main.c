/* Runs the tests of ranks.c and pytorch.c in one process for each rank, and then those of alone.c. */
#include "client.h"
#include <sys/wait.h>
#include <unistd.h>

enum { SCALABLE_IDS = 2, TIME_LIMIT_SECONDS = 60 };

int sum_over_ranks(ncclComm_t comm, int value) {
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL));
    return value;
}

static void run_rank(int rank, ncclUniqueId id, ncclUniqueId *scalable_ids) {
    alarm(TIME_LIMIT_SECONDS);
    ncclComm_t comm;
    ncclComm_t scalable;
    OK(ncclCommInitRank(&comm, RANKS, id, rank));
    FAILS(ncclCommInitRankScalable(&scalable, RANKS, rank, 0, scalable_ids, NULL), ncclInvalidArgument, "ids");
    OK(ncclCommInitRankScalable(&scalable, RANKS, rank, SCALABLE_IDS, scalable_ids, NULL));

    test_collectives(comm, rank);
    test_uneven_gather_and_scatter(comm, rank);
    test_arithmetic(scalable, rank);
    test_send_and_recv(scalable, rank);
    test_registration(comm, rank);
    test_suspension(comm, rank);
    test_split(scalable, rank);
    test_shrink_and_grow(scalable, rank);
    test_deregister_after_revoke_and_then_abort(scalable);
    test_pytorch_process_group(comm, rank);
    test_pytorch_reconfiguration(comm, rank);

    OK(ncclCommFinalize(comm));
    CHECK(ncclCommFinalize(comm) == ncclInvalidArgument);
    OK(ncclCommDestroy(comm));
}

static void run_rank_processes(void) {
    ncclUniqueId id;
    ncclUniqueId scalable_ids[SCALABLE_IDS];
    OK(ncclGetUniqueId(&id));
    for (int i = 0; i < SCALABLE_IDS; i++) OK(ncclGetUniqueId(&scalable_ids[i]));
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() == 0) {
            run_rank(rank, id, scalable_ids);
            exit(0);
        }
    }
    for (int rank = 0; rank < RANKS; rank++) {
        int status;
        CHECK(wait(&status) > 0 && status == 0);
    }
}

int main(void) {
    alarm(TIME_LIMIT_SECONDS);
    int version;
    OK(pncclGetVersion(&version));
    CHECK(version == NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH));
    CHECK(strlen(ncclGetErrorString(ncclTimeout)) > 0);

    run_rank_processes();
    test_one_thread_drives_all_ranks();
    test_groups();
    test_null_and_foreign_communicators();
    test_communicator_configs();
    test_collective_configs();
    test_encryption();
    test_non_blocking_by_config();
    test_non_blocking_by_environment();
    test_unimplemented_calls();
    puts("passed");
    return 0;
}
