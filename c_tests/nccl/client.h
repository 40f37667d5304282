/* What the files of the NCCL client share. That program knows only NCCL, and is built against gxcl's nccl.h and against
 * NVIDIA's. Start reading at main.c. */
#ifndef CLIENT_H
#define CLIENT_H

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Ends the program unless the condition holds. */
#define CHECK(condition)                                                                                            \
    do {                                                                                                            \
        if (!(condition)) {                                                                                         \
            fprintf(stderr, "%s:%d: %s; last error: %s\n", __FILE__, __LINE__, #condition, ncclGetLastError(NULL)); \
            exit(1);                                                                                                \
        }                                                                                                           \
    } while (0)

#define OK(call) CHECK((call) == ncclSuccess)

/* Checks that a call returns this result, and leaves a message with these words. */
#define FAILS(call, result, words) CHECK((call) == (result) && strstr(ncclGetLastError(NULL), (words)))

enum { RANKS = 4, SUM_OF_RANKS = 0 + 1 + 2 + 3 };

int sum_over_ranks(ncclComm_t comm, int value);

/* Each of RANKS processes runs these, from ranks.c. */
void test_collectives(ncclComm_t comm, int rank);
void test_uneven_gather_and_scatter(ncclComm_t comm, int rank);
void test_arithmetic(ncclComm_t comm, int rank);
void test_send_and_recv(ncclComm_t comm, int rank);
void test_registration(ncclComm_t comm, int rank);
void test_suspension(ncclComm_t comm, int rank);
void test_split(ncclComm_t comm, int rank);
void test_shrink_and_grow(ncclComm_t comm, int rank);
void test_deregister_after_revoke_and_then_abort(ncclComm_t comm);

/* Each of RANKS processes runs these too, from pytorch.c. */
void test_pytorch_process_group(ncclComm_t world, int rank);
void test_pytorch_reconfiguration(ncclComm_t world, int rank);

/* One process runs these, from alone.c. */
void test_one_thread_drives_all_ranks(void);
void test_groups(void);
void test_null_and_foreign_communicators(void);
void test_communicator_configs(void);
void test_collective_configs(void);
void test_encryption(void);
void test_non_blocking_by_config(void);
void test_non_blocking_by_environment(void);
void test_unimplemented_calls(void);

#endif
