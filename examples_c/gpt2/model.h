/* GPT-2, split over the ranks in one of two ways. load.c reads each rank's share, and forward.c runs it.
 *
 * Tensor-parallel: each rank holds a share of every layer's attention heads and hidden units, and of the vocabulary. A
 * layer costs two all-reduces, and the choice of a token one all-gather.
 *
 * As a pipeline: each rank holds a run of whole entries, which are the embedding, the layers and the output head. The
 * residual stream is sent from each rank to the next, and the chosen token is broadcast. */
#ifndef GPT2_MODEL_H
#define GPT2_MODEL_H

#include <gxcl.h>

#include "safetensors.h"

typedef enum { TENSOR_PARALLEL, PIPELINE } Parallelism;

typedef struct {
    /* This is the length of the residual stream. */
    int width;
    int heads;
    int layers;
    int max_positions;
    int vocabulary_size;
    int end_of_text_token;
    float norm_epsilon;
} Config;

/* The map y = x W + b. W has one row for each input. */
typedef struct {
    float *weight;
    float *bias;
    int inputs;
    int outputs;
} Linear;

typedef struct {
    float *gain;
    float *bias;
} Norm;

typedef struct {
    Norm attention_norm;
    Linear query, key, value, attention_out;
    Norm mlp_norm;
    Linear mlp_in, mlp_out;
    /* The caches hold this rank's heads for every position so far. */
    float *key_cache;
    float *value_cache;
} Layer;

/* The best token of one rank's share of the vocabulary. */
typedef struct {
    float logit;
    int token;
} Candidate;

typedef struct {
    Config config;
    Parallelism parallelism;
    gxclComm_t comm;
    int rank;
    int ranks;
    /* Only a pipeline has this. */
    int *rank_of_entry;

    /* The embeddings stay in the file, since a token needs only one row of each. */
    Tensor token_embedding;
    Tensor position_embedding;
    Layer *layers;
    Norm final_norm;
    /* The output head is this rank's tokens' rows of the token embedding. */
    Range head_tokens;
    float *head;

    /* Tensor-parallel ranks all hold the same bits here. */
    float *residual;
    /* This is the id of the residual stream's latest record in the trace. */
    uint64_t trace_record;

    /* The rest is scratch space. */
    float *normed, *update, *hidden, *scores;
    Candidate *candidates;
} Model;

/* Entries are numbered in the order in which they run. */
enum { EMBEDDING_ENTRY = 0 };
static inline int layer_entry(int layer) { return 1 + layer; }
static inline int head_entry(const Config *config) { return layer_entry(config->layers); }
static inline int entry_count(const Config *config) { return head_entry(config) + 1; }

/* Returns whether this rank holds an entry, or a share of it. */
static inline int model_holds(const Model *model, int entry) {
    return model->parallelism == TENSOR_PARALLEL || model->rank_of_entry[entry] == model->rank;
}

Config config_load(const char *folder);
Model model_load(const char *folder, Config config, Parallelism parallelism, gxclComm_t comm);

/* Runs one token through all layers. Every rank must call it. */
void model_feed(Model *model, int token, int position);
/* Returns the most likely token to follow those fed so far. Every rank must call it. */
int model_best_token(Model *model);

#endif
