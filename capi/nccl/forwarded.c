/* Forwards each NCCL call that gxcl implements. gxcl's enums and structs have NCCL's values and layouts, so the
 * arguments need only casts. */
#include "shim.h"
#include <string.h>

/* Defines nccl<name> with these parameters as a call of gxcl<name> with these arguments. */
#define FORWARD(name, parameters, arguments) \
    DEFINE(ncclResult_t, name, parameters) { return (ncclResult_t)gxcl##name arguments; }

/* Forwards a call that chooses between the host and a GPU, and has it choose by NCCL's rules. */
#define FORWARD_AS_NCCL(name, parameters, arguments) \
    DEFINE(ncclResult_t, name, parameters) { \
        gxclShimSetNccl(1); \
        ncclResult_t result = (ncclResult_t)gxcl##name arguments; \
        gxclShimSetNccl(0); \
        return result; \
    }

static gxclUniqueId to_gxcl_id(ncclUniqueId nccl_id) {
    gxclUniqueId gxcl_id;
    memcpy(&gxcl_id, &nccl_id, sizeof gxcl_id);
    return gxcl_id;
}

DEFINE(ncclResult_t, GetVersion, (int *version)) {
    ncclResult_t result = (ncclResult_t)gxclGetVersion(version);
    /* gxcl has checked the pointer. A client wants to know the version of the interface, not gxcl's own. */
    if (result == ncclSuccess) *version = NCCL_VERSION_CODE;
    return result;
}

DEFINE(const char *, GetErrorString, (ncclResult_t result)) { return gxclGetErrorString((int)result); }
DEFINE(const char *, GetLastError, (ncclComm_t comm)) { return gxclGetLastError((void *)comm); }

DEFINE(ncclResult_t, CommRevoke, (ncclComm_t comm, int flags)) {
    /* NCCL accepts a NULL communicator here, and gxcl does not. */
    if (!comm) return ncclSuccess;
    return (ncclResult_t)gxclCommRevoke((void *)comm, flags);
}

/* NCCL declares this call and its struct in nccl_device.h, so nccl.h has no type for it. */
FORWARD(CommQueryProperties, (ncclComm_t comm, void *properties), ((void *)comm, properties))

FORWARD(GetUniqueId, (ncclUniqueId *uniqueId), ((void *)uniqueId))
FORWARD_AS_NCCL(CommInitRank, (ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank),
        ((void *)comm, nranks, to_gxcl_id(commId), rank))
FORWARD_AS_NCCL(CommInitRankConfig, (ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
        ncclConfig_t *config),
        ((void *)comm, nranks, to_gxcl_id(commId), rank, (void *)config))
FORWARD_AS_NCCL(CommInitRankScalable, (ncclComm_t *newcomm, int nranks, int myrank, int nId,
        ncclUniqueId *commIds, ncclConfig_t *config),
        ((void *)newcomm, nranks, myrank, nId, (void *)commIds, (void *)config))
FORWARD(CommInitAll, (ncclComm_t *comms, int ndev, const int *devlist), ((void *)comms, ndev, devlist))
FORWARD(CommSplit, (ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config),
        ((void *)comm, color, key, (void *)newcomm, (void *)config))
FORWARD(CommShrink, (ncclComm_t comm, int *excluded, int count, ncclComm_t *newcomm, ncclConfig_t *config, int flags),
        ((void *)comm, excluded, count, (void *)newcomm, (void *)config, flags))
FORWARD(CommGetUniqueId, (ncclComm_t comm, ncclUniqueId *uniqueId), ((void *)comm, (void *)uniqueId))
FORWARD_AS_NCCL(CommGrow, (ncclComm_t comm, int nranks, const ncclUniqueId *uniqueId, int rank, ncclComm_t *newcomm,
        ncclConfig_t *config),
        ((void *)comm, nranks, (void *)uniqueId, rank, (void *)newcomm, (void *)config))
FORWARD(CommFinalize, (ncclComm_t comm), ((void *)comm))
FORWARD(CommDestroy, (ncclComm_t comm), ((void *)comm))
FORWARD(CommAbort, (ncclComm_t comm), ((void *)comm))
FORWARD(SetEncryption, (const ncclEncryptionConfig_t *config), ((void *)config))

FORWARD(CommGetAsyncError, (ncclComm_t comm, ncclResult_t *asyncError), ((void *)comm, (void *)asyncError))
FORWARD(CommCount, (ncclComm_t comm, int *count), ((void *)comm, count))
FORWARD(CommUserRank, (ncclComm_t comm, int *rank), ((void *)comm, rank))
FORWARD(CommCuDevice, (ncclComm_t comm, int *device), ((void *)comm, device))
FORWARD(CommMemStats, (ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value), ((void *)comm, (int)stat, value))

FORWARD(AllReduce, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
        ncclComm_t comm, cudaStream_t stream),
        (sendbuff, recvbuff, count, (int)datatype, (int)op, (void *)comm, stream))
