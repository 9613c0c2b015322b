/* Text and tokens with marks, which pass from each byte to the token that it becomes part of. */
#ifndef FERRY_FORMATS_TEXT_PASSAGE_H
#define FERRY_FORMATS_TEXT_PASSAGE_H

#include "base/zone.h"

enum {
    MARK_LITERAL = 1, /* it is no part of a special token */
    MARK_COUNTS = 2   /* in the loss */
};

/* Well-formed UTF-8, with a mark for each byte. */
typedef struct passage {
    const char *bytes;
    const uint8_t *marks;
    size_t size;
} passage;

static inline passage passage_part(passage whole, size_t start, size_t end) {
    return (passage){whole.bytes + start, whole.marks + start, end - start};
}

/* The union of its bytes' marks. */
uint8_t passage_marks(passage text);

/* The calls below leave a lack of memory to show in the zone. */

/* A passage being written. Start from zero. */
typedef struct draft {
    char *bytes;
    uint8_t *marks;
    size_t size, capacity;
} draft;

void draft_add(zone *zone, draft *text, const char *bytes, size_t size, uint8_t mark);
passage draft_passage(const draft *text);

typedef struct token_list {
    index_vector ids;
    VECTOR(uint8_t) marks;
} token_list;

void tokens_add(zone *zone, token_list *tokens, int32_t id, uint8_t mark);

/* Makes room for `wanted` items in a vector, and yields false when out of memory. */
#define VECTOR_RESERVE(zone, vector, wanted)                                                       \
    vector_reserve((zone), &(vector)->items, &(vector)->capacity, sizeof *(vector)->items, (wanted))
bool vector_reserve(zone *zone, void *items, size_t *capacity, size_t item_size, size_t wanted);

#endif
