/* Cutting a JSON Lines file into its rows, each an object. The file may be gzipped, in UTF-16 or
 * marked as UTF-8, and have blank lines and any line ends. It may also be one array of the rows,
 * and a row may take several lines. Memory does not grow with the file or a row. */
#ifndef FERRY_FORMATS_JSON_LINES_H
#define FERRY_FORMATS_JSON_LINES_H

#include "formats/file.h"
#include "formats/json.h"

/* A place in the file. Copy it to read the rows again. */
typedef struct json_lines {
    const source *text;
    const char *at, *end;
    size_t line;      /* on which the last row starts, counted from 1 */
    size_t next_line; /* that of `at` */
    bool in_array;
    bool has_values;      /* its rows are lists or numbers */
    const char *resident; /* the pages from here on have not been dropped */
} json_lines;

/* Replaces a source that is gzipped or in UTF-16 with its text. It must outlive `lines`. */
ferry_status json_lines_start(source *source, const ferry_hooks *hooks, json_lines *lines,
                              ferry_error *error);
/* After json_lines_start, lets a file that starts with a list have rows that are not objects. Each
 * is then given whole, and not entered. A file that is one list has that list's items as its rows.
 */
void json_lines_allow_values(json_lines *lines);
/* Gives the next row, which has passed json_check and has been entered, so that json_next finds its
 * members. At the end, `row->at` is NULL. */
ferry_status json_lines_next(json_lines *lines, json_reader *row, ferry_error *error);

/* Fills in "PATH, line L: ..." for the last row, and yields FERRY_ERROR_FILE. */
#define FAIL_LINE(lines, error, ...)                                                               \
    (json_lines_error((lines), (error), __VA_ARGS__), FERRY_ERROR_FILE)
void json_lines_error(const json_lines *lines, ferry_error *error, const char *format, ...)
    PRINTF_LIKE(3);

#endif
