/* Replacing a file so that a crash, a power cut or a full disk leaves the old one or the new one,
 * whole. The bytes go to "PATH.partial", which is synced and renamed, and then the folder is
 * synced. Nothing here allocates. */
#ifndef FERRY_FORMATS_ATOMIC_FILE_H
#define FERRY_FORMATS_ATOMIC_FILE_H

#include "base/error.h"

typedef struct file_piece {
    const void *data;
    size_t size;
} file_piece;

/* Makes `path`, or what it is a link to, hold the pieces in order. */
ferry_status file_replace(const char *path, const file_piece *pieces, size_t count,
                          ferry_error *error);
/* Whether file_replace could start, so that a long run can fail at its beginning. It leaves the
 * file as it is. */
ferry_status file_check_replaceable(const char *path, ferry_error *error);

/* Whether there is no file to replace, as at the end of a link that leads nowhere. */
bool file_is_absent(const char *path);

#endif
