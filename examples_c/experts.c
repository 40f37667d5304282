/* Runs mixture-of-experts layers with the experts spread over the ranks. Run it with: gxcl run -n 4 -- experts
 *
 * Each rank owns some tokens. In a layer it dispatches each to its two experts, which work on one chunk of positions
 * while the next arrives; a second exchange brings the results back to be combined. At the end rank 0 gathers the
 * tokens, and compares them with a run of its own that does not communicate. */
#include <gxcl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LAYERS = 6, EXPERTS = 8, EXPERTS_PER_TOKEN = 2, WIDTH = 64, TOKENS = 500, CHUNKS = 8, MAX_RANKS = 64 };

/* An assignment is one token's visit to one of its experts. They are numbered token by token. */
enum { ASSIGNMENTS = TOKENS * EXPERTS_PER_TOKEN };

/* A dispatched payload has two parts: the expert of each row, which arrives early, and the rows, in chunks. */
enum { EXPERTS_PART, ROWS_PART, DISPATCH_PARTS };

static const gxclPayload_t NOTHING = {NULL, 0};

/* The activations of one token. */
typedef struct {
    float values[WIDTH];
} Row;

/* What this rank exchanges with one peer in a layer. */
typedef struct {
    /* These describe the rows that go to the peer's experts. */
    int row_count;
    Row rows[ASSIGNMENTS];
    int experts[ASSIGNMENTS];
    int assignments[ASSIGNMENTS];
    size_t chunk_ends[CHUNKS];
    gxclPart_t dispatch_parts[DISPATCH_PARTS];

    /* These hold what this rank's experts have made of the peer's rows. */
    Row results[ASSIGNMENTS];
    gxclPart_t results_part;
} Peer;

typedef struct {
    gxclComm_t comm;
    gxclSparePool_t pool;
    int rank;
    int ranks;
    /* This rank has an entry too, for the rows that stay here. */
    Peer *peers;
} Job;

static void check(gxclResult_t result) {
    if (result != gxclSuccess) {
        fprintf(stderr, "%s\n", gxclGetLastError(NULL));
        exit(1);
    }
}

/* ---- The model ---- */

/* Hashes three numbers to one from -1 to 1. It stands in for weights and inputs. */
static float pseudo_random(unsigned a, unsigned b, unsigned c) {
    unsigned hash = (a * 2654435761u) ^ b;
    hash = (hash * 2246822519u) ^ c;
    hash = (hash ^ (hash >> 15)) * 3266489917u;
    return (float)(hash >> 16) / 32768 - 1;
}

static void make_tokens(int owner, Row *tokens) {
    for (unsigned token = 0; token < TOKENS; token++) {
        for (unsigned i = 0; i < WIDTH; i++) tokens[token].values[i] = pseudo_random(1000 + (unsigned)owner, token, i);
    }
}

/* The router takes some of a token's values as scores. It picks the best expert, and the third after that. */
static int expert_of(const Row *tokens, int layer, int assignment) {
    const float *scores = &tokens[assignment / EXPERTS_PER_TOKEN].values[layer * EXPERTS];
    int best = 0;
    for (int expert = 1; expert < EXPERTS; expert++) {
        if (scores[expert] > scores[best]) best = expert;
    }
    return (best + 3 * (assignment % EXPERTS_PER_TOKEN)) % EXPERTS;
}

static Row run_expert(int layer, int expert, const Row *input) {
    const unsigned matrix = (unsigned)(layer * EXPERTS + expert);
    Row output;
    for (unsigned out = 0; out < WIDTH; out++) {
        float sum = 0;
        for (unsigned in = 0; in < WIDTH; in++) sum += input->values[in] * pseudo_random(matrix, out, in);
        output.values[out] = tanhf(sum);
    }
    return output;
}

