// gxcl: collective communication for split models. SPDX-License-Identifier: MIT OR Apache-2.0
// Generated from capi/; do not edit.
//
// Where NCCL has a call, this one has the same arguments and rules. For all calls that communicate:
// - They block until complete on this rank, unless they are in a group or the communicator is non-blocking.
// - On a device communicator they return at once and are ordered on `stream`, unless a buffer is pageable.
// - The caller owns the buffers, and leaves them alone until the call is complete. Any alignment will do.
// - Buffers overlap only in the call's in-place form.
// - `stream` is a cudaStream_t. A host communicator takes only CUDA's default streams: NULL, 1 and 2.
// - All ranks make the same collective calls in the same order, each from one thread at a time.

#ifndef GXCL_H
#define GXCL_H

#include <stddef.h>
#include <stdint.h>

#define GXCL_COMM_NULL NULL
#define GXCL_CONFIG_UNDEF_PTR NULL

// The version is that of the NCCL struct whose layout gxclConfig_t has.
#define GXCL_CONFIG_INITIALIZER \
  { sizeof(gxclConfig_t), GXCL_API_MAGIC, 23207, \
    GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, \
    GXCL_CONFIG_UNDEF_PTR, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_PTR, \
    GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, \
    GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, \
    GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, \
    GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT }

#define GXCL_COLLCONFIG_INITIALIZER \
  { sizeof(gxclCollConfig_t), GXCL_API_MAGIC, 23207, NULL, \
    GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, GXCL_CONFIG_UNDEF_INT, \
    NULL, 1, GXCL_CONFIG_UNDEF_INT, 0, NULL }
#define GXCL_ENCRYPTION_CONFIG_INITIALIZER \
  { sizeof(gxclEncryptionConfig_t), GXCL_API_MAGIC, 23207, GXCL_ENCRYPTION_MODE_NONE, NULL }
#define GXCL_COMM_PROPERTIES_INITIALIZER \
  { sizeof(gxclCommProperties_t), GXCL_API_MAGIC, 23207, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, {0}, 0, 0, 0, 0 }
#define GXCL_COUNTERS_INITIALIZER { sizeof(gxclCounters_t), GXCL_API_MAGIC, 1, 0, 0, 0, 0, 0, 0, 0 }
#define GXCL_PEER_COUNTERS_INITIALIZER { sizeof(gxclPeerCounters_t), GXCL_API_MAGIC, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

// NCCL's other names for its types.
#define gxclChar gxclInt8
#define gxclInt gxclInt32
#define gxclHalf gxclFloat16
#define gxclFloat gxclFloat32
#define gxclDouble gxclFloat64

// The color of a rank that joins no communicator in gxclCommSplit.
#define GXCL_SPLIT_NOCOLOR -1

// A field of gxclConfig_t that has not been set.
#define GXCL_CONFIG_UNDEF_INT (-2147483647 - 1)

#define GXCL_ENCRYPTION_MODE_NONE 0

#define GXCL_ENCRYPTION_MODE_PSK 1

// For gxclCommSuspend.
#define GXCL_SUSPEND_MEM 1

#define GXCL_MAJOR 0

#define GXCL_MINOR 2

#define GXCL_PATCH 0

// The version of this header, as gxclGetVersion gives the library's.
#define GXCL_VERSION_CODE (((GXCL_MAJOR * 10000) + (GXCL_MINOR * 100)) + GXCL_PATCH)

// The device of an entry that stays on the CPU.
#define GXCL_PLACEMENT_CPU -1

// The only flag of gxclCommRevoke.
#define GXCL_REVOKE_DEFAULT 0

// For gxclCommShrink: the parent is left as it is.
#define GXCL_SHRINK_DEFAULT 0

// For gxclCommShrink: the parent is revoked first.
#define GXCL_SHRINK_ABORT 1

// The peer of gxclRecvTagged that matches every sender.
#define GXCL_ANY_SOURCE -1

// The size of a unique id.
#define GXCL_UNIQUE_ID_BYTES 128

// Marks a struct that came from its initializer.
#define GXCL_API_MAGIC 3405692655

// What a call returns. After a failure, gxclGetLastError says more.
typedef enum gxclResult_t {
  gxclSuccess = 0,
  // The CUDA driver refused something.
  gxclUnhandledCudaError = 1,
  // The operating system refused something.
  gxclSystemError = 2,
  // A bug in gxcl.
  gxclInternalError = 3,
  // The call was refused, and had no effect.
  gxclInvalidArgument = 4,
  // Calls that are valid alone do not fit together.
  gxclInvalidUsage = 5,
  // A peer that the call needs has gone.
  gxclRemoteError = 6,
  // A call on a non-blocking communicator goes on in the background.
  gxclInProgress = 7,
  gxclTimeout = 8,
  gxclNumResults = 9,
} gxclResult_t;

// Element types. Those below 64 have NCCL's numbers.
typedef enum gxclDataType_t {
  gxclInt8 = 0,
  gxclUint8 = 1,
  gxclInt32 = 2,
  gxclUint32 = 3,
  gxclInt64 = 4,
  gxclUint64 = 5,
  gxclFloat16 = 6,
  gxclFloat32 = 7,
  gxclFloat64 = 8,
  gxclBfloat16 = 9,
  gxclFloat8e4m3 = 10,
  gxclFloat8e5m2 = 11,
  // The count of NCCL's types; not a type.
  gxclNumTypes = 12,
  // One byte. Reductions read any value but 0 as true, and write 0 or 1.
  gxclBool = 64,
  gxclInt16 = 65,
  gxclUint16 = 66,
  // Two floats. Complex types take sum and average.
  gxclComplex64 = 67,
  // Two doubles.
  gxclComplex128 = 68,
  gxclFloat8e4m3fnuz = 69,
  gxclFloat8e5m2fnuz = 70,
  // Moved, never reduced.
  gxclFloat8e8m0fnu = 71,
  // Two values in a byte, which counts as one element. Moved, never reduced.
  gxclFloat4e2m1fnx2 = 72,
} gxclDataType_t;

