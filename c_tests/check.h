/* What the C tests share. They are built as C99 and as C++, and run under `gxcl run`. */
#ifndef CHECK_H
#define CHECK_H

#include <gxcl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                           \
    do {                                                                                                           \
        if (!(condition)) {                                                                                        \
            fprintf(stderr, "%s:%d: %s; last error: %s\n", __FILE__, __LINE__, #condition, gxclGetLastError(NULL)); \
            exit(1);                                                                                               \
        }                                                                                                          \
    } while (0)

#define OK(call) CHECK((call) == gxclSuccess)
#define FAILS(call, result, words) CHECK((call) == (result) && strstr(gxclGetLastError(NULL), (words)))

#endif
