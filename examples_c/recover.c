/* Loses a rank, shrinks, takes in a replacement, and goes on.
 * Run it with: gxcl run -n 4 --keep-going -- recover */
#define _POSIX_C_SOURCE 200809L
#include <gxcl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STEPS = 5, FATAL_STEP = 2, MAX_RANKS = 4096 };

/* What a replacement reads from its standard input. */
typedef struct {
    gxclUniqueId id;
    int rank, ranks;
} Invitation;

static void require(int holds, const char *problem) {
    if (!holds) {
        fprintf(stderr, "%s\n", problem);
        exit(1);
    }
}

static void check(gxclResult_t result) {
    if (result != gxclSuccess)
        require(0, gxclGetLastError(NULL));
}

static int rank_in(gxclComm_t comm) {
    int rank;
    check(gxclCommUserRank(comm, &rank));
    return rank;
}

static int size_of(gxclComm_t comm) {
    int ranks;
    check(gxclCommCount(comm, &ranks));
    return ranks;
}

static gxclComm_t without_failed_ranks(gxclComm_t comm) {
    static int failed[MAX_RANKS];
    int count = 0;
    gxclComm_t smaller;
    /* A shrink fails if a further rank is lost, which the next round then excludes too. */
    do {
        int before = count;
        check(gxclCommGetFailedRanks(comm, failed, MAX_RANKS, &count));
        if (count == before)
            require(0, gxclGetLastError(NULL));
    } while (gxclCommShrink(comm, failed, count, &smaller, NULL, GXCL_SHRINK_ABORT) != gxclSuccess);
    check(gxclCommDestroy(comm));
    return smaller;
}

/* A real job would ask its scheduler for a process, on any host. */
static void start_replacement(const Invitation *invitation) {
    int input[2];
    require(pipe(input) == 0 && write(input[1], invitation, sizeof *invitation) == sizeof *invitation, "no pipe");
    pid_t child = fork();
    require(child >= 0, "cannot start a replacement");
    if (child == 0) {
        dup2(input[0], STDIN_FILENO);
        execl("/proc/self/exe", "recover", "--replacement", (char *)NULL);
        _exit(127);
    }
    close(input[0]);
    close(input[1]);
}

static gxclComm_t with_replacements(gxclComm_t comm, int ranks) {
    Invitation invitation = {.ranks = ranks};
    gxclComm_t larger;
    int coordinates = rank_in(comm) == 0;
    if (coordinates) {
        check(gxclCommGetUniqueId(comm, &invitation.id));
        for (invitation.rank = size_of(comm); invitation.rank < ranks; invitation.rank++)
            start_replacement(&invitation);
    }
    check(gxclCommGrow(comm, ranks, coordinates ? &invitation.id : NULL, -1, &larger, NULL));
    check(gxclCommDestroy(comm));
    return larger;
}

/* A call can fail on some ranks and succeed on others, so they go back to the earliest step that any has to do. */
static int agree_on_step(gxclComm_t comm, int step) {
    check(gxclAllReduce(&step, &step, 1, gxclInt32, gxclMin, comm, NULL));
    return step;
}

int main(int argc, char **argv) {
    gxclComm_t comm;
    int step = 0, is_doomed = 0, status;
    (void)argv;
    if (argc > 1) {
        Invitation invitation;
        require(fread(&invitation, sizeof invitation, 1, stdin) == 1, "no invitation");
        check(gxclCommGrow(NULL, invitation.ranks, &invitation.id, invitation.rank, &comm, NULL));
        step = agree_on_step(comm, STEPS);
    } else {
        check(gxclCommInitFromEnv(&comm));
        require(size_of(comm) > 1, "run it with: gxcl run -n 4 --keep-going -- recover");
        is_doomed = rank_in(comm) == 0;
    }

    while (step < STEPS) {
        int ranks = size_of(comm), present = 1;
        if (is_doomed && step == FATAL_STEP)
            raise(SIGKILL);
        gxclResult_t result = gxclAllReduce(&present, &present, 1, gxclInt32, gxclSum, comm, NULL);
        if (result == gxclRemoteError || result == gxclTimeout) {
            comm = without_failed_ranks(comm);
            if (rank_in(comm) == 0)
                printf("%s\nshrunk to %d ranks\n", gxclGetLastError(NULL), size_of(comm));
            comm = with_replacements(comm, ranks);
            step = agree_on_step(comm, step);
        } else {
            check(result);
            if (rank_in(comm) == 0)
                printf("step %d: %d ranks\n", step, present);
            step++;
        }
        fflush(stdout);
    }
    check(gxclCommDestroy(comm));
    while (wait(&status) > 0)
        require(status == 0, "a replacement failed");
    return 0;
}