// Reduction operators. Those below 64 have NCCL's numbers; the gxclRedOpCreate functions make more.
typedef enum gxclRedOp_t {
  gxclSum = 0,
  gxclProd = 1,
  gxclMax = 2,
  gxclMin = 3,
  gxclAvg = 4,
  // The count of NCCL's operators; not an operator.
  gxclNumOps = 5,
  // The bit operators take integers and gxclBool.
  gxclBitAnd = 64,
  gxclBitOr = 65,
  gxclBitXor = 66,
  // Makes room in the enum for created operators; not an operator.
  gxclMaxRedOp = 2147483647,
} gxclRedOp_t;

// When the scalar of a pre-multiplied sum is read.
typedef enum gxclScalarResidence_t {
  // Each time a call runs. It is in memory that a call's buffers could be in.
  gxclScalarDevice = 0,
  // When the operator is created.
  gxclScalarHostImmediate = 1,
} gxclScalarResidence_t;

// How a compressed sum rounds each input and the result.
typedef enum gxclCompression_t {
  // To the nearest bf16. An f32 takes half its bytes between hosts.
  gxclCompressionBf16 = 1,
  // To 8-bit integers, with one scale for each block of 32 elements. An f32 takes 9/32 of its bytes between hosts.
  gxclCompressionInt8 = 2,
} gxclCompression_t;

// What gxclCommMemStats can tell.
typedef enum gxclCommMemStat_t {
  // Bytes of GPU memory that a suspension frees.
  gxclStatGpuMemSuspend = 0,
  // 1 while the communicator is suspended, else 0.
  gxclStatGpuMemSuspended = 1,
  // Bytes of GPU memory that a suspension keeps.
  gxclStatGpuMemPersist = 2,
  gxclStatGpuMemTotal = 3,
} gxclCommMemStat_t;

typedef struct gxclComm gxclComm;

typedef struct gxclRequest gxclRequest;

typedef struct gxclSparePool gxclSparePool;

typedef struct gxclTrace gxclTrace;

typedef struct gxclTraceWriter gxclTraceWriter;

typedef struct gxclWindow gxclWindow;

// One rank of a communicator. It is a number that gxcl checks, not a pointer to follow.
typedef struct gxclComm *gxclComm_t;

// Names a communicator that is about to be made. It holds a secret: whoever has it can join.
typedef struct gxclUniqueId {
  char internal[GXCL_UNIQUE_ID_BYTES];
} gxclUniqueId;

// Options for a new communicator, laid out as ncclConfig_t. Start from GXCL_CONFIG_INITIALIZER. Older and newer
// versions of the struct are accepted.
typedef struct gxclConfig_t {
  size_t size;
  unsigned int magic;
  unsigned int version;
  // 1, the default: calls return when complete. 0: they may return gxclInProgress.
  int blocking;
  // This field and those after it tune NCCL, and are ignored.
  int cgaClusterSize;
  int minCTAs;
  int maxCTAs;
  const char *netName;
  int splitShare;
  int trafficClass;
  const char *commName;
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int graphUsageMode;
  int numRmaCtx;
  int maxP2pPeers;
  int graphStreamOrdering;
  int launchOrderImplicit;
  int numRmaSig;
  int rmaEagerInit;
  int hostCftMode;
  int nvlsHostMode;
} gxclConfig_t;

// Options for one collective, laid out as ncclCollConfig_t. Start from GXCL_COLLCONFIG_INITIALIZER. Older and newer
// versions of the struct are accepted.
typedef struct gxclCollConfig_t {
  size_t size;
  unsigned int magic;
  unsigned int version;
  // This field and the next seven tune NCCL, and are ignored.
  void *ext;
  int minCTAs;
  int maxCTAs;
  int nvlsCTAs;
  int cgaClusterSize;
  const char *algSelection;
  int forceAlgSelection;
  int CTAPolicy;
  // Ignored.
  uint64_t userProfilerTag;
  // A cudaEvent_t or NULL. It is recorded on the stream just before the call. Must be NULL on a host communicator.
  void *launchCompletionEvent;
} gxclCollConfig_t;

// What a rank has done on a communicator. Start from GXCL_COUNTERS_INITIALIZER. A call is timed from its first wait,
// and a wait of a few microseconds may be missed.
typedef struct gxclCounters_t {
  size_t size;
  unsigned int magic;
  unsigned int version;
  // The time since the init.
  uint64_t elapsedNs;
  // The collectives, sends and receives that have completed.
  uint64_t calls;
  // How many of the calls were collectives.
  uint64_t collectives;
  // The size of each call's larger buffer, summed over the calls.
  uint64_t bytes;
  uint64_t timeInCallsNs;
  // The part of the time in calls in which the rank could do nothing but wait.
  uint64_t timeWaitingNs;
  // How often a connection to a peer has been replaced.
  uint64_t reconnects;
} gxclCounters_t;

// What a rank has done with one peer. Start from GXCL_PEER_COUNTERS_INITIALIZER.
typedef struct gxclPeerCounters_t {
  size_t size;
  unsigned int magic;
  unsigned int version;
  // The sends to the peer and the receives from it that have completed.
  uint64_t calls;
  // The bytes of those sends, and of the collectives of a communicator that spans hosts.
  uint64_t bytesSent;
  uint64_t bytesReceived;
  // How long the rank has waited for the first sign of the peer in a call.
  uint64_t arrivalWaitNs;
  // How long it has waited for the peer after that.
  uint64_t transferWaitNs;
  // The calls in which it has waited 0.1 ms or more for the peer to arrive.
  uint64_t lateCalls;
  uint64_t reconnects;
  // Over TCP, for how much of the last half second data has been on its way to the peer.
  uint64_t linkBusyPercent;
  // Over TCP, the shortest round trip to the peer. It is 0 until data has been sent.
  uint64_t roundTripNs;
} gxclPeerCounters_t;

// Laid out as ncclEncryptionConfig_t. Start from GXCL_ENCRYPTION_CONFIG_INITIALIZER.
typedef struct gxclEncryptionConfig_t {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int mode;
  const char *psk;
} gxclEncryptionConfig_t;

// Owns the memory of received payloads. Any threads and communicators may share one.
typedef struct gxclSparePool *gxclSparePool_t;

