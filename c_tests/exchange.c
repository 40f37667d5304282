/* Tests the exchanges and gathers whose receivers know no size beforehand, on three ranks. */
#include "check.h"

enum { RANKS = 3, CHUNKS = 4, MAX_PART_BYTES = 700000, PART_ALIGNMENT = 64 };

/* These are the parts of each payload in the chunked exchange. */
enum { BULK_PART, EARLY_PART, EMPTY_BULK_PART, PARTS };

static const size_t CHUNK_MAP[CHUNKS] = {10, 10, 30, 40};
static const gxclPayload_t NOTHING = {NULL, 0};

static int rank;
static gxclComm_t comm;
static gxclSparePool_t pool;

/* All ranks hold the same bytes here. Each sends from the offset of its rank, so a receiver can tell who sent what. */
static unsigned char source[MAX_PART_BYTES + RANKS];

static gxclPart_t early_part(size_t bytes) {
    gxclPart_t part = {source + rank, bytes, NULL, 0};
    return part;
}

static gxclPart_t bulk_part(size_t bytes, const size_t *chunk_ends) {
    gxclPart_t part = {source + rank, bytes, chunk_ends, CHUNKS};
    return part;
}

static gxclPayload_t payload_of(const gxclPart_t *parts, size_t count) {
    gxclPayload_t payload = {parts, count};
    return payload;
}

/* Checks the bytes from `start` to `end` of a received part. */
static void check_part(gxclPart_t part, int sender, size_t start, size_t end) {
    CHECK((size_t)part.data % PART_ALIGNMENT == 0);
    CHECK(end <= part.bytes);
    CHECK(memcmp((const unsigned char *)part.data + start, source + sender + start, end - start) == 0);
}

/* A bulk part has the largest size, a 16th of it or a 256th, depending on the pair. */
static size_t bulk_bytes(int sender, int receiver) {
    const size_t divisors[3] = {1, 16, 256};
    return MAX_PART_BYTES / divisors[(sender + 2 * receiver) % 3];
}

static size_t early_bytes(int receiver) { return 9 + (size_t)receiver; }

static void begin_chunked_exchange(gxclPayload_t *received) {
    const size_t all_empty[CHUNKS] = {0, 0, 0, 0};
    gxclPayload_t sends[RANKS];
    gxclPart_t parts[RANKS][PARTS];
    size_t chunk_ends[RANKS][CHUNKS];
    for (int peer = 0; peer < RANKS; peer++) {
        const size_t bytes = bulk_bytes(rank, peer);
        chunk_ends[peer][0] = (size_t)rank;
        chunk_ends[peer][1] = (size_t)rank;
        chunk_ends[peer][2] = bytes / 2;
        chunk_ends[peer][3] = bytes;
        parts[peer][BULK_PART] = bulk_part(bytes, chunk_ends[peer]);
        parts[peer][EARLY_PART] = early_part(early_bytes(peer));
        parts[peer][EMPTY_BULK_PART] = bulk_part(0, all_empty);
        sends[peer] = peer == rank ? NOTHING : payload_of(parts[peer], PARTS);
    }
    OK(gxclExchangeBegin(sends, received, CHUNK_MAP, CHUNKS, pool, comm));

    /* The arrays may be reused at once. */
    memset(chunk_ends, 0xff, sizeof chunk_ends);
    memset(parts, 0xff, sizeof parts);
}

static void check_chunk(gxclPayload_t payload, int sender, size_t chunk) {
    CHECK(payload.nParts == PARTS);
    CHECK(payload.parts[EMPTY_BULK_PART].bytes == 0);

    const gxclPart_t early = payload.parts[EARLY_PART];
    CHECK(early.bytes == early_bytes(rank) && early.nChunks == 0);
    check_part(early, sender, 0, early.bytes);

    const gxclPart_t bulk = payload.parts[BULK_PART];
    CHECK(bulk.bytes == bulk_bytes(sender, rank) && bulk.chunkEnds[1] == (size_t)sender);
    check_part(bulk, sender, chunk == 0 ? 0 : bulk.chunkEnds[chunk - 1], bulk.chunkEnds[chunk]);
}

static void test_chunked_exchange(void) {
    gxclPayload_t received[RANKS];
    begin_chunked_exchange(received);
    FAILS(gxclBarrier(comm, NULL), gxclInvalidUsage, "an exchange is open");
    FAILS(gxclCommDestroy(comm), gxclInvalidUsage, "an exchange is open");
    FAILS(gxclExchangeWait(CHUNKS, comm), gxclInvalidArgument, "out of range");
    FAILS(gxclSparePoolRecycle(pool, received, RANKS), gxclInvalidUsage, "has not ended");

    /* Chunks may be waited for in any order, twice, or never. */
    const size_t waits[4] = {2, 0, 2, 3};
    for (int i = 0; i < 4; i++) {
        OK(gxclExchangeWait(waits[i], comm));
        CHECK(received[rank].nParts == 0);
        for (int peer = 0; peer < RANKS; peer++) {
            if (peer != rank) check_chunk(received[peer], peer, waits[i]);
        }
    }
    OK(gxclExchangeEnd(comm));
    FAILS(gxclExchangeEnd(comm), gxclInvalidUsage, "no exchange is open");
    FAILS(gxclExchangeWait(0, comm), gxclInvalidUsage, "no exchange is open");

    const int next = (rank + 1) % RANKS;
    gxclPayload_t recycled_already = received[next];
    OK(gxclSparePoolRecycle(pool, received, RANKS));
    CHECK(received[next].parts == NULL);
    FAILS(gxclSparePoolRecycle(pool, &recycled_already, 1), gxclInvalidArgument, "has lent");
}

