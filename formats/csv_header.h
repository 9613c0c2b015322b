/* Telling a header of numbers, such as pandas writes above an array, from a first row of data. */
#ifndef FERRY_FORMATS_CSV_HEADER_H
#define FERRY_FORMATS_CSV_HEADER_H

#include "formats/array.h"
#include "formats/csv_text.h"

typedef enum csv_first_row {
    FIRST_ROW_DATA,
    FIRST_ROW_HEADER,
    FIRST_ROW_LONE_ZERO /* taken as data, though pandas heads a series so */
} csv_first_row;

/* `first` is at a record that has numbers. It is an error if that can be read in both ways. */
ferry_status csv_judge_first_row(csv_reader *reader, csv_cursor first,
                                 const ferry_array_options *options, csv_first_row *kind);

/* Whether a row between the header and `data` belongs to the header, as units do. Otherwise it is a
 * row of data in which every number is faulty. */
ferry_status csv_continues_header(csv_reader *reader, csv_cursor row, csv_cursor data,
                                  bool *continues);

#endif