// Some bytes of a payload, in host memory.
typedef struct gxclPart_t {
  // In a received part it is aligned to 64 bytes, and the caller may write to it once the exchange has ended.
  const void *data;
  size_t bytes;
  // For a bulk part, the offset at which each chunk ends. They never fall, and the last is `bytes`.
  const size_t *chunkEnds;
  // That of the map for a bulk part, and 0 for an early one.
  size_t nChunks;
} gxclPart_t;

// What one rank gives another, or nothing if `parts` is NULL. It has up to 2^20 parts, and 2^22 / (chunks + 1).
typedef struct gxclPayload_t {
  const struct gxclPart_t *parts;
  size_t nParts;
} gxclPayload_t;

// A group that is under way. It is a number that gxcl checks, not a pointer to follow. Any thread may use it.
typedef struct gxclRequest *gxclRequest_t;

// A registered window. It is a number that gxcl checks, not a pointer to follow.
typedef struct gxclWindow *gxclWindow_t;

// Laid out as ncclCommProperties_t. Start from GXCL_COMM_PROPERTIES_INITIALIZER. Older and newer versions of the struct
// are accepted. Fields without a comment describe NCCL's device-side API, which gxcl lacks, and are 0.
typedef struct gxclCommProperties_t {
  size_t size;
  unsigned int magic;
  unsigned int version;
  // As gxclCommUserRank and gxclCommCount give them.
  int rank;
  int nRanks;
  // As gxclCommCuDevice gives it.
  int cudaDev;
  // Always -1.
  int nvmlDev;
  uint8_t deviceApiSupport;
  uint8_t multimemSupport;
  int ginType;
  // nRanks: no rank can address another's buffers.
  int nLsaTeams;
  uint8_t hostRmaSupport;
  int railedGinType;
  // The same on all ranks of a communicator.
  uint64_t commHash;
  int ginMinStride;
  int ginConnectionType;
  uint8_t ginSupport[64];
  size_t devCommRuntimeVersionSize;
  uint8_t cftSupport;
  uint8_t cftMulticastSupport;
  uint8_t cftCountedSupport;
} gxclCommProperties_t;

// A tensor in host memory, to be recorded. It has up to 64 dimensions, each below 2^31, up to 2^16 bytes in each text,
// and up to 2^16 inputs.
typedef struct gxclTensor_t {
  // What made it, in UTF-8.
  const char *operation;
  // In UTF-8; it may be NULL.
  const char *name;
  const void *data;
  gxclDataType_t datatype;
  // Outermost first.
  const size_t *shape;
  size_t nDims;
  // The ids of the records that it was made from.
  const uint64_t *inputs;
  size_t nInputs;
} gxclTensor_t;

// An MTRC file that is being written. Any threads may use it at once.
typedef struct gxclTraceWriter *gxclTraceWriter_t;

// An MTRC file that is open for reading. Any threads may use it at once.
typedef struct gxclTrace *gxclTrace_t;

// A record of an open trace. The pointers are valid until that is closed. The texts do not end with a NUL.
typedef struct gxclTraceRecord_t {
  uint64_t id;
  const char *operation;
  size_t operationBytes;
  const char *name;
  size_t nameBytes;
  // The format's code.
  uint64_t valueType;
  // The type that the name gives, or else the code's.
  gxclDataType_t datatype;
  size_t nDims;
  size_t nInputs;
  // Little-endian, and not aligned.
  const void *data;
  size_t bytes;
} gxclTraceRecord_t;



#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Reduces every rank's count elements into every rank's recvbuff. In place: sendbuff == recvbuff. It borrows the
// buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclAllReduce(const void *sendbuff,
                                void *recvbuff,
                                size_t count,
                                gxclDataType_t datatype,
                                gxclRedOp_t op,
                                gxclComm_t comm,
                                void *stream);

// Copies count elements from root's sendbuff to every rank's recvbuff. Off the root, sendbuff is ignored. In place:
// sendbuff == recvbuff. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclBroadcast(const void *sendbuff,
                                void *recvbuff,
                                size_t count,
                                gxclDataType_t datatype,
                                int root,
                                gxclComm_t comm,
                                void *stream);

// gxclBroadcast in place. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclBcast(void *buff, size_t count, gxclDataType_t datatype, int root, gxclComm_t comm, void *stream);

// Reduces every rank's count elements into root's recvbuff. Off the root, recvbuff is ignored. In place: sendbuff ==
// recvbuff. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclReduce(const void *sendbuff,
                             void *recvbuff,
                             size_t count,
                             gxclDataType_t datatype,
                             gxclRedOp_t op,
                             int root,
                             gxclComm_t comm,
                             void *stream);

// Puts rank r's sendcount elements at r * sendcount of every rank's recvbuff. In place: sendbuff == recvbuff + rank *
// sendcount. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclAllGather(const void *sendbuff,
                                void *recvbuff,
                                size_t sendcount,
                                gxclDataType_t datatype,
                                gxclComm_t comm,
                                void *stream);

// Reduces every rank's nranks * recvcount elements, and gives rank r those from r * recvcount. In place: recvbuff ==
// sendbuff + rank * recvcount. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclReduceScatter(const void *sendbuff,
                                    void *recvbuff,
                                    size_t recvcount,
                                    gxclDataType_t datatype,
                                    gxclRedOp_t op,
                                    gxclComm_t comm,
                                    void *stream);

// Puts rank r's count elements at r * count of root's recvbuff. Off the root, recvbuff is ignored. In place: sendbuff
// == recvbuff + root * count. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclGather(const void *sendbuff,
                             void *recvbuff,
                             size_t count,
                             gxclDataType_t datatype,
                             int root,
                             gxclComm_t comm,
                             void *stream);

// Gives rank r the count elements at r * count of root's sendbuff. Off the root, sendbuff is ignored. In place:
// recvbuff == sendbuff + root * count. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclScatter(const void *sendbuff,
                              void *recvbuff,
                              size_t count,
                              gxclDataType_t datatype,
                              int root,
                              gxclComm_t comm,
                              void *stream);

// Puts the count elements at j * count of rank i's sendbuff at i * count of rank j's recvbuff. In place: sendbuff ==
// recvbuff. It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclAlltoAll(const void *sendbuff,
                               void *recvbuff,
                               size_t count,
                               gxclDataType_t datatype,
                               gxclComm_t comm,
                               void *stream);

