/* Finding what a mistyped word was meant to be. The command shares this with the library. */
#ifndef FERRY_BASE_SUGGESTION_H
#define FERRY_BASE_SUGGESTION_H

#include <stddef.h>

enum {
    LONGEST_WORD = 63
};

/* Start from {.word = word}, and offer each candidate. */
typedef struct suggestion {
    const char *word;
    char best[LONGEST_WORD + 1]; /* the nearest so far; empty while none is near */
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
