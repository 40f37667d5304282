/* A shared object that contains the static library. load_plug_in.c calls one of its functions, and then closes it. */
#include <gxcl.h>

#define main sum_with_two_ranks
#include "sum.c"
#undef main

/* This starts no thread, but leaves gxcl something to free when the calling thread ends. */
int end_an_empty_group(void) {
    if (gxclGroupStart() || gxclGroupEnd())
        return 1;
    puts("ended");
    return 0;
}
