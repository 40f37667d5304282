/* GPT-2, split in one of two ways.
 *
 * Tensor-parallel: each rank holds a share of every layer's attention heads and hidden units, and of the vocabulary. A
 * layer costs two all-reduces, and the choice of a token one all-gather.
 *
 * As a pipeline: each rank holds a run of whole entries, which are the embedding, the layers and the output head. The
 * stream is sent from each to the next, and the token is broadcast. */
#ifndef GPT2_MODEL_H
#define GPT2_MODEL_H

#include <gxcl.h>

#include "safetensors.h"

typedef struct {
    int width, heads, layers, positions, vocabulary, end_of_text;
    float epsilon;
} Config;

/* y = x W + b, with W stored by input. */
typedef struct {
    float *weight, *bias;
    int inputs, outputs;
} Linear;

typedef struct { float *gain, *bias; } Norm;

typedef struct {
    Norm attention_norm, mlp_norm;
    Linear query, key, value, attention_out, mlp_in, mlp_out;
    /* For every position so far, of this rank's heads. */
    float *keys, *values;
} Layer;

typedef struct { float logit; int token; } Candidate;

typedef struct {
    Config config;
    gxclComm_t comm;
    int rank, ranks;
    /* In a pipeline, the rank that holds each entry; else NULL. */
    int *holders;
    Layer *layers;
    Norm final_norm;
    Tensor token_embedding, position_embedding;
    /* The output head: this rank's tokens, and their rows of the embedding. */
    Range tokens;
    float *head;
    /* The residual stream, which all ranks share bit for bit, and scratch space. */
    float *stream, *normed, *update, *hidden, *scores;
    Candidate *candidates;
    /* The stream's latest record in the trace. */
    uint64_t record;
} Model;

Config config_load(const char *folder);
Model model_load(const char *folder, Config config, int is_pipeline, gxclComm_t comm);
int model_holds(const Model *model, int entry);
/* Both are collective. */
void model_feed(Model *model, int token, int position);
int model_best_token(Model *model);

#endif
