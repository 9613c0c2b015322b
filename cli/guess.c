#include "cli/guess.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* Whether at most `slips` wrong, extra, missing or swapped letters make one word the other. */
static bool within(const char *a, const char *b, int slips) {
    while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b)) {
        a++, b++;
    }
    if ((!*a && !*b) || slips == 0) {
        return !*a && !*b;
    }
    return (*a && within(a + 1, b, slips - 1)) || (*b && within(a, b + 1, slips - 1)) ||
           (*a && *b && within(a + 1, b + 1, slips - 1)) ||
           (*a && *b && a[0] == b[1] && a[1] == b[0] && within(a + 2, b + 2, slips - 1));
}

void guess_consider(guess *guess, const char *candidate) {
    size_t length = strlen(guess->typed);
    int allowed = length > 6 ? 2 : 1;
    int slips = 0;
    while (slips <= allowed && !within(guess->typed, candidate, slips)) {
        slips++;
    }
    /* One that begins the other, as --batch does --batch-size, is a last resort. */
    size_t shorter = length < strlen(candidate) ? length : strlen(candidate);
    bool begins = shorter > 3 && strncmp(guess->typed, candidate, shorter) == 0;
    if ((slips <= allowed || begins) && (!*guess->meant.text || slips < guess->slips)) {
        guess->meant = name_words(candidate);
        guess->slips = slips;
    }
}

words guess_words(const guess *guess, const char *otherwise) {
    return *guess->meant.text ? format_words("; did you mean '%s'?", guess->meant.text)
                              : format_words("%s", otherwise);
}
