/* Mixture-of-experts layers, with the experts spread over the ranks: gxcl run -n 4 -- experts
 *
 * Each rank owns some tokens. In a layer it dispatches each to its two experts, which work on one chunk of positions
 * while the next arrives; a second exchange brings the results back to be combined. At the end rank 0 gathers the tokens,
 * and compares them with a run of its own that does not communicate. */
#include <gxcl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LAYERS = 6, EXPERTS = 8, CHOICES = 2, WIDTH = 64, TOKENS = 500, CHUNKS = 8, MOST_RANKS = 64 };

typedef struct { float at[WIDTH]; } Row;

/* What goes to one rank: for each row its expert, and where its result belongs. */
typedef struct {
    int experts[TOKENS * CHOICES], slots[TOKENS * CHOICES], count;
    Row rows[TOKENS * CHOICES], results[TOKENS * CHOICES];
    size_t chunk_ends[CHUNKS];
    gxclPart_t parts[2];
} Parcel;

static void check(gxclResult_t result) {
    if (result == gxclSuccess) return;
    fprintf(stderr, "%s\n", gxclGetLastError(NULL));
    exit(1);
}

/* Stands in for weights and inputs: a number from -1 to 1. */
static float noise(unsigned a, unsigned b, unsigned c) {
    unsigned mixed = (a * 2654435761u ^ b) * 2246822519u ^ c;
    return (float)((mixed ^ mixed >> 15) * 3266489917u >> 16) / 32768 - 1;
}

static void make_tokens(int rank, Row *tokens) {
    for (unsigned token = 0; token < TOKENS; token++)
        for (unsigned i = 0; i < WIDTH; i++) tokens[token].at[i] = noise(1000 + (unsigned)rank, token, i);
}

static int route(const Row *token, int layer, int choice) {
    int best = 0;
    for (int expert = 1; expert < EXPERTS; expert++)
        if (token->at[layer * EXPERTS + expert] > token->at[layer * EXPERTS + best]) best = expert;
    return (best + 3 * choice) % EXPERTS;
}

static Row run_expert(int layer, int expert, const Row *input) {
    Row output = {{0}};
    for (unsigned out = 0; out < WIDTH; out++) {
        for (unsigned in = 0; in < WIDTH; in++) output.at[out] += input->at[in] * noise((unsigned)(layer * EXPERTS + expert), out, in);
        output.at[out] = tanhf(output.at[out]);
    }
    return output;
}

static void combine(Row *tokens, const Row *results) {
    for (int slot = 0; slot < TOKENS * CHOICES; slot++)
        for (int i = 0; i < WIDTH; i++) tokens[slot / CHOICES].at[i] += results[slot].at[i] / CHOICES;
}

static void layer_alone(int layer, Row *tokens) {
    static Row results[TOKENS * CHOICES];
    for (int slot = 0; slot < TOKENS * CHOICES; slot++)
        results[slot] = run_expert(layer, route(&tokens[slot / CHOICES], layer, slot % CHOICES), &tokens[slot / CHOICES]);
    combine(tokens, results);
}

/* Sorts the tokens by the rank of their experts, in the order of their positions. */
static void pack(int layer, const Row *tokens, const size_t *map, Parcel *parcels, int ranks) {
    for (int peer = 0; peer < ranks; peer++) parcels[peer].count = 0;
    for (int chunk = 0, slot = 0; chunk < CHUNKS; chunk++) {
        for (; slot < (int)map[chunk] * CHOICES; slot++) {
            int expert = route(&tokens[slot / CHOICES], layer, slot % CHOICES);
            Parcel *parcel = &parcels[expert % ranks];
            parcel->experts[parcel->count] = expert;
            parcel->slots[parcel->count] = slot;
            parcel->rows[parcel->count++] = tokens[slot / CHOICES];
        }
        for (int peer = 0; peer < ranks; peer++) parcels[peer].chunk_ends[chunk] = (size_t)parcels[peer].count * sizeof(Row);
    }
}

static void run_chunk(int layer, const gxclPart_t *parts, int chunk, Row *results) {
    const int *experts = parts[0].data;
    const Row *rows = parts[1].data;
    const size_t *ends = parts[1].chunkEnds;
    for (size_t row = chunk ? ends[chunk - 1] / sizeof(Row) : 0; row < ends[chunk] / sizeof(Row); row++)
        results[row] = run_expert(layer, experts[row], &rows[row]);
}

