/* Decides each rank's share of the weights, and reads it. */
#include <stdlib.h>

#include "json.h"
#include "model.h"
#include "util.h"

/* The MLP is this many times as wide as the residual stream. */
enum { MLP_FACTOR = 4 };

static int whole_number(const char *json, const char *key, int minimum) {
    const double value = json_number(json_find(json, key));
    if (value < minimum || value > (1 << 20) || value != (int)value) die("config.json has no valid %s", key);
    return (int)value;
}

Config config_load(const char *folder) {
    char *json = read_text(folder, "config.json");
    const Config config = {
        .width = whole_number(json, "n_embd", 1),
        .heads = whole_number(json, "n_head", 1),
        .layers = whole_number(json, "n_layer", 1),
        .max_positions = whole_number(json, "n_positions", 1),
        .vocabulary_size = whole_number(json, "vocab_size", 1),
        .end_of_text_token = whole_number(json, "eos_token_id", 0),
        .norm_epsilon = (float)json_number(json_find(json, "layer_norm_epsilon")),
    };
    if (config.norm_epsilon < 0) die("config.json has no valid layer_norm_epsilon");
    if (config.width % config.heads != 0) die("config.json's n_embd is not a multiple of its n_head");
    free(json);
    return config;
}

static Range all(int count) { return (Range){0, count}; }

/* Returns this rank's columns of `units` things that are each `unit_size` wide. Shares differ by at most one unit. */
static Range own_share(const Model *model, int units, int unit_size) {
    if (model->parallelism == PIPELINE) return all(units * unit_size);
    const long first = (long)units * model->rank / model->ranks;
    const long end = (long)units * (model->rank + 1) / model->ranks;
    return (Range){(int)first * unit_size, (int)(end - first) * unit_size};
}

/* A module of the PyTorch model, which has a weight and a bias in the file. */
typedef struct {
    const Safetensors *file;
    /* This is NO_LAYER for the embeddings and the final norm. */
    int layer;
    const char *name;
} Module;

static Tensor find_parameter(Module module, const char *parameter, int rows, int columns) {
    char name[64];
    snprintf(name, sizeof name, "%s.%s", module.name, parameter);
    return safetensors_find(module.file, module.layer, name, rows, columns);
}

static Norm load_norm(Module module, int width) {
    return (Norm){
        .gain = tensor_read(find_parameter(module, "weight", 1, width), all(1), all(width)),
        .bias = tensor_read(find_parameter(module, "bias", 1, width), all(1), all(width)),
    };
}

/* Reads the given inputs and outputs of a linear map that has `rows` inputs and `columns` outputs in all. */
static Linear load_linear(Module module, int rows, int columns, Range inputs, Range outputs) {
    return (Linear){
        .weight = tensor_read(find_parameter(module, "weight", rows, columns), inputs, outputs),
        .bias = tensor_read(find_parameter(module, "bias", 1, columns), all(1), outputs),
        .inputs = inputs.count,
        .outputs = outputs.count,
    };
}

/* A block's first map is split by output and its second by input, so nothing is exchanged between the two. */
static Layer load_layer(const Model *model, const Safetensors *file, int index) {
    const int width = model->config.width;
    const int mlp_width = MLP_FACTOR * width;
    const Range heads = own_share(model, model->config.heads, width / model->config.heads);
    const Range hidden = own_share(model, mlp_width, 1);
    const size_t cache_values = (size_t)model->config.max_positions * heads.count;

    /* The file holds the maps for queries, keys and values side by side in one matrix. */
    const Module attention_in = {file, index, "attn.c_attn"};
    const Range keys = {width + heads.first, heads.count};
    const Range values = {2 * width + heads.first, heads.count};
    return (Layer){
        .attention_norm = load_norm((Module){file, index, "ln_1"}, width),
        .query = load_linear(attention_in, width, 3 * width, all(width), heads),
        .key = load_linear(attention_in, width, 3 * width, all(width), keys),
        .value = load_linear(attention_in, width, 3 * width, all(width), values),
        .attention_out = load_linear((Module){file, index, "attn.c_proj"}, width, width, heads, all(width)),
        .mlp_norm = load_norm((Module){file, index, "ln_2"}, width),
        .mlp_in = load_linear((Module){file, index, "mlp.c_fc"}, width, mlp_width, all(width), hidden),
        .mlp_out = load_linear((Module){file, index, "mlp.c_proj"}, mlp_width, width, hidden, all(width)),
        .key_cache = allocate(cache_values, sizeof(float)),
        .value_cache = allocate(cache_values, sizeof(float)),
    };
}

