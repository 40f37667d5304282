/* Sums a vector over all ranks. Run it with: gxcl run -n 4 -- all_reduce */
#include <gxcl.h>
#include <stdio.h>
#include <stdlib.h>

static void check(gxclResult_t result) {
    if (result != gxclSuccess) {
        fprintf(stderr, "%s\n", gxclGetLastError(NULL));
        exit(1);
    }
}

int main(void) {
    gxclComm_t comm;
    int rank;
    int ranks;
    check(gxclCommInitFromEnv(&comm));
    check(gxclCommUserRank(comm, &rank));
    check(gxclCommCount(comm, &ranks));

    float values[4];
    for (int i = 0; i < 4; i++)
        values[i] = (float)((rank + 1) * (i + 1));
    check(gxclAllReduce(values, values, 4, gxclFloat32, gxclSum, comm, NULL));

    if (rank == 0)
        printf("sum over %d ranks: %g %g %g %g\n", ranks, values[0], values[1], values[2], values[3]);
    check(gxclCommDestroy(comm));
    return 0;
}
