/* The interface of NCCL 2.32, as gxcl's libnccl.so.2 provides it. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Unless a comment here says otherwise, a call is the one of the same name in gxcl.h, which says who owns what and
 * whether it blocks. Each also goes by its name with a p in front, for profilers. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* Programs count on nccl.h including CUDA's headers. Define GXCL_NCCL_WITHOUT_CUDA to leave them out. */
#if defined(__has_include) && !defined(GXCL_NCCL_WITHOUT_CUDA)
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#if __has_include(<cuda_fp16.h>)
#include <cuda_fp16.h>
#endif
#if __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#endif
#if defined(__cplusplus) && __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#endif
#endif
#endif

#ifndef CUDART_VERSION
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23207
/* Up to 2.8 the minor version had one digit. */
#define NCCL_VERSION(major, minor, patch) \
    ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_COMM_NULL NULL
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 1

/* The window flags and the CTA policies are accepted and ignored. */
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_GIN_ONLY 4
#define NCCL_WIN_CFT_COUNTED 8
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;
typedef struct ncclParamHandle *ncclParamHandle_t;

typedef struct {
    char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInternalError,
    ncclInvalidArgument,
    ncclInvalidUsage,
    ncclRemoteError,
    ncclInProgress,
    ncclTimeout,
    ncclNumResults
} ncclResult_t;

typedef enum {
    ncclInt8,
    ncclUint8,
    ncclInt32,
    ncclUint32,
    ncclInt64,
    ncclUint64,
    ncclFloat16,
    ncclFloat32,
    ncclFloat64,
    ncclBfloat16,
    ncclFloat8e4m3,
    ncclFloat8e5m2,
    ncclNumTypes,
    ncclChar = ncclInt8,
    ncclInt = ncclInt32,
    ncclHalf = ncclFloat16,
    ncclFloat = ncclFloat32,
    ncclDouble = ncclFloat64
} ncclDataType_t;

typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps, ncclMaxRedOp = INT_MAX } ncclRedOp_t;
typedef enum { ncclNumOps_dummy = ncclNumOps } ncclRedOp_dummy_t;
typedef enum { ncclScalarDevice, ncclScalarHostImmediate } ncclScalarResidence_t;
typedef enum { NCCL_ENCRYPTION_MODE_NONE, NCCL_ENCRYPTION_MODE_PSK } ncclEncryptionMode_t;

typedef enum {
    ncclStatGpuMemSuspend,
    ncclStatGpuMemSuspended,
    ncclStatGpuMemPersist,
    ncclStatGpuMemTotal
} ncclCommMemStat_t;

typedef enum {
    ncclHostCftDefault = NCCL_CONFIG_UNDEF_INT,
    ncclHostCftEnable = 1,
    ncclHostCftDisable,
    ncclHostCftFallback
} ncclHostCftMode_t;

