#include "formats/file.h"

#include "formats/spool.h"

#include <errno.h>
#include <inttypes.h>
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

ferry_status file_map(const char *path, const ferry_hooks *hooks, mapped_file *file,
                      ferry_error *error) {
    *file = (mapped_file){0};
    TRY(source_open(path, hooks, &file->source, error));
    ferry_status status = source_map(&file->source, &file->data, error);
    if (status != FERRY_OK) {
        file_unmap(file);
        return status;
    }
    /* A model may have more files of external data than a process may hold open. */
    if (file->source.is_open) {
        (void)file_close(file->source.descriptor);
        file->source.is_open = false;
    }
    file->source.path = NULL;
    file->size = (size_t)file->source.size;
    return FERRY_OK;
}

void file_unmap(mapped_file *file) {
    source_close(&file->source);
    *file = (mapped_file){0};
}
