// The one kernel that gxcl runs on a caller's stream. It says that the stream has reached it, and then carries out
// the commands of a host thread until that sends END. It knows nothing of the call, so a graph can replay it.
//
// A block serves one lane of one communicator, and never waits for another block of its launch. Each word that the
// host and the GPU share has one writer. transport/gpu, cuda/launch.rs and engine/staging/peer.rs hold
// the other ends of these layouts. It includes no header. After a change, run scripts/build-ptx.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE static __device__ __forceinline__

enum { LANES = 32, DEPTH = 32, WORDS = 4, TAG_SHIFT = 57, PARTS = 32, OUTPUTS = 32, PEERS = 8, REGION = 256 << 10 };
enum Kind { END, COPY, ONE_SHOT, TWO_SHOT, REDUCE_SCATTER, ALL_GATHER };
enum Format { F32, F16, BF16 };

struct Line {
    u64 value, pulse, padding[14];
};

// In pinned host memory.
struct Post {
    Line abort, announcement, overlap, marked;
    Line done[LANES];
    u64 commands[LANES][DEPTH][WORDS];
};

// In device memory, so that it carries over from launch to launch.
struct State {
    u64 cursors[LANES], failed, padding;
    u64 rank, ranks, scratch[PEERS];
    u64 epochs[LANES];
};

// In device memory that the peers write. Only its owner reads it.
struct Scratch {
    Line flags[LANES][PEERS];
    u8 regions[LANES][2][REGION];
};

struct Launch {
    u64 output_count;
    struct {
        Post *post;
        State *state;
        u64 plan;
    } parts[PARTS];
    struct {
        u64 start, len_and_part;
    } outputs[OUTPUTS];
};

struct __align__(16) Vector {
    u32 words[4];
};

static const u64 BUSY = ~0ull, PAYLOAD = (1ull << TAG_SHIFT) - 1;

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

// Waits until the word is ready, or the host gives up. The word has the last say: the host may have written it first.
template <typename Test> INLINE bool await(const u64 *word, const Post *post, u64 &value, Test is_ready) {
    bool is_aborted = false;
#pragma unroll 1
    for (u32 spins = 1;; spins++) {
        value = load_acquire(word);
        if (is_ready(value) || is_aborted)
            return is_ready(value);
        is_aborted = spins % 32 == 0 && load_relaxed(&post->abort.value);
        if (is_aborted)
            __threadfence_system();
    }
}

// Four loads are in flight for each thread, since one over PCIe takes a microsecond.
template <typename Unit> INLINE void move(u8 *to, const u8 *from, u32 len, u32 thread, u32 threads) {
    u32 step = threads * sizeof(Unit), at = thread * sizeof(Unit);
#pragma unroll 1
    for (; at + 3 * step < len; at += 4 * step) {
        Unit units[4];
        for (u32 i = 0; i < 4; i++)
            units[i] = *(const Unit *)(from + at + i * step);
        for (u32 i = 0; i < 4; i++)
            *(Unit *)(to + at + i * step) = units[i];
    }
#pragma unroll 1
    for (; at < len; at += step)
        *(Unit *)(to + at) = *(const Unit *)(from + at);
}

// Up to 1 GiB, by at least 16 threads, in the widest unit that both addresses allow.
INLINE void copy(u8 *to, const u8 *from, u32 len, u32 thread, u32 threads) {
    // Or the compiler computes every loop's offsets at the start of the kernel, and runs out of registers.
    asm volatile("" : "+r"(thread), "+r"(threads));
    u32 skew = (u64)to ^ (u64)from, mask = skew % 16 == 0 ? 15 : skew % 4 == 0 ? 3 : 0;
    u32 head = at_most(-(u64)to & mask, len), body = (len - head) & ~mask, tail = head + body + thread;
    if (mask == 15)
        move<Vector>(to + head, from + head, body, thread, threads);
    else if (mask == 3)
        move<u32>(to + head, from + head, body, thread, threads);
    else
        move<u8>(to, from, len, thread, threads);
    if (thread < head)
        to[thread] = from[thread];
    if (tail < len)
        to[tail] = from[tail];
}