// Blocks until every rank has called it. On a device communicator it is the stream that waits.
enum gxclResult_t gxclBarrier(gxclComm_t comm, void *stream);

// Sends rank r the sendcounts[r] elements at sdispls[r], and receives its recvcounts[r] elements at rdispls[r]. Each
// array has a value for every rank, in elements, and is not kept. NULL displacements pack the blocks in rank order. In
// place: the two blocks for a peer start at the same address. It borrows the buffers, and blocks as all calls that
// communicate do.
enum gxclResult_t gxclAlltoAllv(const void *sendbuff,
                                const size_t *sendcounts,
                                const size_t *sdispls,
                                void *recvbuff,
                                const size_t *recvcounts,
                                const size_t *rdispls,
                                gxclDataType_t datatype,
                                gxclComm_t comm,
                                void *stream);

// Puts rank r's counts[r] elements at displs[r] of every rank's recvbuff. All ranks give the same counts. The arrays
// are as in gxclAlltoAllv. In place: sendbuff == recvbuff + displs[rank]. It borrows the buffers, and blocks as all
// calls that communicate do.
enum gxclResult_t gxclAllGatherv(const void *sendbuff,
                                 void *recvbuff,
                                 const size_t *counts,
                                 const size_t *displs,
                                 gxclDataType_t datatype,
                                 gxclComm_t comm,
                                 void *stream);

// Reduces every rank's sendbuff, which holds a block of counts[r] elements for each rank r in turn, and gives rank r
// its block. All ranks give the same counts, which are not kept. In place: recvbuff is this rank's block of sendbuff.
// It borrows the buffers, and blocks as all calls that communicate do.
enum gxclResult_t gxclReduceScatterv(const void *sendbuff,
                                     void *recvbuff,
                                     const size_t *counts,
                                     gxclDataType_t datatype,
                                     gxclRedOp_t op,
                                     gxclComm_t comm,
                                     void *stream);

// Makes an id for one new communicator; hand its bytes to every rank. This process must live until they have all
// joined. If GXCL_COMM_ID is set, every rank may call this instead, and gets the same id. It does not block.
enum gxclResult_t gxclGetUniqueId(struct gxclUniqueId *uniqueId);

// Joins the communicator that commId names, as one of nranks (1 to 4096), and blocks until all have joined. The
// caller owns *comm, and ends it with gxclCommDestroy or gxclCommAbort; after a failure it is NULL. One thread can
// make several ranks in a group; comm must then stay valid until the group ends. If the thread has a current CUDA
// context, the rank is on that GPU.
enum gxclResult_t gxclCommInitRank(gxclComm_t *comm, int nranks, struct gxclUniqueId commId, int rank);

// gxclCommInitRank with options; config may be NULL, and is not kept. With blocking = 0 it stores the handle and may
// return gxclInProgress: poll gxclCommGetAsyncError, and end the communicator even if that reports a failure.
// Otherwise it blocks. The caller owns the communicator.
enum gxclResult_t gxclCommInitRankConfig(gxclComm_t *comm,
                                         int nranks,
                                         struct gxclUniqueId commId,
                                         int rank,
                                         struct gxclConfig_t *config);

// gxclCommInitRankConfig with 1 to nranks ids, the same on every rank. The ranks meet at the first. It blocks as that
// does, and the caller owns the communicator.
enum gxclResult_t gxclCommInitRankScalable(gxclComm_t *newcomm,
                                           int nranks,
                                           int myrank,
                                           int nId,
                                           struct gxclUniqueId *commIds,
                                           struct gxclConfig_t *config);

// gxclCommInitRank with the rank, the world size and the meeting place taken from the environment, as `gxcl run`,
// mpirun, srun and torchrun set it. Without a launcher the process is the only rank. It blocks as that does, and the
// caller owns the communicator.
enum gxclResult_t gxclCommInitFromEnv(gxclComm_t *comm);

// gxclCommInitFromEnv with options, as gxclCommInitRankConfig takes them. With blocking = 0 it stores the handle and
// does not block, so that the program can give up on the init with gxclCommAbort, for example on Ctrl-C. The caller
// owns the communicator.
enum gxclResult_t gxclCommInitFromEnvConfig(gxclComm_t *comm, struct gxclConfig_t *config);

// Makes all ndev ranks of a communicator in this process, and stores them in comms, which the caller then owns. Drive
// them from a thread each, or from one thread in groups. If there is a GPU, rank r is on device devlist[r]; with a
// NULL devlist the ranks go round the GPUs. Without a GPU, devlist is ignored. It blocks until all are ready, even
// inside a group.
enum gxclResult_t gxclCommInitAll(gxclComm_t *comms, int ndev, const int *devlist);

// Makes a communicator of the ranks that give the same color, ordered by key and then by their rank in comm. All
// ranks of comm call it, and it blocks as their collectives do. The caller owns *newcomm, which is NULL until the call
// is complete, and for GXCL_SPLIT_NOCOLOR. A NULL config inherits comm's.
enum gxclResult_t gxclCommSplit(gxclComm_t comm, int color, int key, gxclComm_t *newcomm, struct gxclConfig_t *config);

// Reports any mismatch in the calls so far; it first blocks until the peers that it checks have made them. No call but
// destroy, abort and the queries may follow. It is optional. NULL is accepted.
enum gxclResult_t gxclCommFinalize(gxclComm_t comm);

// Frees the communicator. It blocks until its calls on streams have ended, and until what it has sent is safe with the
// peers' hosts, at most GXCL_LIVENESS_MS; never for a peer's own destroy. Of its outstanding requests, it fails the
// receives that no message has matched, and waits for the rest at most that long too. It is refused while a call is
// under way. A graph with its calls may outlive it, and then fails in each replay. NULL is accepted.
enum gxclResult_t gxclCommDestroy(gxclComm_t comm);

// Frees the communicator, from any thread, without waiting for peers. Calls and requests that are under way end with
// an error, and have let go of their buffers when this returns. Calls on streams fill their outputs with 0xFF bytes
// when the streams get there; it waits for that for up to 1 s. NULL is accepted.
enum gxclResult_t gxclCommAbort(gxclComm_t comm);

