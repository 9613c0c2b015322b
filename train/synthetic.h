/* Seeded data for any model, from which it can learn. A row depends on the seed, the field's name
 * and the row's index alone. */
#ifndef FERRY_TRAIN_SYNTHETIC_H
#define FERRY_TRAIN_SYNTHETIC_H

#include "train/batches.h"

enum {
    SYNTHETIC_BATCHES = 32 /* in an epoch */
};

void synthesise(const dataset *data, const field *field, const int64_t *rows, size_t count,
                void *buffer);

#endif
