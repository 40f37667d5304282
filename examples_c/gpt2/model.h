/* GPT-2, tensor-parallel. Each rank holds a share of every layer's attention heads and hidden units, and of the
 * vocabulary. A layer costs two all-reduces, and the choice of a token one all-gather. */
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
    Layer *layers;
    Norm final_norm;
    Tensor token_embedding, position_embedding;
    /* The output head: this rank's tokens, and their rows of the embedding. */
    Range tokens;
    float *head;
    /* The residual stream, which all ranks share bit for bit, and scratch space. */
    float *stream, *normed, *update, *hidden, *scores;
    Candidate *candidates;
} Model;

Config config_load(const char *folder);
Model model_load(const char *folder, Config config, gxclComm_t comm);
/* Both are collective. */
void model_feed(Model *model, int token, int position);
int model_best_token(Model *model);

#endif