// Stores gxclSuccess, gxclInProgress or the error that has ended the communicator. Like the other queries, it is
// safe from any thread. It blocks only when it first finds a failure, for at most 250 ms, to tell the peers on TCP.
enum gxclResult_t gxclCommGetAsyncError(gxclComm_t comm, enum gxclResult_t *asyncError);

// Stores the number of ranks. It keeps nothing, and does not block.
enum gxclResult_t gxclCommCount(gxclComm_t comm, int *count);

// Stores this rank's number. It keeps nothing, and does not block.
enum gxclResult_t gxclCommUserRank(gxclComm_t comm, int *rank);

// Stores the rank's CUDA device, which is -1 for a host communicator. It keeps nothing, and does not block.
enum gxclResult_t gxclCommCuDevice(gxclComm_t comm, int *device);

// gxclAllReduce with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclAllReduceConfig(const void *sendbuff,
                                      void *recvbuff,
                                      size_t count,
                                      gxclDataType_t datatype,
                                      gxclRedOp_t op,
                                      gxclComm_t comm,
                                      void *stream,
                                      const struct gxclCollConfig_t *config);

// gxclBroadcast with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclBroadcastConfig(const void *sendbuff,
                                      void *recvbuff,
                                      size_t count,
                                      gxclDataType_t datatype,
                                      int root,
                                      gxclComm_t comm,
                                      void *stream,
                                      const struct gxclCollConfig_t *config);

// gxclReduce with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclReduceConfig(const void *sendbuff,
                                   void *recvbuff,
                                   size_t count,
                                   gxclDataType_t datatype,
                                   gxclRedOp_t op,
                                   int root,
                                   gxclComm_t comm,
                                   void *stream,
                                   const struct gxclCollConfig_t *config);

// gxclAllGather with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclAllGatherConfig(const void *sendbuff,
                                      void *recvbuff,
                                      size_t sendcount,
                                      gxclDataType_t datatype,
                                      gxclComm_t comm,
                                      void *stream,
                                      const struct gxclCollConfig_t *config);

// gxclReduceScatter with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclReduceScatterConfig(const void *sendbuff,
                                          void *recvbuff,
                                          size_t recvcount,
                                          gxclDataType_t datatype,
                                          gxclRedOp_t op,
                                          gxclComm_t comm,
                                          void *stream,
                                          const struct gxclCollConfig_t *config);

// gxclAlltoAll with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclAlltoAllConfig(const void *sendbuff,
                                     void *recvbuff,
                                     size_t count,
                                     gxclDataType_t datatype,
                                     gxclComm_t comm,
                                     void *stream,
                                     const struct gxclCollConfig_t *config);

// gxclGather with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclGatherConfig(const void *sendbuff,
                                   void *recvbuff,
                                   size_t count,
                                   gxclDataType_t datatype,
                                   int root,
                                   gxclComm_t comm,
                                   void *stream,
                                   const struct gxclCollConfig_t *config);

// gxclScatter with a config, which may be NULL and is not kept. It borrows the buffers, and blocks as that does.
enum gxclResult_t gxclScatterConfig(const void *sendbuff,
                                    void *recvbuff,
                                    size_t count,
                                    gxclDataType_t datatype,
                                    int root,
                                    gxclComm_t comm,
                                    void *stream,
                                    const struct gxclCollConfig_t *config);

// Fills *counters. It is safe from any thread at any time, also after a failure, and does not block.
enum gxclResult_t gxclCommGetCounters(gxclComm_t comm, struct gxclCounters_t *counters);

// Fills *counters for one peer. It is safe from any thread at any time, also after a failure, and does not block.
enum gxclResult_t gxclCommGetPeerCounters(gxclComm_t comm, int peer, struct gxclPeerCounters_t *counters);

// Starts a range of the calling thread in this rank's timeline. Ranges nest. The name is UTF-8, and its first 128 bytes
// are kept. Without GXCL_TIMELINE it does nothing. It is safe from any thread, and blocks for the file system alone.
enum gxclResult_t gxclRangePush(const char *name, gxclComm_t comm);

// Ends the calling thread's innermost range, if it has one. It is safe from any thread, and does not block.
enum gxclResult_t gxclRangePop(gxclComm_t comm);

// With GXCL_ENCRYPTION_MODE_PSK, the unique ids and communicators that this process makes from now on encrypt, under the
// job's secret and psk. That is a string of at least 32 bytes, which is copied, and all ranks need the same. The other
// mode, or a NULL config, takes the key back and leaves the choice to GXCL_ENCRYPTION. A split, a shrink or a grow keeps
// its parent's choice. If a first key is refused, inits fail until the next call of this. It does not block.
enum gxclResult_t gxclSetEncryption(const struct gxclEncryptionConfig_t *config);

// Makes a pool, which the caller owns, with nSpares buffers for payloads of `bytes`. Both may be 0: a pool allocates what
// it lacks. It does not block.
enum gxclResult_t gxclSparePoolCreate(gxclSparePool_t *pool,
                                      size_t nSpares,
                                      size_t bytes);

// Returns count received payloads to their pool, after the end of their exchange, and sets each to nothing. Those that
// are nothing are skipped. It does not block.
enum gxclResult_t gxclSparePoolRecycle(gxclSparePool_t pool, struct gxclPayload_t *payloads, size_t count);

// Frees a pool, which may be NULL, and with it every payload that it has lent. It does not block.
enum gxclResult_t gxclSparePoolDestroy(gxclSparePool_t pool);

// Begins a collective in which rank r gets sends[r], which is nothing for the rank itself, and stores what it gives in
// received[r]. chunkMap has the position at which each of up to 4096 chunks ends, and is the same on all ranks.
// It blocks, even on a non-blocking communicator, until all early parts have arrived; the bulk parts then move in the background.
// The arrays may be reused at once, but the data that is sent stays untouched until gxclExchangeEnd. Until then other
// communication is invalid usage. The received payloads are the pool's, lent until they are recycled. If it fails,
// there are none, and no exchange to end. It cannot be in a group. Like the calls below, it is refused where any
// rank is on a GPU, and in a relay session.
enum gxclResult_t gxclExchangeBegin(const struct gxclPayload_t *sends,
                                    struct gxclPayload_t *received,
                                    const size_t *chunkMap,
                                    size_t nChunks,
                                    gxclSparePool_t pool,
                                    gxclComm_t comm);