/* Adds to each token the mean of its experts' results. */
static void add_results(Row *tokens, const Row *results) {
    for (int assignment = 0; assignment < ASSIGNMENTS; assignment++) {
        Row *token = &tokens[assignment / EXPERTS_PER_TOKEN];
        for (int i = 0; i < WIDTH; i++) token->values[i] += results[assignment].values[i] / EXPERTS_PER_TOKEN;
    }
}

/* This is the reference, which runs every expert on this rank. */
static void run_layer_locally(int layer, Row *tokens) {
    static Row results[ASSIGNMENTS];
    for (int assignment = 0; assignment < ASSIGNMENTS; assignment++) {
        const Row *token = &tokens[assignment / EXPERTS_PER_TOKEN];
        results[assignment] = run_expert(layer, expert_of(tokens, layer, assignment), token);
    }
    add_results(tokens, results);
}

/* ---- A layer across the ranks ---- */

/* Sorts the tokens by the rank of their experts, in the order of their positions, and describes them as parts. */
static void sort_by_rank(const Job *job, int layer, const Row *tokens, const size_t *chunk_map) {
    for (int rank = 0; rank < job->ranks; rank++) job->peers[rank].row_count = 0;

    int assignment = 0;
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        for (; assignment < (int)chunk_map[chunk] * EXPERTS_PER_TOKEN; assignment++) {
            const int expert = expert_of(tokens, layer, assignment);
            Peer *peer = &job->peers[expert % job->ranks];
            peer->rows[peer->row_count] = tokens[assignment / EXPERTS_PER_TOKEN];
            peer->experts[peer->row_count] = expert;
            peer->assignments[peer->row_count] = assignment;
            peer->row_count++;
        }
        for (int rank = 0; rank < job->ranks; rank++) {
            Peer *peer = &job->peers[rank];
            peer->chunk_ends[chunk] = (size_t)peer->row_count * sizeof(Row);
        }
    }

    for (int rank = 0; rank < job->ranks; rank++) {
        Peer *peer = &job->peers[rank];
        const size_t rows = (size_t)peer->row_count;
        peer->dispatch_parts[EXPERTS_PART] = (gxclPart_t){peer->experts, rows * sizeof(int), NULL, 0};
        peer->dispatch_parts[ROWS_PART] = (gxclPart_t){peer->rows, rows * sizeof(Row), peer->chunk_ends, CHUNKS};
    }
}

static void run_experts_on_chunk(int layer, const gxclPart_t *parts, int chunk, Row *results) {
    const int *experts = parts[EXPERTS_PART].data;
    const Row *rows = parts[ROWS_PART].data;
    const size_t *chunk_ends = parts[ROWS_PART].chunkEnds;
    const size_t first = chunk == 0 ? 0 : chunk_ends[chunk - 1] / sizeof(Row);
    const size_t end = chunk_ends[chunk] / sizeof(Row);
    for (size_t row = first; row < end; row++) results[row] = run_expert(layer, experts[row], &rows[row]);
}

/* Sends the rows to their experts' ranks, and runs this rank's experts on each chunk as it arrives. */
static void dispatch(const Job *job, int layer, const size_t *chunk_map) {
    gxclPayload_t sends[MAX_RANKS];
    gxclPayload_t received[MAX_RANKS];
    for (int rank = 0; rank < job->ranks; rank++) {
        const Peer *peer = &job->peers[rank];
        const int has_rows = rank != job->rank && peer->row_count > 0;
        sends[rank] = has_rows ? (gxclPayload_t){peer->dispatch_parts, DISPATCH_PARTS} : NOTHING;
    }

    check(gxclExchangeBegin(sends, received, chunk_map, CHUNKS, job->pool, job->comm));
    Peer *self = &job->peers[job->rank];
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        /* The rows that stay here are worked on while the others are on their way. */
        run_experts_on_chunk(layer, self->dispatch_parts, chunk, self->results);
        check(gxclExchangeWait((size_t)chunk, job->comm));
        for (int rank = 0; rank < job->ranks; rank++) {
            const gxclPart_t *parts = received[rank].parts;
            if (parts) run_experts_on_chunk(layer, parts, chunk, job->peers[rank].results);
        }
    }
    check(gxclExchangeEnd(job->comm));

    for (int rank = 0; rank < job->ranks; rank++) {
        Peer *peer = &job->peers[rank];
        const size_t bytes = received[rank].parts ? received[rank].parts[ROWS_PART].bytes : 0;
        peer->results_part = (gxclPart_t){peer->results, bytes, NULL, 0};
    }
    check(gxclSparePoolRecycle(job->pool, received, (size_t)job->ranks));
}

