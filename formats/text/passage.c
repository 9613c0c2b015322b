#include "formats/text/passage.h"

#include <string.h>

bool vector_reserve(zone *zone, void *items, size_t *capacity, size_t item_size, size_t wanted) {
    while (*capacity < wanted || !*capacity) {
        if (!zone_grow(zone, items, capacity, item_size)) {
            return false;
        }
        zone_trim(zone);
    }
    return true;
}

uint8_t passage_marks(passage text) {
    uint8_t marks = 0;
    for (size_t at = 0; at < text.size; at++) {
        marks |= text.marks[at];
    }
    return marks;
}

void draft_add(zone *zone, draft *text, const char *bytes, size_t size, uint8_t mark) {
    size_t capacity = text->capacity;
    if (size && vector_reserve(zone, &text->bytes, &capacity, 1, text->size + size) &&
        vector_reserve(zone, &text->marks, &text->capacity, 1, text->size + size)) {
        memcpy(text->bytes + text->size, bytes, size);
        memset(text->marks + text->size, mark, size);
        text->size += size;
    }
}

passage draft_passage(const draft *text) {
    return text->size ? (passage){text->bytes, text->marks, text->size}
                      : (passage){"", (const uint8_t *)"", 0};
}

void tokens_add(zone *zone, token_list *tokens, int32_t id, uint8_t mark) {
    if (VECTOR_PUSH(zone, &tokens->marks, mark) && !VECTOR_PUSH(zone, &tokens->ids, id)) {
        tokens->marks.count--;
    }
}
