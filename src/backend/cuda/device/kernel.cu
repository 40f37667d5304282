// The kernel that gxcl runs on a caller's stream. It announces that the stream has reached it, and then carries out the
// commands of the proxy thread until that sends END. It knows nothing of the call, so a graph can replay it.
//
// A block serves one channel of one communicator, and never waits for another block of its launch. Each word that the
// host and the GPU share has one writer. If a launch fails, it poisons its outputs: it fills them with 0xFF bytes.
//
// Read gxcl_run_commands first. The host's copies of these layouts are in ../commands, kernel.rs, resources.rs and
// scratch.rs. This file includes no header. After a change, run scripts/build-ptx.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE static __device__ __forceinline__

enum {
    MAX_CHANNELS = 32,
    RING_DEPTH = 32,
    COMMAND_WORDS = 4,
    // From this bit up, each word of a command holds the number of the ring's lap.
    LAP_SHIFT = 57,
    MAX_LAUNCH_COMMS = 32,
    MAX_LAUNCH_OUTPUTS = 32,
    MAX_PEER_RANKS = 8,
    PEER_REGION_BYTES = 256 << 10,
};

enum CommandKind { END, COPY, ONE_SHOT, TWO_SHOT, REDUCE_SCATTER, ALL_GATHER };
enum Format { F32, F16, BF16 };

// A word that has a 128-byte cache line to itself. Only the `completed` flags use the heartbeat.
struct Flag {
    u64 value;
    u64 heartbeat;
    u64 padding[14];
};

// What the kernel and the proxy thread share. It is in pinned host memory.
struct ControlBlock {
    // The host sets this to make every launch fail.
    Flag abort;
    // The kernel writes this when a launch starts.
    Flag announcement;
    // The kernel sets this if a launch finds another one running.
    Flag overlapped;
    // The kernel sets this before it poisons outputs.
    Flag poisoned;
    // The number of commands that each channel has completed.
    Flag completed[MAX_CHANNELS];
    u64 commands[MAX_CHANNELS][RING_DEPTH][COMMAND_WORDS];
};

// What a communicator's kernel carries over from launch to launch. It is in device memory.
struct DeviceState {
    // The number of commands that each channel has taken, or RUNNING while a block serves it.
    u64 cursors[MAX_CHANNELS];
    u64 failed;
    u64 padding;
    // The peer table, which the host uploads.
    u64 rank;
    u64 ranks;
    u64 scratch[MAX_PEER_RANKS];
    // The number of steps over peer memory that each channel has made.
    u64 steps[MAX_CHANNELS];
};

// Device memory that the peers write, and that only its owner reads.
struct PeerScratch {
    // The last step whose data each peer has written.
    Flag flags[MAX_CHANNELS][MAX_PEER_RANKS];
    u8 regions[MAX_CHANNELS][2][PEER_REGION_BYTES];
};

struct KernelArguments {
    u64 output_count;
    // The blocks with blockIdx.y = i serve communicator i.
    struct {
        ControlBlock *control;
        DeviceState *state;
        u64 batch_number;
    } comms[MAX_LAUNCH_COMMS];
    struct {
        u64 start;
        // The low 8 bits are the index of the communicator, and the rest is the length.
        u64 len_and_comm;
    } outputs[MAX_LAUNCH_OUTPUTS];
};

struct __align__(16) Vector {
    u32 words[4];
};

static const u64 RUNNING = ~0ull;
static const u64 PAYLOAD_MASK = (1ull << LAP_SHIFT) - 1;

INLINE u64 load_acquire(const u64 *word) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