typedef enum {
    ncclNvlsHostModeDefault = NCCL_CONFIG_UNDEF_INT,
    ncclNvlsHostModeEnable = 0,
    ncclNvlsHostModeDisableTransport,
    ncclNvlsHostModeDisableSymmetricMultimem,
    ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

/* Each versioned struct starts with these fields. Its tag is NCCL's, since C++ puts tags in the names of functions. */
#define GXCL_NCCL_HEAD size_t size; unsigned int magic, version
#define GXCL_NCCL_UNSET_2 NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT
#define GXCL_NCCL_UNSET_4 GXCL_NCCL_UNSET_2, GXCL_NCCL_UNSET_2

/* Of the options, only `blocking` has an effect. */
typedef struct ncclConfig_v23100 {
    GXCL_NCCL_HEAD;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
    int splitShare, trafficClass;
    const char *commName;
    int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched, graphUsageMode;
    int numRmaCtx, maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig, rmaEagerInit, hostCftMode;
    int nvlsHostMode;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER \
    { sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, GXCL_NCCL_UNSET_4, NULL, GXCL_NCCL_UNSET_2, NULL, \
      GXCL_NCCL_UNSET_4, GXCL_NCCL_UNSET_4, GXCL_NCCL_UNSET_4, GXCL_NCCL_UNSET_2, NCCL_CONFIG_UNDEF_INT }

typedef struct ncclConfigExt {
    struct ncclConfigExt *next;
    struct {
        int vendorId, optionId;
    } key;
    union {
        int i;
        const char *s;
        void *raw;
    } val;
} ncclConfigExt_t;

/* The options have no effect, and a host communicator refuses an event. */
typedef struct ncclCollConfig_v23200 {
    GXCL_NCCL_HEAD;
    ncclConfigExt_t *ext;
    int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
    const char *algSelection;
    int forceAlgSelection, CTAPolicy;
    uint64_t userProfilerTag;
    cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER \
    { sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, GXCL_NCCL_UNSET_4, NULL, 1, \
      NCCL_CONFIG_UNDEF_INT, 0, NULL }

typedef struct ncclEncryptionConfig_v23200 {
    GXCL_NCCL_HEAD;
    int mode;
    const char *psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER \
    { sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, NULL }

typedef struct ncclSimInfo_v22200 {
    GXCL_NCCL_HEAD;
    float estimatedTime;
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER { sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT }

typedef struct {
    int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

/* Declares a call under its name, and with a p in front. */
#define GXCL_NCCL_CALL(name, parameters) ncclResult_t name parameters, p##name parameters

/* Stores NCCL_VERSION_CODE, not gxcl's version. */
GXCL_NCCL_CALL(ncclGetVersion, (int *version));
const char *ncclGetErrorString(ncclResult_t result), *pncclGetErrorString(ncclResult_t result);
const char *ncclGetLastError(ncclComm_t comm), *pncclGetLastError(ncclComm_t comm);

/* Making and ending communicators */
GXCL_NCCL_CALL(ncclGetUniqueId, (ncclUniqueId *uniqueId));
GXCL_NCCL_CALL(ncclCommInitRank, (ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank));
GXCL_NCCL_CALL(ncclCommInitRankConfig, (ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
    ncclConfig_t *config));
GXCL_NCCL_CALL(ncclCommInitRankScalable, (ncclComm_t *newcomm, int nranks, int myrank, int nId, ncclUniqueId *commIds,
    ncclConfig_t *config));
GXCL_NCCL_CALL(ncclCommInitAll, (ncclComm_t *comms, int ndev, const int *devlist));
GXCL_NCCL_CALL(ncclCommSplit, (ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config));
GXCL_NCCL_CALL(ncclCommShrink, (ncclComm_t comm, int *excluded, int count, ncclComm_t *newcomm, ncclConfig_t *config,
    int flags));
GXCL_NCCL_CALL(ncclCommGetUniqueId, (ncclComm_t comm, ncclUniqueId *uniqueId));
GXCL_NCCL_CALL(ncclCommGrow, (ncclComm_t comm, int nranks, const ncclUniqueId *uniqueId, int rank, ncclComm_t *newcomm,
    ncclConfig_t *config));
GXCL_NCCL_CALL(ncclCommRevoke, (ncclComm_t comm, int flags));
GXCL_NCCL_CALL(ncclCommFinalize, (ncclComm_t comm));
GXCL_NCCL_CALL(ncclCommDestroy, (ncclComm_t comm));
GXCL_NCCL_CALL(ncclCommAbort, (ncclComm_t comm));
GXCL_NCCL_CALL(ncclSetEncryption, (const ncclEncryptionConfig_t *config));

/* Queries */
GXCL_NCCL_CALL(ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t *asyncError));
GXCL_NCCL_CALL(ncclCommCount, (ncclComm_t comm, int *count));
GXCL_NCCL_CALL(ncclCommUserRank, (ncclComm_t comm, int *rank));
GXCL_NCCL_CALL(ncclCommCuDevice, (ncclComm_t comm, int *device));
GXCL_NCCL_CALL(ncclCommMemStats, (ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value));

/* Collectives */
GXCL_NCCL_CALL(ncclAllReduce, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclBroadcast, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
    ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclReduce, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
    int root, ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclAllGather, (const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
    ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclReduceScatter, (const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclAlltoAll, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
    ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclGather, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
    ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclScatter, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
    ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclBcast, (void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
    cudaStream_t stream));

/* Collectives with a config for the one call */
GXCL_NCCL_CALL(ncclAllReduceConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));
GXCL_NCCL_CALL(ncclBroadcastConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
    int root, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));
GXCL_NCCL_CALL(ncclReduceConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
    ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));
GXCL_NCCL_CALL(ncclAllGatherConfig, (const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
    ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));
GXCL_NCCL_CALL(ncclReduceScatterConfig, (const void *sendbuff, void *recvbuff, size_t recvcount,
    ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));
GXCL_NCCL_CALL(ncclAlltoAllConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
    ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));
GXCL_NCCL_CALL(ncclGatherConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
    ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));
GXCL_NCCL_CALL(ncclScatterConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
    int root, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config));

/* Send and receive, groups, and created operators */
GXCL_NCCL_CALL(ncclSend, (const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
    cudaStream_t stream));
GXCL_NCCL_CALL(ncclRecv, (void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
    cudaStream_t stream));
GXCL_NCCL_CALL(ncclGroupStart, (void));
GXCL_NCCL_CALL(ncclGroupEnd, (void));
GXCL_NCCL_CALL(ncclRedOpCreatePreMulSum, (ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
    ncclScalarResidence_t residence, ncclComm_t comm));
GXCL_NCCL_CALL(ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm));

