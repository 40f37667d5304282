#include "tokenizer.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#include "json.h"
#include "util.h"

enum { LONGEST_TOKEN = 512 };

/* The files write printable bytes as themselves, and the others, in order, as the characters from U+0100. */
static char byte_of(unsigned character) {
    if (character < 256) return (char)character;
    unsigned index = character - 256;
    return (char)(index <= 32 ? index : index <= 66 ? index + 94 : 173);
}

static int compare_tokens(const void *a, const void *b) {
    const Token *x = a, *y = b;
    return x->length != y->length ? x->length - y->length : memcmp(x->bytes, y->bytes, (size_t)x->length);
}

static int compare_merges(const void *a, const void *b) {
    const Merge *x = a, *y = b;
    return x->left != y->left ? x->left - y->left : x->right - y->right;
}

static int id_of(const Tokenizer *tokenizer, const char *bytes, int length) {
    Token key = {(char *)bytes, length, 0};
    Token *found = bsearch(&key, tokenizer->by_bytes, (size_t)tokenizer->token_count, sizeof key, compare_tokens);
    if (!found) die("vocab.json lacks a token that merges.txt or the prompt needs; are both files whole?");
    return found->id;
}

static void load_vocabulary(Tokenizer *tokenizer, char *text) {
    size_t count = (size_t)tokenizer->token_count;
    tokenizer->by_id = allocate(count, sizeof(Token));
    for (const char *key = json_first(text); key; key = json_next(json_next(key))) {
        char bytes[LONGEST_TOKEN];
        int length = 0;
        for (const char *at = key + (*key == '"'); *at && *at != '"' && length < LONGEST_TOKEN;)
            bytes[length++] = byte_of(json_character(&at));
        double id = json_number(json_next(key));
        if (id < 0 || id >= (double)count) die("vocab.json has an id outside config.json's vocab_size");
        tokenizer->by_id[(int)id] = (Token){memcpy(allocate((size_t)length, 1), bytes, (size_t)length), length, (int)id};
    }
    for (size_t id = 0; id < count; id++)
        if (!tokenizer->by_id[id].bytes) die("vocab.json has no token %zu; is it cut short?", id);
    tokenizer->by_bytes = memcpy(allocate(count, sizeof(Token)), tokenizer->by_id, count * sizeof(Token));
    qsort(tokenizer->by_bytes, count, sizeof(Token), compare_tokens);
    free(text);
}

static void load_merges(Tokenizer *tokenizer, char *text) {
    tokenizer->merges = allocate(strlen(text) / 3 + 1, sizeof(Merge));
    for (const char *line = strtok(text, "\r\n"); line; line = strtok(NULL, "\r\n")) {
        if (strncmp(line, "#version", 8) == 0) continue;
        char bytes[LONGEST_TOKEN];
        int length = 0, split = 0;
        for (const char *at = line; *at && length < LONGEST_TOKEN;) {
            unsigned character = utf8_character(&at);
            if (character != ' ') bytes[length++] = byte_of(character);
            else if (split == 0) split = length;
        }
        if (split == 0 || split == length) die("merge %d of merges.txt is not two tokens", tokenizer->merge_count + 1);
        int priority = tokenizer->merge_count++;
        tokenizer->merges[priority] = (Merge){id_of(tokenizer, bytes, split), id_of(tokenizer, bytes + split, length - split),
                                              id_of(tokenizer, bytes, length), priority};
    }
    /* Every token is a byte, a merge or the end of text. */
    if (tokenizer->merge_count < tokenizer->token_count - 257) die("merges.txt is cut short");
    qsort(tokenizer->merges, (size_t)tokenizer->merge_count, sizeof(Merge), compare_merges);
    free(text);
}

Tokenizer tokenizer_load(const char *folder, int token_count) {
    /* For the classes of characters beyond ASCII, which are close to the Unicode ones that GPT-2 was trained with. */
    setlocale(LC_CTYPE, "C.UTF-8");
    Tokenizer tokenizer = {.token_count = token_count};
    load_vocabulary(&tokenizer, read_text(folder, "vocab.json"));
    load_merges(&tokenizer, read_text(folder, "merges.txt"));
    return tokenizer;
}

typedef enum { END, SPACE, LETTER, DIGIT, OTHER } Class;

static Class class_at(const char *at) {
    if (!*at) return END;
    wint_t character = utf8_character(&at);
    if (iswspace(character) || character == 0xa0) return SPACE;
    return iswdigit(character) ? DIGIT : iswalpha(character) ? LETTER : OTHER;
}

/* A word is an English contraction, a run of one class with at most one space before it, or a run of spaces. */
static const char *end_of_word(const char *word) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof contractions / sizeof *contractions; i++)
        if (strncmp(word, contractions[i], strlen(contractions[i])) == 0) return word + strlen(contractions[i]);
    const char *at = word + (*word == ' ' && class_at(word + 1) > SPACE), *last = at;
    Class class = class_at(at);
    while (class_at(at) == class) {
        last = at;
        utf8_character(&at);
    }
    /* The last of several spaces is left for the next word. */
    return class == SPACE && *at && last > word ? last : at;
}

/* Applies the earliest merge that fits until none does, and returns the new count. */
static int merge(const Tokenizer *tokenizer, int *ids, int count) {
    for (;; count--) {
        const Merge *best = NULL;
        int place = 0;
        for (int i = 0; i + 1 < count; i++) {
            Merge key = {.left = ids[i], .right = ids[i + 1]};
            const Merge *found = bsearch(&key, tokenizer->merges, (size_t)tokenizer->merge_count, sizeof key, compare_merges);
            if (found && (!best || found->priority < best->priority)) best = found, place = i;
        }
        if (!best) return count;
        ids[place] = best->merged;
        memmove(ids + place + 1, ids + place + 2, (size_t)(count - place - 2) * sizeof *ids);
    }
}

int tokenizer_encode(const Tokenizer *tokenizer, const char *text, int *ids) {
    int count = 0;
    for (const char *end; *text; text = end) {
        end = end_of_word(text);
        for (int i = 0; i < end - text; i++) ids[count + i] = id_of(tokenizer, text + i, 1);
        count += merge(tokenizer, ids + count, (int)(end - text));
    }
    return count;
}
