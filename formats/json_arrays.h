/* Arrays of numbers from JSON Lines. A row is an object, whose keys name the arrays, or a list. */
#ifndef FERRY_FORMATS_JSON_ARRAYS_H
#define FERRY_FORMATS_JSON_ARRAYS_H

#include "formats/array.h"

bool json_arrays_recognises(const unsigned char *start, size_t size);
/* Replaces the array's source, which is the text, with the arrays that the options want. */
ferry_status json_arrays_load(ferry_array *array, const ferry_array_options *options,
                              ferry_error *error);

#endif
