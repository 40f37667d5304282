/* The forward pass, one token at a time. All of the engine's communication is in this file. */
#include <math.h>
#include <string.h>

#include "model.h"
#include "util.h"

/* It keeps several partial sums, which the compiler may turn into vectors without changing the order of any sum. */
static float dot(const float *a, const float *b, int count) {
    enum { PARTIAL_SUMS = 16 };
    float partial[PARTIAL_SUMS] = {0};
    int i = 0;
    for (; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS) {
        for (int j = 0; j < PARTIAL_SUMS; j++) partial[j] += a[i + j] * b[i + j];
    }
    float sum = 0;
    for (; i < count; i++) sum += a[i] * b[i];
    for (int j = 0; j < PARTIAL_SUMS; j++) sum += partial[j];
    return sum;
}

static void add_scaled(float *restrict sum, float scale, const float *restrict term, int count) {
    for (int i = 0; i < count; i++) sum[i] += scale * term[i];
}

static void multiply_by_weight(const Linear *linear, const float *input, float *output) {
    memset(output, 0, (size_t)linear->outputs * sizeof *output);
    for (int i = 0; i < linear->inputs; i++) {
        add_scaled(output, input[i], linear->weight + (size_t)i * linear->outputs, linear->outputs);
    }
}

static void apply_linear(const Linear *linear, const float *input, float *output) {
    multiply_by_weight(linear, input, output);
    add_scaled(output, 1, linear->bias, linear->outputs);
}

/* Applies the last map of a block, and adds the result to the residual stream. Each tensor-parallel rank has a share of
 * the map's inputs, so their products are summed over the ranks before the bias is added. */
static void add_to_residual(Model *model, const Linear *linear, const float *input) {
    const int width = model->config.width;
    multiply_by_weight(linear, input, model->update);
    if (model->parallelism == TENSOR_PARALLEL) {
        check(gxclAllReduce(model->update, model->update, (size_t)width, gxclFloat32, gxclSum, model->comm, NULL));
    }
    add_scaled(model->update, 1, linear->bias, width);
    add_scaled(model->residual, 1, model->update, width);
}

/* Puts the layer norm of the residual stream in model->normed. */
static void normalise(Model *model, const Norm *norm) {
    const int width = model->config.width;
    float *normed = model->normed;
    float mean = 0;
    for (int i = 0; i < width; i++) mean += model->residual[i] / (float)width;
    for (int i = 0; i < width; i++) normed[i] = model->residual[i] - mean;
    const float variance = dot(normed, normed, width) / (float)width;
    const float scale = 1 / sqrtf(variance + model->config.norm_epsilon);
    for (int i = 0; i < width; i++) normed[i] = normed[i] * scale * norm->gain[i] + norm->bias[i];
}

/* Replaces the query of one attention head, at `offset` in model->hidden, by the head's result. */
static void run_attention_head(Model *model, const Layer *layer, size_t offset, int position) {
    const int head_size = model->config.width / model->config.heads;
    const size_t cache_stride = (size_t)layer->query.outputs;
    float *head = model->hidden + offset;
    float *scores = model->scores;

    float largest = -INFINITY;
    for (int past = 0; past <= position; past++) {
        scores[past] = dot(head, layer->key_cache + past * cache_stride + offset, head_size) / sqrtf((float)head_size);
        largest = fmaxf(largest, scores[past]);
    }
    float total = 0;
    for (int past = 0; past <= position; past++) {
        scores[past] = expf(scores[past] - largest);
        total += scores[past];
    }
    memset(head, 0, (size_t)head_size * sizeof *head);
    for (int past = 0; past <= position; past++) {
        add_scaled(head, scores[past] / total, layer->value_cache + past * cache_stride + offset, head_size);
    }
}

static void run_attention(Model *model, Layer *layer, int position) {
    const size_t head_size = (size_t)(model->config.width / model->config.heads);
    const size_t own_width = (size_t)layer->query.outputs;
    normalise(model, &layer->attention_norm);
    apply_linear(&layer->query, model->normed, model->hidden);
    apply_linear(&layer->key, model->normed, layer->key_cache + position * own_width);
    apply_linear(&layer->value, model->normed, layer->value_cache + position * own_width);
    for (size_t offset = 0; offset < own_width; offset += head_size) run_attention_head(model, layer, offset, position);
    add_to_residual(model, &layer->attention_out, model->hidden);
}

