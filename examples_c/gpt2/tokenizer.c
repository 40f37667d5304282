/* Cuts a text into words, makes a token of each byte, and merges the tokens of each word. */
#include "tokenizer.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#include "json.h"
#include "util.h"

enum { MAX_TOKEN_BYTES = 512 };

/* The files write printable bytes as themselves, and the others as the characters from U+0100. Those others are, in
 * order, 0 to 32, 127 to 160, and 173. */
static char byte_of(unsigned character) {
    if (character < 0x100) return (char)character;
    const unsigned index = character - 0x100;
    if (index <= 32) return (char)index;
    if (index <= 66) return (char)(127 + (index - 33));
    return (char)173;
}

static int compare_tokens(const void *left, const void *right) {
    const Token *a = left;
    const Token *b = right;
    if (a->length != b->length) return a->length - b->length;
    return memcmp(a->bytes, b->bytes, (size_t)a->length);
}

static int compare_merges(const void *left, const void *right) {
    const Merge *a = left;
    const Merge *b = right;
    if (a->left != b->left) return a->left - b->left;
    return a->right - b->right;
}

static int id_of(const Tokenizer *tokenizer, const char *bytes, int length) {
    const Token key = {.bytes = (char *)bytes, .length = length};
    const Token *found = bsearch(&key, tokenizer->by_bytes, (size_t)tokenizer->token_count, sizeof key, compare_tokens);
    if (!found) die("vocab.json lacks a token that merges.txt or the prompt needs; are both files whole?");
    return found->id;
}

static const Merge *find_merge(const Tokenizer *tokenizer, int left, int right) {
    const Merge key = {.left = left, .right = right};
    return bsearch(&key, tokenizer->merges, (size_t)tokenizer->merge_count, sizeof key, compare_merges);
}

/* ---- Loading ---- */

/* Makes a token from a key of vocab.json. */
static Token parse_token(const char *key, int id) {
    char bytes[MAX_TOKEN_BYTES];
    int length = 0;
    const char *cursor = *key == '"' ? key + 1 : key;
    while (*cursor && *cursor != '"' && length < MAX_TOKEN_BYTES) {
        bytes[length] = byte_of(json_read_character(&cursor));
        length++;
    }
    const Token token = {.bytes = allocate((size_t)length, 1), .length = length, .id = id};
    memcpy(token.bytes, bytes, (size_t)length);
    return token;
}

static void load_vocabulary(Tokenizer *tokenizer, const char *folder) {
    char *json = read_text(folder, "vocab.json");
    const size_t count = (size_t)tokenizer->token_count;
    tokenizer->by_id = allocate(count, sizeof(Token));
    for (const char *key = json_first(json); key; key = json_next_key(key)) {
        const double id = json_number(json_next(key));
        if (id < 0 || id >= (double)count) die("vocab.json has an id outside config.json's vocab_size");
        tokenizer->by_id[(int)id] = parse_token(key, (int)id);
    }
    free(json);
    for (size_t id = 0; id < count; id++) {
        if (!tokenizer->by_id[id].bytes) die("vocab.json has no token %zu; is it cut short?", id);
    }

    tokenizer->by_bytes = allocate(count, sizeof(Token));
    memcpy(tokenizer->by_bytes, tokenizer->by_id, count * sizeof(Token));
    qsort(tokenizer->by_bytes, count, sizeof(Token), compare_tokens);
}

/* Makes a merge from a line of merges.txt, which has two tokens with a space between them. */
static Merge parse_merge(const Tokenizer *tokenizer, const char *line, int priority) {
    char bytes[MAX_TOKEN_BYTES];
    int length = 0;
    int left_length = 0;
    const char *cursor = line;
    while (*cursor && length < MAX_TOKEN_BYTES) {
        const unsigned character = utf8_read_character(&cursor);
        if (character != ' ') {
            bytes[length] = byte_of(character);
            length++;
        } else if (left_length == 0) {
            left_length = length;
        }
    }
    if (left_length == 0 || left_length == length) die("merge %d of merges.txt is not two tokens", priority + 1);
    return (Merge){
        .left = id_of(tokenizer, bytes, left_length),
        .right = id_of(tokenizer, bytes + left_length, length - left_length),
        .merged = id_of(tokenizer, bytes, length),
        .priority = priority,
    };
}

