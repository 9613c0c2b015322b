#include "formats/text/bpe.h"

#include "base/map.h"
#include "base/random.h"
#include "formats/encoding.h"

#include <string.h>

static index_table table_create(zone *zone, size_t count) {
    size_t size = 1;
    while (size <= count + count / 2) {
        size *= 2;
    }
    return (index_table){zone_indices(zone, size), size - 1};
}

/* ---- Tokens ---- */

/* A printable character of Latin-1 stands for itself. The other bytes are numbered from U+0100. */
static size_t spell(unsigned char byte, char spelling[4]) {
    uint32_t code = byte <= ' '                    ? 0x100U + byte
                    : byte >= 0x7f && byte <= 0xa0 ? 0x121U + byte - 0x7f
                    : byte == 0xad                 ? 0x143U
                                                   : byte;
    *spelling = (char)code;
    return code < 0x80 ? 1 : utf8_encode(code, spelling);
}

static int32_t *token_slot(const bpe *model, const char *spelling, size_t size) {
    for (size_t at = (size_t)hash_bytes(spelling, size);; at++) {
        int32_t *slot = &model->token_index.slots[at & model->token_index.mask];
        if (*slot < 0) {
            return slot;
        }
        const struct bpe_token *token = &model->tokens.items[*slot];
        if (token->size == size && !memcmp(model->spellings.items + token->start, spelling, size)) {
            return slot;
        }
    }
}

int32_t bpe_find(const bpe *model, const char *spelling, size_t size) {
    int32_t index = model->token_index.slots ? *token_slot(model, spelling, size) : -1;
    return index < 0 ? -1 : model->tokens.items[index].id;
}

void bpe_add_token(zone *zone, bpe *model, const char *spelling, size_t size, int32_t id) {
    size_t start = model->spellings.count;
    if (VECTOR_RESERVE(zone, &model->spellings, start + size) &&
        VECTOR_PUSH(zone, &model->tokens,
                    (struct bpe_token){(uint32_t)start, (uint32_t)size, id, false})) {
        memcpy(model->spellings.items + start, spelling, size);
        model->spellings.count += size;
        model->longest = size > model->longest ? size : model->longest;
    }
}

void bpe_index_tokens(zone *zone, bpe *model) {
    zone_trim(zone);
    model->token_index = table_create(zone, model->tokens.count);
    for (size_t index = 0; model->token_index.slots && index < model->tokens.count; index++) {
        const struct bpe_token *token = &model->tokens.items[index];
        int32_t *slot = token_slot(model, model->spellings.items + token->start, token->size);
        model->distinct += *slot < 0;
        *slot = (int32_t)index;
    }
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        char spelling[4];
        model->byte_ids[byte] = bpe_find(model, spelling, spell((unsigned char)byte, spelling));
    }
}

/* ---- Merges ---- */

static int32_t *merge_slot(const bpe *model, int32_t left, int32_t right) {
    for (size_t at = (size_t)random_mix((uint64_t)left << 32 | (uint32_t)right);; at++) {
        int32_t *slot = &model->merge_index.slots[at & model->merge_index.mask];
        if (*slot < 0 || (model->merges.items[*slot].left == left &&
                          model->merges.items[*slot].right == right)) {
            return slot;
        }
    }
}

bool bpe_add_merge(zone *zone, bpe *model, const char *spelling, size_t middle, size_t size) {
    struct bpe_merge merge = {bpe_find(model, spelling, middle),
                              bpe_find(model, spelling + middle, size - middle),
                              bpe_find(model, spelling, size)};
    return merge.left >= 0 && merge.right >= 0 && merge.merged >= 0 &&
           VECTOR_PUSH(zone, &model->merges, merge);
}

bool bpe_add_spaced_merge(zone *zone, bpe *model, const char *pair, size_t size) {
    const char *space = memchr(pair, ' ', size);
    if (!space || !VECTOR_RESERVE(zone, &model->spelled, size)) {
        return false;
    }
    size_t middle = (size_t)(space - pair);
    memcpy(mempcpy(model->spelled.items, pair, middle), space + 1, size - middle - 1);
    return bpe_add_merge(zone, model, model->spelled.items, middle, size - 1);
}

