/* Text that is printed piece by piece, with a decimal point whatever the caller's locale. */
#ifndef FERRY_FORMATS_PRINTED_H
#define FERRY_FORMATS_PRINTED_H

#include "base/zone.h"

/* Start from {zone}, which notes a lack of memory. It does not end with a NUL. */
typedef struct printed {
    zone *zone;
    VECTOR(char) bytes;
} printed;

/* A piece has at most 255 bytes. */
void print_to(printed *text, const char *format, ...) PRINTF_LIKE(2);

#endif
