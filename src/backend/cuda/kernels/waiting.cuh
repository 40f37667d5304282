// How a block waits.
//
// A kernel never gives up by itself. While a block waits, it tells the host again and again whom it waits for. The host
// finds out whether that peer has died, is late or has made another call, records the error, and only then sets the
// abort word. So whoever sees a poisoned output finds its cause on record.
#pragma once
#include "block.cuh"
#include "flags.cuh"

enum {
    // Reading the abort word takes a trip over PCIe, so a wait that is short does not.
    POLLS_PER_REPORT = 64,
    // A block that never has to wait still shows the host that it runs.
    STEPS_PER_REPORT = 64,
    // A status names peers with 8 bits for a collective, 8 for receives and 8 for sends. These two name none.
    AWAITS_NO_PEER = 0,
    HAS_ENDED = 0xffffff,
};

// One thread of the block calls this. BlockStatus in ../commands/reports.rs unpacks the word.
INLINE void report_status(u32 awaited) {
    u64 status = launch_number() << 44 | (u64)(block.progress & 0xfff) << 32 | block.reports << 24 | awaited;
    store_relaxed(&block.control->block_status[blockIdx.x], status);
}

INLINE void note_progress() {
    if (threadIdx.x != 0)
        return;
    block.progress++;
    if (block.progress % STEPS_PER_REPORT == 0)
        report_status(AWAITS_NO_PEER);
}

INLINE bool is_aborted() { return load_relaxed(&block.control->abort.value); }

// Finds out, once for each block, whether the launch must fail although it need not wait. That takes a trip over PCIe,
// so a collective has the last warp make it while the first waits for the peers.
INLINE void check_launch() {
    if (threadIdx.x != blockDim.x - 1 || block.has_checked_launch)
        return;
    block.has_checked_launch = true;
    // Another launch may have ended after this block copied the device state, and before it claimed that.
    bool has_overlapped = load_relaxed(&block.device_state->launches) != block.state.launches;
    block.must_fail = is_aborted() | has_overlapped;
    if (has_overlapped)
        store_relaxed(&block.control->overlapped.value, 1);
}

// All lanes of the first warp call this. It repeats `poll` until that returns true in all of them at once, and returns
// false if the host aborts instead. `poll` sets its argument to the peers that it waits for. `describe` runs before
// each report, and may tell the host more.
template <typename Poll, typename Describe> INLINE bool wait_in_first_warp(Poll poll, Describe describe) {
#pragma unroll 1
    for (u32 polls = 1;; polls++) {
        u32 awaited = AWAITS_NO_PEER;
        if (poll(awaited))
            return true;
        if (polls % POLLS_PER_REPORT != 0)
            continue;
        describe();
        if (threadIdx.x == 0) {
            block.reports++;
            report_status(awaited);
        }
        if (lanes_where(is_aborted()))
            return false;
    }
}

// All threads of the block call this. The first warp repeats `poll`, and the others wait for it at a barrier.
template <typename Poll> INLINE bool wait_in_block(Poll poll) {
    bool has_failed = is_first_warp() && !wait_in_first_warp(poll, [] {});
    return !__syncthreads_or(has_failed);
}

// Any thread may call this, to wait for something that is known to be on its way. It reports nothing.
template <typename Poll> INLINE bool wait_in_thread(Poll poll) {
#pragma unroll 1
    for (u32 polls = 1;; polls++) {
        if (poll())
            return true;
        if (polls % POLLS_PER_REPORT == 0 && is_aborted())
            return false;
    }
}

// Whether the proxy thread has told the launch to end. It does so only when all that it has posted is complete.
INLINE bool is_told_to_end() { return flag_equals(load_relaxed(&block.control->end.value), launch_number()); }

// Waits until every block of the launch has made its copy of the device state, so that the state may change.
INLINE bool await_started_blocks(Role role) {
    if (role.launch_blocks == 1)
        return true;
    u32 all_blocks = ~0u >> (32 - role.launch_blocks);
    return wait_in_block([&](u32 &) {
        u32 started_blocks = load_relaxed(&block.device_state->running_launch);
        return !lanes_where(!flag_equals(started_blocks, all_blocks));
    });
}