static void layer_together(int layer, Row *tokens, Parcel *parcels, int rank, int ranks, gxclSparePool_t pool, gxclComm_t comm) {
    static Row results[TOKENS * CHOICES];
    gxclPayload_t sends[MOST_RANKS], received[MOST_RANKS];
    size_t map[CHUNKS];
    for (int chunk = 0; chunk < CHUNKS; chunk++) map[chunk] = (size_t)(TOKENS * (chunk + 1) / CHUNKS);
    pack(layer, tokens, map, parcels, ranks);

    /* Dispatch. A rank that none of our tokens chose gets nothing. */
    for (int peer = 0; peer < ranks; peer++) {
        Parcel *parcel = &parcels[peer];
        parcel->parts[0] = (gxclPart_t){parcel->experts, (size_t)parcel->count * sizeof(int), NULL, 0};
        parcel->parts[1] = (gxclPart_t){parcel->rows, (size_t)parcel->count * sizeof(Row), parcel->chunk_ends, CHUNKS};
        sends[peer] = peer != rank && parcel->count ? (gxclPayload_t){parcel->parts, 2} : (gxclPayload_t){NULL, 0};
    }
    check(gxclExchangeBegin(sends, received, map, CHUNKS, pool, comm));
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        run_chunk(layer, parcels[rank].parts, chunk, parcels[rank].results);
        check(gxclExchangeWait((size_t)chunk, comm));
        for (int peer = 0; peer < ranks; peer++)
            if (received[peer].parts) run_chunk(layer, received[peer].parts, chunk, parcels[peer].results);
    }
    check(gxclExchangeEnd(comm));

    /* Combine. Each rank gets its rows back in the order in which it sent them. */
    for (int peer = 0; peer < ranks; peer++) {
        parcels[peer].parts[0] = (gxclPart_t){parcels[peer].results, received[peer].parts ? received[peer].parts[1].bytes : 0, NULL, 0};
        sends[peer] = received[peer].parts ? (gxclPayload_t){parcels[peer].parts, 1} : (gxclPayload_t){NULL, 0};
    }
    check(gxclSparePoolRecycle(pool, received, (size_t)ranks));
    check(gxclExchange(sends, received, pool, comm));
    for (int peer = 0; peer < ranks; peer++)
        for (int row = 0; row < parcels[peer].count; row++)
            results[parcels[peer].slots[row]] = (peer == rank ? parcels[peer].results : (const Row *)received[peer].parts[0].data)[row];
    check(gxclSparePoolRecycle(pool, received, (size_t)ranks));
    combine(tokens, results);
}

int main(void) {
    static Row tokens[TOKENS];
    gxclPayload_t gathered[MOST_RANKS];
    gxclSparePool_t pool;
    gxclComm_t comm;
    int rank, ranks, wrong = 0;
    check(gxclCommInitFromEnv(&comm));
    check(gxclCommUserRank(comm, &rank));
    check(gxclCommCount(comm, &ranks));
    Parcel *parcels = ranks <= MOST_RANKS ? calloc((size_t)ranks, sizeof(Parcel)) : NULL;
    if (!parcels) return fprintf(stderr, "%d ranks are too many\n", ranks), 1;
    check(gxclSparePoolCreate(&pool, 0, 0));

    make_tokens(rank, tokens);
    for (int layer = 0; layer < LAYERS; layer++) layer_together(layer, tokens, parcels, rank, ranks, pool, comm);
    gxclPart_t mine = {tokens, sizeof tokens, NULL, 0};
    check(gxclGatherParts(&mine, 1, gathered, 0, pool, comm));

    for (int owner = 0; rank == 0 && owner < ranks; owner++) {
        make_tokens(owner, tokens);
        for (int layer = 0; layer < LAYERS; layer++) layer_alone(layer, tokens);
        wrong += memcmp(tokens, gathered[owner].parts[0].data, sizeof tokens) != 0;
    }
    if (rank == 0) printf("%d layers on %d ranks %s a single rank's bits\n", LAYERS, ranks, wrong ? "DIFFER from" : "give");
    check(gxclSparePoolDestroy(pool));
    check(gxclCommDestroy(comm));
    free(parcels);
    return wrong != 0;
}
