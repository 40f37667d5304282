/* Prints GPT-2's greedy continuation of a prompt, computed by all ranks together.
 *
 * model.h says how the model is split, and forward.c has the communication. The other files read the model's files. */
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
    const char *folder;
    const char *prompt;
    long new_tokens;
    Parallelism parallelism;
} Options;

typedef struct {
    int *tokens;
    int length;
} Prompt;

static long parse_token_count(const char *text) {
    char *end;
    const long count = strtol(text, &end, 10);
    if (end == text || *end != '\0' || count < 0) die("--tokens takes a whole number, not \"%s\"", text);
    return count;
}

static Options parse_options(int argc, char **argv) {
    static const struct option known[] = {
        {"model", required_argument, NULL, 'm'},
        {"tokens", required_argument, NULL, 't'},
        {"pipeline", no_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    Options options = {.new_tokens = 24, .parallelism = TENSOR_PARALLEL};
    int option;
    while ((option = getopt_long(argc, argv, "h", known, NULL)) != -1) {
        switch (option) {
        case 'm': options.folder = optarg; break;
        case 't': options.new_tokens = parse_token_count(optarg); break;
        case 'p': options.parallelism = PIPELINE; break;
        case 'h': puts(USAGE); exit(0);
        default: die("%s", USAGE);
        }
    }
    if (!options.folder || optind != argc - 1) die("%s", USAGE);
    options.prompt = argv[optind];
    return options;
}

static Prompt encode_prompt(const Options *options, const Config *config, const Tokenizer *tokenizer) {
    /* Encoding a word takes quadratic time, so a prompt that is far too long is refused before that. */
    const int max_bytes = 16 * config->max_positions;
    const size_t bytes = strlen(options->prompt);
    if (bytes == 0) die("the prompt is empty");
    if (bytes > (size_t)max_bytes) die("the prompt is over %d bytes", max_bytes);

    Prompt prompt = {.tokens = allocate(bytes, sizeof(int))};
    prompt.length = tokenizer_encode(tokenizer, options->prompt, prompt.tokens);
    if (options->new_tokens > config->max_positions - prompt.length) {
        die("%d tokens of prompt and %ld new ones exceed the model's %d", prompt.length, options->new_tokens,
            config->max_positions);
    }
    return prompt;
}

static void print_placement(const Model *model) {
    fputs("ranks of the embedding, each layer and the head:", stderr);
    for (int entry = 0; entry < entry_count(&model->config); entry++) {
        fprintf(stderr, " %d", model->rank_of_entry[entry]);
    }
    fputs("\n", stderr);
}

static double now_in_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Continues from the token at a position, and prints each new token on rank 0. Returns how many it has made. */
static int generate(Model *model, const Tokenizer *tokenizer, int token, int position, long max_tokens) {
    int count = 0;
    while (count < max_tokens) {
        model_feed(model, token, position + count);
        token = model_best_token(model);
        count++;
        if (token == model->config.end_of_text_token) break;
        if (model->rank == 0) {
            fwrite(tokenizer->by_id[token].bytes, 1, (size_t)tokenizer->by_id[token].length, stdout);
            fflush(stdout);
        }
    }
    return count;
}

int main(int argc, char **argv) {
    const Options options = parse_options(argc, argv);
    gxclComm_t comm;
    check(gxclCommInitFromEnv(&comm));

    const Config config = config_load(options.folder);
    const Tokenizer tokenizer = tokenizer_load(options.folder, config.vocabulary_size);
    const Prompt prompt = encode_prompt(&options, &config, &tokenizer);
    Model model = model_load(options.folder, config, options.parallelism, comm);
    if (model.parallelism == PIPELINE && model.rank == 0) print_placement(&model);

    const int last = prompt.length - 1;
    for (int position = 0; position < last; position++) model_feed(&model, prompt.tokens[position], position);
    check(gxclBarrier(comm, NULL));

    const double start = now_in_seconds();
    const int count = generate(&model, &tokenizer, prompt.tokens[last], last, options.new_tokens);
    if (model.rank == 0) {
        puts("");
        fflush(stdout);
        const double rate = count == 0 ? 0 : count / (now_in_seconds() - start);
        fprintf(stderr, "%.1f tokens/s (%d tokens, %d ranks)\n", rate, count, model.ranks);
    }
    check(gxclCommDestroy(comm));
    return 0;
}
