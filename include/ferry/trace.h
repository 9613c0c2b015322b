/* The timeline of a step. */
#ifndef FERRY_TRACE_H
#define FERRY_TRACE_H

#include "executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One launch or one transfer. */
typedef struct ferry_span {
    const char *device;
    ferry_queue queue;
    const char *name;    /* of its first node or tensor */
    const char *op;      /* such as "matmul", "add+relu", "segment", "upload" or "download" */
    uint64_t start, end; /* nanoseconds of CLOCK_MONOTONIC */
    size_t size;         /* of a transfer's payload */
    /* The device cannot say when its work ends, so Ferry waited for it, and nothing overlapped. */
    bool awaited;
} ferry_span;

typedef struct ferry_tracer ferry_tracer;

/* From now on, `visit` is called for each span at some time after it has ended, on the thread that
 * runs the steps. A span is valid during its visit. An executor has one tracer at most, and its
 * steps allocate while it does. */
FERRY_API ferry_status ferry_trace_begin(ferry_executor *executor,
                                         void (*visit)(void *context, const ferry_span *span),
                                         void *context, ferry_tracer **tracer, ferry_error *error);
/* Waits for queued work, visits the last spans, and frees the tracer even if that fails. It must
 * come before the executor is destroyed. */
FERRY_API ferry_status ferry_trace_end(ferry_tracer *tracer, ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
