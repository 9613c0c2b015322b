/* Collects bytes that have to be made before they can be read at random: a pipe's, a gzip file's,
 * a table's numbers. A few stay in memory. More go to a temporary file with no name, so that the
 * process does not grow with its data, and a crash leaves nothing behind. */
#ifndef FERRY_FORMATS_SPOOL_H
#define FERRY_FORMATS_SPOOL_H

#include "base/temporary_file.h"
#include "formats/file.h"

typedef struct spool {
    source bytes;    /* `owned` is the write buffer */
    size_t buffered; /* how much of it is filled */
} spool;

/* `path` names the origin of the bytes, for messages. It and `hooks` must outlive the result. */
spool spool_start(const char *path, const ferry_hooks *hooks);
ferry_status spool_write(spool *spool, const void *data, size_t size, ferry_error *error);
/* Ends the spool. Where `status`, the outcome of filling it, is FERRY_OK, `*target` is closed and
 * becomes the bytes written. After a failure `*target` is as it was. */
ferry_status spool_replace(spool *spool, ferry_status status, source *target, ferry_error *error);

#endif
