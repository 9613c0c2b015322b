/* NumPy's .npy format, versions 1 to 3. */
#ifndef FERRY_FORMATS_NPY_H
#define FERRY_FORMATS_NPY_H

#include "formats/array.h"

enum {
    NPY_MAX_DATA_OFFSET = 16384 /* NumPy itself refuses a header of more than 10,000 bytes */
};

bool npy_recognises(const unsigned char *start, size_t size);
ferry_status npy_read_header(const source *source, array_header *header, ferry_error *error);

#endif
