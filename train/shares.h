/* Which rows of a batch are a rank's. */
#ifndef FERRY_TRAIN_SHARES_H
#define FERRY_TRAIN_SHARES_H

#include <ferry/ranks.h>

/* Consecutive rows. */
typedef struct share {
    int64_t first, rows;
    int64_t weight; /* `rows`, or 0 for a rank that has none and repeats another's */
} share;

/* Of a batch of `rows`. `ranks` may be NULL. */
share share_of(const ferry_ranks *ranks, int64_t rows);

#endif