// Blocks until a chunk of the open exchange has arrived from all partners; only then may it be read. Any thread may
// wait, in any order, twice or never. After any error but a refusal of `chunk`, the library has let go of all buffers.
enum gxclResult_t gxclExchangeWait(size_t chunk, gxclComm_t comm);

// Blocks until everything has been sent and received, and closes the exchange, also if that has failed. The data that was
// sent is the caller's again.
enum gxclResult_t gxclExchangeEnd(gxclComm_t comm);

// The exchange with no map and only early parts. It blocks as any collective does, and fills `received` when it is
// complete. The received payloads are the pool's, lent until they are recycled.
enum gxclResult_t gxclExchange(const struct gxclPayload_t *sends,
                               struct gxclPayload_t *received,
                               gxclSparePool_t pool,
                               gxclComm_t comm);

// Collects every rank's early parts, of any number and lengths, on root: received[r] gets those of rank r, the root's
// own too. They are the pool's, lent until they are recycled. Off the root, `received` and `pool` are ignored. It blocks
// as any collective does.
enum gxclResult_t gxclGatherParts(const struct gxclPart_t *parts,
                                  size_t nParts,
                                  struct gxclPayload_t *received,
                                  int root,
                                  gxclSparePool_t pool,
                                  gxclComm_t comm);

// Opens a group on this thread; groups nest. Until the outermost one ends, calls are checked and collected, and their
// buffers must stay valid. A group holds either inits or other calls, on any number of communicators, which are
// all blocking or all non-blocking. It does not block.
enum gxclResult_t gxclGroupStart(void);

// Closes a group. The outermost end runs its calls together, and blocks until they are complete unless the
// communicators are non-blocking. Where one call writes bytes that another reads or writes, the earlier takes effect
// first. If any call in the group was refused, none runs, and that error is returned.
enum gxclResult_t gxclGroupEnd(void);

// Ends the outermost group as gxclGroupEnd does, but does not block: the calls go on in the background, and their
// buffers are gxcl's until the request is done. The caller owns *request, and frees it with gxclRequestWait. If the
// group is refused, *request is NULL. The communicators must be host ones. A NULL argument, and a group that is not
// the outermost, are refused and leave the group open.
enum gxclResult_t gxclGroupEndAsync(gxclRequest_t *request);

// Lets RDMA send from a buffer without a copy. It must stay mapped until gxclCommDeregister or the communicator's end.
// *handle is NULL for an empty buffer. It does not block: the pages are locked at the first such send.
enum gxclResult_t gxclCommRegister(gxclComm_t comm, void *buff, size_t size, void **handle);

// Ends a registration, also on a communicator that has failed. A NULL handle is accepted. It does not block.
enum gxclResult_t gxclCommDeregister(gxclComm_t comm, void *handle);

// As gxclCommRegister, for a buffer that is not empty. The flags are ignored, and it does not wait for other ranks.
// The buffer stays the caller's. On a device communicator it registers nothing and stores NULL, as NCCL does where it
// has no symmetric memory. It does not block.
enum gxclResult_t gxclCommWindowRegister(gxclComm_t comm, void *buff, size_t size, gxclWindow_t *win, int winFlags);

// As gxclCommDeregister, for a window. It does not block.
enum gxclResult_t gxclCommWindowDeregister(gxclComm_t comm, gxclWindow_t win);

// Stores the address of a window's buffer, or NULL on a device communicator. It does not block.
enum gxclResult_t gxclWinGetUserPtr(gxclComm_t comm, gxclWindow_t win, void **outUserPtr);

// With GXCL_SUSPEND_MEM among the flags, makes this rank refuse calls that communicate, until gxclCommResume. NCCL
// frees GPU memory here; gxcl holds little, and keeps it. It does not block.
enum gxclResult_t gxclCommSuspend(gxclComm_t comm, int flags);

// Ends a suspension. It does not block.
enum gxclResult_t gxclCommResume(gxclComm_t comm);

// Tells what gxclCommInitFromEnv would join, without joining it. *nranks is 0 if no launcher has started the process.
// *canSpanHosts is 1 if the ranks would meet at an address that other hosts can reach. It keeps nothing, and may block
// to look up a host's name.
enum gxclResult_t gxclQueryLaunch(int *rank, int *nranks, int *canSpanHosts);

// Stores the library's version: major * 10000 + minor * 100 + patch. It keeps nothing, and does not block.
enum gxclResult_t gxclGetVersion(int *version);

// A short, static description of a result. It is never to be freed. It does not block.
const char *gxclGetErrorString(gxclResult_t result);

// The message of the latest failure in this process: what happened, on which rank, and what to do. It is empty if
// there was none. The text belongs to the calling thread, until its next call of this function. comm is ignored. It
// does not block.
const char *gxclGetLastError(gxclComm_t comm);

// Sends the log lines of this process to callback, or to stderr again if that is NULL. GXCL_DEBUG still says which
// lines there are. level is 1 for the version, 2 for a warning and 3 for information, as in NCCL. line has no newline,
// and is valid during the call. The callback gets one line at a time, on any thread, and must not use a communicator.
// gxcl keeps user until the callback is replaced. It blocks until a call of the old callback has returned.
enum gxclResult_t gxclSetLogCallback(void (*callback)(int level, const char *line, void *user), void *user);

// Stores the SHA-256 of `size` bytes in the 32 bytes at digest. It lets an engine find out whether a peer already has
// some data, without a second library. It keeps nothing, and does not block.
enum gxclResult_t gxclSha256(const void *data, size_t size, uint8_t *digest);

// Allocates zeroed, page-aligned host memory that the ranks of this host can map read-only, so that large collectives
// read it in place instead of copying it. It serves any communicator, and ranks may mix it with other memory. A forked
// child shares it rather than getting a copy. The caller owns *ptr, and frees it with gxclHostFree. It blocks for the
// allocation alone.
enum gxclResult_t gxclHostAlloc(void **ptr, size_t size);

// Frees memory from gxclHostAlloc, which no unfinished call may be using. It does not block. NULL is accepted.
enum gxclResult_t gxclHostFree(void *ptr);

