/* Prints GPT-2's greedy continuation of a prompt, computed by all ranks together. */
#define _POSIX_C_SOURCE 200809L
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"
#include "tokenizer.h"
#include "util.h"

static const char USAGE[] =
    "usage: gxcl run -n RANKS -- gpt2 --model DIR [--tokens 24] [--pipeline] PROMPT\n"
    "DIR holds model.safetensors, vocab.json, merges.txt and config.json of openai-community/gpt2.";

typedef struct {
    const char *folder, *prompt;
    long tokens;
    int is_pipeline;
} Options;

static Options parse_options(int argc, char **argv) {
    static const struct option known[] = {
        {"model", required_argument, NULL, 'm'}, {"tokens", required_argument, NULL, 't'},
        {"pipeline", no_argument, NULL, 'p'},    {"help", no_argument, NULL, 'h'}, {0}};
    Options options = {.tokens = 24};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        char *end;
        switch (option) {
        case 'm': options.folder = optarg; break;
        case 't':
            options.tokens = strtol(optarg, &end, 10);
            if (*end || end == optarg || options.tokens < 0) die("--tokens takes a whole number, not \"%s\"", optarg);
            break;
        case 'p': options.is_pipeline = 1; break;
        case 'h': puts(USAGE); exit(0);
        default: die("%s", USAGE);
        }
    }
    if (!options.folder || optind != argc - 1) die("%s", USAGE);
    options.prompt = argv[optind];
    return options;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    Options options = parse_options(argc, argv);
    gxclComm_t comm;
    check(gxclCommInitFromEnv(&comm));

    Config config = config_load(options.folder);
    Tokenizer tokenizer = tokenizer_load(options.folder, config.vocabulary);
    size_t prompt_bytes = strlen(options.prompt);
    if (prompt_bytes == 0) die("the prompt is empty");
    if (prompt_bytes > 16 * (size_t)config.positions) die("the prompt is over %d bytes", 16 * config.positions);
    int *prompt = allocate(prompt_bytes, sizeof(int)), length = tokenizer_encode(&tokenizer, options.prompt, prompt);
    if (options.tokens > config.positions - length)
        die("%d tokens of prompt and %ld new ones exceed the model's %d", length, options.tokens, config.positions);

    Model model = model_load(options.folder, config, options.is_pipeline, comm);
    if (model.holders && model.rank == 0) {
        fputs("ranks of the embedding, each layer and the head:", stderr);
        for (int entry = 0; entry < config.layers + 2; entry++) fprintf(stderr, " %d", model.holders[entry]);
        fputs("\n", stderr);
    }
    for (int position = 0; position < length - 1; position++) model_feed(&model, prompt[position], position);
    check(gxclBarrier(comm, NULL));

    double start = seconds();
    int token = prompt[length - 1], made = 0;
    while (made < options.tokens) {
        model_feed(&model, token, length - 1 + made++);
        if ((token = model_best_token(&model)) == config.end_of_text) break;
        if (model.rank == 0) {
            fwrite(tokenizer.by_id[token].bytes, 1, (size_t)tokenizer.by_id[token].length, stdout);
            fflush(stdout);
        }
    }
    if (model.rank == 0) {
        puts("");
        fflush(stdout);
        fprintf(stderr, "%.1f tokens/s (%d tokens, %d ranks)\n", made ? made / (seconds() - start) : 0, made, model.ranks);
    }
    check(gxclCommDestroy(comm));
    return 0;
}