static float gelu(float x) { return 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x))); }

static void run_mlp(Model *model, const Layer *layer) {
    normalise(model, &layer->mlp_norm);
    apply_linear(&layer->mlp_in, model->normed, model->hidden);
    for (int i = 0; i < layer->mlp_in.outputs; i++) model->hidden[i] = gelu(model->hidden[i]);
    add_to_residual(model, &layer->mlp_out, model->hidden);
}

/* A traced value was computed either from the previous one, or from nothing that is in this rank's trace. */
typedef enum { FROM_PREVIOUS_RECORD, FROM_OUTSIDE } TraceInput;

/* Under GXCL_TRACE, adds the residual stream to this rank's trace. */
static void trace_residual(Model *model, const char *operation, TraceInput input, int entry, int position) {
    char name[64];
    if (entry == EMBEDDING_ENTRY) {
        snprintf(name, sizeof name, "embedding, position %d", position);
    } else {
        snprintf(name, sizeof name, "layer %d, position %d", entry - layer_entry(0), position);
    }
    const size_t width = (size_t)model->config.width;
    const gxclTensor_t tensor = {
        .operation = operation,
        .name = name,
        .data = model->residual,
        .datatype = gxclFloat32,
        .shape = &width,
        .nDims = 1,
        .inputs = &model->trace_record,
        .nInputs = input == FROM_PREVIOUS_RECORD ? 1 : 0,
    };
    check(gxclTraceTensor(&tensor, &model->trace_record, model->comm));
}

/* In a pipeline, moves the residual stream from the rank of an entry to the rank of the next. */
static void pass_to_next_entry(Model *model, int entry, int position) {
    if (model->parallelism != PIPELINE) return;
    const int sender = model->rank_of_entry[entry];
    const int receiver = model->rank_of_entry[entry + 1];
    if (sender == receiver) return;

    const size_t width = (size_t)model->config.width;
    if (model->rank == sender) {
        check(gxclSend(model->residual, width, gxclFloat32, receiver, model->comm, NULL));
    } else if (model->rank == receiver) {
        check(gxclRecv(model->residual, width, gxclFloat32, sender, model->comm, NULL));
        trace_residual(model, "receive", FROM_OUTSIDE, entry, position);
    }
}

void model_feed(Model *model, int token, int position) {
    if (model_holds(model, EMBEDDING_ENTRY)) {
        const Range columns = {0, model->config.width};
        tensor_read_row(model->token_embedding, token, columns, model->residual);
        tensor_read_row(model->position_embedding, position, columns, model->update);
        add_scaled(model->residual, 1, model->update, columns.count);
        trace_residual(model, "embed", FROM_OUTSIDE, EMBEDDING_ENTRY, position);
    }
    pass_to_next_entry(model, EMBEDDING_ENTRY, position);

    for (int layer = 0; layer < model->config.layers; layer++) {
        const int entry = layer_entry(layer);
        if (model_holds(model, entry)) {
            run_attention(model, &model->layers[layer], position);
            trace_residual(model, "attention", FROM_PREVIOUS_RECORD, entry, position);
            run_mlp(model, &model->layers[layer]);
            trace_residual(model, "mlp", FROM_PREVIOUS_RECORD, entry, position);
        }
        pass_to_next_entry(model, entry, position);
    }
}

static Candidate best_of_own_tokens(Model *model) {
    const int width = model->config.width;
    Candidate best = {-INFINITY, 0};
    normalise(model, &model->final_norm);
    for (int i = 0; i < model->head_tokens.count; i++) {
        const float logit = dot(model->normed, model->head + (size_t)i * width, width);
        if (logit > best.logit) best = (Candidate){logit, model->head_tokens.first + i};
    }
    return best;
}

int model_best_token(Model *model) {
    Candidate best = best_of_own_tokens(model);
    if (model->parallelism == PIPELINE) {
        const int root = model->rank_of_entry[head_entry(&model->config)];
        check(gxclBcast(&best.token, 1, gxclInt32, root, model->comm, NULL));
        return best.token;
    }
    check(gxclAllGather(&best, model->candidates, sizeof best, gxclUint8, model->comm, NULL));
    best = model->candidates[0];
    for (int rank = 1; rank < model->ranks; rank++) {
        if (model->candidates[rank].logit > best.logit) best = model->candidates[rank];
    }
    return best.token;
}