// Allocates device memory where an init by this thread would make a device communicator, and otherwise
// gxclHostAlloc's. The caller owns *ptr, and frees it with gxclMemFree. It blocks for the allocation alone.
enum gxclResult_t gxclMemAlloc(void **ptr, size_t size);

// Frees memory from gxclMemAlloc, which no unfinished call may be using. For device memory it waits for the GPU, as
// cudaFree does. NULL is accepted.
enum gxclResult_t gxclMemFree(void *ptr);

// Creates a sum that first multiplies this rank's input by *scalar, one element of datatype. Each rank gives its own
// scalar. The operator serves only this communicator and type, and lasts until gxclRedOpDestroy or the communicator's
// end. It does not block.
enum gxclResult_t gxclRedOpCreatePreMulSum(gxclRedOp_t *op,
                                           void *scalar,
                                           gxclDataType_t datatype,
                                           gxclScalarResidence_t residence,
                                           gxclComm_t comm);

// Creates a sum that gives up precision to send fewer bytes between hosts, for gxclAllReduce of f32, f16 and bf16. Its
// bits are the same on every transport, and all ranks must use the same format. The operator serves only this
// communicator, and lasts until gxclRedOpDestroy or the communicator's end. It does not block.
enum gxclResult_t gxclRedOpCreateCompressedSum(gxclRedOp_t *op, gxclCompression_t format, gxclComm_t comm);

// Destroys a created operator. Calls that already use it, in an open group, are not affected. It does not block.
enum gxclResult_t gxclRedOpDestroy(gxclRedOp_t op, gxclComm_t comm);

// Gives each device one run of entries, in device order and within its budget of bytes, and the rest to the CPU. Of all
// such placements it finds one with the fewest bytes on the CPU, then the least cost there, then the shortest slowest
// stage, where a stage takes its entries' costs divided by its device's speed. Costs are in any unit; NULL means the
// bytes. NULL speeds are equal. (nEntries + 1) x (nDevices + 1) may be 2^22, and nDevices 4096. It fills the caller's
// deviceForEntry, keeps nothing and waits for no rank.
enum gxclResult_t gxclPlanPlacement(const size_t *entryBytes,
                                    const uint64_t *entryCosts,
                                    int nEntries,
                                    const size_t *deviceBudgets,
                                    const double *deviceSpeeds,
                                    int nDevices,
                                    int *deviceForEntry);

// Stores a statistic. A suspension frees nothing. It is safe from any thread and does not block.
enum gxclResult_t gxclCommMemStats(gxclComm_t comm, gxclCommMemStat_t stat, uint64_t *value);

// Fills *props, once init is complete. It is safe from any thread and does not block.
enum gxclResult_t gxclCommQueryProperties(gxclComm_t comm, struct gxclCommProperties_t *props);

// Sets how long this rank's calls wait for a live peer to make its own, as GXCL_TIMEOUT_MS does; 0 is for ever. It is
// safe from any thread, and applies to a call that is under way. It does not block.
enum gxclResult_t gxclCommSetTimeout(gxclComm_t comm, int64_t milliseconds);

// Like gxclCommSetTimeout, for the time that each hop of a call may take once the peers are in it, as
// GXCL_HOP_BUDGET_MS sets it. It does not block.
enum gxclResult_t gxclCommSetHopBudget(gxclComm_t comm, int64_t milliseconds);

// Ends this rank's calls on the communicator, from any thread, without freeing it. A call that is under way returns
// gxclInvalidUsage, as later ones do, and has let go of its buffers when this returns; peers that wait for this rank
// get gxclRemoteError. gxclCommGetAsyncError then reports success. Shrink, split, grow, destroy and abort remain. It
// blocks for that, and briefly to tell the peers. The caller still owns comm.
enum gxclResult_t gxclCommRevoke(gxclComm_t comm, int revokeFlags);

// Stores in *count how many ranks this one knows to be gone or silent, and in ranks the first `capacity` of them, in
// ascending order. Ranks that failed only because of those are not listed; this one is, if others found it silent.
// ranks may be NULL if capacity is 0. It is safe from any thread and does not block.
enum gxclResult_t gxclCommGetFailedRanks(gxclComm_t comm, int *ranks, int capacity, int *count);

// Makes a communicator of the ranks that are not in the list, numbered in their old order. Those alone call it, all
// with the same ranks in the list, at least one; comm may have failed, and the excluded ranks may be dead. It blocks, and stores
// *newcomm, as gxclCommInitRankConfig does. If it fails because another rank is lost, exclude that too and call it
// again, as gxclCommShrinkToSurvivors does. The caller still ends comm, afterwards. A NULL config inherits comm's.
enum gxclResult_t gxclCommShrink(gxclComm_t comm,
                                 int *excludeRanksList,
                                 int excludeRanksCount,
                                 gxclComm_t *newcomm,
                                 struct gxclConfig_t *config,
                                 int shrinkFlags);

// Revokes comm, agrees with the other ranks on which have failed, and makes a communicator of the rest, numbered in their
// old order. Every rank that can calls it. Ranks that are lost meanwhile are left out too, and if none has failed, all
// stay. It fails on a rank that learns that the others have found it silent. If the network has split, it succeeds on each
// side, so check the new size where two jobs would do harm. It blocks, whatever the config says of the new communicator, and
// cannot be part of a group. The caller still ends comm, afterwards. A NULL config inherits comm's.
enum gxclResult_t gxclCommShrinkToSurvivors(gxclComm_t comm,
                                            gxclComm_t *newcomm,
                                            struct gxclConfig_t *config);

// Makes the id for one gxclCommGrow. One rank of comm calls it, and hands the id to the newcomers; it gets no further
// id before it has used this one. The id is a plain value. It does not block.
enum gxclResult_t gxclCommGetUniqueId(gxclComm_t comm, struct gxclUniqueId *uniqueId);

