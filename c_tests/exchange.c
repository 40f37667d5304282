/* Exchanges and gathers whose receivers know no size beforehand. */
#include "check.h"

enum { RANKS = 3, CHUNKS = 4, LONGEST = 700000 };

static int rank;
static gxclComm_t comm;
static gxclSparePool_t pool;
static unsigned char source[LONGEST + RANKS];
static const size_t MAP[CHUNKS] = {10, 10, 30, 40};
static const gxclPayload_t NOTHING = {NULL, 0};

/* Each rank sends from its own offset in `source`. */
static gxclPart_t early(size_t bytes) {
    gxclPart_t part = {source + rank, bytes, NULL, 0};
    return part;
}

static gxclPayload_t payload(const gxclPart_t *parts, size_t count) {
    gxclPayload_t whole = {parts, count};
    return whole;
}

static void check_part(gxclPart_t part, int from, size_t start, size_t end) {
    CHECK((size_t)part.data % 64 == 0 && end <= part.bytes);
    CHECK(memcmp((const unsigned char *)part.data + start, source + from + start, end - start) == 0);
}

static void chunked(void) {
    gxclPayload_t sends[RANKS], got[RANKS];
    gxclPart_t parts[RANKS][3];
    size_t ends[RANKS][CHUNKS], none[CHUNKS] = {0, 0, 0, 0};
    for (int peer = 0; peer < RANKS; peer++) {
        size_t bytes = (size_t)LONGEST >> 4 * ((rank + 2 * peer) % 3);
        ends[peer][0] = ends[peer][1] = (size_t)rank, ends[peer][2] = bytes / 2, ends[peer][3] = bytes;
        parts[peer][0] = early(bytes), parts[peer][1] = early(9 + (size_t)peer), parts[peer][2] = early(0);
        parts[peer][0].chunkEnds = ends[peer], parts[peer][2].chunkEnds = none;
        parts[peer][0].nChunks = parts[peer][2].nChunks = CHUNKS;
        sends[peer] = peer == rank ? NOTHING : payload(parts[peer], 3);
    }
    OK(gxclExchangeBegin(sends, got, MAP, CHUNKS, pool, comm));
    memset(ends, 0xff, sizeof ends), memset(parts, 0xff, sizeof parts);
    FAILS(gxclBarrier(comm, NULL), gxclInvalidUsage, "an exchange is open");
    FAILS(gxclCommDestroy(comm), gxclInvalidUsage, "an exchange is open");
    FAILS(gxclExchangeWait(CHUNKS, comm), gxclInvalidArgument, "out of range");
    FAILS(gxclSparePoolRecycle(pool, got, RANKS), gxclInvalidUsage, "has not ended");
    for (int turn = 0; turn < 4; turn++) {
        size_t chunk = (size_t)"\2\0\2\3"[turn];
        OK(gxclExchangeWait(chunk, comm));
        for (int peer = 0; peer < RANKS; peer++) {
            CHECK(got[peer].nParts == (peer == rank ? 0 : 3));
            if (peer == rank) continue;
            gxclPart_t bulk = got[peer].parts[0], head = got[peer].parts[1];
            CHECK(head.bytes == 9 + (size_t)rank && head.nChunks == 0 && got[peer].parts[2].bytes == 0);
            CHECK(bulk.bytes == (size_t)LONGEST >> 4 * ((peer + 2 * rank) % 3) && bulk.chunkEnds[1] == (size_t)peer);
            check_part(head, peer, 0, head.bytes);
            check_part(bulk, peer, chunk ? bulk.chunkEnds[chunk - 1] : 0, bulk.chunkEnds[chunk]);
        }
    }
    OK(gxclExchangeEnd(comm));
    FAILS(gxclExchangeEnd(comm), gxclInvalidUsage, "no exchange is open");
    FAILS(gxclExchangeWait(0, comm), gxclInvalidUsage, "no exchange is open");
    gxclPayload_t copy = got[(rank + 1) % RANKS];
    OK(gxclSparePoolRecycle(pool, got, RANKS));
    CHECK(got[(rank + 1) % RANKS].parts == NULL);
    FAILS(gxclSparePoolRecycle(pool, &copy, 1), gxclInvalidArgument, "has lent");
}

