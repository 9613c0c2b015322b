/* gzip files, through zlib. */
#ifndef FERRY_FORMATS_GZIP_H
#define FERRY_FORMATS_GZIP_H

#include "formats/file.h"

bool gzip_recognises(const unsigned char *start, size_t size);

/* Closes `*unpacked`, which may be `packed`, and makes it the contents. Stops after `limit` bytes,
 * and then has not checked the rest. */
ferry_status gzip_unpack(const source *packed, uint64_t limit, const ferry_hooks *hooks,
                         source *unpacked, ferry_error *error);

#endif
