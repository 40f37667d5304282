/* For programs that know only NCCL and the CUDA driver. They find the driver at run time, so they build without it. */
#ifndef DEVICE_H
#define DEVICE_H

#define GXCL_NCCL_WITHOUT_CUDA
#include "../nccl/client.h"
#include <dlfcn.h>
#include <unistd.h>

enum { MOST_RANKS = 8 };

static inline void (*entry_point(const char *name))(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *address = driver ? dlsym(driver, name) : NULL;
    void (*function)(void);
    CHECK(address);
    memcpy(&function, &address, sizeof function);
    return function;
}

/* Calls the driver's function of this name, which has these parameters. */
#define CUDA(name, parameters, arguments)                         \
    do {                                                          \
        static int(*function) parameters;                         \
        if (!function)                                            \
            function = (int(*) parameters)entry_point(#name);     \
        CHECK(function arguments == 0);                           \
    } while (0)

static inline int count_gpus(void) {
    int count;
    CUDA(cuInit, (unsigned), (0));
    CUDA(cuDeviceGetCount, (int *), (&count));
    return count;
}

static inline void use_gpu(int device) {
    void *context;
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), (&context, device));
    CUDA(cuCtxSetCurrent, (void *), (context));
}

static inline cudaStream_t new_stream(void) {
    cudaStream_t stream;
    CUDA(cuStreamCreate, (cudaStream_t *, unsigned), (&stream, 1));
    return stream;
}

static inline void synchronize(cudaStream_t stream) { CUDA(cuStreamSynchronize, (cudaStream_t), (stream)); }

static inline void copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    CUDA(cuMemcpyAsync, (void *, const void *, size_t, cudaStream_t), (to, from, bytes, stream));
    synchronize(stream);
}

static inline void begin_capture(cudaStream_t stream) { CUDA(cuStreamBeginCapture_v2, (cudaStream_t, int), (stream, 0)); }

/* Returns an executable graph. */
static inline void *end_capture(cudaStream_t stream) {
    void *graph, *executable;
    CUDA(cuStreamEndCapture, (cudaStream_t, void **), (stream, &graph));
    CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), (&executable, graph, 0));
    CUDA(cuGraphDestroy, (void *), (graph));
    return executable;
}

static inline void replay(void *graph, cudaStream_t stream) { CUDA(cuGraphLaunch, (void *, cudaStream_t), (graph, stream)); }

static inline void destroy_graph(void *graph) { CUDA(cuGraphExecDestroy, (void *), (graph)); }

#endif
