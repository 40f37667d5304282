/* One thread drives two ranks through an all-reduce, and prints "42 42". The file compiles as C and as C++.
 * WITH_nccl selects NCCL's names, and WITH_rust adds a call into neighbour.rs. */
#include <stdio.h>

#ifdef WITH_nccl
#include <nccl.h>
#define API(name) nccl##name
#else
#include <gxcl.h>
#define API(name) gxcl##name
#endif

#ifdef WITH_rust
#ifdef __cplusplus
extern "C"
#endif
int catches_its_panic(void);
#else
static int catches_its_panic(void) { return 1; }
#endif

int main(void) {
    API(Comm_t) comms[2];
    int values[2] = {20, 22};
    if (API(CommInitAll)(comms, 2, NULL))
        return 1;
    if (API(GroupStart)())
        return 1;
    if (!catches_its_panic())
        return 1;
    for (int rank = 0; rank < 2; rank++)
        if (API(AllReduce)(&values[rank], &values[rank], 1, API(Int32), API(Sum), comms[rank], NULL))
            return 1;
    if (API(GroupEnd)())
        return 1;
    for (int rank = 0; rank < 2; rank++)
        if (API(CommDestroy)(comms[rank]))
            return 1;
    printf("%d %d\n", values[0], values[1]);
    return 0;
}
