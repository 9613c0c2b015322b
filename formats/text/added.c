#include "formats/text/added.h"

static int32_t child_of(const added_set *set, int32_t node, char byte) {
    if (!node) {
        return set->starts[(unsigned char)byte];
    }
    int32_t child = set->nodes.items[node].child;
    while (child && set->nodes.items[child].byte != byte) {
        child = set->nodes.items[child].sibling;
    }
    return child;
}

void added_put(zone *zone, added_set *set, const char *spelling, size_t size, added_token token) {
    set->nodes.count += !set->nodes.count;
    if (!size || !VECTOR_RESERVE(zone, &set->nodes, set->nodes.count + size)) {
        return;
    }
    struct added_node *nodes = set->nodes.items;
    int32_t node = 0;
    for (size_t at = 0; at < size; at++) {
        int32_t child = child_of(set, node, spelling[at]);
        if (!child) {
            int32_t *link = node ? &nodes[node].child : &set->starts[(unsigned char)spelling[at]];
            child = (int32_t)set->nodes.count++;
            nodes[child] = (struct added_node){.sibling = *link, .byte = spelling[at]};
            *link = child;
        }
        node = child;
    }
    nodes[node].ends = true;
    nodes[node].token = token;
}

/* The node of the longest token that the bytes start with, or 0. */
static int32_t find_longest(const added_set *set, const char *bytes, size_t size, size_t *length) {
    int32_t found = 0, node = 0;
    for (size_t at = 0; at < size; at++) {
        node = child_of(set, node, bytes[at]);
        if (!node) {
            break;
        }
        if (set->nodes.items[node].ends) {
            found = node;
            *length = at + 1;
        }
    }
    return found;
}

added_token *added_lookup(added_set *set, const char *spelling, size_t size) {
    size_t length = 0;
    int32_t node = find_longest(set, spelling, size, &length);
    return node && length == size ? &set->nodes.items[node].token : NULL;
}

const added_token *added_search(const added_set *set, passage text, size_t from, size_t *start,
                                size_t *end) {
    for (*start = from; *start < text.size; *start = *end) {
        size_t length = 1;
        while (*start + 1 < text.size && !set->starts[(unsigned char)text.bytes[*start]]) {
            ++*start;
        }
        int32_t node = find_longest(set, text.bytes + *start, text.size - *start, &length);
        *end = *start + length;
        if (node && !(set->nodes.items[node].token.special &&
                      passage_marks(passage_part(text, *start, *end)) & MARK_LITERAL)) {
            return &set->nodes.items[node].token;
        }
    }
    return NULL;
}
