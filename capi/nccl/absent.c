/* Defines the NCCL calls that gxcl lacks, since a client fails to load if one is missing. They refuse or do nothing. */
#include "shim.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define REFUSE(name, parameters, feature) \
    DEFINE(ncclResult_t, name, parameters) { return (ncclResult_t)gxclShimRefuse(#name, feature); }

DEFINE(ncclResult_t, GroupSimulateEnd, (ncclSimInfo_t *info)) {
    /* A group with a refused call runs nothing, so this end only closes it. */
    ncclResult_t refusal = (ncclResult_t)gxclShimRefuse("GroupSimulateEnd", "estimates of time");
    (void)gxclGroupEnd();
    return refusal;
}

#define REFUSE_ONE_SIDED(name, parameters) REFUSE(name, parameters, "one-sided calls")
REFUSE_ONE_SIDED(PutSignal, (const void *buff, size_t count, ncclDataType_t datatype, int peer, ncclWindow_t win,
    size_t offset, int signal, int context, unsigned int flags, ncclComm_t comm, cudaStream_t stream))
REFUSE_ONE_SIDED(Signal, (int peer, int signal, int context, unsigned int flags, ncclComm_t comm, cudaStream_t stream))
REFUSE_ONE_SIDED(WaitSignal, (int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, cudaStream_t stream))

#define REFUSE_PARAMETER(name, parameters) REFUSE(name, parameters, "NCCL's parameters")
REFUSE_PARAMETER(ParamBind, (ncclParamHandle_t *param, const char *key))
REFUSE_PARAMETER(ParamGetI8, (ncclParamHandle_t param, int8_t *value))
REFUSE_PARAMETER(ParamGetI16, (ncclParamHandle_t param, int16_t *value))
REFUSE_PARAMETER(ParamGetI32, (ncclParamHandle_t param, int32_t *value))
REFUSE_PARAMETER(ParamGetI64, (ncclParamHandle_t param, int64_t *value))
REFUSE_PARAMETER(ParamGetU8, (ncclParamHandle_t param, uint8_t *value))
REFUSE_PARAMETER(ParamGetU16, (ncclParamHandle_t param, uint16_t *value))
REFUSE_PARAMETER(ParamGetU32, (ncclParamHandle_t param, uint32_t *value))
REFUSE_PARAMETER(ParamGetU64, (ncclParamHandle_t param, uint64_t *value))
REFUSE_PARAMETER(ParamGetStr, (ncclParamHandle_t param, const char **value))
REFUSE_PARAMETER(ParamGet, (ncclParamHandle_t param, void *value, int capacity, int *length))
REFUSE_PARAMETER(ParamGetParameter, (const char *key, const char **value, int *length))

DEFINE(ncclResult_t, ParamGetAllParameterKeys, (const char ***table, int *length)) {
    static const char *no_keys[1];
    if (table) *table = no_keys;
    if (length) *length = 0;
    return ncclSuccess;
}

DEFINE(void, ParamDumpAll, (void)) {}
DEFINE(void, ResetDebugInit, (void)) {}
void ncclResetDebugInitInternal(void) {}

/* These are defined without their parameters, so that the types of the device-side headers are not needed. That is safe
 * because in the C calling convention it is the caller that removes the arguments. */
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

/* This has the layout of ncclTeam_t. */
typedef struct {
    int ranks;
    int rank;
    int stride;
} Team;

/* A call without a result code sets the last error, and returns a value that no real answer has. */
#define REFUSE_WITH_VALUE(type, name, ...) \
    DEFINE(type, name, (void)) { \
        (void)gxclShimRefuse(#name, DEVICE_API); \
        return (type){__VA_ARGS__}; \
    }
REFUSE_WITH_VALUE(Team, TeamWorld, 0, 0, 0)
REFUSE_WITH_VALUE(Team, TeamLsa, 0, 0, 0)
REFUSE_WITH_VALUE(Team, TeamRail, 0, 0, 0)
REFUSE_WITH_VALUE(Team, TeamCft, 0, 0, 0)
REFUSE_WITH_VALUE(Team, TeamCftMultimem, 0, 0, 0)
REFUSE_WITH_VALUE(int, TeamRankToLsa, -1)
REFUSE_WITH_VALUE(int, TeamRankToWorld, -1)
REFUSE_WITH_VALUE(int, LLA2ACalcSlots, -1)
