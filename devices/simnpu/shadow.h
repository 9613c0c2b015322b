/* What simnpu knows about each byte of a block of its memory: whether it was written, which
 * version it holds, and which commands last touched it. */
#ifndef FERRY_DEVICES_SIMNPU_SHADOW_H
#define FERRY_DEVICES_SIMNPU_SHADOW_H

#include "base/zone.h"
#include "devices/simnpu/queues.h"

typedef struct shadow {
    zone zone;
    struct span *root, *spare;
    size_t count; /* of the spans in use */
} shadow;

typedef enum touch_kind {
    TOUCH_READ,
    TOUCH_WRITE,
    TOUCH_SCRATCH, /* a write that leaves nothing to be read */
    TOUCH_MAP,     /* gives shared bytes to the host */
    TOUCH_UNMAP
} touch_kind;

/* With room for spans that start at `cuts` places, so that using those allocates nothing. Destroy
 * it even after a failure. */
bool shadow_create(shadow *shadow, const ferry_hooks *hooks, size_t cuts, bool mapped);
void shadow_destroy(shadow *shadow);

/* Fails if a command that starts after `before` may not touch the bytes. */
ferry_status shadow_check(shadow *shadow, const ferry_binding *bytes, touch_kind kind,
                          const progress *before, ferry_error *error);
/* Notes that command `number` of the queue touches bytes which have passed the check. */
void shadow_note(shadow *shadow, const ferry_binding *bytes, touch_kind kind, ferry_queue queue,
                 uint64_t number);

#endif
