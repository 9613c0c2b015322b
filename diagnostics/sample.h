/* A sample: a region, with a copy on the host of each of its buffers. */
#ifndef FERRY_DIAGNOSTICS_SAMPLE_H
#define FERRY_DIAGNOSTICS_SAMPLE_H

#include "diagnostics/difference.h"
#include "graph/custom.h"

typedef struct sample {
    ferry_region region;
    void **values; /* for each buffer; never the same bytes, whatever `overwrites` says */
} sample;

/* Each is false when out of memory. */

/* Gives each buffer zeroed bytes. */
bool sample_create(zone *zone, const ferry_region *region, sample *made);
/* The same region and inputs, with new bytes for all that it writes. */
bool sample_fork(zone *zone, const sample *from, sample *made);
/* Nodes `first` to `end` - 1 as a region of their own, which shares the whole's values. It binds
 * what the whole does, and what passes to or from the other nodes. With `in_place`, which needs
 * all of the nodes, it overwrites what the whole does. */
bool sample_excerpt(zone *zone, const sample *whole, size_t first, size_t end, bool in_place,
                    sample *made);

/* Computes all that the region writes. False where an index had to be clamped. */
bool sample_run_reference(const sample *sample);

/* The same for one node, but a built-in op that sums does so in f32 where its type is narrower, and
 * rounds once. In f16 itself, some reference kernels round at each term. False when out of memory.
 */
bool sample_run_widened(zone *zone, const sample *alone);

/* How far a result of the region may be from the reference, relative to its largest magnitude. */
double region_tolerance(const ferry_region *region, const ferry_operand *result);

static inline bool op_sums(const op_descriptor *op) {
    return op->tolerance > 0 && !(op->traits & OP_ELEMENTWISE);
}

/* Walks the results that a region binds. Start from {0}. */
typedef struct result_cursor {
    const ferry_node *node;
    const ferry_operand *operand;
    size_t output; /* its place among the node's */
    size_t next_node, next_output;
} result_cursor;

bool next_result(const ferry_region *region, result_cursor *cursor);

#endif