static void load_merges(Tokenizer *tokenizer, const char *folder) {
    enum { MIN_LINE_BYTES = 3, BYTE_TOKENS = 256 };
    char *text = read_text(folder, "merges.txt");
    tokenizer->merges = allocate(strlen(text) / MIN_LINE_BYTES + 1, sizeof(Merge));
    for (const char *line = strtok(text, "\r\n"); line; line = strtok(NULL, "\r\n")) {
        if (strncmp(line, "#version", strlen("#version")) == 0) continue;
        tokenizer->merges[tokenizer->merge_count] = parse_merge(tokenizer, line, tokenizer->merge_count);
        tokenizer->merge_count++;
    }
    free(text);
    /* Every token is a byte, a merge or the end of text. */
    if (BYTE_TOKENS + tokenizer->merge_count + 1 < tokenizer->token_count) die("merges.txt is cut short");
    qsort(tokenizer->merges, (size_t)tokenizer->merge_count, sizeof(Merge), compare_merges);
}

Tokenizer tokenizer_load(const char *folder, int token_count) {
    /* This locale classifies the characters beyond ASCII nearly as the Unicode tables of GPT-2's training did. */
    setlocale(LC_CTYPE, "C.UTF-8");
    Tokenizer tokenizer = {.token_count = token_count};
    load_vocabulary(&tokenizer, folder);
    load_merges(&tokenizer, folder);
    return tokenizer;
}

/* ---- Encoding ---- */

typedef enum { END_OF_TEXT, SPACE, LETTER, DIGIT, OTHER } CharacterClass;

static CharacterClass class_at(const char *text) {
    enum { NO_BREAK_SPACE = 0xa0 };
    if (!*text) return END_OF_TEXT;
    const wint_t character = utf8_read_character(&text);
    if (iswspace(character) || character == NO_BREAK_SPACE) return SPACE;
    if (iswdigit(character)) return DIGIT;
    return iswalpha(character) ? LETTER : OTHER;
}

/* A word is an English contraction, a run of one class with at most one space before it, or a run of spaces. */
static const char *end_of_word(const char *word) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof contractions / sizeof *contractions; i++) {
        const size_t length = strlen(contractions[i]);
        if (strncmp(word, contractions[i], length) == 0) return word + length;
    }

    const int has_leading_space = *word == ' ' && class_at(word + 1) != SPACE && class_at(word + 1) != END_OF_TEXT;
    const char *end = has_leading_space ? word + 1 : word;
    const CharacterClass class = class_at(end);
    const char *last_character = end;
    while (class_at(end) == class) {
        last_character = end;
        utf8_read_character(&end);
    }
    /* The last of several spaces is left for the next word. */
    if (class == SPACE && *end && last_character > word) return last_character;
    return end;
}

/* Applies the merge of the lowest priority that fits until none does, and returns the count that is left. */
static int apply_merges(const Tokenizer *tokenizer, int *ids, int count) {
    for (;;) {
        const Merge *best = NULL;
        int best_index = 0;
        for (int i = 0; i + 1 < count; i++) {
            const Merge *merge = find_merge(tokenizer, ids[i], ids[i + 1]);
            if (merge && (!best || merge->priority < best->priority)) {
                best = merge;
                best_index = i;
            }
        }
        if (!best) return count;
        ids[best_index] = best->merged;
        memmove(ids + best_index + 1, ids + best_index + 2, (size_t)(count - best_index - 2) * sizeof *ids);
        count--;
    }
}

int tokenizer_encode(const Tokenizer *tokenizer, const char *text, int *ids) {
    int count = 0;
    const char *word = text;
    while (*word) {
        const int length = (int)(end_of_word(word) - word);
        for (int i = 0; i < length; i++) ids[count + i] = id_of(tokenizer, word + i, 1);
        count += apply_merges(tokenizer, ids + count, length);
        word += length;
    }
    return count;
}
