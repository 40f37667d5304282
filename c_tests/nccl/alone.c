/* What one thread does. */
#include "client.h"
#include <stddef.h>

/* As llama.cpp does: f32 for small tensors, bf16 for large ones, and the destroys one after another. */
void check_one_thread_drives_all_ranks(void) {
    enum { LARGE = 100000 };
    static uint16_t large[RANKS][LARGE];
    const int devices[RANKS] = {0, 1, 2, 3};
    ncclComm_t comms[RANKS];
    float small[RANKS];
    OK(ncclCommInitAll(comms, RANKS, devices));
    for (int turn = 0; turn < 20; turn++) {
        OK(ncclGroupStart());
        for (int rank = 0; rank < RANKS; rank++) {
            small[rank] = (float)(turn + rank);
            for (int i = 0; i < LARGE; i++)
                large[rank][i] = 0x3fc0; /* 1.5 */
            if (turn % 2)
                OK(ncclAllReduce(large[rank], large[rank], LARGE, ncclBfloat16, ncclSum, comms[rank], NULL));
            else
                OK(ncclAllReduce(&small[rank], &small[rank], 1, ncclFloat, ncclSum, comms[rank], NULL));
        }
        OK(ncclGroupEnd());
        for (int rank = 0; rank < RANKS; rank++)
            CHECK(turn % 2 ? large[rank][LARGE - 1] == 0x40c0 /* 6 */ : small[rank] == (float)(4 * turn + 6));
    }
    for (int rank = 0; rank < RANKS; rank++)
        OK(ncclCommDestroy(comms[rank]));
}

void check_groups(void) {
    ncclComm_t comms[2], extra;
    ncclUniqueId id;
    int values[2] = {1, 2}, foreign[64] = {0};
    CHECK(ncclGroupEnd() == ncclInvalidUsage);
    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++)
        OK(ncclCommInitRank(&comms[rank], 2, id, rank));
    OK(ncclGroupEnd());

    OK(ncclGroupStart());
    OK(ncclBcast(&values[1], 1, ncclInt, 0, comms[1], NULL));
    CHECK(ncclBcast(values, 1, ncclInt, 0, NULL, NULL) == ncclInvalidArgument);
    CHECK(ncclGroupEnd() == ncclInvalidArgument);

    OK(ncclGroupStart());
    OK(ncclBcast(&values[1], 1, ncclInt, 0, comms[1], NULL));
    CHECK(ncclCommInitRank(&extra, 1, id, 0) == ncclInvalidUsage && ncclGroupEnd() == ncclInvalidUsage);

    for (int rank = 0; rank < 2; rank++) {
        OK(ncclGroupStart());
        OK(ncclBcast(&values[rank], 1, ncclInt, 0, comms[rank], NULL));
    }
    CHECK(ncclGroupEnd() == ncclSuccess && values[1] == 2);
    CHECK(ncclGroupEnd() == ncclSuccess && values[1] == 1);

    /* vLLM can hand over a communicator of another library. */
    CHECK(ncclCommCount((ncclComm_t)foreign, values) == ncclInvalidArgument);
    CHECK(ncclCommFinalize(NULL) == ncclSuccess && ncclCommDestroy(NULL) == ncclSuccess);
    CHECK(ncclCommRevoke(NULL, NCCL_REVOKE_DEFAULT) == ncclSuccess && ncclSetEncryption(NULL) == ncclSuccess);
    CHECK(ncclCommAbort(NULL) == ncclSuccess && ncclCommAbort(comms[0]) == ncclSuccess);
    OK(ncclCommDestroy(comms[1]));
}

static ncclResult_t init_alone(void *config) {
    ncclComm_t comm;
    ncclUniqueId id;
    ncclResult_t result = ncclGetUniqueId(&id);
    result = result ? result : ncclCommInitRankConfig(&comm, 1, id, 0, config);
    if (result == ncclSuccess)
        CHECK(sum_of(comm, 5) == 5 && ncclCommDestroy(comm) == ncclSuccess);
    return result;
}

