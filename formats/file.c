#include "formats/file.h"

#include "formats/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <uv.h>

/* The most that one call moves. libuv counts it in an int. */
#define CALL_LIMIT ((size_t)1 << 30)

void file_error(ferry_error *error, const char *path, const char *action, int code) {
    char reason[128];
    error_format(error, FERRY_ERROR_FILE, "%s: cannot %s: %s", path, action,
                 uv_strerror_r(code, reason, sizeof reason));
}

/* A request with no loop and no callback runs at once. These ones hold nothing to clean up. */
static int read_some(int descriptor, void *data, size_t size, int64_t offset) {
    uv_fs_t request;
    uv_buf_t buffer = {.base = data, .len = size < CALL_LIMIT ? size : CALL_LIMIT};
    int result = 0;
    do {
        result = uv_fs_read(NULL, &request, descriptor, &buffer, 1, offset, NULL);
    } while (result == UV_EINTR);
    return result;
}

int file_write_all(int descriptor, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        uv_fs_t request;
        size_t left = size - done;
        uv_buf_t buffer = {.base = (char *)data + done,
                           .len = left < CALL_LIMIT ? left : CALL_LIMIT};
        int result = uv_fs_write(NULL, &request, descriptor, &buffer, 1, -1, NULL);
        if (result <= 0) {
            return result ? result : UV_EIO;
        }
        done += (size_t)result;
    }
    return 0;
}

/* uv_fs_close goes around the C library, so ThreadSanitizer would take another thread's next use of
 * the number for a race. An interrupted close has closed the file. */
int file_close(int descriptor) {
    return close(descriptor) == 0 || errno == EINTR ? 0 : uv_translate_sys_error(errno);
}

static ferry_status drain_pipe(const source *pipe, spool *spool, ferry_error *error) {
    unsigned char chunk[16384];
    for (;;) {
        int count = read_some(pipe->descriptor, chunk, sizeof chunk, -1);
        if (count <= 0) {
            return count ? FAIL_FILE(error, pipe->path, "read", count) : FERRY_OK;
        }
        TRY(spool_write(spool, chunk, (size_t)count, error));
    }
}

static ferry_status measure(source *source, ferry_error *error) {
    uv_fs_t request;
    int result = uv_fs_fstat(NULL, &request, source->descriptor, NULL);
    if (result < 0) {
        return FAIL_FILE(error, source->path, "read", result);
    }
    uint64_t mode = request.statbuf.st_mode;
    if (S_ISREG(mode)) {
        source->size = request.statbuf.st_size;
        return FERRY_OK;
    }
    if (!S_ISFIFO(mode)) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is a %s, not a file", source->path,
                    S_ISDIR(mode) ? "folder" : "device");
    }
    spool spool = spool_start(source->path, source->hooks);
    return spool_replace(&spool, drain_pipe(source, &spool, error), source, error);
}

ferry_status source_open(const char *path, const ferry_hooks *hooks, source *source,
                         ferry_error *error) {
    uv_fs_t request;
    int descriptor = uv_fs_open(NULL, &request, path, UV_FS_O_RDONLY | UV_FS_O_NOCTTY, 0, NULL);
    *source = (struct source){
        .path = path, .hooks = hooks, .descriptor = descriptor, .is_open = descriptor >= 0};
    if (descriptor < 0) {
        return FAIL_FILE(error, path, "open", descriptor);
    }
    ferry_status status = measure(source, error);
    if (status != FERRY_OK) {
        source_close(source);
    }
    return status;
}

source source_in_memory(const char *path, const void *memory, size_t size) {
    return (source){.path = path, .size = size, .memory = memory};
}

void source_close(source *source) {
    if (source->mapping) {
        munmap(source->mapping, (size_t)source->size);
    }
    if (source->is_open) {
        (void)file_close(source->descriptor);
    }
    heap_free(source->hooks, source->owned);
    *source = (struct source){0};
}

ferry_status source_read(const source *source, uint64_t offset, void *data, size_t size,
                         ferry_error *error) {
    if (offset > source->size || size > source->size - offset) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is truncated: it ends after %" PRIu64 " bytes",
                    source->path, source->size);
    }
    if (source->memory) {
        memcpy(data, source->memory + offset, size);
        return FERRY_OK;
    }
    for (size_t done = 0; done < size;) {
        int count = read_some(source->descriptor, (char *)data + done, size - done,
                              (int64_t)(offset + done));
        if (count < 0) {
            return FAIL_FILE(error, source->path, "read", count);
        }
        if (count == 0) {
            return FAIL(error, FERRY_ERROR_FILE, "%s was truncated while it was in use",
                        source->path);
        }
        done += (size_t)count;
    }
    return FERRY_OK;
}

