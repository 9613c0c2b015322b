/* Byte-pair encoding: a word starts as one token for each byte, and neighbours are merged in the
 * order of a list. Tokens are kept as files spell them, with a printable character for each byte.
 */
#ifndef FERRY_FORMATS_TEXT_BPE_H
#define FERRY_FORMATS_TEXT_BPE_H

#include "formats/text/passage.h"

enum {
    BYTE_VALUES = 256
};

/* A hash table of indices, each -1 where there is none. It takes a sixth of the memory of a `map`,
 * which matters for 280,000 merges. */
typedef struct index_table {
    int32_t *slots;
    size_t mask;
} index_table;

struct bpe_token {
    uint32_t start, size;
    int32_t id;
    bool is_reached; /* merging its bytes has given it, which need not be done again */
};

struct bpe_merge {
    int32_t left, right, merged;
};

struct bpe_symbol {
    int32_t id, previous, next;
    uint8_t mark;
};

/* Start from zero. Add the tokens, call bpe_index_tokens, add the merges, and call
 * bpe_index_merges. In every call, a lack of memory shows in the zone. */
typedef struct bpe {
    VECTOR(char) spellings;
    VECTOR(struct bpe_token)
    tokens;
    VECTOR(struct bpe_merge) merges; /* by rank */
    index_table token_index, merge_index;
    size_t distinct;               /* spellings */
    size_t longest;                /* of the spellings */
    int32_t byte_ids[BYTE_VALUES]; /* -1 for a byte that has no token, and is dropped */
    bool takes_whole_words;        /* a word that is a token is not merged from its bytes */

    /* Room to work in. */
    VECTOR(char) spelled;
    VECTOR(struct bpe_symbol)
    symbols;
    VECTOR(uint64_t) queue;
} bpe;

void bpe_add_token(zone *zone, bpe *model, const char *spelling, size_t size, int32_t id);
void bpe_index_tokens(zone *zone, bpe *model);
/* The id of a spelling, or -1. */
int32_t bpe_find(const bpe *model, const char *spelling, size_t size);

/* The right token is spelled from `middle` on. False if either, or the whole, is no token. */
bool bpe_add_merge(zone *zone, bpe *model, const char *spelling, size_t middle, size_t size);
/* The same for the two spellings with a space between them. */
bool bpe_add_spaced_merge(zone *zone, bpe *model, const char *pair, size_t size);
void bpe_index_merges(zone *zone, bpe *model);

/* Appends a word's tokens, in O(n log n) time. */
void bpe_encode(zone *zone, bpe *model, passage word, token_list *tokens);

#endif
