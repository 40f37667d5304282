/* The part of NCCL's device-side API that kernels call. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Include nccl_device.h, not this file. A program does not normally get as far as these calls, because ncclDevCommCreate
 * has failed before. If it does, they trap, so that the launch fails instead of giving a wrong result. */
#ifndef NCCL_DEVICE_KERNEL_CALLS_H_
#define NCCL_DEVICE_KERNEL_CALLS_H_

/* Kernels count on nccl_device.h for cuda::memory_order. */
#include <cuda/atomic>

/* Ends the kernel with an error. The result only satisfies the compiler. */
template <typename Result = void> __device__ inline Result gxclTrap() {
    __trap();
    return Result();
}

struct ncclCoopThread {};
struct ncclCoopWarp {};
struct ncclCoopCta {};

struct ncclTeamTagWorld {};
struct ncclTeamTagLsa {};
struct ncclTeamTagRail {};

__device__ inline ncclTeam ncclTeamWorld(const ncclDevComm &) { return gxclTrap<ncclTeam>(); }
__device__ inline ncclTeam ncclTeamLsa(const ncclDevComm &) { return gxclTrap<ncclTeam>(); }
__device__ inline ncclTeam ncclTeamRail(const ncclDevComm &) { return gxclTrap<ncclTeam>(); }

/* Nothing reads the arguments, so one template stands for all of NCCL's overloads of a name. They go by value,
 * because device code cannot refer to a constant such as cuda::memory_order_acquire. */
#define GXCL_TRAPPING(Result, name) \
    template <typename... Arguments> __device__ Result name(Arguments...) { return gxclTrap<Result>(); }
#define GXCL_TRAPPING_METHOD(Result, name) \
    template <typename... Arguments> __device__ Result name(Arguments...) const { return gxclTrap<Result>(); }
#define GXCL_TRAPPING_CONSTRUCTOR(name) \
    template <typename... Arguments> __device__ name(Arguments...) { gxclTrap(); }

GXCL_TRAPPING(void *, ncclGetLocalPointer)
GXCL_TRAPPING(void *, ncclGetLsaPointer)
GXCL_TRAPPING(void *, ncclGetPeerPointer)
GXCL_TRAPPING(void *, ncclGetMultimemPointer)
GXCL_TRAPPING(void *, ncclGetLsaMultimemPointer)

enum class ncclGinFenceLevel : uint32_t { None, Put, Get, Relaxed = None };

struct ncclGin_None {};
struct ncclGin_SignalInc {
    ncclGinSignal_t signal;
};
struct ncclGin_WeakSignalInc {
    ncclGinSignal_t signal;
};
struct ncclGin_StrongSignalInc {
    ncclGinSignal_t signal;
};

struct ncclGin {
    GXCL_TRAPPING_CONSTRUCTOR(ncclGin)
    GXCL_TRAPPING_METHOD(void, put)
    GXCL_TRAPPING_METHOD(void, flush)
    GXCL_TRAPPING_METHOD(void, signal)
    GXCL_TRAPPING_METHOD(void, waitSignal)
    GXCL_TRAPPING_METHOD(uint64_t, readSignal)
};

template <typename Coop> struct ncclLsaBarrierSession {
    GXCL_TRAPPING_CONSTRUCTOR(ncclLsaBarrierSession)
    GXCL_TRAPPING_METHOD(void, arrive)
    GXCL_TRAPPING_METHOD(void, wait)
    GXCL_TRAPPING_METHOD(void, sync)
};

template <typename Coop> struct ncclGinBarrierSession {
    GXCL_TRAPPING_CONSTRUCTOR(ncclGinBarrierSession)
    GXCL_TRAPPING_METHOD(void, sync)
};

template <typename Coop> struct ncclBarrierSession {
    GXCL_TRAPPING_CONSTRUCTOR(ncclBarrierSession)
    GXCL_TRAPPING_METHOD(void, sync)
};

#undef GXCL_TRAPPING
#undef GXCL_TRAPPING_METHOD
#undef GXCL_TRAPPING_CONSTRUCTOR

#endif
