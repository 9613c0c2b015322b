/* Matching and splitting the names and lists that people type. Nothing here uses the locale. */
#ifndef FERRY_BASE_TEXT_H
#define FERRY_BASE_TEXT_H

#include "base/zone.h"

/* Whether all of `text` matches `pattern`, in which `*` stands for any run of characters. */
bool glob_matches(const char *pattern, const char *text);

/* Lowers ASCII letters in place. */
void text_lower(char *text);

typedef VECTOR(char *) text_list;

/* Appends the items of `list`, which may be NULL, without the white space around them and without
 * the empty ones. False when out of memory. */
bool text_split(zone *zone, const char *list, char separator, text_list *items);

/* Finds what a mistyped word was meant to be. Start from {.word = word} and offer each candidate;
 * `best` is then the nearest, or NULL where none is near. */
typedef struct suggestion {
    const char *word;
    const char *best;
    size_t distance;
} suggestion;

void suggestion_offer(suggestion *suggestion, const char *candidate);

/* A few words, returned by value so that a call can stand among printf's arguments. */
typedef struct phrase {
    char text[192];
} phrase;

/* "; did you mean 'relu'?", or nothing. */
phrase suggestion_phrase(const suggestion *suggestion);

#endif
