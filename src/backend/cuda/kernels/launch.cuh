// The start and the end of a launch, for the blocks of one communicator.
//
// The last block to end speaks for all. If any has failed, it poisons the outputs: it fills them with 0xFF bytes. No
// other block writes by then, and none can send the poison to a peer as the input of a call in place.
#pragma once
#include "waiting.cuh"

// The low 32 bits of `running_launch` have a bit for each block that has started. These fields follow.
enum { ENDED_BLOCKS_SHIFT = 32, FAILED_BLOCKS_SHIFT = 40, LAUNCH_ID_SHIFT = 48 };

// Waits until no other launch of the communicator runs, and returns whether one did. The host then fails both.
INLINE bool claim_state(const CommArguments &comm, bool has_other_blocks) {
    bool has_overlapped = false;
#pragma unroll 1
    for (;;) {
        u64 running_id = atomicCAS(&comm.state->running_launch, 0, comm.launch_id << LAUNCH_ID_SHIFT) >> LAUNCH_ID_SHIFT;
        if (running_id == 0 || (running_id == comm.launch_id && has_other_blocks))
            return has_overlapped;
        has_overlapped = true;
        store_relaxed(&comm.control->overlapped.value, 1);
    }
}

// Counts the block as started. If its place is taken, two replays of one graph are running, and it returns true.
INLINE bool claim_place(const CommArguments &comm) {
    u64 own_bit = 1ull << blockIdx.x;
    bool has_overlapped = false;
#pragma unroll 1
    while (atomicOr(&comm.state->running_launch, comm.launch_id << LAUNCH_ID_SHIFT | own_bit) & own_bit) {
        has_overlapped = true;
        store_relaxed(&comm.control->overlapped.value, 1);
        claim_state(comm, true);
    }
    return has_overlapped;
}

// Fills the block's shared state, and returns false if the launch must fail.
INLINE bool begin_launch(const CommArguments &comm, u32 blocks) {
    bool has_failed = false;
    u32 word = threadIdx.x - WARP_SIZE;
    if (word < sizeof(DeviceState) / 8)
        ((u64 *)&block.state)[word] = ((const u64 *)comm.state)[word];
    if (threadIdx.x == 0) {
        block.control = comm.control;
        block.device_state = comm.state;
        block.progress = 0;
        block.reports = 0;
        block.has_checked_launch = false;
        block.bounce_index = blockIdx.x >= comm.copy_blocks + comm.collective_blocks;
        has_failed = claim_state(comm, blocks > 1);
    }
    has_failed = __syncthreads_or(has_failed);
    if (blocks > 1)
        has_failed |= __syncthreads_or(threadIdx.x == 0 && claim_place(comm));
    // StartedLaunch in ../commands/reports.rs unpacks the word.
    u32 block_counts = comm.copy_blocks | comm.collective_blocks << 6 | comm.transfer_blocks << 12;
    if (blockIdx.x == 0 && threadIdx.x == 0)
        store_relaxed(&comm.control->started.value, launch_number() << 18 | block_counts);
    return !has_failed && !block.state.has_failed;
}

INLINE void poison_outputs(const KernelArguments &arguments) {
    const Output *outputs = (const Output *)&arguments.words[arguments.outputs_start];
#pragma unroll 1
    for (u32 index = 0; index < arguments.output_count; index++) {
        u64 start = outputs[index].start;
        u64 end = start + (outputs[index].len_and_comm >> 8);
        if ((outputs[index].len_and_comm & 255) != blockIdx.y)
            continue;
        u64 body_start = at_most((start + 15) & ~15ull, end);
        u64 body_end = body_start + ((end - body_start) & ~15ull);
#pragma unroll 1
        for (u64 address = body_start + threadIdx.x * 16; address < body_end; address += blockDim.x * 16)
            *(Vector *)address = Vector{{~0u, ~0u, ~0u, ~0u}};
        if (start + threadIdx.x < body_start)
            *(u8 *)(start + threadIdx.x) = 0xff;
        if (body_end + threadIdx.x < end)
            *(u8 *)(body_end + threadIdx.x) = 0xff;
    }
}

// `has_failed` need be true in only one thread.
INLINE void end_launch(const KernelArguments &arguments, const CommArguments &comm, u32 blocks, bool has_failed) {
    DeviceState *state = comm.state;
    has_failed = __syncthreads_or(has_failed);
    if (blocks > 1) {
        if (threadIdx.x == 0) {
            report_status(HAS_ENDED);
            u64 own_end = 1ull << ENDED_BLOCKS_SHIFT | (u64)has_failed << FAILED_BLOCKS_SHIFT;
            asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
                         : "=l"(block.launch_at_end)
                         : "l"(&state->running_launch), "l"(own_end)
                         : "memory");
        }
        __syncthreads();
        if ((u8)(block.launch_at_end >> ENDED_BLOCKS_SHIFT) != blocks - 1)
            return;
        has_failed |= (u8)(block.launch_at_end >> FAILED_BLOCKS_SHIFT) != 0;
    }
    if (has_failed)
        poison_outputs(arguments);
    if (threadIdx.x != 0)
        return;

    if (has_failed) {
        state->has_failed = 1;
        store_relaxed(&comm.control->poisoned.value, 1);
    }
    state->launches = launch_number();
    store_relaxed(&state->barrier_arrivals, 0);
    store_relaxed(&comm.control->finished.value, launch_number());
    if (comm.eager_number != 0)
        store_relaxed(&comm.control->finished_eager.value, comm.eager_number);
    store_relaxed(&state->running_launch, 0);
}
