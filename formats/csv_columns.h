/* What each column of a table is for, and its place among those of the training data. */
#ifndef FERRY_FORMATS_CSV_COLUMNS_H
#define FERRY_FORMATS_CSV_COLUMNS_H

#include "formats/csv_layout.h"

/* Whether a label column is given by its number. */
bool csv_column_number(const char *text, long *number);
/* Fills in the columns of a layout that has its `rows`. `header` may be NULL. */
ferry_status csv_find_columns(csv_reader *reader, const csv_cursor *header,
                              const ferry_array_options *options, csv_layout *layout);

#endif
