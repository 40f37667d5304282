/* GPT-2's byte-level BPE, from vocab.json and merges.txt. */
#ifndef GPT2_TOKENIZER_H
#define GPT2_TOKENIZER_H

typedef struct {
    char *bytes;
    int length, id;
} Token;

typedef struct { int left, right, merged, priority; } Merge;

typedef struct {
    Token *by_id, *by_bytes;
    Merge *merges;
    int token_count, merge_count;
} Tokenizer;

Tokenizer tokenizer_load(const char *folder, int token_count);
/* `ids` needs room for an id a byte. Returns how many there are. */
int tokenizer_encode(const Tokenizer *tokenizer, const char *text, int *ids);

#endif
