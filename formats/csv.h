/* Tables of numbers in text, as spreadsheets save them. docs/files.md has the rules. */
#ifndef FERRY_FORMATS_CSV_H
#define FERRY_FORMATS_CSV_H

#include "formats/array.h"

#define CSV_MAX_SIZE (UINT64_C(1) << 34)

/* Whether a file that starts so is text. */
bool csv_recognises(const unsigned char *start, size_t size);
/* Replaces the array's source, the text, with its numbers. */
ferry_status csv_load(ferry_array *array, const ferry_array_options *options, ferry_error *error);

#endif
