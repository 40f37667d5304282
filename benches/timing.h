/* The clocks, the statistics and the stand-in for compute that the benchmarks share. Include it before other headers. */
#ifndef TIMING_H
#define TIMING_H

#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "../c_tests/check.h"

static inline double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline double wall_seconds(void) { return seconds_on(CLOCK_MONOTONIC); }

/* The CPU time of all threads of this process. */
static inline double cpu_seconds(void) { return seconds_on(CLOCK_PROCESS_CPUTIME_ID); }

static inline int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the values, and returns the middle one. */
static inline double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

/* Runs `work` on all ranks together, several times, and returns the median of the slowest rank's seconds. */
static inline double time_on_all_ranks(void (*work)(void), gxclComm_t comm) {
    enum { REPETITIONS = 7 };
    double seconds[REPETITIONS];
    for (int repetition = 0; repetition < REPETITIONS; repetition++) {
        OK(gxclBarrier(comm, NULL));
        double start = wall_seconds();
        work();
        seconds[repetition] = wall_seconds() - start;
    }
    OK(gxclAllReduce(seconds, seconds, REPETITIONS, gxclFloat64, gxclMax, comm, NULL));
    return median(seconds, REPETITIONS);
}

/* Does a fixed amount of work, which therefore takes longer if communication takes the CPU from it. */
static inline void compute(uint64_t steps) {
    static volatile uint64_t result;
    uint64_t state = result;
    for (uint64_t step = 0; step < steps; step++) state = (state ^ state >> 29) * 0x9e3779b97f4a7c15u + 1;
    result = state;
}

enum { CALIBRATION_STEPS = 30000000 };

static inline void compute_for_calibration(void) { compute(CALIBRATION_STEPS); }

/* Returns how many steps of `compute` take the given time while all ranks compute. All ranks must call it. */
static inline uint64_t compute_steps_lasting(double seconds, gxclComm_t comm) {
    return (uint64_t)(CALIBRATION_STEPS * seconds / time_on_all_ranks(compute_for_calibration, comm));
}

#endif
