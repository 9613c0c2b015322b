/* The names that people bar and pin ops by. docs/placement.md gives the rules. */
#ifndef FERRY_SCHEDULER_BLACK_LIST_H
#define FERRY_SCHEDULER_BLACK_LIST_H

#include "devices/devices.h"
#include "graph/provenance.h"

/* A build with no importer drops what reads the kinds of node that a program has imported. */
#ifdef FERRY_WITHOUT_IMPORTER
#define HAS_IMPORTER false
#else
#define HAS_IMPORTER true
#endif
#define IMPORTED_COUNT(program) (HAS_IMPORTER ? (program)->imported.count : 0)

/* The nodes of an op, or those that an imported node became; or else those of their gradients. */
typedef struct op_match {
    const op_descriptor *op;
    const imported_op *imported;
    bool gradient;
} op_match;

typedef VECTOR(op_match) op_selection;

/* Whether a lower-case name or glob is that of an op, or of its gradient, among these words. */
bool names_op(const char *pattern, const char *names);
/* Each appends what a lower-case name or glob stands for, and is false when out of memory. */
bool select_ops(zone *zone, const op_table *ops, const char *pattern, op_selection *selection);
bool select_imported(zone *zone, const ferry_program *program, const char *pattern,
                     bool with_gradients, op_selection *selection);
/* The imported nodes that stand in for loose ops of that name. */
bool select_absorbing(zone *zone, const ferry_program *program, const char *pattern,
                      op_selection *selection);
bool selection_covers(const op_selection *selection, const op_descriptor *op,
                      const provenance *provenance);

typedef struct black_list_item {
    const char *text;
    device_mask devices;
    op_selection ops;
} black_list_item;

typedef VECTOR(black_list_item) black_list;

/* Joins CUSTOM_DEVICE_BLACK_LIST and `given`, which may be NULL. An unknown name is a warning in
 * the first, which another framework may share, and an error in the second. */
ferry_status black_list_read(zone *zone, const ferry_program *program, device_set *devices,
                             const char *given, black_list *list, ferry_error *error);
bool black_list_bars(const black_list_item *item, int32_t device, const op_descriptor *op,
                     const provenance *provenance);

#endif
