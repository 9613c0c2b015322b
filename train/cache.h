/* The results of a model's frozen part for each row of a data set, in a temporary file.
 *
 * A step whose rows are all there runs an entry that starts from them. So that no bit depends on
 * which epoch computed a row, all are computed by entries of one size, and each in the length
 * bucket that it has in the first epoch. */
#ifndef FERRY_TRAIN_CACHE_H
#define FERRY_TRAIN_CACHE_H

#include "graph/frozen.h"
#include "train/padding.h"

/* Start from zero, which is a cache that is off. */
typedef struct row_cache {
    /* From the build. */
    frozen_results results;
    /* For each length bucket, the entry that computes the results alone; or NULL. */
    const char *frozen_entries[MAX_BUCKETS];
    const bool *variables; /* for each, whether the results depend on it */

    const dataset *data;
    ferry_executor *executor;
    ferry_fetch *tensors; /* for each result, of the present batch */
    /* With several buckets: the same for another one's run, and for each row, its bucket. */
    ferry_fetch *spare;
    uint8_t *buckets;
    size_t record_size;
    char *record;     /* one row's results, and then a checksum of its data */
    bool *stored;     /* for each row */
    uint64_t version; /* of the variables, when they were stored */
    bool last_use;    /* the present rows will not come again, so they need not be stored */
    bool has_file, gave_up;
    int file;
} row_cache;

/* The bytes that the file takes for each row. */
size_t cache_record_size(const frozen_results *results);

ferry_status cache_start(row_cache *cache, const dataset *data, ferry_executor *executor,
                         zone *zone, ferry_error *error);
void cache_stop(row_cache *cache);
/* Whether the batch's rows are all stored. It serves as a batch_shortcut. */
bool cache_holds(const void *cache, const batch *batch);
/* Sizes `tensors` for so many rows. */
void cache_set_rows(const row_cache *cache, int64_t rows);
/* Sizes `tensors` for the batch, and fills them or returns false. */
bool cache_load(row_cache *cache, const batch *batch);
/* Copies one row from `spare` to `tensors`, which both hold a whole part. */
void cache_take_spare(const row_cache *cache, int64_t index);
/* `tensors` hold `rows` rows, of which the first are the batch's. Leaves only those, and stores
 * them. A file that cannot be written turns storing off, with a warning. */
void cache_take(row_cache *cache, const batch *batch, int64_t rows);

#endif