/* Returns the results to the tokens' owners. Each rank gets its rows back in the order in which it sent them. */
static void combine(const Job *job, Row *tokens) {
    gxclPayload_t sends[MAX_RANKS];
    gxclPayload_t received[MAX_RANKS];
    for (int rank = 0; rank < job->ranks; rank++) {
        const gxclPart_t *part = &job->peers[rank].results_part;
        sends[rank] = part->bytes > 0 ? (gxclPayload_t){part, 1} : NOTHING;
    }
    check(gxclExchange(sends, received, job->pool, job->comm));

    static Row results[ASSIGNMENTS];
    for (int rank = 0; rank < job->ranks; rank++) {
        const Peer *peer = &job->peers[rank];
        if (peer->row_count == 0) continue;
        const Row *rows = rank == job->rank ? peer->results : received[rank].parts[0].data;
        for (int row = 0; row < peer->row_count; row++) results[peer->assignments[row]] = rows[row];
    }
    check(gxclSparePoolRecycle(job->pool, received, (size_t)job->ranks));
    add_results(tokens, results);
}

static void run_layer(const Job *job, int layer, Row *tokens) {
    /* The map holds the position at which each chunk ends. */
    size_t chunk_map[CHUNKS];
    for (int chunk = 0; chunk < CHUNKS; chunk++) chunk_map[chunk] = (size_t)(TOKENS * (chunk + 1) / CHUNKS);
    sort_by_rank(job, layer, tokens, chunk_map);
    dispatch(job, layer, chunk_map);
    combine(job, tokens);
}

/* ---- The program ---- */

static int matches_reference(const gxclPayload_t *gathered, int ranks) {
    static Row tokens[TOKENS];
    for (int owner = 0; owner < ranks; owner++) {
        make_tokens(owner, tokens);
        for (int layer = 0; layer < LAYERS; layer++) run_layer_locally(layer, tokens);
        if (memcmp(tokens, gathered[owner].parts[0].data, sizeof tokens) != 0) return 0;
    }
    return 1;
}

int main(void) {
    Job job;
    check(gxclCommInitFromEnv(&job.comm));
    check(gxclCommUserRank(job.comm, &job.rank));
    check(gxclCommCount(job.comm, &job.ranks));
    job.peers = job.ranks <= MAX_RANKS ? calloc((size_t)job.ranks, sizeof(Peer)) : NULL;
    if (!job.peers) {
        fprintf(stderr, "%d ranks are too many\n", job.ranks);
        return 1;
    }
    check(gxclSparePoolCreate(&job.pool, 0, 0));

    static Row tokens[TOKENS];
    make_tokens(job.rank, tokens);
    for (int layer = 0; layer < LAYERS; layer++) run_layer(&job, layer, tokens);

    const gxclPart_t own_tokens = {tokens, sizeof tokens, NULL, 0};
    gxclPayload_t gathered[MAX_RANKS];
    check(gxclGatherParts(&own_tokens, 1, gathered, 0, job.pool, job.comm));
    int is_right = 1;
    if (job.rank == 0) {
        is_right = matches_reference(gathered, job.ranks);
        printf("%d layers on %d ranks %s a single rank's bits\n", LAYERS, job.ranks, is_right ? "give" : "DIFFER from");
    }

    check(gxclSparePoolDestroy(job.pool));
    check(gxclCommDestroy(job.comm));
    free(job.peers);
    return is_right ? 0 : 1;
}