/* Returns the rank of each entry, on which all ranks agree. With no limit on memory, the planner only evens out the
 * stages. */
static int *place_entries(const Config *config, int ranks) {
    const int entries = entry_count(config);
    const size_t row_bytes = (size_t)config->width * sizeof(float);
    /* A layer has four square matrices for attention, and two for the MLP that are each MLP_FACTOR times as large. */
    const size_t layer_rows = (4 + 2 * MLP_FACTOR) * (size_t)config->width;

    size_t *bytes = allocate((size_t)entries, sizeof *bytes);
    uint64_t *costs = allocate((size_t)entries, sizeof *costs);
    for (int entry = 0; entry < entries; entry++) {
        const int is_layer = entry != EMBEDDING_ENTRY && entry != head_entry(config);
        bytes[entry] = row_bytes * (is_layer ? layer_rows : (size_t)config->vocabulary_size);
        /* A token reads every weight once, but only two rows of the embeddings. */
        costs[entry] = entry == EMBEDDING_ENTRY ? 2 * row_bytes : bytes[entry];
    }
    size_t *budgets = allocate((size_t)ranks, sizeof *budgets);
    for (int rank = 0; rank < ranks; rank++) budgets[rank] = SIZE_MAX;

    int *rank_of_entry = allocate((size_t)entries, sizeof *rank_of_entry);
    check(gxclPlanPlacement(bytes, costs, entries, budgets, NULL, ranks, rank_of_entry));
    free(bytes);
    free(costs);
    free(budgets);
    return rank_of_entry;
}

static void load_weights(Model *model, const char *folder) {
    const Config *config = &model->config;
    const Safetensors file = safetensors_open(folder);
    const Module tokens = {&file, NO_LAYER, "wte"};
    const Module positions = {&file, NO_LAYER, "wpe"};
    model->token_embedding = find_parameter(tokens, "weight", config->vocabulary_size, config->width);
    model->position_embedding = find_parameter(positions, "weight", config->max_positions, config->width);

    model->layers = allocate((size_t)config->layers, sizeof(Layer));
    for (int layer = 0; layer < config->layers; layer++) {
        if (model_holds(model, layer_entry(layer))) model->layers[layer] = load_layer(model, &file, layer);
    }

    model->final_norm = load_norm((Module){&file, NO_LAYER, "ln_f"}, config->width);
    if (model_holds(model, head_entry(config))) model->head_tokens = own_share(model, config->vocabulary_size, 1);
    model->head = tensor_read(model->token_embedding, model->head_tokens, all(config->width));
}

Model model_load(const char *folder, Config config, Parallelism parallelism, gxclComm_t comm) {
    Model model = {.config = config, .parallelism = parallelism, .comm = comm};
    check(gxclCommUserRank(comm, &model.rank));
    check(gxclCommCount(comm, &model.ranks));
    if (parallelism == PIPELINE) model.rank_of_entry = place_entries(&config, model.ranks);
    load_weights(&model, folder);

    const size_t width = (size_t)config.width;
    model.residual = allocate(width, sizeof(float));
    model.normed = allocate(width, sizeof(float));
    model.update = allocate(width, sizeof(float));
    model.hidden = allocate(MLP_FACTOR * width, sizeof(float));
    model.scores = allocate((size_t)config.max_positions, sizeof(float));
    model.candidates = allocate((size_t)model.ranks, sizeof(Candidate));
    return model;
}
