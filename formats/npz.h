/* NumPy's .npz format: a zip archive of .npy files, stored or compressed. */
#ifndef FERRY_FORMATS_NPZ_H
#define FERRY_FORMATS_NPZ_H

#include "formats/array.h"

bool npz_recognises(const unsigned char *start, size_t size);
/* Replaces the array's source, which is the archive, with the members that the options want. */
ferry_status npz_load(ferry_array *array, const ferry_array_options *options, ferry_error *error);

#endif
