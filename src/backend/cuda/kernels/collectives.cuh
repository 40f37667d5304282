// The blocks that run a launch's collectives, one after another.
//
// All ranks cut a call into the same channels, but each launches as many blocks as it has room for. Block b of B takes
// the channels b, b + B and so on. Every block takes its channels in rising order, so the lowest channel that is
// unfinished is always being served on every rank.
#pragma once
#include "low_latency.cuh"
#include "tiled.cuh"

// Copies a call to the block, and returns its size in words.
template <typename ReadWord> INLINE u32 load_call(ReadWord read_word) {
    u64 *words = (u64 *)&block.call;
    if (threadIdx.x < CALL_WORDS)
        words[threadIdx.x] = read_word(threadIdx.x);
    __syncthreads();
    if (!block.call.has_spans && !block.call.has_scalar_address)
        return CALL_WORDS;
    if (block.call.has_spans && threadIdx.x >= CALL_WORDS && threadIdx.x < CALL_WORDS + SPAN_WORDS)
        words[threadIdx.x] = read_word(threadIdx.x);
    if (block.call.has_scalar_address && threadIdx.x == 0)
        block.call.scalar = read_bytes((const u8 *)block.call.scalar, block.call.element_len);
    __syncthreads();
    return block.call.has_spans ? CALL_WORDS + SPAN_WORDS : CALL_WORDS;
}

// One thread tells the host of a call, for its flight recorder. The kernel does not wait for the host to read it.
INLINE void record_call(u64 number, u64 history_hash) {
    CallRecord *record = &block.control->records[number % CALL_RECORDS];
    u64 checksum = mix(mix(0, number), history_hash);
    store_relaxed(&record->number, number);
    store_relaxed(&record->history_hash, history_hash);
#pragma unroll
    for (u32 index = 0; index < 3; index++) {
        store_relaxed(&record->descriptor[index], block.call.descriptor[index]);
        checksum = mix(checksum, block.call.descriptor[index]);
    }
    store_relaxed(&record->checksum, checksum);
}

// Runs this block's channels of its call. Returns false if the host aborts.
NOINLINE bool run_channels(u32 first_channel, u32 blocks) {
#pragma unroll 1
    for (u32 channel = first_channel; channel < block.call.channels; channel += blocks) {
        u64 step = block.state.steps[channel];
        if (!(block.call.algorithm == LOW_LATENCY ? run_low_latency(channel, step) : run_tiled(channel, step)))
            return false;
        // Every thread has passed a barrier since it read the old number.
        if (threadIdx.x == 0) {
            block.state.steps[channel] = step;
            block.device_state->steps[channel] = step;
        }
    }
    return true;
}

// Waits until all blocks of the role have finished so many calls, since the next call may read what any has written.
INLINE bool await_other_blocks(Role role, u64 calls) {
    u64 *arrivals = &block.device_state->barrier_arrivals;
    __syncthreads();
    note_progress();
    if (role.blocks == 1)
        return true;
    if (threadIdx.x == 0)
        asm volatile("red.release.gpu.global.add.u64 [%0], 1;" : : "l"(arrivals) : "memory");
    return wait_in_block(
        [&](u32 &) { return !lanes_where(!flag_has_reached(load_acquire(arrivals), calls * role.blocks)); });
}

// Runs the calls that are in the kernel's arguments. The history hash is in device memory, so that the replay of a graph
// extends it like any other launch.
INLINE bool run_direct_calls(const KernelArguments &arguments, const CommArguments &comm, Role role) {
    u64 history_hash = block.state.history_hash;
    u32 start = comm.calls_start;
#pragma unroll 1
    for (u32 index = 0; index < comm.call_count; index++) {
        if (index > 0 && !await_other_blocks(role, index))
            return false;
        start += load_call([&](u32 word) { return arguments.words[start + word]; });
        history_hash = mix(mix(history_hash, block.call.hash_inputs[0]), block.call.hash_inputs[1]);
        // Only the first warp reads the hash, and not before its next barrier.
        if (threadIdx.x == 0)
            block.history_hash = history_hash;
        if (role.index == 0 && threadIdx.x == blockDim.x - 1)
            record_call(block.state.recorded_calls + index, history_hash);
        if (!run_channels(role.index, role.blocks))
            return false;
    }
    if (role.index != 0)
        return true;
    if (!await_started_blocks(role))
        return false;
    if (threadIdx.x == 0) {
        block.device_state->history_hash = history_hash;
        block.device_state->recorded_calls = block.state.recorded_calls + comm.call_count;
    }
    return true;
}

// Runs the calls that the proxy thread posts, until it ends the launch. It posts the next only when every block has
// completed the last.
INLINE bool run_proxied_calls(Role role) {
    ControlBlock *control = block.control;
#pragma unroll 1
    for (u64 calls = 1;; calls++) {
        bool has_ended = false;
        auto has_news = [&](u32 &) {
            has_ended = lanes_where(is_told_to_end());
            bool is_posted = flag_equals(load_acquire(&control->call_posted.value), in_this_launch(calls));
            return has_ended || !lanes_where(!is_posted);
        };
        if (!wait_in_block(has_news))
            return false;
        if (__syncthreads_or(has_ended))
            return true;
        if (threadIdx.x == 0)
            block.history_hash = control->posted_history_hash;
        load_call([&](u32 word) { return ((const u64 *)&control->posted_call)[word]; });
        if (!run_channels(role.index, role.blocks))
            return false;
        __syncthreads();
        if (threadIdx.x == 0)
            store_release(&control->call_completed[role.index], in_this_launch(calls));
        note_progress();
    }
}
