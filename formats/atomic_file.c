#include "formats/atomic_file.h"

#include "formats/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <uv.h>

typedef struct replacement {
    const char *path; /* as the caller spelled it */
    char target[PATH_MAX];
    char partial[PATH_MAX + sizeof ".partial"];
    int mode; /* the old file's permissions, or -1 */
    int descriptor;
} replacement;

/* Where realpath fails: goes along links to the name of a file that does not exist yet. */
static int follow_links(char target[PATH_MAX]) {
    enum {
        MOST_LINKS = 40 /* as in Linux */
    };
    char link[PATH_MAX];
    for (int followed = 0; followed <= MOST_LINKS; followed++) {
        ssize_t length = readlink(target, link, sizeof link);
        if (length <= 0) {
            return 0;
        }
        const char *slash = strrchr(target, '/');
        size_t folder = link[0] != '/' && slash ? (size_t)(slash - target) + 1 : 0;
        if (folder + (size_t)length >= PATH_MAX) {
            return UV_ENAMETOOLONG;
        }
        memcpy(target + folder, link, (size_t)length);
        target[folder + (size_t)length] = '\0';
    }
    return UV_ELOOP;
}

static ferry_status find_target(replacement *file, ferry_error *error) {
    if (!*file->path || strlen(file->path) >= sizeof file->target) {
        return FAIL_FILE(error, file->path, "write", *file->path ? UV_ENAMETOOLONG : UV_ENOENT);
    }
    if (!realpath(file->path, file->target)) {
        (void)snprintf(file->target, sizeof file->target, "%s", file->path);
        int followed = follow_links(file->target);
        if (followed < 0) {
            return FAIL_FILE(error, file->path, "write", followed);
        }
    }
    (void)snprintf(file->partial, sizeof file->partial, "%s.partial", file->target);
    uv_fs_t request;
    /* By the caller's path, so that a link that the system would not follow is an error. */
    int result = uv_fs_stat(NULL, &request, file->path, NULL);
    if (result < 0 && result != UV_ENOENT) {
        return FAIL_FILE(error, file->path, "write", result);
    }
    if (result == 0 && !S_ISREG(request.statbuf.st_mode)) {
        return FAIL(error, FERRY_ERROR_FILE, "%s: cannot write: it is not a regular file",
                    file->path);
    }
    file->mode = result == 0 ? (int)(request.statbuf.st_mode & 0777) : -1;
    return FERRY_OK;
}

/* The last holder may have renamed or removed the file after it was opened here. */
static int claim(int descriptor, const char *name) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        return UV_EBUSY;
    }
    uv_fs_t opened;
    uv_fs_t named;
    int result = uv_fs_fstat(NULL, &opened, descriptor, NULL);
    if (result == 0) {
        result = uv_fs_stat(NULL, &named, name, NULL);
    }
    bool moved =
        result == UV_ENOENT || (result == 0 && named.statbuf.st_ino != opened.statbuf.st_ino);
    return moved ? UV_EBUSY : result;
}

/* Opens and locks `name`, which stands beside `path`. A killed process keeps its locks until its
 * memory is freed and its last write has ended, so a holder is given time to go. */
static ferry_status open_locked(const char *path, const char *name, int *descriptor,
                                ferry_error *error) {
    enum {
        PATIENCE_MS = 5000,
        PAUSE_MS = 10
    };
    int flags = UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_NOFOLLOW | UV_FS_O_NONBLOCK;
    for (int waited = 0; waited <= PATIENCE_MS; waited += PAUSE_MS) {
        uv_fs_t request;
        *descriptor = uv_fs_open(NULL, &request, name, flags, 0666, NULL);
        if (*descriptor < 0) {
            return FAIL_FILE(error, path, "write", *descriptor);
        }
        int result = claim(*descriptor, name);
        if (result == 0) {
            return FERRY_OK;
        }
        (void)file_close(*descriptor);
        if (result != UV_EBUSY) {
            return FAIL_FILE(error, path, "write", result);
        }
        uv_sleep(PAUSE_MS);
    }
    return FAIL(error, FERRY_ERROR_FILE,
                "%s: cannot write: another run is writing it, and did not end within %d seconds",
                path, PATIENCE_MS / 1000);
}

/* The partial file has a fixed name, so that killed runs leave one at most. */
static ferry_status open_partial(replacement *file, ferry_error *error) {
    TRY(find_target(file, error));
    return open_locked(file->path, file->partial, &file->descriptor, error);
}

static void discard_partial(const replacement *file) {
    uv_fs_t request;
    (void)uv_fs_unlink(NULL, &request, file->partial, NULL);
    (void)file_close(file->descriptor);
}

