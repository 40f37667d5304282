// The memory that a kernel shares with its host, with the kernels of its peers, and with later launches.
//
// The host's copies of these layouts are in ../commands, ../work and ../device/scratch.rs. Both sides assert the sizes.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

#define INLINE static __device__ __forceinline__
#define NOINLINE static __device__ __noinline__

enum {
    WARP_SIZE = 32,
    MAX_RANKS = 8,
    MAX_BLOCKS = 32,
    MAX_CHANNELS = 32,
    // A channel's steps take turns on this many buffers. steps.cuh says why.
    BUFFERS = 3,
    // The data that all ranks together send to one rank in a step: in tiles, or else in lines.
    TILE_BUFFER_BYTES = 256 << 10,
    LINE_BUFFER_BYTES = 8 << 10,
    // A receive from each rank, and a send to each.
    DIRECTIONS = 2 * MAX_RANKS,
    // The tiles that can be on their way from one rank to another, and the room for those of all senders.
    TRANSFER_SLOTS = 32,
    TRANSFER_BUFFER_BYTES = 8 << 20,
    // A message of up to this size travels in lines.
    TRANSFER_LINE_BYTES = 2 << 10,
    MAX_COPY_CHANNELS = 8,
    RING_DEPTH = 32,
    COMMAND_WORDS = 4,
    CALL_RECORDS = 128,
    // The bounce buffers follow the control block: one for collectives, and one for sends and receives.
    CONTROL_BYTES = 64 << 10,
    BOUNCE_BYTES = 512 << 10,
};

// An address with this bit is in host memory that the GPU cannot reach.
static const u64 PAGEABLE = 1ull << 63;

struct __align__(16) Vector {
    u32 words[4];
};

// What the host tells a kernel to do.

enum Algorithm : u8 { LOW_LATENCY, ONE_SHOT, TWO_SHOT };
enum Format : u8 { F32, F16, BF16, E4M3, E5M2, F64, SIGNED, UNSIGNED };
enum Operator : u8 { NO_OPERATOR, SUM, AVERAGE, PREMUL_SUM, PRODUCT, MIN, MAX, BIT_AND, BIT_OR, BIT_XOR };

struct Span {
    u64 offset;
    u64 len;
};

// One rank's part in a collective. The rank sends a block to each target, and gets one from each source.
struct Call {
    u8 *send;
    u8 *recv;
    u64 send_len;
    u64 recv_len;
    // The length of the longest block.
    u64 block_len;
    // The factor of a pre-multiplied sum, or its address.
    u64 scalar;
    // These two words extend the history hash.
    u64 hash_inputs[2];
    // These are only passed on to the host's flight recorder.
    u64 descriptor[3];
    // What one channel sends to one rank in a step.
    u32 tile_len;
    // A call with no elements has no channels.
    u8 channels;
    Algorithm algorithm;
    Operator op;
    Format format;
    u8 element_len;
    // Each of these has a bit for each rank. Only TWO_SHOT passes results on.
    u8 targets;
    u8 sources;
    u8 result_targets;
    u8 root;
    // Whether a buffer has a block for each rank. Otherwise it is one block.
    bool splits_send;
    bool splits_recv;
    bool has_spans;
    // In an AlltoAllv a rank knows only its own counts, and `block_len` is the longest block that it sends.
    bool exchanges_counts;
    bool has_scalar_address;
    // The output is a partial result in f32, which is not rounded. It must be aligned, and padded to whole vectors.
    bool keeps_f32;
    u8 padding[5];
    // A call without spans ends here.
    Span send_spans[MAX_RANKS];
    Span recv_spans[MAX_RANKS];
};

enum { CALL_WORDS = 14, SPAN_WORDS = 4 * MAX_RANKS };
static_assert(sizeof(Call) == 8 * (CALL_WORDS + SPAN_WORDS));

// A receive, a send, or a copy within the rank. A copy counts as a send to the rank itself.
struct Transfer {
    u8 *to;
    u8 *from;
    // The low 8 bits are the direction: the sender of a receive, or MAX_RANKS plus the receiver of a send.
    u64 len_and_direction;
};

// A buffer that is filled with 0xFF bytes if the launch fails.
struct Output {
    u64 start;
    // The low 8 bits are the index of the communicator.
    u64 len_and_comm;
};

// What the blocks of one communicator are given. A start is an index into the words of the kernel's arguments.
struct CommArguments {
    struct ControlBlock *control;
    struct DeviceState *state;
    // This has 16 bits and is not 0. Launches that are close in time differ in it, except for the replays of a graph.
    u64 launch_id;
    // Launches outside graphs count from 1. Those in graphs have 0.
    u64 eager_number;
    // The proxy thread finds the calls of a proxied launch by this.
    u32 batch_number;
    u16 calls_start;
    u16 call_count;
    u16 transfers_start;
    u16 transfer_count;
    // The blocks take these roles, in this order. A launch is proxied if it has copy blocks.
    u8 copy_blocks;
    u8 collective_blocks;
    u8 transfer_blocks;
    u8 padding;
};
static_assert(sizeof(CommArguments) == 48);

