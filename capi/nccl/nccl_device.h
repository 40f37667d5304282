/* NCCL's device-side API, as far as a program needs it to compile. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * gxcl does not implement that API. But programs such as nccl-tests include this header whenever nccl.h says 2.28 or later,
 * and choose at run time whether to use it. Of the host's calls, ncclCommQueryProperties works and says that there is no
 * support. The others fail, and leave a message for ncclGetLastError. The calls that kernels make end the kernel with an
 * error. Those are declared only for the common barriers, pointers and puts; a kernel that uses more does not compile. */
#ifndef NCCL_DEVICE_H_
#define NCCL_DEVICE_H_

#include "nccl.h"
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint32_t ncclDevResourceHandle, ncclDevResourceHandle_t;
typedef uint32_t ncclGinSignal_t;
typedef uint32_t ncclGinCounter_t;
typedef uint32_t ncclCftLeId, ncclCftLeId_t;

typedef enum {
    NCCL_GIN_CONNECTION_NONE,
    NCCL_GIN_CONNECTION_FULL,
    NCCL_GIN_CONNECTION_RAIL,
    NCCL_GIN_CONNECTION_CUSTOM_STRIDE,
    NCCL_GIN_CONNECTION_CUSTOM_ARRAY
} ncclGinConnectionType_t;

typedef enum {
    NCCL_GIN_TYPE_NONE,
    NCCL_GIN_TYPE_PROXY = 2,
    NCCL_GIN_TYPE_GDAKI,
    NCCL_GIN_TYPE_GPI,
    NCCL_GIN_TYPE_EFA_GDA,
    NCCL_GIN_MAX_TYPES
} ncclGinType_t;

typedef enum { NCCL_CFT_TEAM_FLAT, NCCL_CFT_TEAM_HIER_MULTIMEM, NCCL_CFT_TEAM_HIER_LSA } ncclCftTeamMode_t;
typedef enum { NCCL_CFT_NONE, NCCL_CFT, NCCL_CFT_MULTIMEM } ncclCftCap_t;

typedef struct ncclTeam {
    int nRanks, rank, stride;
} ncclTeam_t;

typedef struct ncclMultimemHandle {
    void *mcBasePtr;
} ncclMultimemHandle_t;

typedef struct ncclLsaBarrierHandle {
    uint32_t opaque[2];
} ncclLsaBarrierHandle_t;

typedef struct ncclGinBarrierHandle {
    uint32_t opaque[2];
} ncclGinBarrierHandle_t;

typedef struct ncclLLA2AHandle {
    uint32_t opaque[2];
} ncclLLA2AHandle_t;

/* gxcl never fills this in. It has NCCL's size, so that NVIDIA's library can do so in a program that was built here. */
typedef struct ncclDevComm {
    unsigned int magic, version;
    int rank, nRanks;
    char reserved1[4];
    int lsaRank, lsaSize;
    char reserved2[44];
    ncclMultimemHandle_t lsaMultimem;
    ncclLsaBarrierHandle_t lsaBarrier;
    ncclGinBarrierHandle_t railGinBarrier;
    char reserved3[152];
} ncclDevComm_t;

typedef struct ncclDevResourceRequirements {
    struct ncclDevResourceRequirements *next;
    size_t bufferSize, bufferAlign;
    ncclDevResourceHandle_t *outBufferHandle;
    int ginSignalCount, ginCounterCount;
    ncclGinSignal_t *outGinSignalStart;
    ncclGinCounter_t *outGinCounterStart;
} ncclDevResourceRequirements_t;

typedef struct ncclTeamRequirements {
    struct ncclTeamRequirements *next;
    ncclTeam_t team;
    bool multimem;
    ncclMultimemHandle_t *outMultimemHandle;
} ncclTeamRequirements_t;

typedef struct ncclDevCommRequirements {
    size_t size;
    unsigned int magic, version;
    ncclDevResourceRequirements_t *resourceRequirementsList;
    ncclTeamRequirements_t *teamRequirementsList;
    bool lsaMultimem;
    int barrierCount, lsaBarrierCount, railGinBarrierCount, lsaLLA2ABlockCount, lsaLLA2ASlotCount;
    bool ginForceEnable;
    int ginContextCount, ginSignalCount, ginCounterCount;
    ncclGinConnectionType_t ginConnectionType;
    bool ginExclusiveContexts;
    int ginQueueDepth, ginTrafficClass, worldGinBarrierCount;
    bool ginStrongSignalsRequired, ginVaSignalsRequired;
    int ginCustomStride;
    ncclGinType_t ginType;
    bool useRuntimeVersion;
    int cftCaps, cftBarrierCount;
    int *ginCustomArray;
    int ginCustomArrayCount;
} ncclDevCommRequirements_t;

#define NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER \
    { sizeof(ncclDevCommRequirements_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, NULL, false, 0, 0, 0, 0, 0, false, \
      4, 0, 0, NCCL_GIN_CONNECTION_NONE, false, 0, NCCL_CONFIG_UNDEF_INT, 0, true, true, 1, NCCL_GIN_TYPE_NONE, false, \
      NCCL_CFT_NONE, 0, NULL, 0 }

/* This is gxclCommProperties_t, whose fields gxcl.h explains. */
typedef struct ncclCommProperties {
    size_t size;
    unsigned int magic, version;
    int rank, nRanks, cudaDev, nvmlDev;
    bool deviceApiSupport, multimemSupport;
    ncclGinType_t ginType;
    int nLsaTeams;
    bool hostRmaSupport;
    ncclGinType_t railedGinType;
    uint64_t commHash;
    int ginMinStride;
    ncclGinConnectionType_t ginConnectionType;
    bool ginSupport[64];
    size_t devCommRuntimeVersionSize;
    bool cftSupport, cftMulticastSupport, cftCountedSupport;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER \
    { sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, 0, 0, 0, 0, false, false, NCCL_GIN_TYPE_NONE, 0, \
      false, NCCL_GIN_TYPE_NONE, 0, 0, NCCL_GIN_CONNECTION_NONE, {false}, 0, false, false, false }

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *props);

/* These return ncclInvalidUsage. */
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t *reqs, ncclDevComm_t *devComm);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t *devComm);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t win, size_t offset, int peer, void **ptr);
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t win, size_t offset, int lsaRank, void **ptr);
ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t win, size_t offset, ncclMultimemHandle_t multimem, void **ptr);
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t win, size_t offset, void **ptr);
ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t win, size_t offset, int peer, ncclCftLeId *leId, size_t *leOffset);
ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t win, size_t offset, ncclCftLeId *leId, size_t *leOffset);
ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t win, size_t offset, int peer, ncclTeam_t team, ncclCftLeId *leId,
    size_t *leOffset);
ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int barriers, ncclLsaBarrierHandle_t *handle,
    ncclDevResourceRequirements_t *req);
ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int barriers,
    ncclGinBarrierHandle_t *handle, ncclDevResourceRequirements_t *req);
ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, ncclLLA2AHandle_t *handle,
    ncclDevResourceRequirements_t *req);

/* These return a team without ranks. */
ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
#ifdef __cplusplus
ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode = NCCL_CFT_TEAM_FLAT);
#else
ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode);
#endif

/* These return -1. */
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclLLA2ACalcSlots(int maxElements, int maxElementBytes);

#ifdef __cplusplus
}
#endif

#ifdef __CUDACC__
#include "nccl_device/kernel_calls.h"
#endif

#endif
