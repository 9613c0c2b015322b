#include "formats/gzip.h"

#include "formats/spool.h"

#include <zlib.h>

enum {
    CHUNK_SIZE = 32768,
    GZIP_WINDOW = MAX_WBITS + 16
};

bool gzip_recognises(const unsigned char *start, size_t size) {
    return size >= 2 && start[0] == 0x1f && start[1] == 0x8b;
}

static void *allocate(void *hooks, unsigned count, unsigned size) {
    return heap_allocate_zeroed(hooks, count, size);
}

static void release(void *hooks, void *memory) {
    heap_free(hooks, memory);
}

static size_t chunk_of(uint64_t left) {
    return left < CHUNK_SIZE ? (size_t)left : CHUNK_SIZE;
}

static ferry_status inflate_members(z_stream *stream, const source *packed, uint64_t limit,
                                    spool *spool, ferry_error *error) {
    unsigned char input[CHUNK_SIZE];
    unsigned char output[CHUNK_SIZE];
    uint64_t offset = 0;
    while (spool->bytes.size < limit) {
        if (stream->avail_in == 0) {
            size_t count = chunk_of(packed->size - offset);
            TRY(source_read(packed, offset, input, count, error));
            offset += count;
            stream->next_in = input;
            stream->avail_in = (unsigned)count;
        }
        stream->next_out = output;
        stream->avail_out = (unsigned)chunk_of(limit - spool->bytes.size);
        int result = inflate(stream, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR) {
            return FAIL_MEMORY(error);
        }
        if (result == Z_BUF_ERROR) {
            return FAIL(error, FERRY_ERROR_FILE, "%s is truncated: its gzip stream does not end",
                        packed->path);
        }
        if (result != Z_OK && result != Z_STREAM_END) {
            return FAIL(error, FERRY_ERROR_FILE, "%s is a damaged gzip file: %s", packed->path,
                        stream->msg ? stream->msg : "cannot inflate");
        }
        TRY(spool_write(spool, output, (size_t)(stream->next_out - output), error));
        if (result == Z_STREAM_END) {
            if (stream->avail_in == 0 && offset == packed->size) {
                break;
            }
            inflateReset(stream); /* another member follows, as from pigz or cat */
        }
    }
    return FERRY_OK;
}

ferry_status gzip_unpack(const source *packed, uint64_t limit, const ferry_hooks *hooks,
                         source *unpacked, ferry_error *error) {
    z_stream stream = {.zalloc = allocate, .zfree = release, .opaque = (void *)hooks};
    if (inflateInit2(&stream, GZIP_WINDOW) != Z_OK) {
        return FAIL_MEMORY(error);
    }
    spool spool = spool_start(packed->path, hooks);
    ferry_status status = inflate_members(&stream, packed, limit, &spool, error);
    inflateEnd(&stream);
    return spool_replace(&spool, status, unpacked, error);
}
