#include "base/text.h"

#include <stdio.h>
#include <string.h>

bool glob_matches(const char *pattern, const char *text) {
    const char *after_star = NULL;
    const char *retry = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

void text_lower(char *text) {
    for (; *text; text++) {
        if (*text >= 'A' && *text <= 'Z') {
            *text = (char)(*text - 'A' + 'a');
        }
    }
}

static bool is_space(char character) {
    return character == ' ' || (character >= '\t' && character <= '\r');
}

bool text_split(zone *zone, const char *list, char separator, text_list *items) {
    char *next = zone_string(zone, list ? list : "");
    if (!next) {
        return false;
    }
    while (next) {
        char *item = next;
        char *end = strchr(item, separator);
        next = end ? end + 1 : NULL;
        end = end ? end : item + strlen(item);
        while (end > item && is_space(end[-1])) {
            end--;
        }
        *end = '\0';
        while (is_space(*item)) {
            item++;
        }
        if (*item && !VECTOR_PUSH(zone, items, item)) {
            return false;
        }
    }
    return true;
}

enum {
    LONGEST_WORD = 63
};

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
            row[j] = least(above[j - 1] + (a[i - 1] != b[j - 1]), least(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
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
    if (distance <= 1 + word_length / 4 && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}

phrase suggestion_phrase(const suggestion *suggestion) {
    phrase words = {""};
    if (suggestion->best) {
        (void)snprintf(words.text, sizeof words.text, "; did you mean '%s'?", suggestion->best);
    }
    return words;
}
