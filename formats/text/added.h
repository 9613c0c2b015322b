/* Added tokens, such as <|im_start|>, which are found by their spelling before text is cut into
 * words. */
#ifndef FERRY_FORMATS_TEXT_ADDED_H
#define FERRY_FORMATS_TEXT_ADDED_H

#include "formats/text/passage.h"

enum {
    LONGEST_ADDED = 1024 /* bytes, which bounds the work for each byte of text */
};

typedef struct added_token {
    int32_t id;
    bool special;
    bool strips_left, strips_right; /* it takes the white space on that side */
} added_token;

struct added_node {
    int32_t child, sibling; /* 0 for none */
    char byte;
    bool ends;
    added_token token;
};

/* A trie, whose root is node 0. Start from zero. */
typedef struct added_set {
    VECTOR(struct added_node)
    nodes;
    int32_t starts[256]; /* the root's children, by byte */
} added_set;

/* Adds or replaces. A lack of memory shows in the zone. */
void added_put(zone *zone, added_set *set, const char *spelling, size_t size, added_token token);
/* The token of exactly this spelling, or NULL. */
added_token *added_lookup(added_set *set, const char *spelling, size_t size);
/* The first token from `from` on, and the longest that starts there, or NULL. It passes over a
 * special token with a literal byte. */
const added_token *added_search(const added_set *set, passage text, size_t from, size_t *start,
                                size_t *end);

#endif
