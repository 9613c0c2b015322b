/* Tables on standard output, with columns as wide as their cells. */
#ifndef FERRY_CLI_TABLE_H
#define FERRY_CLI_TABLE_H

#include "cli/output.h"

enum {
    MAX_COLUMNS = 8
};

/* Fills in the cells of a row, which start empty, or returns false past the last row. */
typedef bool row_writer(const void *context, size_t row, words *cells);

/* `headings` ends with NULL. One that starts with '>' has its column set to the right. */
void print_table(const char *const *headings, row_writer *write_row, const void *context);

#endif
