/* One thread adds the numbers of two ranks, by either library's names. It is C, and C++. */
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
    if (API(CommInitAll)(comms, 2, NULL) || API(GroupStart)() || !catches_its_panic())
        return 1;
    for (int rank = 0; rank < 2; rank++)
        if (API(AllReduce)(&values[rank], &values[rank], 1, API(Int32), API(Sum), comms[rank], NULL))
            return 1;
    if (API(GroupEnd)() || API(CommDestroy)(comms[0]) || API(CommDestroy)(comms[1]))
        return 1;
    printf("%d %d\n", values[0], values[1]);
    return 0;
}
