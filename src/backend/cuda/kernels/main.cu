// The kernel that gxcl runs on a caller's stream.
//
// A *direct* launch has its calls in its arguments, and carries them out with the kernels of its peers alone. A *proxied*
// launch announces itself to the communicator's proxy thread, and does what that posts. Neither kind has a sequence
// number in its arguments, so a graph can replay both.
//
// Each block has one role: it copies for the proxy thread (commands.cuh), runs collectives (collectives.cuh), or runs
// sends and receives (transfers.cuh). Blocks wait for each other, so the host launches no more than can run at once.
//
// Read layout.cuh first, and then steps.cuh and low_latency.cuh. No file includes a header of CUDA's. After a change,
// run scripts/build-ptx.

#include "collectives.cuh"
#include "commands.cuh"
#include "launch.cuh"
#include "transfers.cuh"

INLINE const CommArguments &own_comm(const KernelArguments &arguments) {
    return ((const CommArguments *)arguments.words)[blockIdx.y];
}

INLINE bool run_role(const KernelArguments &arguments, const CommArguments &comm, u32 blocks) {
    Role role = {blockIdx.x, comm.copy_blocks, blocks, comm.copy_blocks > 0};
    if (role.index < role.blocks)
        return run_commands(comm, role);
    role.index -= role.blocks;
    role.blocks = comm.collective_blocks;
    if (role.index < role.blocks)
        return role.is_proxied ? run_proxied_calls(role) : run_direct_calls(arguments, comm, role);
    role.index -= role.blocks;
    role.blocks = comm.transfer_blocks;
    return run_transfers(arguments, comm, role);
}

// The grid has a row for each communicator, and a block has 256 or 512 threads.
extern "C" __global__ void __launch_bounds__(512, 1) gxcl_run(const __grid_constant__ KernelArguments arguments) {
    const CommArguments &comm = own_comm(arguments);
    u32 blocks = comm.copy_blocks + comm.collective_blocks + comm.transfer_blocks;
    if (blockIdx.x >= blocks)
        return;
    bool has_failed = !begin_launch(comm, blocks) || !run_role(arguments, comm, blocks);
    // The proxy thread ends a proxied launch only if all is well.
    if (comm.copy_blocks == 0) {
        check_launch();
        has_failed |= threadIdx.x == blockDim.x - 1 && block.must_fail;
    }
    end_launch(arguments, comm, blocks, has_failed);
}

// Follows gxcl_run on the stream, with the outputs that did not fit in that kernel's arguments.
extern "C" __global__ void __launch_bounds__(512)
    gxcl_poison_outputs(const __grid_constant__ KernelArguments arguments) {
    if (own_comm(arguments).state->has_failed)
        poison_outputs(arguments);
}
