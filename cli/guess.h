/* Guessing what a mistyped word was meant to be. */
#ifndef FERRY_CLI_GUESS_H
#define FERRY_CLI_GUESS_H

#include "cli/output.h"

/* Start from {.typed = word}, and consider each candidate. */
typedef struct guess {
    const char *typed;
    words meant; /* empty while none is near */
    int slips;
} guess;

void guess_consider(guess *guess, const char *candidate);
/* "; did you mean 'mlp'?", or else `otherwise`. */
words guess_words(const guess *guess, const char *otherwise);

#endif
