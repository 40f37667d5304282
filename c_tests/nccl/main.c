#include "client.h"
#include <sys/wait.h>
#include <unistd.h>

int sum_of(ncclComm_t comm, int value) {
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL));
    return value;
}

static void be_rank(int rank, ncclUniqueId *ids) {
    ncclComm_t comm, scalable;
    alarm(60);
    OK(ncclCommInitRank(&comm, RANKS, ids[0], rank));
    FAILS(ncclCommInitRankScalable(&scalable, RANKS, rank, 0, ids + 1, NULL), ncclInvalidArgument, "ids");
    OK(ncclCommInitRankScalable(&scalable, RANKS, rank, 2, ids + 1, NULL));
    check_collectives(comm, rank);
    check_uneven_gather_and_scatter(comm, rank);
    check_arithmetic(scalable, rank);
    check_transfers(scalable, rank);
    check_hints(comm, rank);
    check_children(scalable, rank);
    OK(ncclCommFinalize(comm));
    CHECK(ncclCommFinalize(comm) == ncclInvalidArgument);
    OK(ncclCommDestroy(comm));
    exit(0);
}

int main(void) {
    ncclUniqueId ids[3];
    int version, status;
    alarm(60);
    OK(pncclGetVersion(&version));
    CHECK(version == NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH) && strlen(ncclGetErrorString(ncclTimeout)) > 0);
    for (int i = 0; i < 3; i++)
        OK(ncclGetUniqueId(&ids[i]));
    for (int rank = 0; rank < RANKS; rank++)
        if (fork() == 0)
            be_rank(rank, ids);
    for (int rank = 0; rank < RANKS; rank++)
        CHECK(wait(&status) > 0 && status == 0);
    check_one_thread_drives_all_ranks();
    check_groups();
    check_configs();
    check_non_blocking();
    check_what_is_absent();
    puts("passed");
    return 0;
}
