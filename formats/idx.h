/* IDX, the format of MNIST. */
#ifndef FERRY_FORMATS_IDX_H
#define FERRY_FORMATS_IDX_H

#include "formats/array.h"

bool idx_recognises(const unsigned char *start, size_t size);
ferry_status idx_read_header(const source *source, array_header *header, ferry_error *error);

#endif
