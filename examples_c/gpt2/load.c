/* Deciding each rank's share of the weights, and reading it. */
#include <stdlib.h>

#include "json.h"
#include "model.h"
#include "util.h"

static int whole_number(const char *config, const char *key, int least) {
    double value = json_number(json_find(config, key));
    if (value < least || value > 1 << 20 || value != (int)value) die("config.json has no valid %s", key);
    return (int)value;
}

Config config_load(const char *folder) {
    char *text = read_text(folder, "config.json");
    Config config = {
        .width = whole_number(text, "n_embd", 1),
        .heads = whole_number(text, "n_head", 1),
        .layers = whole_number(text, "n_layer", 1),
        .positions = whole_number(text, "n_positions", 1),
        .vocabulary = whole_number(text, "vocab_size", 1),
        .end_of_text = whole_number(text, "eos_token_id", 0),
        .epsilon = (float)json_number(json_find(text, "layer_norm_epsilon")),
    };
    if (config.epsilon < 0) die("config.json has no valid layer_norm_epsilon");
    if (config.width % config.heads != 0) die("config.json's n_embd is not a multiple of its n_head");
    free(text);
    return config;
}

static Range all(int count) { return (Range){0, count}; }

/* This rank's part of `units` things that are `size` wide. Parts differ by at most one unit. */
static Range share(const Model *model, int units, int size) {
    if (model->holders) return all(units * size);
    long first = (long)units * model->rank / model->ranks, end = (long)units * (model->rank + 1) / model->ranks;
    return (Range){(int)first * size, (int)(end - first) * size};
}

static Tensor find(const Safetensors *file, int layer, const char *module, const char *part, int rows, int columns) {
    char name[64];
    snprintf(name, sizeof name, "%s.%s", module, part);
    return safetensors_find(file, layer, name, rows, columns);
}

static Norm load_norm(const Safetensors *file, int layer, const char *module, int width) {
    return (Norm){tensor_read(find(file, layer, module, "weight", 1, width), all(1), all(width)),
                  tensor_read(find(file, layer, module, "bias", 1, width), all(1), all(width))};
}

/* The given inputs and outputs of a linear map that has `rows` by `columns` in all. */
static Linear load_linear(const Safetensors *file, int layer, const char *module, int rows, int columns, Range inputs,
                          Range outputs) {
    return (Linear){tensor_read(find(file, layer, module, "weight", rows, columns), inputs, outputs),
                    tensor_read(find(file, layer, module, "bias", 1, columns), all(1), outputs), inputs.count, outputs.count};
}

/* A block's first map is split by output and its second by input, so nothing is exchanged between the two. */
static Layer load_layer(const Model *model, const Safetensors *file, int index) {
    int width = model->config.width;
    Range heads = share(model, model->config.heads, width / model->config.heads), hidden = share(model, 4 * width, 1);
    Layer layer = {
        .attention_norm = load_norm(file, index, "ln_1", width),
        .mlp_norm = load_norm(file, index, "ln_2", width),
        .attention_out = load_linear(file, index, "attn.c_proj", width, width, heads, all(width)),
        .mlp_in = load_linear(file, index, "mlp.c_fc", width, 4 * width, all(width), hidden),
        .mlp_out = load_linear(file, index, "mlp.c_proj", 4 * width, width, hidden, all(width)),
        .keys = allocate((size_t)model->config.positions * heads.count, sizeof(float)),
        .values = allocate((size_t)model->config.positions * heads.count, sizeof(float)),
    };
    /* The file holds the three side by side. */
    Linear *parts[] = {&layer.query, &layer.key, &layer.value};
    for (int part = 0; part < 3; part++) {
        Range outputs = {part * width + heads.first, heads.count};
        *parts[part] = load_linear(file, index, "attn.c_attn", width, 3 * width, all(width), outputs);
    }
    return layer;
}

/* Every rank computes the same placement. With no limit on memory, the planner only evens out the stages. */
static int *place_entries(Config config, int ranks) {
    int entries = config.layers + 2, *holders = allocate((size_t)entries, sizeof(int));
    size_t *bytes = allocate((size_t)entries, sizeof(size_t)), *budgets = allocate((size_t)ranks, sizeof(size_t));
    uint64_t *costs = allocate((size_t)entries, sizeof(uint64_t));
    size_t row = (size_t)config.width * sizeof(float);
    for (int entry = 0; entry < entries; entry++) {
        int is_layer = entry > 0 && entry <= config.layers;
        bytes[entry] = row * (size_t)(is_layer ? 12 * config.width : config.vocabulary);
        /* A token reads every weight once, but only two rows of the embeddings. */
        costs[entry] = entry == 0 ? 2 * row : bytes[entry];
    }
    for (int rank = 0; rank < ranks; rank++) budgets[rank] = SIZE_MAX;
    check(gxclPlanPlacement(bytes, costs, entries, budgets, NULL, ranks, holders));
    free(bytes), free(budgets), free(costs);
    return holders;
}

int model_holds(const Model *model, int entry) { return !model->holders || model->holders[entry] == model->rank; }

Model model_load(const char *folder, Config config, int is_pipeline, gxclComm_t comm) {
    Model model = {.config = config, .comm = comm};
    check(gxclCommUserRank(comm, &model.rank));
    check(gxclCommCount(comm, &model.ranks));
    if (is_pipeline) model.holders = place_entries(config, model.ranks);
    Safetensors file = safetensors_open(folder);
    model.token_embedding = find(&file, -1, "wte", "weight", config.vocabulary, config.width);
    model.position_embedding = find(&file, -1, "wpe", "weight", config.positions, config.width);
    model.layers = allocate((size_t)config.layers, sizeof(Layer));
    for (int index = 0; index < config.layers; index++)
        if (model_holds(&model, 1 + index)) model.layers[index] = load_layer(&model, &file, index);
    model.final_norm = load_norm(&file, -1, "ln_f", config.width);
    model.tokens = model_holds(&model, config.layers + 1) ? share(&model, config.vocabulary, 1) : all(0);
    model.head = tensor_read(model.token_embedding, model.tokens, all(config.width));

    size_t width = (size_t)config.width;
    model.stream = allocate(width, sizeof(float));
    model.normed = allocate(width, sizeof(float));
    model.update = allocate(width, sizeof(float));
    model.hidden = allocate(4 * width, sizeof(float));
    model.scores = allocate((size_t)config.positions, sizeof(float));
    model.candidates = allocate((size_t)model.ranks, sizeof(Candidate));
    return model;
}