template <Format FORMAT> INLINE float widen(u32 word, u32 half) {
    if (FORMAT != F16)
        return __uint_as_float(FORMAT == F32 ? word : half ? word & 0xffff0000 : word << 16);
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"((u16)(word >> 16 * half)));
    return wide;
}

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

// The tree of docs/arithmetic.md. Absent ranks count as -0, which changes no sum.
template <Format FORMAT> INLINE Vector fold(const u8 *first, u32 stride, u32 ranks, bool averages) {
    const u32 zeros = FORMAT == F32 ? 0x80000000 : 0x80008000;
    Vector inputs[PEERS], result;
#pragma unroll
    for (u32 rank = 0; rank < PEERS; rank++) {
        inputs[rank] = Vector{{zeros, zeros, zeros, zeros}};
        if (rank < ranks)
            inputs[rank] = *(const Vector *)(first + rank * stride);
    }
#pragma unroll
    for (u32 word = 0; word < 4; word++) {
        result.words[word] = 0;
#pragma unroll
        for (u32 half = 0; half < (FORMAT == F32 ? 1 : 2); half++) {
            auto of = [&](u32 rank) { return widen<FORMAT>(inputs[rank].words[word], half); };
            float sum = ((of(0) + of(1)) + (of(2) + of(3))) + ((of(4) + of(5)) + (of(6) + of(7)));
            result.words[word] |= narrow<FORMAT>(averages ? sum / ranks : sum) << 16 * half;
        }
    }
    return result;
}

// A collective over the peers' scratch. Each lane takes every nth tile, in one round, or two for TWO_SHOT. In a round
// it writes a cell in each rank's region, meets the same lane of each rank, and reads its own region. Rounds alternate
// between two regions, so one meeting a round is enough. Returns false if the host gives up.
INLINE bool exchange(Post *post, State *state, u64 &epoch, u64 order, u8 *to, const u8 *from, u64 len) {
    u32 lane = blockIdx.x, thread = threadIdx.x, rank = state->rank, ranks = state->ranks;
    u32 kind = order & 7, format = order >> 3 & 3, lanes = order >> 8 & 255, piece = order >> 16;
    bool averages = order >> 5 & 1;
    // Whole warps see to each peer.
    u32 team = blockDim.x / 32 / ranks * 32, peer = thread / team, member = thread % team;
    Scratch *own = (Scratch *)state->scratch[rank], *theirs = (Scratch *)state->scratch[peer < ranks ? peer : rank];
    u64 share = kind == TWO_SHOT ? piece : 0, tile = kind == TWO_SHOT ? piece * ranks : piece;
    u64 stride = kind == REDUCE_SCATTER || kind == ALL_GATHER ? len : share;
    for (u64 at = lane * tile; at < len; at += lanes * tile) {
        auto size_of = [&](u32 owner) { return (u32)at_most(len - at_most(at + owner * share, len), piece); };
        u8 *result = to + at + rank * share;
#pragma unroll 1
        for (u32 round = 0; round < (kind == TWO_SHOT ? 2 : 1); round++) {
            bool folds = kind != ALL_GATHER && round == 0;
            u32 half = ++epoch % 2, size = size_of(rank);
            const u8 *source = folds ? from + at + peer * stride : round ? result : from + at;
            if (peer < ranks)
                copy(theirs->regions[lane][half] + rank * piece, source, folds ? size_of(peer) : size, member, team);
            __syncthreads();
            bool is_lost = false;
            if (member == 0 && peer < ranks) {
                // Another lane may have failed, and marked an input that is also the output.
                __threadfence();
                is_lost = load_relaxed(&state->failed);
                if (!is_lost) {
                    u64 seen;
                    store_release(&theirs->flags[lane][rank].value, epoch);
                    is_lost = !await(&own->flags[lane][peer].value, post, seen, [&](u64 it) { return it >= epoch; });
                }
            }
            if (__syncthreads_or(is_lost))
                return false;
            u8 *cells = own->regions[lane][half];
            if (folds) {
                // What cannot be stored as whole vectors takes the place of the first input, and is copied from there.
                u32 body = (u64)result % 16 ? 0 : size & ~15;
#pragma unroll 1
                for (u32 next = thread * 16; next < size; next += blockDim.x * 16)
                    *(Vector *)((next < body ? result : cells) + next) =
                        format == F32   ? fold<F32>(cells + next, piece, ranks, averages)
                        : format == F16 ? fold<F16>(cells + next, piece, ranks, averages)
                                        : fold<BF16>(cells + next, piece, ranks, averages);
                __syncthreads();
                copy(result + body, cells + body, size - body, thread, blockDim.x);
            } else if (peer < ranks) {
                copy(to + at + peer * stride, cells + peer * piece, size_of(peer), member, team);
            }
            __syncthreads();
        }
        if (thread == 0)
            store_relaxed(&post->done[lane].pulse, state->epochs[lane] = epoch);
    }
    return true;
}

