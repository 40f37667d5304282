/* Helpers that end the program with a message when they fail. */
#ifndef GPT2_UTIL_H
#define GPT2_UTIL_H

#include <gxcl.h>
#include <stdio.h>

void die(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void check(gxclResult_t result);
/* Returns zeroed memory. The program keeps what it allocates until it exits. */
void *allocate(size_t count, size_t size);
FILE *open_in(const char *folder, const char *name);
/* Returns a whole file, with a NUL after it and without a byte order mark. */
char *read_text(const char *folder, const char *name);

#endif
