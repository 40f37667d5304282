/* The calls that gxcl lacks. A client that cannot find one of them fails to load, so each is here, and says no. */
#include "shim.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

gxclResult_t gxclShimRefuse(const char *name, const char *feature);

#define REFUSE(name, parameters, feature) \
    DEFINE(ncclResult_t, name, parameters) { return (ncclResult_t)gxclShimRefuse(#name, feature); }

DEFINE(ncclResult_t, GroupSimulateEnd, (ncclSimInfo_t *info)) {
    /* The refusal spoils the group, so its end runs nothing. */
    ncclResult_t refusal = (ncclResult_t)gxclShimRefuse("GroupSimulateEnd", "estimates of time");
    (void)gxclGroupEnd();
    return refusal;
}

#define ONE_SIDED(name, parameters) REFUSE(name, parameters, "one-sided calls")
ONE_SIDED(PutSignal, (const void *buff, size_t count, ncclDataType_t datatype, int peer, ncclWindow_t win,
    size_t offset, int signal, int context, unsigned int flags, ncclComm_t comm, cudaStream_t stream))
ONE_SIDED(Signal, (int peer, int signal, int context, unsigned int flags, ncclComm_t comm, cudaStream_t stream))
ONE_SIDED(WaitSignal, (int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, cudaStream_t stream))

#define PARAMETER(name, parameters) REFUSE(name, parameters, "NCCL's parameters")
PARAMETER(ParamBind, (ncclParamHandle_t *param, const char *key))
PARAMETER(ParamGetI8, (ncclParamHandle_t param, int8_t *value))
PARAMETER(ParamGetI16, (ncclParamHandle_t param, int16_t *value))
PARAMETER(ParamGetI32, (ncclParamHandle_t param, int32_t *value))
PARAMETER(ParamGetI64, (ncclParamHandle_t param, int64_t *value))
PARAMETER(ParamGetU8, (ncclParamHandle_t param, uint8_t *value))
PARAMETER(ParamGetU16, (ncclParamHandle_t param, uint16_t *value))
PARAMETER(ParamGetU32, (ncclParamHandle_t param, uint32_t *value))
PARAMETER(ParamGetU64, (ncclParamHandle_t param, uint64_t *value))
PARAMETER(ParamGetStr, (ncclParamHandle_t param, const char **value))
PARAMETER(ParamGet, (ncclParamHandle_t param, void *value, int capacity, int *length))
PARAMETER(ParamGetParameter, (const char *key, const char **value, int *length))

DEFINE(ncclResult_t, ParamGetAllParameterKeys, (const char ***table, int *length)) {
    static const char *none[1];
    if (table)
        *table = none;
    if (length)
        *length = 0;
    return ncclSuccess;
}

DEFINE(void, ParamDumpAll, (void)) {}
DEFINE(void, ResetDebugInit, (void)) {}
void ncclResetDebugInitInternal(void) {}

/* These ignore their arguments, which the caller removes, so the types of the device-side headers are not needed. */
#define DEVICE_API "the device-side API"
REFUSE(DevCommCreate, (void), DEVICE_API)
REFUSE(DevCommDestroy, (void), DEVICE_API)
REFUSE(GetCftDeviceLeInfo, (void), DEVICE_API)
REFUSE(GetLsaDevicePointer, (void), DEVICE_API)
REFUSE(GetLsaMultimemDevicePointer, (void), DEVICE_API)
REFUSE(GetMultimemDeviceLeInfo, (void), DEVICE_API)
REFUSE(GetMultimemDevicePointer, (void), DEVICE_API)
REFUSE(GetPeerDeviceLeInfo, (void), DEVICE_API)
REFUSE(GetPeerDevicePointer, (void), DEVICE_API)
REFUSE(GinBarrierCreateRequirement, (void), DEVICE_API)
REFUSE(GinInboxA2ACreateRequirement, (void), DEVICE_API)
REFUSE(GinOutboxCreateRequirement, (void), DEVICE_API)
REFUSE(LLA2ACreateRequirement, (void), DEVICE_API)
REFUSE(LsaBarrierCreateRequirement, (void), DEVICE_API)

/* And these have no result code. They leave the message, and return what no real answer is. */
typedef struct {
    int ranks, rank, stride;
} Team;

#define NO_ANSWER(type, name, ...) \
    DEFINE(type, name, (void)) { return (void)gxclShimRefuse(#name, DEVICE_API), (type){__VA_ARGS__}; }
NO_ANSWER(Team, TeamWorld, 0, 0, 0)
NO_ANSWER(Team, TeamLsa, 0, 0, 0)
NO_ANSWER(Team, TeamRail, 0, 0, 0)
NO_ANSWER(Team, TeamCft, 0, 0, 0)
NO_ANSWER(Team, TeamCftMultimem, 0, 0, 0)
NO_ANSWER(int, TeamRankToLsa, -1)
NO_ANSWER(int, TeamRankToWorld, -1)
NO_ANSWER(int, LLA2ACalcSlots, -1)
