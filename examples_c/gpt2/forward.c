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

/* Where each rank has a share of the map's inputs, their products are summed over the ranks. */
static void add_to_stream(Model *model, const Linear *map, const float *input) {
    int width = model->config.width;
    multiply(map, input, model->update);
    if (!model->holders)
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

/* Under GXCL_TRACE, adds the stream to this rank's trace, with its previous record as the input. */
static void record(Model *model, const char *operation, int entry, int position) {
    char name[64];
    size_t width = (size_t)model->config.width, inputs = strcmp(operation, "embed") && strcmp(operation, "receive");
    if (entry == 0) snprintf(name, sizeof name, "embedding, position %d", position);
    else snprintf(name, sizeof name, "layer %d, position %d", entry - 1, position);
    gxclTensor_t tensor = {operation, name, model->stream, gxclFloat32, &width, 1, &model->record, inputs};
    check(gxclTraceTensor(&tensor, &model->record, model->comm));
}

/* In a pipeline, takes the stream from the holder of an entry to that of the next. */
static void pass_on(Model *model, int entry, int position) {
    if (!model->holders) return;
    int from = model->holders[entry], to = model->holders[entry + 1];
    size_t width = (size_t)model->config.width;
    if (from != to && from == model->rank) check(gxclSend(model->stream, width, gxclFloat32, to, model->comm, NULL));
    if (from != to && to == model->rank) {
        check(gxclRecv(model->stream, width, gxclFloat32, from, model->comm, NULL));
        record(model, "receive", entry, position);
    }
}

void model_feed(Model *model, int token, int position) {
    if (model_holds(model, 0)) {
        Range width = {0, model->config.width};
        tensor_read_row(model->token_embedding, token, width, model->stream);
        tensor_read_row(model->position_embedding, position, width, model->update);
        add_scaled(model->stream, 1, model->update, width.count);
        record(model, "embed", 0, position);
    }
    for (int entry = 1; entry <= model->config.layers; entry++) {
        pass_on(model, entry - 1, position);
        if (!model_holds(model, entry)) continue;
        attend(model, &model->layers[entry - 1], position);
        record(model, "attention", entry, position);
        perceive(model, &model->layers[entry - 1]);
        record(model, "mlp", entry, position);
    }
    pass_on(model, model->config.layers, position);
}

int model_best_token(Model *model) {
    int width = model->config.width;
    Candidate best = {-INFINITY, 0};
    normalise(model, &model->final_norm);
    for (int i = 0; i < model->tokens.count; i++) {
        float logit = dot(model->normed, model->head + (size_t)i * width, width);
        if (logit > best.logit) best = (Candidate){logit, model->tokens.first + i};
    }
    if (model->holders) {
        check(gxclBcast(&best.token, 1, gxclInt32, model->holders[model->config.layers + 1], model->comm, NULL));
        return best.token;
    }
    check(gxclAllGather(&best, model->candidates, sizeof best, gxclUint8, model->comm, NULL));
    best = model->candidates[0];
    for (int rank = 1; rank < model->ranks; rank++)
        if (model->candidates[rank].logit > best.logit) best = model->candidates[rank];
    return best.token;
}