/* Memory */
GXCL_NCCL_CALL(ncclMemAlloc, (void **ptr, size_t size));
GXCL_NCCL_CALL(ncclMemFree, (void *ptr));
GXCL_NCCL_CALL(ncclCommRegister, (ncclComm_t comm, void *buff, size_t size, void **handle));
GXCL_NCCL_CALL(ncclCommDeregister, (ncclComm_t comm, void *handle));
GXCL_NCCL_CALL(ncclCommWindowRegister, (ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win, int flags));
GXCL_NCCL_CALL(ncclCommWindowDeregister, (ncclComm_t comm, ncclWindow_t win));
GXCL_NCCL_CALL(ncclWinGetUserPtr, (ncclComm_t comm, ncclWindow_t win, void **ptr));
GXCL_NCCL_CALL(ncclCommSuspend, (ncclComm_t comm, int flags));
GXCL_NCCL_CALL(ncclCommResume, (ncclComm_t comm));

/* These are not implemented, and return ncclInvalidUsage. The first also closes the group, and drops its calls. */
GXCL_NCCL_CALL(ncclGroupSimulateEnd, (ncclSimInfo_t *info));
GXCL_NCCL_CALL(ncclPutSignal, (const void *buff, size_t count, ncclDataType_t datatype, int peer, ncclWindow_t win,
    size_t offset, int signal, int context, unsigned int flags, ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclSignal, (int peer, int signal, int context, unsigned int flags, ncclComm_t comm,
    cudaStream_t stream));
GXCL_NCCL_CALL(ncclWaitSignal, (int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, cudaStream_t stream));
GXCL_NCCL_CALL(ncclParamBind, (ncclParamHandle_t *param, const char *key));
GXCL_NCCL_CALL(ncclParamGetI8, (ncclParamHandle_t param, int8_t *value));
GXCL_NCCL_CALL(ncclParamGetI16, (ncclParamHandle_t param, int16_t *value));
GXCL_NCCL_CALL(ncclParamGetI32, (ncclParamHandle_t param, int32_t *value));
GXCL_NCCL_CALL(ncclParamGetI64, (ncclParamHandle_t param, int64_t *value));
GXCL_NCCL_CALL(ncclParamGetU8, (ncclParamHandle_t param, uint8_t *value));
GXCL_NCCL_CALL(ncclParamGetU16, (ncclParamHandle_t param, uint16_t *value));
GXCL_NCCL_CALL(ncclParamGetU32, (ncclParamHandle_t param, uint32_t *value));
GXCL_NCCL_CALL(ncclParamGetU64, (ncclParamHandle_t param, uint64_t *value));
GXCL_NCCL_CALL(ncclParamGetStr, (ncclParamHandle_t param, const char **value));
GXCL_NCCL_CALL(ncclParamGet, (ncclParamHandle_t param, void *value, int capacity, int *length));
GXCL_NCCL_CALL(ncclParamGetParameter, (const char *key, const char **value, int *length));

/* gxcl has none of NCCL's parameters: the table is empty, and nothing is dumped. */
GXCL_NCCL_CALL(ncclParamGetAllParameterKeys, (const char ***table, int *length));
void ncclParamDumpAll(void), pncclParamDumpAll(void);

/* gxcl reads its log level afresh each time, so there is nothing to reset. */
#ifdef NCCL_OS_LINUX
void ncclResetDebugInit(void), pncclResetDebugInit(void);
#else
#define ncclResetDebugInit()
#define pncclResetDebugInit()
#endif

#undef GXCL_NCCL_CALL
#undef GXCL_NCCL_HEAD

#ifdef __cplusplus
}
#endif

#endif