typedef struct writing {
    int descriptor, result;
} writing;

static bool write_piece(void *context, const void *piece, size_t offset, size_t size) {
    (void)offset;
    writing *writing = context;
    writing->result = file_write_all(writing->descriptor, piece, size);
    return writing->result == 0;
}

static ferry_status fill_and_rename(const replacement *file, const file_piece *pieces, size_t count,
                                    ferry_error *error) {
    uv_fs_t request;
    if (file->mode >= 0) {
        /* Fails on FAT, which has no permissions to keep. */
        (void)uv_fs_fchmod(NULL, &request, file->descriptor, file->mode | S_IWUSR, NULL);
    }
    writing writing = {file->descriptor,
                       uv_fs_ftruncate(NULL, &request, file->descriptor, 0, NULL)};
    for (const file_piece *piece = pieces; writing.result == 0 && piece < pieces + count; piece++) {
        TRY(mapped_file_scan(piece->file, piece->data, piece->size, write_piece, &writing, error));
    }
    int result =
        writing.result ? writing.result : uv_fs_fsync(NULL, &request, file->descriptor, NULL);
    result = result ? result : uv_fs_rename(NULL, &request, file->partial, file->target, NULL);
    return result ? FAIL_FILE(error, file->path, "write", result) : FERRY_OK;
}

/* Cuts `target` down to its folder. */
static int sync_folder(char *target) {
    char *slash = strrchr(target, '/');
    if (slash) {
        slash[1] = '\0';
    }
    uv_fs_t request;
    int flags = UV_FS_O_RDONLY | UV_FS_O_DIRECTORY;
    int folder = uv_fs_open(NULL, &request, slash ? target : ".", flags, 0, NULL);
    if (folder < 0) {
        return folder;
    }
    int result = uv_fs_fsync(NULL, &request, folder, NULL);
    (void)file_close(folder);
    return result == UV_EINVAL ? 0 : result; /* a file system that cannot sync folders */
}

ferry_status file_replace(const char *path, const file_piece *pieces, size_t count,
                          ferry_error *error) {
    replacement file = {.path = path};
    TRY(open_partial(&file, error));
    ferry_status status = fill_and_rename(&file, pieces, count, error);
    if (status != FERRY_OK) {
        discard_partial(&file);
        return status;
    }
    /* Held until now for its lock. The sync has reported whatever closing could. */
    (void)file_close(file.descriptor);
    int result = sync_folder(file.target);
    return result ? FAIL_FILE(error, path, "sync its folder", result) : FERRY_OK;
}

ferry_status file_sync_folder_of(const char *path, ferry_error *error) {
    char target[PATH_MAX];
    int result = realpath(path, target) ||
                         (size_t)snprintf(target, sizeof target, "%s", path) < sizeof target
                     ? sync_folder(target)
                     : UV_ENAMETOOLONG;
    return result ? FAIL_FILE(error, path, "sync its folder", result) : FERRY_OK;
}

bool file_is_absent(const char *path) {
    uv_fs_t request;
    return uv_fs_stat(NULL, &request, path, NULL) == UV_ENOENT;
}

ferry_status file_check_replaceable(const char *path, ferry_error *error) {
    replacement file = {.path = path};
    TRY(open_partial(&file, error));
    discard_partial(&file);
    return FERRY_OK;
}

ferry_status file_lock_take(const char *path, file_lock *lock, ferry_error *error) {
    replacement file = {.path = path};
    TRY(find_target(&file, error));
    (void)snprintf(lock->name, sizeof lock->name, "%s.lock", file.target);
    return open_locked(path, lock->name, &lock->descriptor, error);
}

void file_lock_release(const file_lock *lock) {
    uv_fs_t request;
    /* By then the name may be another's, or relative to another working directory. */
    if (claim(lock->descriptor, lock->name) == 0) {
        (void)uv_fs_unlink(NULL, &request, lock->name, NULL);
    }
    (void)file_close(lock->descriptor);
}

ferry_status file_find_version(const char *path, file_version *version, ferry_error *error) {
    uv_fs_t request;
    int result = uv_fs_stat(NULL, &request, path, NULL);
    const uv_stat_t *found = &request.statbuf;
    *version = result ? (file_version){0}
                      : (file_version){found->st_dev, found->st_ino, found->st_size,
                                       found->st_mtim.tv_sec, found->st_mtim.tv_nsec};
    return result && result != UV_ENOENT ? FAIL_FILE(error, path, "open", result) : FERRY_OK;
}

bool file_versions_equal(file_version a, file_version b) {
    return memcmp(&a, &b, sizeof a) == 0;
}
