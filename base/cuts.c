#include "base/cuts.h"

#include <stdlib.h>

static int compare_positions(const void *a, const void *b) {
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

void cuts_sort(cut_vector *cuts) {
    if (!cuts->count) {
        return;
    }
    qsort(cuts->items, cuts->count, sizeof *cuts->items, compare_positions);
    size_t last = 0;
    for (size_t at = 1; at < cuts->count; at++) {
        if (cuts->items[at] != cuts->items[last]) {
            cuts->items[++last] = cuts->items[at];
        }
    }
    cuts->count = last + 1;
}

size_t cuts_before(const cut_vector *cuts, size_t position) {
    size_t low = 0;
    for (size_t high = cuts->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (cuts->items[middle] < position) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}