// Fills the part's outputs with 0xFF. Each block that fails fills them all, after its last copy, so none is missed.
INLINE void mark(const Launch &launch) {
#pragma unroll 1
    for (u32 index = 0; index < launch.output_count; index++) {
        u64 start = launch.outputs[index].start, end = start + (launch.outputs[index].len_and_part >> 8);
        if ((launch.outputs[index].len_and_part & 255) != blockIdx.y)
            continue;
        u64 first = at_most((start + 15) & ~15ull, end), last = first + ((end - first) & ~15ull);
#pragma unroll 1
        for (u64 at = first + threadIdx.x * 16; at < last; at += blockDim.x * 16)
            *(Vector *)at = Vector{{~0u, ~0u, ~0u, ~0u}};
        if (start + threadIdx.x < first)
            *(u8 *)(start + threadIdx.x) = 0xff;
        if (last + threadIdx.x < end)
            *(u8 *)(last + threadIdx.x) = 0xff;
    }
}

// The grid is lanes by parts; a block has 256 or 512 threads.
extern "C" __global__ void __launch_bounds__(512) gxcl_serve(const __grid_constant__ Launch launch) {
    __shared__ u64 first_cursor, words[WORDS];
    u32 lane = blockIdx.x, thread = threadIdx.x;
    Post *post = launch.parts[blockIdx.y].post;
    State *state = launch.parts[blockIdx.y].state;
    bool is_lost = false;
    if (thread == 0) {
        u64 has_failed = load_relaxed(&state->failed), cursor = atomicExch(&state->cursors[lane], BUSY);
        first_cursor = cursor;
        is_lost = has_failed || cursor == BUSY;
        if (cursor == BUSY)
            store_relaxed(&post->overlap.value, 1);
        else if (!is_lost && lane == 0)
            store_release(&post->announcement.value, (cursor + 1) << 40 | launch.parts[blockIdx.y].plan << 8 | gridDim.x);
    }
    is_lost = __syncthreads_or(is_lost);
    u64 cursor = first_cursor, epoch = state->epochs[lane];
    while (!is_lost) {
        // Every word of a command bears the lap of the ring, so that all can be read in one trip over the bus.
        if (thread < WORDS) {
            u64 word, tag = (cursor / DEPTH + 1) << TAG_SHIFT;
            auto is_new = [&](u64 it) { return (it & ~PAYLOAD) == tag; };
            is_lost = !await(&post->commands[lane][cursor % DEPTH][thread], post, word, is_new);
            words[thread] = word & PAYLOAD;
        }
        if ((is_lost = __syncthreads_or(is_lost)))
            break;
        u64 order = words[0], len = words[3];
        u8 *to = (u8 *)words[1], *from = (u8 *)words[2];
        cursor++;
        if (order == END) {
            if (thread == 0) {
                state->cursors[lane] = cursor;
                store_relaxed(&post->done[lane].value, cursor);
            }
            return;
        }
        if (order == COPY)
            copy(to, from, len, thread, blockDim.x);
        else if ((is_lost = !exchange(post, state, epoch, order, to, from, len)))
            break;
        __syncthreads();
        if (thread == 0)
            store_release(&post->done[lane].value, cursor);
    }
    if (thread == 0) {
        store_relaxed(&state->failed, 1);
        store_relaxed(&post->marked.value, 1);
        __threadfence_system();
    }
    __syncthreads();
    mark(launch);
}

// Follows gxcl_serve, with the outputs that did not fit its arguments.
extern "C" __global__ void __launch_bounds__(512) gxcl_mark(const __grid_constant__ Launch launch) {
    if (launch.parts[blockIdx.y].state->failed)
        mark(launch);
}
