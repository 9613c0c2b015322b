/* Cutting a table's text into records and cells. */
#ifndef FERRY_FORMATS_CSV_TEXT_H
#define FERRY_FORMATS_CSV_TEXT_H

#include "base/text.h"
#include "formats/file.h"

enum {
    CSV_MAX_COLUMNS = 1 << 22
};

/* Without its quotes and the white space around it. A quote inside is still doubled. */
typedef struct csv_cell {
    const char *text;
    size_t length;
} csv_cell;

/* A place in the text. Copy it to look ahead. */
typedef struct csv_cursor {
    const char *at, *end;
    size_t line;    /* counted from 1 */
    char separator; /* ' ' stands for any run of spaces and tabs */
} csv_cursor;

typedef struct csv_record {
    VECTOR(csv_cell) cells; /* up to the last that is not empty; none at the end of the text */
    size_t line;
    csv_cursor start;
} csv_record;

/* What reading records needs beside a cursor. */
typedef struct csv_reader {
    const char *path;
    const source *text;
    zone *zone;
    ferry_error *error;
    csv_record record;
} csv_reader;

/* Replaces UTF-16 with UTF-8, and starts after any byte-order mark and "sep=" line. The separator
 * is that line's, or 0. */
ferry_status csv_start(source *source, const ferry_hooks *hooks, csv_cursor *cursor,
                       ferry_error *error);
/* Reads the next record that is not empty into `reader->record`. */
ferry_status csv_next(csv_reader *reader, csv_cursor *cursor);

/* An empty cell where the record has none. */
csv_cell csv_cell_at(const csv_record *record, size_t column);
/* With no regard to the case of ASCII letters. */
bool csv_cell_is(csv_cell cell, const char *word);
/* All of it, with its doubled quotes made single. NULL when out of memory. */
char *csv_cell_string(zone *zone, csv_cell cell);
/* Without a "# " at its start. */
csv_cell csv_uncommented(csv_cell cell);
/* The cell's start, for messages. */
phrase csv_cell_phrase(csv_cell cell);

/* Fills in "PATH, line L, column C: ..." for the reader's record. `column` counts from 0. */
#define FAIL_CELL(reader, column, ...)                                                             \
    (csv_cell_error((reader), (column), __VA_ARGS__), FERRY_ERROR_FILE)
void csv_cell_error(const csv_reader *reader, size_t column, const char *format, ...)
    PRINTF_LIKE(3);

#endif
