/* Files that people give in place of data, weights or a model, and that none of the readers take.
 */
#ifndef FERRY_FORMATS_MISTAKEN_H
#define FERRY_FORMATS_MISTAKEN_H

#include "formats/file.h"

enum {
    MISTAKEN_START_SIZE = 320 /* the first bytes, which are all that it takes to tell */
};

/* What the file is and what to do, as in "a web page; ...", or NULL if it is none of those. */
const char *mistaken_file(const void *start, size_t size);
/* Fails with "PATH is ...", which ends in that, or else in `otherwise`. */
ferry_status fail_mistaken(const source *source, const char *otherwise, ferry_error *error);

#endif
