/* The CUDA calls that the device tests need. They find the driver at run time, so the tests build without it. */
#ifndef DEVICE_H
#define DEVICE_H

#define GXCL_NCCL_WITHOUT_CUDA
#include "../nccl/client.h"
#include <dlfcn.h>
#include <unistd.h>

typedef void (*AnyFunction)(void);

static inline AnyFunction find_in_driver(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(driver);
    void *address = dlsym(driver, name);
    CHECK(address);
    /* ISO C has no cast from a data pointer to a function pointer. */
    AnyFunction function;
    memcpy(&function, &address, sizeof function);
    return function;
}

/* Calls the driver's function of this name, which has these parameters, and ends the program if it fails. */
#define CUDA(name, parameters, arguments)                                    \
    do {                                                                     \
        static int(*function) parameters;                                    \
        if (!function) function = (int(*) parameters)find_in_driver(#name);  \
        CHECK(function arguments == 0);                                      \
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
    enum { NON_BLOCKING = 1 };
    cudaStream_t stream;
    CUDA(cuStreamCreate, (cudaStream_t *, unsigned), (&stream, NON_BLOCKING));
    return stream;
}

static inline void *allocate_on_gpu(size_t bytes) {
    void *memory;
    CUDA(cuMemAlloc_v2, (void **, size_t), (&memory, bytes));
    return memory;
}

static inline void synchronize(cudaStream_t stream) { CUDA(cuStreamSynchronize, (cudaStream_t), (stream)); }

static inline void copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    CUDA(cuMemcpyAsync, (void *, const void *, size_t, cudaStream_t), (to, from, bytes, stream));
}

static inline void copy_and_wait(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    copy(to, from, bytes, stream);
    synchronize(stream);
}

static inline void *load_kernel(const char *ptx, const char *name) {
    void *module;
    void *kernel;
    CUDA(cuModuleLoadData, (void **, const void *), (&module, ptx));
    CUDA(cuModuleGetFunction, (void **, void *, const char *), (&kernel, module, name));
    return kernel;
}

/* The kernel takes no arguments. */
static inline void launch_one_thread(void *kernel, cudaStream_t stream) {
    void *arguments[] = {NULL};
    CUDA(cuLaunchKernel,
         (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cudaStream_t, void **, void **),
         (kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

static inline void begin_capture(cudaStream_t stream) {
    enum { GLOBAL_MODE = 0 };
    CUDA(cuStreamBeginCapture_v2, (cudaStream_t, int), (stream, GLOBAL_MODE));
}

/* Ends the capture, and returns its calls as an executable graph. */
static inline void *end_capture(cudaStream_t stream) {
    void *graph;
    void *executable;
    CUDA(cuStreamEndCapture, (cudaStream_t, void **), (stream, &graph));
    CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), (&executable, graph, 0));
    CUDA(cuGraphDestroy, (void *), (graph));
    return executable;
}

static inline void replay(void *graph, cudaStream_t stream) {
    CUDA(cuGraphLaunch, (void *, cudaStream_t), (graph, stream));
}

static inline void destroy_graph(void *graph) { CUDA(cuGraphExecDestroy, (void *), (graph)); }

#endif
