/* What the files of libnccl.so.2 share. That library gives NCCL's names to the calls of libgxcl: forwarded.c has those
 * that gxcl implements, and absent.c refuses the rest. It keeps no state, and runs on the caller's thread.
 *
 * It is written in C, because a Rust library would take on libgxcl's name and exports. */
#ifndef SHIM_H
#define SHIM_H

#define GXCL_NCCL_WITHOUT_CUDA
#define NCCL_OS_LINUX
#include "nccl.h"
#include <gxcl.h>

/* libgxcl exports these two for this library alone, so gxcl.h does not declare them. */

/* Says whether this thread's calls come through NCCL's names, and so choose a device by NCCL's rules. */
void gxclShimSetNccl(_Bool is_nccl);
/* Fails a call as invalid usage, with a message that names the call and the feature that gxcl lacks. */
gxclResult_t gxclShimRefuse(const char *name, const char *feature);

/* Starts the definition of nccl<name>, and gives it the second name pnccl<name> that profilers call. */
#define DEFINE(result, name, parameters) \
    __attribute__((weak, alias("nccl" #name))) result pnccl##name parameters; \
    result nccl##name parameters

#endif
