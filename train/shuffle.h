/* The order of an epoch's rows. It is a pure function, so it takes no memory however many rows
 * there are, and a resumed run needs only its step count. Checkpoints rely on it never changing. */
#ifndef FERRY_TRAIN_SHUFFLE_H
#define FERRY_TRAIN_SHUFFLE_H

#include <stdint.h>

/* The row at `position` in the permutation of `count` rows that `key` picks. */
int64_t shuffled_row(uint64_t key, int64_t count, int64_t position);

#endif
