/* Replacing a file so that a crash, a power cut or a full disk leaves the old one or the new one,
 * whole. The bytes go to "PATH.partial", which is synced and renamed, and then the folder is
 * synced. Nothing here allocates. */
#ifndef FERRY_FORMATS_ATOMIC_FILE_H
#define FERRY_FORMATS_ATOMIC_FILE_H

#include "base/mapped_file.h"

#include <limits.h>

typedef struct file_piece {
    const void *data;
    size_t size;
    mapped_file *file; /* that holds it, or NULL */
} file_piece;

/* Makes `path`, or what it is a link to, hold the pieces in order. */
ferry_status file_replace(const char *path, const file_piece *pieces, size_t count,
                          ferry_error *error);
/* Whether file_replace could start, so that a long run can fail at its beginning. It leaves the
 * file as it is. */
ferry_status file_check_replaceable(const char *path, ferry_error *error);

/* Makes a new name of this file or folder durable. */
ferry_status file_sync_folder_of(const char *path, ferry_error *error);

/* Whether there is no file to replace, as at the end of a link that leads nowhere. */
bool file_is_absent(const char *path);

/* A claim on a path across its replacements. It is a lock on "PATH.lock", which the system lifts
 * when the process ends. Taking it waits five seconds for another holder. */
typedef struct file_lock {
    char name[PATH_MAX + sizeof ".lock"];
    int descriptor;
} file_lock;

ferry_status file_lock_take(const char *path, file_lock *lock, ferry_error *error);
void file_lock_release(const file_lock *lock);

/* What tells a file from one that has replaced it. All is zero where there is no file. */
typedef struct file_version {
    uint64_t device, inode, size;
    int64_t seconds, nanoseconds; /* of its last change */
} file_version;

ferry_status file_find_version(const char *path, file_version *version, ferry_error *error);
bool file_versions_equal(file_version a, file_version b);

#endif
