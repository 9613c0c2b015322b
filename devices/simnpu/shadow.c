#include "devices/simnpu/shadow.h"

#include <inttypes.h>
#include <string.h>

/* Bytes with one history, up to the next span's start. Spans are split, and never merged. */
typedef struct span {
    size_t start;
    bool written, mapped;
    uint64_t version;
    progress writes, reads;
} span;

bool shadow_create(shadow *shadow, const ferry_host *host, size_t ranges, bool mapped) {
    size_t capacity = 3 * ranges + 2;
    *shadow = (struct shadow){host->allocate(host, capacity * sizeof(span)), 1, capacity};
    if (shadow->spans) {
        shadow->spans->mapped = mapped;
    }
    return shadow->spans != NULL;
}

void shadow_destroy(shadow *shadow, const ferry_host *host) {
    host->free(host, shadow->spans);
}

/* The span that holds the byte. */
static size_t find(const shadow *shadow, size_t position) {
    size_t low = 0;
    for (size_t high = shadow->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(shadow->spans[middle].start <= position ? &low : &high) = middle;
    }
    return low;
}

static bool split(shadow *shadow, const ferry_host *host, size_t position) {
    size_t at = find(shadow, position);
    if (shadow->spans[at].start == position) {
        return true;
    }
    if (shadow->count == shadow->capacity) {
        span *larger = host->allocate(host, 2 * shadow->capacity * sizeof *larger);
        if (!larger) {
            return false;
        }
        memcpy(larger, shadow->spans, shadow->count * sizeof *larger);
        host->free(host, shadow->spans);
        shadow->spans = larger;
        shadow->capacity *= 2;
    }
    memmove(&shadow->spans[at + 1], &shadow->spans[at], (shadow->count++ - at) * sizeof(span));
    shadow->spans[at + 1].start = position;
    return true;
}

static ferry_status check_span(const span *span, const ferry_binding *bytes, touch_kind kind,
                               const progress *before, ferry_error *error) {
    static const char *const commands[] = {"a launch", "an upload", "a download"};
    const char *verb = kind == TOUCH_READ ? "read" : "write";
    if (span->mapped != (kind == TOUCH_UNMAP)) {
        return FAIL(error, FERRY_ERROR_DEVICE, "the bytes at offset %zu are %s", span->start,
                    span->mapped ? "mapped, so only the host may touch them" : "not mapped");
    }
    for (int queue = 0; queue < QUEUE_COUNT; queue++) {
        bool after_write = span->writes.counts[queue] <= before->counts[queue];
        bool after_read = kind == TOUCH_READ || span->reads.counts[queue] <= before->counts[queue];
        if (!after_write || !after_read) {
            return FAIL(error, FERRY_ERROR_DEVICE,
                        "an unordered access: the %s at offset %zu does not wait for %s that %s it",
                        verb, span->start, commands[queue], after_write ? "reads" : "writes");
        }
    }
    /* A copy of several tensors has no version, and takes the padding between them along. */
    bool between = !bytes->version && span->start > bytes->offset &&
                   span[1].start < bytes->offset + bytes->size;
    if (kind == TOUCH_READ && !span->written && !between) {
        return FAIL(error, FERRY_ERROR_DEVICE, "a read of unwritten bytes at offset %zu",
                    span->start);
    }
    if (kind == TOUCH_READ && span->version && bytes->version && span->version != bytes->version) {
        return FAIL(error, FERRY_ERROR_DEVICE,
                    "a stale read at offset %zu: the bytes hold version %" PRIu64
                    ", not version %" PRIu64,
                    span->start, span->version, bytes->version);
    }
    return FERRY_OK;
}

ferry_status shadow_check(shadow *shadow, const ferry_host *host, const ferry_binding *bytes,
                          touch_kind kind, const progress *before, ferry_error *error) {
    size_t end = bytes->offset + bytes->size;
    if (!split(shadow, host, bytes->offset) || !split(shadow, host, end)) {
        return FAIL_MEMORY(error);
    }
    for (const span *span = &shadow->spans[find(shadow, bytes->offset)]; span->start < end;
         span++) {
        TRY(check_span(span, bytes, kind, before, error));
    }
    return FERRY_OK;
}

void shadow_note(shadow *shadow, const ferry_binding *bytes, touch_kind kind, ferry_queue queue,
                 uint64_t number) {
    size_t end = bytes->offset + bytes->size;
    for (span *span = &shadow->spans[find(shadow, bytes->offset)]; span->start < end; span++) {
        if (kind == TOUCH_READ) {
            span->reads.counts[queue] = number;
        } else {
            span->writes.counts[queue] = number;
            span->written = kind != TOUCH_SCRATCH;
            span->mapped = kind == TOUCH_MAP;
            span->version = bytes->version;
        }
    }
}
