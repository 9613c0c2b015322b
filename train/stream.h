/* Rows that come from the caller, one by one. They gather in arrays of one batch, which the data
 * set then reads as it reads any others. */
#ifndef FERRY_TRAIN_STREAM_H
#define FERRY_TRAIN_STREAM_H

#include "train/batches.h"

typedef struct row_stream {
    bool (*next_row)(void *context, const ferry_row *row); /* NULL where the data is arrays */
    void *context;
    const dataset *data;
    char **buffers; /* these three are by field */
    ferry_array **arrays;
    void **places;
    int64_t step, count; /* the batch of this step has so many rows */
} row_stream;

/* Refuses the settings that a stream cannot honour. */
ferry_status stream_check(const ferry_training *training, ferry_error *error);
/* Gives the fields their arrays. It follows all that looks into data, as these are empty. */
ferry_status stream_start(row_stream *stream, const ferry_training *training, dataset *data,
                          zone *zone, ferry_error *error);
void stream_stop(row_stream *stream);
/* Asks for rows until the step's batch is `*whole`, or the caller has no more. A row that fails its
 * check is dropped. Without a stream, every batch is whole. */
ferry_status stream_fill(row_stream *stream, int64_t step, bool *whole, ferry_error *error);

#endif