INLINE u64 load_relaxed(const u64 *word) {
    u64 value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

INLINE void store_release(u64 *word, u64 value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

INLINE void store_relaxed(u64 *word, u64 value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

INLINE u64 at_most(u64 value, u64 limit) { return value < limit ? value : limit; }

// Spins until the word is ready, and returns false if the host aborts instead. The word is read once more after an
// abort, because the host may have written it first.
template <typename Test>
INLINE bool spin_until(const u64 *word, const ControlBlock *control, u64 &value, Test is_ready) {
    bool is_aborted = false;
#pragma unroll 1
    for (u32 spins = 1;; spins++) {
        value = load_acquire(word);
        if (is_ready(value) || is_aborted)
            return is_ready(value);
        is_aborted = spins % 32 == 0 && load_relaxed(&control->abort.value);
        if (is_aborted)
            __threadfence_system();
    }
}

// Copies whole, aligned units. Each thread keeps four loads in flight, since one over PCIe takes a microsecond.
template <typename Unit> INLINE void copy_units(u8 *to, const u8 *from, u32 len, u32 thread, u32 threads) {
    u32 stride = threads * sizeof(Unit);
    u32 offset = thread * sizeof(Unit);
#pragma unroll 1
    for (; offset + 3 * stride < len; offset += 4 * stride) {
        Unit units[4];
        for (u32 i = 0; i < 4; i++)
            units[i] = *(const Unit *)(from + offset + i * stride);
        for (u32 i = 0; i < 4; i++)
            *(Unit *)(to + offset + i * stride) = units[i];
    }
#pragma unroll 1
    for (; offset < len; offset += stride)
        *(Unit *)(to + offset) = *(const Unit *)(from + offset);
}

// Copies up to 1 GiB with at least 16 threads. The body goes in the widest unit to which both addresses can be aligned,
// and the bytes before and after it go one to a thread.
INLINE void copy(u8 *to, const u8 *from, u32 len, u32 thread, u32 threads) {
    // Without this the compiler computes every loop's offsets at the start of the kernel, and runs out of registers.
    asm volatile("" : "+r"(thread), "+r"(threads));
    u32 differing_bits = (u64)to ^ (u64)from;
    u32 unit_mask = differing_bits % 16 == 0 ? 15 : differing_bits % 4 == 0 ? 3 : 0;
    u32 head_len = at_most(-(u64)to & unit_mask, len);
    u32 body_len = (len - head_len) & ~unit_mask;
    u32 tail_offset = head_len + body_len + thread;
    if (unit_mask == 15)
        copy_units<Vector>(to + head_len, from + head_len, body_len, thread, threads);
    else if (unit_mask == 3)
        copy_units<u32>(to + head_len, from + head_len, body_len, thread, threads);
    else
        copy_units<u8>(to, from, len, thread, threads);
    if (thread < head_len)
        to[thread] = from[thread];
    if (tail_offset < len)
        to[tail_offset] = from[tail_offset];
}

// Returns an element of `word` as a float. For the 16-bit formats, `half` says which of the two.
template <Format FORMAT> INLINE float widen(u32 word, u32 half) {
    if (FORMAT == F32)
        return __uint_as_float(word);
    if (FORMAT == BF16)
        return __uint_as_float(half ? word & 0xffff0000 : word << 16);
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"((u16)(word >> 16 * half)));
    return wide;
}

// Rounds to nearest even, and returns the element's bits. Every NaN becomes the format's canonical one.
template <Format FORMAT> INLINE u32 narrow(float value) {
    u32 bits = __float_as_uint(value);
    if (FORMAT == F32)
        return value != value ? 0x7fc00000 : bits;
    if (FORMAT == BF16)
        return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return value != value ? 0x7e00 : half;
}

// Sums one vector from each rank, in the order of the tree in docs/arithmetic.md. The vectors are `stride` bytes apart.
// Absent ranks count as -0, which changes no sum.
template <Format FORMAT> INLINE Vector reduce(const u8 *first, u32 stride, u32 ranks, bool averages) {
    const u32 minus_zeros = FORMAT == F32 ? 0x80000000 : 0x80008000;
    Vector inputs[MAX_PEER_RANKS];
    Vector result;
#pragma unroll
    for (u32 rank = 0; rank < MAX_PEER_RANKS; rank++) {
        inputs[rank] = Vector{{minus_zeros, minus_zeros, minus_zeros, minus_zeros}};
        if (rank < ranks)
            inputs[rank] = *(const Vector *)(first + rank * stride);
    }
#pragma unroll
    for (u32 word = 0; word < 4; word++) {
        result.words[word] = 0;
#pragma unroll
        for (u32 half = 0; half < (FORMAT == F32 ? 1 : 2); half++) {
            auto x = [&](u32 rank) { return widen<FORMAT>(inputs[rank].words[word], half); };
            float sum = ((x(0) + x(1)) + (x(2) + x(3))) + ((x(4) + x(5)) + (x(6) + x(7)));
            result.words[word] |= narrow<FORMAT>(averages ? sum / ranks : sum) << 16 * half;
        }
    }
    return result;
}

// Runs this channel's share of a collective over peer memory. Returns false if the host aborts or a channel has failed.
//
// The buffers are cut into chunks, and the channels take the chunks in turn. A chunk takes one step, or two for
// TWO_SHOT: a reduce-scatter and an all-gather. In a step the block writes one piece into each rank's scratch region,
// exchanges flags with the same channel of each rank, and then reduces or copies out the pieces in its own region.
// Steps alternate between two regions, so one exchange of flags a step is enough.
//
// With n ranks, ONE_SHOT sends (n - 1) x len bytes from each rank, and TWO_SHOT sends 2 (n - 1) / n x len.
INLINE bool run_peer_collective(ControlBlock *control, DeviceState *state, u64 &step, u64 opcode, u8 *to,
                                const u8 *from, u64 len) {
    u32 channel = blockIdx.x;
    u32 thread = threadIdx.x;
    u32 rank = state->rank;
    u32 ranks = state->ranks;

    // PeerCollective::encode in ../commands/command.rs packs these fields.
    u32 kind = opcode & 7;
    u32 format = opcode >> 3 & 3;
    u32 channels = opcode >> 8 & 255;
    u32 piece_bytes = opcode >> 16;
    bool averages = opcode >> 5 & 1;

    // Each peer is served by a team of whole warps. The threads that are left over have peer >= ranks.
    u32 team_size = blockDim.x / 32 / ranks * 32;
    u32 peer = thread / team_size;
    u32 team_thread = thread % team_size;
    PeerScratch *own_scratch = (PeerScratch *)state->scratch[rank];
    PeerScratch *peer_scratch = (PeerScratch *)state->scratch[peer < ranks ? peer : rank];

    // In TWO_SHOT a chunk has a piece for each rank to reduce, this far apart. Otherwise a chunk is one piece.
    u64 piece_stride = kind == TWO_SHOT ? piece_bytes : 0;
    u64 chunk_bytes = kind == TWO_SHOT ? piece_bytes * ranks : piece_bytes;
    // In the caller's buffer, the data for or from consecutive peers is this far apart.
    u64 peer_stride = kind == REDUCE_SCATTER || kind == ALL_GATHER ? len : piece_stride;

    for (u64 offset = channel * chunk_bytes; offset < len; offset += channels * chunk_bytes) {
        auto piece_len = [&](u32 owner) {
            u64 start = at_most(offset + owner * piece_stride, len);
            return (u32)at_most(len - start, piece_bytes);
        };
        u8 *result = to + offset + rank * piece_stride;
#pragma unroll 1
        for (u32 phase = 0; phase < (kind == TWO_SHOT ? 2 : 1); phase++) {
            bool reduces = kind != ALL_GATHER && phase == 0;
            step++;
            u32 region = step % 2;
            u32 own_len = piece_len(rank);

            // Write a piece to each peer: the input that it reduces, or else this rank's share of the output.
            const u8 *source = reduces ? from + offset + peer * peer_stride : phase ? result : from + offset;
            if (peer < ranks)
                copy(peer_scratch->regions[channel][region] + rank * piece_bytes, source,
                     reduces ? piece_len(peer) : own_len, team_thread, team_size);
            __syncthreads();

            // Tell each peer that its piece is there, and wait for the peer's.
            bool has_failed = false;
            if (team_thread == 0 && peer < ranks) {
                // Another channel may have failed, and poisoned an input that is also the output.
                __threadfence();
                has_failed = load_relaxed(&state->failed);
                if (!has_failed) {
                    u64 peer_step;
                    auto has_arrived = [&](u64 flag) { return flag >= step; };
                    store_release(&peer_scratch->flags[channel][rank].value, step);
                    has_failed = !spin_until(&own_scratch->flags[channel][peer].value, control, peer_step, has_arrived);
                }
            }
            if (__syncthreads_or(has_failed))
                return false;

            u8 *pieces = own_scratch->regions[channel][region];
            if (reduces) {
                // Results that cannot be stored as whole, aligned vectors replace the first piece, and are copied
                // from there.
                u32 direct_len = (u64)result % 16 ? 0 : own_len & ~15;
#pragma unroll 1
                for (u32 at = thread * 16; at < own_len; at += blockDim.x * 16) {
                    Vector sum = format == F32   ? reduce<F32>(pieces + at, piece_bytes, ranks, averages)
                                 : format == F16 ? reduce<F16>(pieces + at, piece_bytes, ranks, averages)
                                                 : reduce<BF16>(pieces + at, piece_bytes, ranks, averages);
                    *(Vector *)((at < direct_len ? result : pieces) + at) = sum;
                }
                __syncthreads();
                copy(result + direct_len, pieces + direct_len, own_len - direct_len, thread, blockDim.x);
            } else if (peer < ranks) {
                copy(to + offset + peer * peer_stride, pieces + peer * piece_bytes, piece_len(peer), team_thread,
                     team_size);
            }
            __syncthreads();
        }
        if (thread == 0) {
            state->steps[channel] = step;
            store_relaxed(&control->completed[channel].heartbeat, step);
        }
    }
    return true;
}

// Fills the outputs of this block's communicator with 0xFF. Each block that fails fills them all, after its own last
// copy, so no copy can overwrite the last fill.
INLINE void poison_outputs(const KernelArguments &arguments) {
#pragma unroll 1
    for (u32 index = 0; index < arguments.output_count; index++) {
        u64 start = arguments.outputs[index].start;
        u64 end = start + (arguments.outputs[index].len_and_comm >> 8);
        if ((arguments.outputs[index].len_and_comm & 255) != blockIdx.y)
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

// The grid is channels by communicators, and a block has 256 or 512 threads.
extern "C" __global__ void __launch_bounds__(512) gxcl_run_commands(const __grid_constant__ KernelArguments arguments) {
    __shared__ u64 first_cursor;
    __shared__ u64 command[COMMAND_WORDS];
    u32 channel = blockIdx.x;
    u32 thread = threadIdx.x;
    ControlBlock *control = arguments.comms[blockIdx.y].control;
    DeviceState *state = arguments.comms[blockIdx.y].state;

    // Claim the channel, and announce the launch. Announcement in ../commands/area.rs unpacks the word.
    bool has_failed = false;
    if (thread == 0) {
        u64 failed_earlier = load_relaxed(&state->failed);
        u64 cursor = atomicExch(&state->cursors[channel], RUNNING);
        first_cursor = cursor;
        has_failed = failed_earlier || cursor == RUNNING;
        if (cursor == RUNNING) {
            store_relaxed(&control->overlapped.value, 1);
        } else if (!has_failed && channel == 0) {
            store_release(&control->announcement.value,
                          (cursor + 1) << 40 | arguments.comms[blockIdx.y].batch_number << 8 | gridDim.x);
        }
    }
    has_failed = __syncthreads_or(has_failed);

    u64 cursor = first_cursor;
    u64 step = state->steps[channel];
    while (!has_failed) {
        // Every word of a command bears the lap of the ring, so that all can be read in one trip over the bus.
        if (thread < COMMAND_WORDS) {
            u64 word;
            u64 lap = (cursor / RING_DEPTH + 1) << LAP_SHIFT;
            auto is_of_this_lap = [&](u64 value) { return (value & ~PAYLOAD_MASK) == lap; };
            const u64 *place = &control->commands[channel][cursor % RING_DEPTH][thread];
            has_failed = !spin_until(place, control, word, is_of_this_lap);
            command[thread] = word & PAYLOAD_MASK;
        }
        has_failed = __syncthreads_or(has_failed);
        if (has_failed)
            break;
        u64 opcode = command[0];
        u64 len = command[3];
        u8 *to = (u8 *)command[1];
        u8 *from = (u8 *)command[2];
        cursor++;
        if (opcode == END) {
            if (thread == 0) {
                state->cursors[channel] = cursor;
                store_relaxed(&control->completed[channel].value, cursor);
            }
            return;
        }
        if (opcode == COPY) {
            copy(to, from, len, thread, blockDim.x);
        } else {
            has_failed = !run_peer_collective(control, state, step, opcode, to, from, len);
            if (has_failed)
                break;
        }
        __syncthreads();
        if (thread == 0)
            store_release(&control->completed[channel].value, cursor);
    }

    // Only a launch that has failed gets here.
    if (thread == 0) {
        store_relaxed(&state->failed, 1);
        store_relaxed(&control->poisoned.value, 1);
        __threadfence_system();
    }
    __syncthreads();
    poison_outputs(arguments);
}

// Follows gxcl_run_commands on the stream, with the outputs that did not fit in that kernel's arguments.
extern "C" __global__ void __launch_bounds__(512)
    gxcl_poison_outputs(const __grid_constant__ KernelArguments arguments) {
    if (arguments.comms[blockIdx.y].state->failed)
        poison_outputs(arguments);
}
