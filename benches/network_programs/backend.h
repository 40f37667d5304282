/* What sweep.c needs from a library. Each of the other C files here implements it for one. */
#pragma once

#include <stddef.h>

typedef enum {
    ALL_REDUCE,
    ALL_REDUCE_INT32,
    ALL_REDUCE_BF16,
    /* The compressed sum of f32. */
    ALL_REDUCE_INT8_SUM,
    ALL_GATHER,
    REDUCE_SCATTER,
    REDUCE_SCATTER_INT32,
    ALL_TO_ALL,
    BROADCAST,
    REDUCE,
    REDUCE_INT32,
    GATHER,
    SCATTER,
    /* Blocking sends from rank 0 to rank 1, one after the other. */
    SENDS,
    OPS
} Op;

enum { MAX_RANKS = 64 };

extern int rank, ranks;

_Noreturn void die(const char *why);

/* Joins the job, and sets `rank` and `ranks`. */
void start(void);
void finish(void);

/* Gives every rank the values of all. */
void share(double value, double *all);

/* `bytes` is the size of the larger of a rank's two buffers. */
void collective(Op op, void *input, void *output, size_t bytes, int root);
void send_to(int peer, const void *data, size_t bytes);
void receive_from(int peer, void *data, size_t bytes);