void bpe_index_merges(zone *zone, bpe *model) {
    zone_trim(zone);
    model->merge_index = table_create(zone, model->merges.count);
    for (size_t rank = 0; model->merge_index.slots && rank < model->merges.count; rank++) {
        const struct bpe_merge *merge = &model->merges.items[rank];
        *merge_slot(model, merge->left, merge->right) = (int32_t)rank;
    }
}

/* ---- Words. The queue is a binary heap of a merge's rank, and then its place. ---- */

static void enqueue(zone *zone, bpe *model, int32_t place) {
    const struct bpe_symbol *symbols = model->symbols.items;
    if (place < 0 || symbols[place].next < 0) {
        return;
    }
    int32_t rank = *merge_slot(model, symbols[place].id, symbols[symbols[place].next].id);
    uint64_t key = (uint64_t)rank << 32 | (uint32_t)place;
    if (rank < 0 || !VECTOR_PUSH(zone, &model->queue, key)) {
        return;
    }
    uint64_t *keys = model->queue.items;
    size_t at = model->queue.count - 1;
    for (; at && keys[(at - 1) / 2] > key; at = (at - 1) / 2) {
        keys[at] = keys[(at - 1) / 2];
    }
    keys[at] = key;
}

static uint64_t dequeue(bpe *model) {
    uint64_t *keys = model->queue.items;
    size_t count = --model->queue.count, at = 0;
    uint64_t first = keys[0], last = keys[count];
    for (size_t child = 1; child < count; at = child, child = 2 * child + 1) {
        child += child + 1 < count && keys[child + 1] < keys[child];
        if (last <= keys[child]) {
            break;
        }
        keys[at] = keys[child];
    }
    keys[at] = last;
    return first;
}

static void merge_symbols(zone *zone, bpe *model) {
    struct bpe_symbol *symbols = model->symbols.items;
    for (size_t place = 0; place < model->symbols.count; place++) {
        enqueue(zone, model, (int32_t)place);
    }
    while (model->queue.count) {
        uint64_t key = dequeue(model);
        const struct bpe_merge *merge = &model->merges.items[key >> 32];
        int32_t place = (int32_t)(key & INT32_MAX);
        struct bpe_symbol *left = &symbols[place];
        if (left->id != merge->left || left->next < 0 || symbols[left->next].id != merge->right) {
            continue; /* one of the two has been merged since */
        }
        struct bpe_symbol *right = &symbols[left->next];
        *left = (struct bpe_symbol){merge->merged, left->previous, right->next,
                                    left->mark | right->mark};
        right->id = -1;
        if (left->next >= 0) {
            symbols[left->next].previous = place;
        }
        enqueue(zone, model, left->previous);
        enqueue(zone, model, place);
    }
}

static struct bpe_token *find_word(zone *zone, bpe *model, passage word) {
    if (word.size > model->longest || !VECTOR_RESERVE(zone, &model->spelled, 2 * word.size + 2)) {
        return NULL;
    }
    size_t size = 0;
    for (size_t at = 0; at < word.size; at++) {
        size += spell((unsigned char)word.bytes[at], model->spelled.items + size);
    }
    int32_t index = *token_slot(model, model->spelled.items, size);
    return index < 0 ? NULL : &model->tokens.items[index];
}

void bpe_encode(zone *zone, bpe *model, passage word, token_list *tokens) {
    struct bpe_token *whole = find_word(zone, model, word);
    if (whole && (whole->is_reached || model->takes_whole_words)) {
        tokens_add(zone, tokens, whole->id, passage_marks(word));
        return;
    }
    if (!VECTOR_RESERVE(zone, &model->symbols, word.size)) {
        return;
    }
    struct bpe_symbol *symbols = model->symbols.items;
    int32_t count = 0;
    for (size_t at = 0; at < word.size; at++) {
        int32_t id = model->byte_ids[(unsigned char)word.bytes[at]];
        symbols[count] = (struct bpe_symbol){id, count - 1, count + 1, word.marks[at]};
        count += id >= 0;
    }
    if (!count) {
        return;
    }
    symbols[count - 1].next = -1;
    model->symbols.count = (size_t)count;
    merge_symbols(zone, model);
    if (whole) {
        whole->is_reached = symbols[0].next < 0 && symbols[0].id == whole->id;
    }
    for (int32_t place = 0; place >= 0; place = symbols[place].next) {
        tokens_add(zone, tokens, symbols[place].id, symbols[place].mark);
    }
}
