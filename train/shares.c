#include "train/shares.h"

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

share share_of(const ferry_ranks *ranks, int64_t rows, int64_t batch) {
    int64_t index = ferry_ranks_index(ranks);
    int64_t count = ferry_ranks_count(ranks);
    /* Batch norm needs two rows, so a short batch is not spread as thinly as it could be. */
    int64_t fewest = least(batch >= 2 * count ? 2 : 1, rows);
    int64_t busy = fewest ? least(rows / fewest, count) : 0;
    if (busy < 1 || index >= busy) {
        return (share){0, fewest, 0};
    }
    int64_t own = rows / busy + (index < rows % busy);
    return (share){index * (rows / busy) + least(index, rows % busy), own, own};
}