ferry_status source_map(source *source, const unsigned char **bytes, ferry_error *error) {
    static const _Alignas(HEAP_ALIGNMENT) unsigned char nothing[1];
    if (source->memory || source->size == 0) {
        *bytes = source->size ? source->memory : nothing;
        return FERRY_OK;
    }
    if (source->size > PTRDIFF_MAX) {
        return FAIL_FILE(error, source->path, "map", UV_EFBIG);
    }
    if (!source->mapping) {
        void *mapping =
            mmap(NULL, (size_t)source->size, PROT_READ, MAP_PRIVATE, source->descriptor, 0);
        if (mapping == MAP_FAILED) {
            return FAIL_FILE(error, source->path, "map", uv_translate_sys_error(errno));
        }
        source->mapping = mapping;
    }
    *bytes = source->mapping;
    return FERRY_OK;
}

void source_forget_pages(const source *source) {
    if (source->mapping) {
        (void)madvise(source->mapping, (size_t)source->size, MADV_DONTNEED);
    }
}

void source_forget_behind(const source *source, size_t place, size_t *forgotten) {
    if ((place > *forgotten ? place - *forgotten : *forgotten - place) >= 1 << 20) {
        source_forget_pages(source);
        *forgotten = place;
    }
}

/* ---- Whole files that others keep ---- */

enum {
    LARGEST_COPIED = 4 << 20
};

static ferry_status fill_mapped_file(const source *source, bool one_of_many, mapped_file *file,
                                     ferry_error *error) {
    if (source->is_open && fstat(source->descriptor, &file->original) != 0) {
        return FAIL_FILE(error, source->path, "read", uv_translate_sys_error(errno));
    }
    if (!source->is_open || file->size <= (one_of_many ? 0 : LARGEST_COPIED)) {
        void *copy = heap_allocate(&file->hooks, file->size);
        file->data = copy;
        return copy ? source_read(source, 0, copy, file->size, error)
                    : (ferry_status)FAIL_MEMORY(error);
    }
    if ((uint64_t)file->original.st_size != source->size) {
        return FAIL(error, FERRY_ERROR_FILE, "%s changed while it was being read", source->path);
    }
    void *data = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, source->descriptor, 0);
    if (data == MAP_FAILED) {
        return FAIL_FILE(error, source->path, "map", uv_translate_sys_error(errno));
    }
    file->data = data;
    file->backing = BACKED_BY_FILE;
    file->descriptor = one_of_many ? -1 : fcntl(source->descriptor, F_DUPFD_CLOEXEC, 0);
    return FERRY_OK;
}

static ferry_status share(const source *source, bool one_of_many, const ferry_hooks *hooks,
                          mapped_file **file, ferry_error *error) {
    *file = NULL;
    if (source->size > PTRDIFF_MAX) {
        return FAIL_FILE(error, source->path, "map", UV_EFBIG);
    }
    char resolved[PATH_MAX];
    const char *location = realpath(source->path, resolved) ? resolved : "";
    size_t sizes[] = {strlen(source->path) + 1, strlen(location) + 1};
    mapped_file *made = heap_allocate(hooks, sizeof *made + sizes[0] + sizes[1]);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    char *texts = (char *)(made + 1);
    *made = (mapped_file){.size = (size_t)source->size,
                          .path = memcpy(texts, source->path, sizes[0]),
                          .location = memcpy(texts + sizes[0], location, sizes[1]),
                          .descriptor = -1,
                          .hooks = hooks ? *hooks : (ferry_hooks){0},
                          .references = 1,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .backing = BACKED_BY_HEAP};
    ferry_status status = fill_mapped_file(source, one_of_many, made, error);
    if (status != FERRY_OK) {
        mapped_file_release(made);
        return status;
    }
    *file = made;
    return FERRY_OK;
}

ferry_status source_share(const source *source, const ferry_hooks *hooks, mapped_file **file,
                          ferry_error *error) {
    return share(source, false, hooks, file, error);
}

ferry_status file_map(const char *path, bool one_of_many, const ferry_hooks *hooks,
                      mapped_file **file, ferry_error *error) {
    source source;
    *file = NULL;
    TRY(source_open(path, hooks, &source, error));
    ferry_status status = share(&source, one_of_many, hooks, file, error);
    source_close(&source);
    return status;
}