// The words start with the CommArguments of each communicator. The host passes only the words that it uses.
struct KernelArguments {
    u32 outputs_start;
    u32 output_count;
    u64 words[511];
};

// What a kernel shares with its host, in pinned memory. Each word has one writer.

// A word that has a cache line to itself.
struct Flag {
    u64 value;
    u64 padding[15];
};

// A collective that a direct launch has begun. The words can arrive in any order, so the last one sums them up.
struct CallRecord {
    u64 number;
    u64 history_hash;
    u64 descriptor[3];
    u64 checksum;
};

// The lengths of a message that its two ends disagree on. Each is stored plus one, so that 0 means none.
struct LengthMismatch {
    u64 sent;
    u64 expected;
};

// Asks the host to copy between pageable memory and a bounce buffer.
struct HostCopy {
    u64 requested;
    u64 address;
    u64 bounce_offset;
    // The lowest bit is 1 if the data goes to the bounce buffer.
    u64 len_and_target;
    u64 padding[4];
    u64 completed;
    u64 more_padding[7];
};

struct ControlBlock {
    // The host sets this to make every launch fail.
    Flag abort;
    // The host ends the proxied launch that has this number.
    Flag end;

    // launch.cuh writes these.
    Flag started;
    Flag finished;
    Flag finished_eager;
    Flag overlapped;
    Flag poisoned;

    // commands.cuh uses these.
    Flag announcement;
    Flag completed[MAX_COPY_CHANNELS];
    u64 commands[MAX_COPY_CHANNELS][RING_DEPTH][COMMAND_WORDS];

    // waiting.cuh writes these.
    u64 block_status[MAX_BLOCKS];

    // collectives.cuh uses these. In a proxied launch the host posts one call at a time.
    CallRecord records[CALL_RECORDS];
    LengthMismatch block_mismatches[MAX_RANKS];
    Flag call_posted;
    u64 call_completed[MAX_BLOCKS];
    u64 posted_history_hash;
    u64 padding;
    Call posted_call;

    // transfers.cuh uses these. In a proxied launch the host posts one transfer at a time in each direction.
    LengthMismatch message_mismatches[MAX_RANKS];
    u64 awaited_lens[DIRECTIONS];
    u64 awaited_tiles[DIRECTIONS];
    u64 finished_tiles[DIRECTIONS];
    u64 transfers_posted[DIRECTIONS];
    u64 transfers_completed[DIRECTIONS];
    Transfer posted_transfers[DIRECTIONS];
    u64 unmatched_messages[DIRECTIONS];

    // moves.cuh uses these: one row for collectives, and one for sends and receives.
    HostCopy host_copies[2][DIRECTIONS];
};
static_assert(sizeof(ControlBlock) == 22912);

// What a rank shares with its peers. They write it, and only its owner reads it.

// Tells a rank that a peer has sent a step or a tile. The check word covers the two values and the sequence number, so
// the three words need no order among themselves.
struct Header {
    // In a collective this is the sender's scalar, or in an AlltoAllv the length of its block for this rank. In a
    // message it is the length.
    u64 first;
    // In a collective this is the length of the sender's longest block. In a message it is the index of the tile.
    u64 second;
    u64 check;
    u64 padding[5];
};

// Each of the two words has four bytes of data and a flag, and arrives whole. This is NCCL's LL protocol.
struct __align__(16) Line {
    u64 words[2];
};
enum { LINE_DATA_BYTES = 8 };

struct Channel {
    Header headers[BUFFERS][MAX_RANKS];
    Line lines[BUFFERS][LINE_BUFFER_BYTES / LINE_DATA_BYTES];
};

// What one peer writes for sends and receives.
struct Connection {
    Header headers[TRANSFER_SLOTS];
    Line lines[TRANSFER_SLOTS][TRANSFER_LINE_BYTES / LINE_DATA_BYTES];
    // How often the peer has emptied each of the slots that the owner sends to.
    u64 acknowledgements[TRANSFER_SLOTS];
};

struct Scratch {
    // These two start as zeros.
    Channel channels[MAX_CHANNELS];
    Connection connections[MAX_RANKS];
    u8 transfer_tiles[TRANSFER_BUFFER_BYTES];
    // The memory ends after the channels that the communicator has.
    u8 tiles[MAX_CHANNELS][BUFFERS][TILE_BUFFER_BYTES];
};
static_assert(sizeof(Channel) * MAX_CHANNELS + sizeof(Connection) * MAX_RANKS == 2689024);

// What a communicator's kernel carries over from launch to launch, in device memory.
struct DeviceState {
    // launch.cuh keeps these. The first two are zero between launches.
    u64 running_launch;
    u64 barrier_arrivals;
    u64 launches;
    u64 has_failed;
    u64 padding[2];

    u64 history_hash;
    u64 recorded_calls;
    // The number of commands that each copy channel has taken.
    u64 cursors[MAX_COPY_CHANNELS];

    // The host uploads these at init.
    u64 rank;
    u64 ranks;
    Scratch *scratch[MAX_RANKS];

    // These two go with the headers in the scratch memory.
    u64 steps[MAX_CHANNELS];
    u64 tile_counts[DIRECTIONS];
};
static_assert(sizeof(DeviceState) == 8 * 74);
