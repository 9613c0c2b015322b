#include "base/suggestion.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool same(char a, char b) {
    return a == b || ((a ^ b) == ' ' && (a | ' ') >= 'a' && (a | ' ') <= 'z');
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Counts insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t rows[3][LONGEST_WORD + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] =
                least(above[j - 1] + !same(a[i - 1], b[j - 1]), least(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
                row[j] = least(row[j], rows[(i + 1) % 3][j - 2] + 1);
            }
        }
    }
    return rows[a_length % 3][b_length];
}

void suggestion_offer(suggestion *suggestion, const char *candidate) {
    size_t word_length = strlen(suggestion->word);
    size_t length = strlen(candidate);
    if (word_length > LONGEST_WORD || length > LONGEST_WORD) {
        return;
    }
    size_t distance = edit_distance(suggestion->word, word_length, candidate, length);
    /* "benchmark" is near "bench" however much follows, and so is a flag that was cut short. */
    size_t stem = *suggestion->word == '-' ? least(word_length, length) : length;
    bool near = distance <= 1 + word_length / 4 ||
                (stem > 3 && strncmp(suggestion->word, candidate, stem) == 0);
    if (near && (!*suggestion->best || distance < suggestion->distance)) {
        memcpy(suggestion->best, candidate, length + 1);
        suggestion->distance = distance;
    }
}

phrase suggestion_phrase(const suggestion *suggestion) {
    phrase words = {""};
    if (*suggestion->best) {
        (void)snprintf(words.text, sizeof words.text, "; did you mean '%s'?", suggestion->best);
    }
    return words;
}
