/* Working out how a table is written: its separator, its decimal mark, where its rows start, and
 * what each column is for. */
#ifndef FERRY_FORMATS_CSV_LAYOUT_H
#define FERRY_FORMATS_CSV_LAYOUT_H

#include "formats/array.h"
#include "formats/csv_text.h"

/* A column's role is its place in a row of the array, or one of these. */
enum {
    COLUMN_EMPTY = -1,
    COLUMN_SKIPPED = -2,
    COLUMN_LABEL = -3
};

typedef struct csv_layout {
    csv_cursor rows; /* at the first row of data */
    char decimal;
    int32_t *roles;
    size_t column_count;
    size_t row_length;         /* how many columns have a place */
    const char **headings;     /* by place; NULL without a header */
    const char *label_heading; /* or NULL */
    bool has_labels;
    bool starts_with_zero; /* alone in its row, and taken as data */
    bool only_words;       /* a lone column of words */
    bool may_have_heading; /* among them */
} csv_layout;

/* `start` is from csv_start. The layout lives in the reader's zone. */
ferry_status csv_find_layout(csv_reader *reader, csv_cursor start,
                             const ferry_array_options *options, csv_layout *layout);

#endif
