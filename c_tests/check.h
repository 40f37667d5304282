/* The assertions that the C tests share. The tests are built as C99 and as C++, and run under `gxcl run`. */
#ifndef CHECK_H
#define CHECK_H

#include <gxcl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Ends the program unless the condition holds. */
#define CHECK(condition)                                                                                            \
    do {                                                                                                            \
        if (!(condition)) {                                                                                         \
            fprintf(stderr, "%s:%d: %s; last error: %s\n", __FILE__, __LINE__, #condition, gxclGetLastError(NULL)); \
            exit(1);                                                                                                \
        }                                                                                                           \
    } while (0)

#define OK(call) CHECK((call) == gxclSuccess)

/* Checks that a call returns this result, and leaves a message with these words. */
#define FAILS(call, result, words) CHECK((call) == (result) && strstr(gxclGetLastError(NULL), (words)))

#endif
