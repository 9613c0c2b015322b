#include "devices/simnpu/shadow.h"

#include "base/random.h"

#include <inttypes.h>

/* Bytes with one history, up to the next span's start. An access splits spans at its ends, and a
 * write leaves one span between them. They form a list, and a treap that is keyed by `start`. */
typedef struct span {
    size_t start;
    struct span *next, *left, *right;
    uint64_t version;
    uint64_t write; /* the last, which came after all earlier uses; its number in its queue */
    progress reads; /* since */
    ferry_queue write_queue;
    bool written, mapped;
} span;

static void give_back(shadow *shadow, span *unused) {
    unused->next = shadow->spare;
    shadow->spare = unused;
}

bool shadow_create(shadow *shadow, const ferry_hooks *hooks, size_t cuts, bool mapped) {
    *shadow = (struct shadow){.zone.hooks = hooks, .count = 1};
    span *spans = shadow->root = ZONE_ARRAY(&shadow->zone, span, cuts + 1);
    if (!spans) {
        return false;
    }
    spans->mapped = mapped;
    while (cuts) {
        give_back(shadow, &spans[cuts--]);
    }
    return true;
}

void shadow_destroy(shadow *shadow) {
    zone_release(&shadow->zone);
}

/* The span that holds the byte. */
static span *find(const shadow *shadow, size_t position) {
    span *found = NULL;
    for (span *at = shadow->root; at; at = at->start <= position ? at->right : at->left) {
        found = at->start <= position ? at : found;
    }
    return found;
}

/* Parts a tree into the spans that start before the position, and the others. */
static void part(span *tree, size_t position, span **before, span **others) {
    while (tree) {
        span ***end = tree->start < position ? &before : &others;
        **end = tree;
        *end = tree->start < position ? &tree->right : &tree->left;
        tree = **end;
    }
    *before = *others = NULL;
}

static span *join(span *first, span *second) {
    if (!first || !second) {
        return first ? first : second;
    }
    if (random_mix(first->start) > random_mix(second->start)) {
        first->right = join(first->right, second);
        return first;
    }
    second->left = join(first, second->left);
    return second;
}

/* The span that starts at the position, which is new if none did. NULL when out of memory. */
static span *split(shadow *shadow, size_t position) {
    span *holder = find(shadow, position);
    if (holder->start == position) {
        return holder;
    }
    span *added = shadow->spare ? shadow->spare : ZONE_ARRAY(&shadow->zone, span, 1);
    if (!added) {
        return NULL;
    }
    shadow->spare = added->next;
    shadow->count++;
    *added = *holder;
    added->start = position;
    added->left = added->right = NULL;
    holder->next = added;
    span *before = NULL, *after = NULL;
    part(shadow->root, position, &before, &after);
    shadow->root = join(join(before, added), after);
    return added;
}

/* Makes the span reach to `stop`, where a later one starts. */
static void extend(shadow *shadow, span *first, size_t stop) {
    span *before = NULL, *covered = NULL, *after = NULL;
    part(shadow->root, first->start + 1, &before, &covered);
    part(covered, stop, &covered, &after);
    shadow->root = join(before, after);
    while (first->next && first->next->start < stop) {
        span *unused = first->next;
        first->next = unused->next;
        give_back(shadow, unused);
        shadow->count--;
    }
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
        bool after_write = queue != (int)span->write_queue || span->write <= before->counts[queue];
        bool after_read = kind == TOUCH_READ || span->reads.counts[queue] <= before->counts[queue];
        if (!after_write || !after_read) {
            return FAIL(error, FERRY_ERROR_DEVICE,
                        "an unordered access: the %s at offset %zu does not wait for %s that %s it",
                        verb, span->start, commands[queue], after_write ? "reads" : "writes");
        }
    }
    /* A copy of several tensors has no version, and takes the padding between them along. */
    bool between = !bytes->version && span->start > bytes->offset &&
                   span->next->start < bytes->offset + bytes->size;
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

ferry_status shadow_check(shadow *shadow, const ferry_binding *bytes, touch_kind kind,
                          const progress *before, ferry_error *error) {
    const span *first = split(shadow, bytes->offset);
    const span *end = split(shadow, bytes->offset + bytes->size);
    if (!first || !end) {
        return FAIL_MEMORY(error);
    }
    for (const span *span = first; span != end; span = span->next) {
        TRY(check_span(span, bytes, kind, before, error));
    }
    return FERRY_OK;
}

void shadow_note(shadow *shadow, const ferry_binding *bytes, touch_kind kind, ferry_queue queue,
                 uint64_t number) {
    /* The check has split the spans. If a write has joined them since, it left spare ones. */
    span *first = split(shadow, bytes->offset);
    size_t stop = bytes->offset + bytes->size;
    const span *end = first->next && first->next->start == stop ? first->next : split(shadow, stop);
    if (kind == TOUCH_READ) {
        for (span *span = first; span != end; span = span->next) {
            span->reads.counts[queue] = number;
        }
        return;
    }
    if (first->next != end) {
        extend(shadow, first, stop);
    }
    first->write = number;
    first->write_queue = queue;
    first->reads = (progress){0};
    first->written = kind != TOUCH_SCRATCH;
    first->mapped = kind == TOUCH_MAP;
    first->version = bytes->version;
}