static void one_sided_and_empty(void) {
    gxclPayload_t sends[RANKS] = {NOTHING, NOTHING, NOTHING}, got[RANKS];
    gxclPart_t part = early(LONGEST);
    OK(gxclExchangeBegin(sends, got, MAP, CHUNKS, pool, comm));
    OK(gxclExchangeWait(3, comm));
    OK(gxclExchangeEnd(comm));
    CHECK(!got[0].parts && !got[1].parts && !got[2].parts);

    /* A payload of no parts is not nothing. */
    if (rank == 0) sends[1] = payload(&part, 1), sends[2] = payload(&part, 0);
    OK(gxclExchange(sends, got, pool, comm));
    CHECK((got[0].parts != NULL) == (rank != 0) && got[0].nParts == (rank == 1) && !got[1].parts && !got[2].parts);
    if (rank == 1) check_part(got[0].parts[0], 0, 0, LONGEST);
    OK(gxclSparePoolRecycle(pool, got, RANKS));
}

static void gather(int root) {
    gxclPayload_t got[RANKS];
    gxclPart_t parts[4] = {early(LONGEST / (size_t)(rank + 1)), early(0), early(1), early(77)};
    OK(gxclGatherParts(rank ? parts : NULL, 2 * (size_t)rank, rank == root ? got : NULL, root, rank == root ? pool : NULL, comm));
    if (rank != root) return;
    for (int peer = 0; peer < RANKS; peer++) {
        CHECK(got[peer].parts && got[peer].nParts == 2 * (size_t)peer);
        for (size_t part = 0; part < got[peer].nParts; part++)
            check_part(got[peer].parts[part], peer, 0, part ? parts[part].bytes : LONGEST / (size_t)(peer + 1));
    }
    OK(gxclSparePoolRecycle(pool, got, RANKS));
}

/* Only one rank makes these calls, so none may take a sequence number. */
static void refusals(void) {
    gxclPayload_t sends[RANKS] = {NOTHING, NOTHING, NOTHING}, got[RANKS];
    size_t falling[CHUNKS] = {5, 3, 8, 8};
    gxclPart_t part = early(8);
    FAILS(gxclExchange(NULL, got, pool, comm), gxclInvalidArgument, "NULL");
    FAILS(gxclExchange(sends, NULL, pool, comm), gxclInvalidArgument, "NULL");
    FAILS(gxclExchange(sends, got, (gxclSparePool_t)comm, comm), gxclInvalidArgument, "no spare pool");
    FAILS(gxclExchangeBegin(sends, got, falling, CHUNKS, pool, comm), gxclInvalidArgument, "never fall");
    FAILS(gxclGatherParts(&part, 1, got, RANKS, pool, comm), gxclInvalidArgument, "root 3");
    sends[0] = payload(&part, 1);
    FAILS(gxclExchange(sends, got, pool, comm), gxclInvalidArgument, "itself");
    sends[1] = sends[0], sends[0] = NOTHING, part.chunkEnds = falling, part.nChunks = CHUNKS;
    FAILS(gxclExchangeBegin(sends, got, MAP, CHUNKS, pool, comm), gxclInvalidArgument, "rank 1: the chunk ends of part 0");
    FAILS(gxclExchange(sends, got, pool, comm), gxclInvalidArgument, "has 4 chunks, and the map 0");
    part = early((size_t)-1);
    FAILS(gxclExchange(sends, got, pool, comm), gxclInvalidArgument, "2^56");
    OK(gxclGroupStart());
    FAILS(gxclExchangeBegin(sends, got, MAP, CHUNKS, pool, comm), gxclInvalidUsage, "group");
    FAILS(gxclGroupEnd(), gxclInvalidUsage, "group");
}

int main(void) {
    int ranks;
    for (size_t at = 0; at < sizeof source; at++) source[at] = (unsigned char)(at * 2654435761u >> 13);
    OK(gxclCommInitFromEnv(&comm));
    OK(gxclCommUserRank(comm, &rank));
    OK(gxclCommCount(comm, &ranks));
    CHECK(ranks == RANKS);
    OK(gxclSparePoolCreate(&pool, (size_t)rank, 1000));
    if (rank == 0) refusals();
    for (int root = 0; root < RANKS; root++) chunked(), one_sided_and_empty(), gather(root);
    OK(gxclCommDestroy(comm));
    OK(gxclSparePoolDestroy(pool));
    FAILS(gxclSparePoolDestroy(pool), gxclInvalidArgument, "freed");
    return 0;
}