static void test_exchange_of_nothing(void) {
    const gxclPayload_t sends[RANKS] = {NOTHING, NOTHING, NOTHING};
    gxclPayload_t received[RANKS];
    OK(gxclExchangeBegin(sends, received, CHUNK_MAP, CHUNKS, pool, comm));
    OK(gxclExchangeWait(CHUNKS - 1, comm));
    OK(gxclExchangeEnd(comm));
    for (int peer = 0; peer < RANKS; peer++) CHECK(received[peer].parts == NULL);
}

/* Rank 0 gives one part to rank 1, and to rank 2 a payload of no parts, which is not the same as nothing. */
static void test_exchange_with_one_sender(void) {
    const gxclPart_t part = early_part(MAX_PART_BYTES);
    gxclPayload_t sends[RANKS] = {NOTHING, NOTHING, NOTHING};
    gxclPayload_t received[RANKS];
    if (rank == 0) {
        sends[1] = payload_of(&part, 1);
        sends[2] = payload_of(&part, 0);
    }
    OK(gxclExchange(sends, received, pool, comm));
    CHECK(received[1].parts == NULL && received[2].parts == NULL);
    if (rank == 0) CHECK(received[0].parts == NULL && received[0].nParts == 0);
    if (rank == 1) CHECK(received[0].parts != NULL && received[0].nParts == 1);
    if (rank == 2) CHECK(received[0].parts != NULL && received[0].nParts == 0);
    if (rank == 1) check_part(received[0].parts[0], 0, 0, MAX_PART_BYTES);
    OK(gxclSparePoolRecycle(pool, received, RANKS));
}

static size_t gathered_part_bytes(int sender, size_t part) {
    const size_t bytes[4] = {MAX_PART_BYTES / (size_t)(sender + 1), 0, 1, 77};
    return bytes[part];
}

/* Rank r gives 2r parts. */
static void test_gather_parts(int root) {
    gxclPart_t storage[4];
    for (size_t part = 0; part < 4; part++) storage[part] = early_part(gathered_part_bytes(rank, part));
    const size_t part_count = 2 * (size_t)rank;
    const gxclPart_t *parts = part_count == 0 ? NULL : storage;
    if (rank != root) {
        OK(gxclGatherParts(parts, part_count, NULL, root, NULL, comm));
        return;
    }

    gxclPayload_t received[RANKS];
    OK(gxclGatherParts(parts, part_count, received, root, pool, comm));
    for (int peer = 0; peer < RANKS; peer++) {
        CHECK(received[peer].parts != NULL && received[peer].nParts == 2 * (size_t)peer);
        for (size_t part = 0; part < received[peer].nParts; part++) {
            check_part(received[peer].parts[part], peer, 0, gathered_part_bytes(peer, part));
        }
    }
    OK(gxclSparePoolRecycle(pool, received, RANKS));
}

/* Only rank 0 makes these calls, so none may take a sequence number. */
static void test_refusals(void) {
    const size_t falling[CHUNKS] = {5, 3, 8, 8};
    gxclPayload_t sends[RANKS] = {NOTHING, NOTHING, NOTHING};
    gxclPayload_t received[RANKS];
    gxclPart_t part = early_part(8);
    FAILS(gxclExchange(NULL, received, pool, comm), gxclInvalidArgument, "NULL");
    FAILS(gxclExchange(sends, NULL, pool, comm), gxclInvalidArgument, "NULL");
    FAILS(gxclExchange(sends, received, (gxclSparePool_t)comm, comm), gxclInvalidArgument, "no spare pool");
    FAILS(gxclExchangeBegin(sends, received, falling, CHUNKS, pool, comm), gxclInvalidArgument, "never fall");
    FAILS(gxclGatherParts(&part, 1, received, RANKS, pool, comm), gxclInvalidArgument, "root 3");

    sends[0] = payload_of(&part, 1);
    FAILS(gxclExchange(sends, received, pool, comm), gxclInvalidArgument, "itself");

    sends[0] = NOTHING;
    sends[1] = payload_of(&part, 1);
    part = bulk_part(8, falling);
    FAILS(gxclExchangeBegin(sends, received, CHUNK_MAP, CHUNKS, pool, comm), gxclInvalidArgument,
          "rank 1: the chunk ends of part 0");
    FAILS(gxclExchange(sends, received, pool, comm), gxclInvalidArgument, "has 4 chunks, and the map 0");

    part = early_part((size_t)-1);
    FAILS(gxclExchange(sends, received, pool, comm), gxclInvalidArgument, "2^56");

    OK(gxclGroupStart());
    FAILS(gxclExchangeBegin(sends, received, CHUNK_MAP, CHUNKS, pool, comm), gxclInvalidUsage, "group");
    FAILS(gxclGroupEnd(), gxclInvalidUsage, "group");
}

int main(void) {
    for (size_t i = 0; i < sizeof source; i++) source[i] = (unsigned char)((i * 2654435761u) >> 13);
    int ranks;
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    CHECK(ranks == RANKS);
    OK(gxclSparePoolCreate(&pool, (size_t)rank, 1000));

    if (rank == 0) test_refusals();
    /* The later rounds reuse the buffers that the earlier ones have recycled. */
    for (int root = 0; root < RANKS; root++) {
        test_chunked_exchange();
        test_exchange_of_nothing();
        test_exchange_with_one_sender();
        test_gather_parts(root);
    }

    OK(gxclCommDestroy(comm));
    OK(gxclSparePoolDestroy(pool));
    FAILS(gxclSparePoolDestroy(pool), gxclInvalidArgument, "freed");
    return 0;
}
