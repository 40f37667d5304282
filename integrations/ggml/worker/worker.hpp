// The main loop of a rank above 0.
#pragma once

#include "worker/executor.hpp"

namespace ggml_gxcl {

// Runs rank 0's commands until it exits or the job fails. Returns the exit status for this process.
int serve_rank_zero(Job &job, Executor &executor);

} // namespace ggml_gxcl