FORWARD(Broadcast, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
        ncclComm_t comm, cudaStream_t stream),
        (sendbuff, recvbuff, count, (int)datatype, root, (void *)comm, stream))
FORWARD(Reduce, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op, int root,
        ncclComm_t comm, cudaStream_t stream),
        (sendbuff, recvbuff, count, (int)datatype, (int)op, root, (void *)comm, stream))
FORWARD(AllGather, (const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype, ncclComm_t comm,
        cudaStream_t stream),
        (sendbuff, recvbuff, sendcount, (int)datatype, (void *)comm, stream))
FORWARD(ReduceScatter, (const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype, ncclRedOp_t op,
        ncclComm_t comm, cudaStream_t stream),
        (sendbuff, recvbuff, recvcount, (int)datatype, (int)op, (void *)comm, stream))
FORWARD(AlltoAll, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
        cudaStream_t stream),
        (sendbuff, recvbuff, count, (int)datatype, (void *)comm, stream))
FORWARD(Gather, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
        cudaStream_t stream),
        (sendbuff, recvbuff, count, (int)datatype, root, (void *)comm, stream))
FORWARD(Scatter, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
        ncclComm_t comm, cudaStream_t stream),
        (sendbuff, recvbuff, count, (int)datatype, root, (void *)comm, stream))
FORWARD(Bcast, (void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream),
        (buff, count, (int)datatype, root, (void *)comm, stream))

FORWARD(AllReduceConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
        ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, count, (int)datatype, (int)op, (void *)comm, stream, (void *)config))
FORWARD(BroadcastConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
        ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, count, (int)datatype, root, (void *)comm, stream, (void *)config))
FORWARD(ReduceConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
        int root, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, count, (int)datatype, (int)op, root, (void *)comm, stream, (void *)config))
FORWARD(AllGatherConfig, (const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
        ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, sendcount, (int)datatype, (void *)comm, stream, (void *)config))
FORWARD(ReduceScatterConfig, (const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
        ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, recvcount, (int)datatype, (int)op, (void *)comm, stream, (void *)config))
FORWARD(AlltoAllConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
        cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, count, (int)datatype, (void *)comm, stream, (void *)config))
FORWARD(GatherConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
        ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, count, (int)datatype, root, (void *)comm, stream, (void *)config))
FORWARD(ScatterConfig, (const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
        ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config),
        (sendbuff, recvbuff, count, (int)datatype, root, (void *)comm, stream, (void *)config))

FORWARD(Send, (const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
        cudaStream_t stream),
        (sendbuff, count, (int)datatype, peer, (void *)comm, stream))
FORWARD(Recv, (void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm, cudaStream_t stream),
        (recvbuff, count, (int)datatype, peer, (void *)comm, stream))
FORWARD(GroupStart, (void), ())
FORWARD(GroupEnd, (void), ())
FORWARD(RedOpCreatePreMulSum, (ncclRedOp_t *op, void *scalar, ncclDataType_t datatype, ncclScalarResidence_t residence,
        ncclComm_t comm),
        ((void *)op, scalar, (int)datatype, (int)residence, (void *)comm))
FORWARD(RedOpDestroy, (ncclRedOp_t op, ncclComm_t comm), ((int)op, (void *)comm))

FORWARD_AS_NCCL(MemAlloc, (void **ptr, size_t size), (ptr, size))
FORWARD(MemFree, (void *ptr), (ptr))
FORWARD(CommRegister, (ncclComm_t comm, void *buff, size_t size, void **handle), ((void *)comm, buff, size, handle))
FORWARD(CommDeregister, (ncclComm_t comm, void *handle), ((void *)comm, handle))
FORWARD(CommWindowRegister, (ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win, int flags),
        ((void *)comm, buff, size, (void *)win, flags))
FORWARD(CommWindowDeregister, (ncclComm_t comm, ncclWindow_t win), ((void *)comm, (void *)win))
FORWARD(WinGetUserPtr, (ncclComm_t comm, ncclWindow_t win, void **ptr), ((void *)comm, (void *)win, ptr))
FORWARD(CommSuspend, (ncclComm_t comm, int flags), ((void *)comm, flags))
FORWARD(CommResume, (ncclComm_t comm), ((void *)comm))
