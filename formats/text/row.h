/* One row of a data set of text, from JSON to the ids and the labels that line up with them. */
#ifndef FERRY_FORMATS_TEXT_ROW_H
#define FERRY_FORMATS_TEXT_ROW_H

#include "formats/json_lines.h"
#include "formats/text/tokenizer.h"

enum {
    IGNORED_LABEL = -100
};

/* Start with the fields up to `zone`, which the caller releases. */
typedef struct row_reader {
    ferry_tokenizer *tokenizer; /* or NULL */
    const json_lines *lines;
    size_t length;
    int64_t vocabulary;
    ferry_error *error;
    zone zone;

    index_vector ids, labels; /* of the last row, cut to `length` */
    bool was_cut;

    /* Room to work in. Only the start of a long row is decoded. */
    draft text;
    VECTOR(char) words;
    size_t most_bytes;
    bool left_some;
} row_reader;

/* `row` is from json_lines_next. */
ferry_status row_read(row_reader *reader, json_reader row);

#endif
