/* GPT-2's byte-level byte-pair encoding, from vocab.json and merges.txt. */
#ifndef GPT2_TOKENIZER_H
#define GPT2_TOKENIZER_H

typedef struct {
    char *bytes;
    int length;
    int id;
} Token;

/* A rule that joins two neighbouring tokens. The lowest priority, which is the earliest in the file, goes first. */
typedef struct {
    int left;
    int right;
    int merged;
    int priority;
} Merge;

typedef struct {
    /* Both arrays hold all tokens, in different orders. */
    Token *by_id;
    Token *by_bytes;
    int token_count;
    /* The merges are sorted by their left and right tokens. */
    Merge *merges;
    int merge_count;
} Tokenizer;

Tokenizer tokenizer_load(const char *folder, int token_count);

/* Stores the text's tokens in `ids`, which needs room for one for each byte, and returns how many there are. */
int tokenizer_encode(const Tokenizer *tokenizer, const char *text, int *ids);

#endif
