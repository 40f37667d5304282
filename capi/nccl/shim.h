/* What the files of libnccl.so.2 share. It is C, because a Rust library would take on libgxcl's name and exports. */
#ifndef SHIM_H
#define SHIM_H

#define GXCL_NCCL_WITHOUT_CUDA
#define NCCL_OS_LINUX
#include "nccl.h"
#include <gxcl.h>

/* Starts the definition of nccl<name>, which pnccl<name> is another name for. */
#define DEFINE(result, name, parameters) \
    __attribute__((weak, alias("nccl" #name))) result pnccl##name parameters; \
    result nccl##name parameters

#endif
