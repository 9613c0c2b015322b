/* Ragged arrays, whose rows differ in length along their first axis. Each row is stored without
 * padding, and reads as if it were padded to the longest. */
#ifndef FERRY_FORMATS_RAGGED_H
#define FERRY_FORMATS_RAGGED_H

#include "formats/array.h"
#include "formats/spool.h"

/* Makes a ragged array row by row, on disk. Start from ragged_start. */
typedef struct ragged_writer {
    ferry_array *array;
    ferry_type type;
    ferry_shape item; /* of what a row has at each position; often a scalar */
    spool elements, offsets;
    int64_t rows, positions, longest;
} ragged_writer;

/* `array` is fresh from array_create, and stays the caller's to close. */
ragged_writer ragged_start(ferry_array *array, ferry_type type, ferry_shape item);
/* Adds a row of `length` items. */
ferry_status ragged_append(ragged_writer *writer, const void *items, int64_t length,
                           ferry_error *error);
/* Ends the writer, in every case. Where `status`, the outcome of filling it, is FERRY_OK, the array
 * then has the rows. */
ferry_status ragged_finish(ragged_writer *writer, ferry_status status, double padding,
                           ferry_error *error);

/* Replaces a ragged array whose rows are shorter with one that reads them padded to `length`. That
 * lies in `zone`, and is never closed. */
ferry_status ragged_widen(const ferry_array **array, int64_t length, zone *zone,
                          ferry_error *error);
/* Likewise, with one that has this padding. */
ferry_status ragged_refill(const ferry_array **array, double padding, zone *zone,
                           ferry_error *error);

/* The elements that an array has for each position along its second axis. */
int64_t array_item_size(const ferry_array *array);
/* Where a row of a ragged array starts among the stored positions, and how many it has. */
ferry_status ragged_find_row(const ferry_array *array, int64_t row, int64_t *start, int64_t *length,
                             ferry_error *error);

#endif