// Makes a communicator of nRanks ranks: those of comm, which keep their numbers, and newcomers. All ranks of comm call
// it, as they would gxclCommSplit, with rank -1; uniqueId may be NULL. Newcomers give a NULL comm, the id, and their
// rank, from comm's size up. A NULL config inherits comm's. It blocks as an init does, and the caller owns the new
// communicator.
enum gxclResult_t gxclCommGrow(gxclComm_t comm,
                               int nRanks,
                               const struct gxclUniqueId *uniqueId,
                               int rank,
                               gxclComm_t *newcomm,
                               struct gxclConfig_t *config);

// gxclCommInitRank for a relay session, in which all traffic goes through a coordinator: `gxcl coordinator`, or
// ruCCL's. address is its host:port, and id the session's, as 32 hexadecimal digits; neither is kept. It blocks until
// all ranks have joined, and makes a host communicator. Calls that a session lacks return gxclInvalidUsage.
enum gxclResult_t gxclCommInitRelay(gxclComm_t *comm, int nranks, const char *address, const char *id, int rank);

// Sets how long the coordinator lets each later collective wait for a rank. It is itself a collective: all ranks of the
// session call it, with the same value above 0, and it blocks until they have. ruCCL's ranks call set_timeout.
enum gxclResult_t gxclCommSetRelayTimeout(gxclComm_t comm, int64_t milliseconds);

// Stores 1 in *done if the request's calls have all ended, well or not, and else 0. It does not block, and does not
// free the request: gxclRequestWait does, and gives the result.
enum gxclResult_t gxclRequestTest(gxclRequest_t request, int *done);

// Blocks until the request is done, frees it, and returns the first error of its calls. The buffers are then the
// caller's again. If several threads wait for one request, one gets the result, and the others an invalid argument.
enum gxclResult_t gxclRequestWait(gxclRequest_t request);

// gxclRequestWait with a limit: it blocks for at most so many milliseconds. If it is not done by then, it returns
// gxclInProgress, and the request goes on and stays the caller's.
enum gxclResult_t gxclRequestWaitTimeout(gxclRequest_t request, int64_t milliseconds);

// Has callback run once, with the request's result and with user, when the request is done or if it is already. All
// callbacks run on one thread of gxcl's, in turn, and may call gxcl. A request can have several. It must still be
// freed with gxclRequestWait, in the callback or elsewhere; that does not wait for the callback, so user must stay
// valid until the callback has run. It does not block.
enum gxclResult_t gxclRequestSetCallback(gxclRequest_t request,
                                         void (*callback)(enum gxclResult_t result, void *user),
                                         void *user);

// Adds a tensor to this rank's file under GXCL_TRACE, and stores the record's id unless id is NULL. Without GXCL_TRACE
// it does not look at the tensor, and the id is 0. It keeps nothing, blocks for the write alone, and is safe from any
// thread at any time.
enum gxclResult_t gxclTraceTensor(const struct gxclTensor_t *tensor, uint64_t *id, gxclComm_t comm);

// Starts a trace in a file that does not exist yet. The caller owns the writer. It blocks for the file system alone.
enum gxclResult_t gxclTraceWriterCreate(gxclTraceWriter_t *writer, const char *path);

// Appends a tensor, and stores the record's id unless id is NULL. It keeps nothing, and blocks until the kernel has the
// record.
enum gxclResult_t gxclTraceWrite(gxclTraceWriter_t writer, const struct gxclTensor_t *tensor, uint64_t *id);

// Closes the file and frees the writer, which may be NULL. It does not block.
enum gxclResult_t gxclTraceWriterDestroy(gxclTraceWriter_t writer);

// Maps a trace, and blocks while it checks and indexes the records. The caller owns the handle. The file may grow while
// it is open, but must not otherwise change. One that ends within a record is read up to there, and sets isCut to 1; if
// isCut is NULL, that is an error.
enum gxclResult_t gxclTraceOpen(gxclTrace_t *trace, const char *path, size_t *nRecords, int *isCut);

// Describes the record at index in the caller's struct, and stores its first maxDims extents in shape. It does not block.
enum gxclResult_t gxclTraceGetRecord(gxclTrace_t trace,
                                     size_t index,
                                     struct gxclTraceRecord_t *record,
                                     size_t *shape,
                                     size_t maxDims);

// Stores the index of a record's input number `argument`: the nearest earlier record with that id. It does not block.
enum gxclResult_t gxclTraceGetInput(gxclTrace_t trace, size_t index, size_t argument, size_t *inputIndex);

// Copies a record's elements to the caller's buffer, which has room for count. It refuses another type than the
// record's; quantised integers count as plain ones. It blocks for the file system alone.
enum gxclResult_t gxclTraceRead(gxclTrace_t trace, size_t index, void *buff, size_t count, gxclDataType_t datatype);

// Unmaps the file and frees the handle, which may be NULL. It does not block.
enum gxclResult_t gxclTraceClose(gxclTrace_t trace);

// Sends count elements to peer, whose receive must name the same number of bytes. It may block until that receive; but
// one unreceived send of up to 64 KiB to each peer never does. Sends and receives that depend on each other belong in
// a group, as does a send to oneself. It borrows the buffer until it is complete.
enum gxclResult_t gxclSend(const void *sendbuff,
                           size_t count,
                           gxclDataType_t datatype,
                           int peer,
                           gxclComm_t comm,
                           void *stream);

// Blocks until it has received the next message with tag 0 from peer.
enum gxclResult_t gxclRecv(void *recvbuff,
                           size_t count,
                           gxclDataType_t datatype,
                           int peer,
                           gxclComm_t comm,
                           void *stream);

// gxclSend with a tag; its own is 0. Messages with one tag, from one rank to another, keep their order. It borrows the
// buffer, and blocks as that does.
enum gxclResult_t gxclSendTagged(const void *sendbuff,
                                 size_t count,
                                 gxclDataType_t datatype,
                                 int peer,
                                 uint64_t tag,
                                 gxclComm_t comm,
                                 void *stream);

// Blocks until it has received the next message with this tag from peer, which may be GXCL_ANY_SOURCE. Unless source
// is NULL, it holds the sender's rank when the call is complete, and must be host memory that stays valid until then.
enum gxclResult_t gxclRecvTagged(void *recvbuff,
                                 size_t count,
                                 gxclDataType_t datatype,
                                 int peer,
                                 uint64_t tag,
                                 int *source,
                                 gxclComm_t comm,
                                 void *stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GXCL_H */
