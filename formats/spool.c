#include "formats/spool.h"

#include <string.h>

enum {
    BUFFER_SIZE = 128 * 1024
};

spool spool_start(const char *path, const ferry_hooks *hooks) {
    return (spool){.bytes = {.path = path, .hooks = hooks}};
}

static ferry_status flush(spool *spool, ferry_error *error) {
    source *bytes = &spool->bytes;
    int result = bytes->is_open ? bytes->descriptor : temporary_file_open();
    if (result >= 0) {
        bytes->descriptor = result;
        bytes->is_open = true;
        result = file_write_all(bytes->descriptor, bytes->owned, spool->buffered);
    }
    if (result < 0) {
        return FAIL_FILE(error, bytes->path, "unpack to a temporary file (TMPDIR sets its folder)",
                         result);
    }
    spool->buffered = 0;
    return FERRY_OK;
}

ferry_status spool_write(spool *spool, const void *data, size_t size, ferry_error *error) {
    source *bytes = &spool->bytes;
    if (!bytes->owned) {
        bytes->owned = heap_allocate(bytes->hooks, BUFFER_SIZE);
        if (!bytes->owned) {
            return FAIL_MEMORY(error);
        }
    }
    for (size_t done = 0; done < size;) {
        if (spool->buffered == BUFFER_SIZE) {
            TRY(flush(spool, error));
        }
        size_t room = BUFFER_SIZE - spool->buffered;
        size_t count = size - done < room ? size - done : room;
        memcpy((char *)bytes->owned + spool->buffered, (const char *)data + done, count);
        spool->buffered += count;
        done += count;
    }
    bytes->size += size;
    return FERRY_OK;
}

ferry_status spool_replace(spool *spool, ferry_status status, source *target, ferry_error *error) {
    source *bytes = &spool->bytes;
    if (status == FERRY_OK && bytes->is_open) {
        status = flush(spool, error);
        heap_free(bytes->hooks, bytes->owned);
        bytes->owned = NULL;
    }
    if (status != FERRY_OK) {
        source_close(bytes);
        return status;
    }
    bytes->memory = bytes->owned;
    source_close(target);
    *target = *bytes;
    *bytes = (source){0};
    return FERRY_OK;
}
