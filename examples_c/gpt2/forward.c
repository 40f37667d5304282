/* The forward pass, one token at a time. All of the engine's communication is in this file. */
#include <math.h>
#include <string.h>

#include "model.h"
#include "util.h"

/* In lanes, which the compiler may turn into vectors without changing the order of any sum. */
static float dot(const float *a, const float *b, int count) {
    enum { LANES = 16 };
    float lanes[LANES] = {0}, sum = 0;
    int i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++) sum += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

static void add_scaled(float *restrict sum, float scale, const float *restrict term, int count) {
    for (int i = 0; i < count; i++) sum[i] += scale * term[i];
}

static void multiply(const Linear *map, const float *input, float *output) {
    memset(output, 0, (size_t)map->outputs * sizeof *output);
    for (int i = 0; i < map->inputs; i++) add_scaled(output, input[i], map->weight + (size_t)i * map->outputs, map->outputs);
}

static void apply(const Linear *map, const float *input, float *output) {
    multiply(map, input, output);
    add_scaled(output, 1, map->bias, map->outputs);
}

/* Each rank has a share of the map's inputs, so their products are summed over the ranks. */
static void add_to_stream(Model *model, const Linear *map, const float *input) {
    int width = model->config.width;
    multiply(map, input, model->update);
    check(gxclAllReduce(model->update, model->update, (size_t)width, gxclFloat32, gxclSum, model->comm, NULL));
    add_scaled(model->update, 1, map->bias, width);
    add_scaled(model->stream, 1, model->update, width);
}

static void normalise(Model *model, const Norm *norm) {
    int width = model->config.width;
    float mean = 0, *normed = model->normed;
    for (int i = 0; i < width; i++) mean += model->stream[i] / (float)width;
    for (int i = 0; i < width; i++) normed[i] = model->stream[i] - mean;
    float scale = 1 / sqrtf(dot(normed, normed, width) / (float)width + model->config.epsilon);
    for (int i = 0; i < width; i++) normed[i] = normed[i] * scale * norm->gain[i] + norm->bias[i];
}

static void attend(Model *model, Layer *layer, int position) {
    int size = model->config.width / model->config.heads;
    size_t stride = (size_t)layer->query.outputs;
    normalise(model, &layer->attention_norm);
    apply(&layer->query, model->normed, model->hidden);
    apply(&layer->key, model->normed, layer->keys + position * stride);
    apply(&layer->value, model->normed, layer->values + position * stride);
    for (size_t start = 0; start < stride; start += (size_t)size) {
        /* A head's query is replaced by its result. */
        float *head = model->hidden + start, *scores = model->scores, largest = -INFINITY, total = 0;
        for (int past = 0; past <= position; past++) {
            scores[past] = dot(head, layer->keys + past * stride + start, size) / sqrtf((float)size);
            largest = fmaxf(largest, scores[past]);
        }
        for (int past = 0; past <= position; past++) total += scores[past] = expf(scores[past] - largest);
        memset(head, 0, (size_t)size * sizeof *head);
        for (int past = 0; past <= position; past++)
            add_scaled(head, scores[past] / total, layer->values + past * stride + start, size);
    }
    add_to_stream(model, &layer->attention_out, model->hidden);
}

static float gelu(float x) { return 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x))); }

static void perceive(Model *model, const Layer *layer) {
    normalise(model, &layer->mlp_norm);
    apply(&layer->mlp_in, model->normed, model->hidden);
    for (int i = 0; i < layer->mlp_in.outputs; i++) model->hidden[i] = gelu(model->hidden[i]);
    add_to_stream(model, &layer->mlp_out, model->hidden);
}

void model_feed(Model *model, int token, int position) {
    Range width = {0, model->config.width};
    tensor_read_row(model->token_embedding, token, width, model->stream);
    tensor_read_row(model->position_embedding, position, width, model->update);
    add_scaled(model->stream, 1, model->update, width.count);
    for (int index = 0; index < model->config.layers; index++) {
        attend(model, &model->layers[index], position);
        perceive(model, &model->layers[index]);
    }
}

int model_best_token(Model *model) {
    int width = model->config.width;
    Candidate best = {-INFINITY, 0};
    normalise(model, &model->final_norm);
    for (int i = 0; i < model->tokens.count; i++) {
        float logit = dot(model->normed, model->head + (size_t)i * width, width);
        if (logit > best.logit) best = (Candidate){logit, model->tokens.first + i};
    }
    check(gxclAllGather(&best, model->candidates, sizeof best, gxclUint8, model->comm, NULL));
    best = model->candidates[0];
    for (int rank = 1; rank < model->ranks; rank++)
        if (model->candidates[rank].logit > best.logit) best = model->candidates[rank];
    return best.token;
}