void check_configs(void) {
    struct {
        ncclConfig_t known;
        int unknown[20];
    } newer = {NCCL_CONFIG_INITIALIZER, {1, 2, 3}};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
    OK(init_alone(NULL));
    newer.known.size = sizeof newer;
    newer.known.version = NCCL_VERSION(3, 1, 0);
    OK(init_alone(&newer));
    config.size = offsetof(ncclConfig_t, splitShare);
    config.version = NCCL_VERSION(2, 17, 1);
    config.netName = "IB";
    OK(init_alone(&config));
    config.blocking = 2;
    FAILS(init_alone(&config), ncclInvalidArgument, "blocking");
    config.magic = 0;
    FAILS(init_alone(&config), ncclInvalidArgument, "INITIALIZER");

    ncclComm_t comm;
    ncclCollConfig_t call = NCCL_COLLCONFIG_INITIALIZER;
    int value = 1;
    OK(ncclCommInitAll(&comm, 1, NULL));
    call.launchCompletionEvent = (cudaEvent_t)&value;
    FAILS(ncclAllGatherConfig(&value, &value, 1, ncclInt, comm, NULL, &call), ncclInvalidArgument, "event");
    call.size = offsetof(ncclCollConfig_t, launchCompletionEvent);
    OK(ncclAllGatherConfig(&value, &value, 1, ncclInt, comm, NULL, &call));
    call.magic = 0;
    FAILS(ncclAllGatherConfig(&value, &value, 1, ncclInt, comm, NULL, &call), ncclInvalidArgument, "INITIALIZER");
    OK(ncclCommDestroy(comm));

    encryption.mode = NCCL_ENCRYPTION_MODE_PSK;
    encryption.psk = "a key of more than thirty-two characters";
    FAILS(ncclSetEncryption(&encryption), ncclInvalidUsage, "encryption");
    FAILS(init_alone(NULL), ncclInvalidUsage, "encryption");
    encryption.mode = NCCL_ENCRYPTION_MODE_NONE;
    OK(ncclSetEncryption(&encryption));
    OK(init_alone(NULL));
}

static ncclResult_t outcome_of(ncclComm_t comm) {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress)
        OK(ncclCommGetAsyncError(comm, &state));
    return state;
}

void check_non_blocking(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comms[2], children[2] = {NULL, NULL};
    ncclUniqueId id;
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    CHECK(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config) == ncclInProgress && comms[0]);
    CHECK(ncclBcast(&id, 1, ncclChar, 0, comms[0], NULL) == ncclInvalidArgument);
    ncclResult_t result = ncclCommInitRankConfig(&comms[1], 2, id, 1, &config);
    CHECK(result == ncclInProgress || result == ncclSuccess);
    for (int rank = 0; rank < 2; rank++) {
        OK(outcome_of(comms[rank]));
        result = ncclCommSplit(comms[rank], 0, 0, &children[rank], NULL);
        CHECK(result == ncclInProgress || result == ncclSuccess);
    }
    for (int rank = 0; rank < 2; rank++)
        CHECK(outcome_of(comms[rank]) == ncclSuccess && children[rank]);
    for (int rank = 0; rank < 2; rank++)
        CHECK(ncclCommAbort(children[rank]) == ncclSuccess && ncclCommDestroy(comms[rank]) == ncclSuccess);

    setenv("NCCL_COMM_BLOCKING", "0", 1);
    OK(ncclCommInitAll(comms, 2, NULL));
    unsetenv("NCCL_COMM_BLOCKING");
    CHECK(ncclBcast(&id, 1, ncclChar, 1, comms[0], NULL) == ncclInProgress);
    CHECK(ncclCommAbort(comms[0]) == ncclSuccess && ncclCommAbort(comms[1]) == ncclSuccess);
}

void check_what_is_absent(void) {
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    ncclParamHandle_t parameter;
    ncclComm_t comm;
    const char **keys;
    int input = 1, output = 0, count = -1;
    OK(ncclCommInitAll(&comm, 1, NULL));
    FAILS(ncclSignal(0, 0, 0, 0, comm, NULL), ncclInvalidUsage, "does not implement one-sided calls");
    FAILS(ncclParamBind(&parameter, "NCCL_ALGO"), ncclInvalidUsage, "does not implement");
    CHECK(ncclParamGetAllParameterKeys(&keys, &count) == ncclSuccess && count == 0);
    OK(ncclGroupStart());
    OK(ncclAllReduce(&input, &output, 1, ncclInt, ncclSum, comm, NULL));
    FAILS(ncclGroupSimulateEnd(&estimate), ncclInvalidUsage, "does not implement");
    CHECK(output == 0 && ncclGroupEnd() == ncclInvalidUsage && sum_of(comm, 3) == 3);
    OK(ncclCommDestroy(comm));
}
