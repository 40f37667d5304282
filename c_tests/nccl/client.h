/* A program that knows only NCCL. It is built against gxcl's nccl.h, and against NVIDIA's. */
#ifndef CLIENT_H
#define CLIENT_H

#define _DEFAULT_SOURCE
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                           \
    do {                                                                                                           \
        if (!(condition)) {                                                                                        \
            fprintf(stderr, "%s:%d: %s; last error: %s\n", __FILE__, __LINE__, #condition, ncclGetLastError(NULL)); \
            exit(1);                                                                                               \
        }                                                                                                          \
    } while (0)

#define OK(call) CHECK((call) == ncclSuccess)
#define FAILS(call, result, words) CHECK((call) == (result) && strstr(ncclGetLastError(NULL), (words)))

enum { RANKS = 4 };

int sum_of(ncclComm_t comm, int value);

/* Each of RANKS processes runs these. */
void check_collectives(ncclComm_t comm, int rank);
void check_uneven_gather_and_scatter(ncclComm_t comm, int rank);
void check_arithmetic(ncclComm_t comm, int rank);
void check_transfers(ncclComm_t comm, int rank);
void check_hints(ncclComm_t comm, int rank);
void check_children(ncclComm_t comm, int rank);

/* One process runs these. */
void check_one_thread_drives_all_ranks(void);
void check_groups(void);
void check_configs(void);
void check_non_blocking(void);
void check_what_is_absent(void);

#endif
