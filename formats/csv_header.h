/* Telling a header of numbers, such as pandas writes above an array, from a first row of data. */
#ifndef FERRY_FORMATS_CSV_HEADER_H
#define FERRY_FORMATS_CSV_HEADER_H

#include "formats/array.h"
#include "formats/csv_text.h"

/* `first` is at a record that has numbers. It is an error if that can be read in both ways. */
ferry_status csv_is_header(csv_reader *reader, csv_cursor first, const ferry_array_options *options,
                           bool *is_header);

#endif
