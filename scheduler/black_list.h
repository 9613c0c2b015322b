/* The names that people bar and pin ops by. docs/placement.md gives the rules. */
#ifndef FERRY_SCHEDULER_BLACK_LIST_H
#define FERRY_SCHEDULER_BLACK_LIST_H

#include "devices/devices.h"
#include "graph/op.h"

/* The nodes of an op, or those that its gradient rule made. */
typedef struct op_match {
    const op_descriptor *op;
    bool gradient;
} op_match;

typedef VECTOR(op_match) op_selection;

/* Appends what a lower-case name or glob stands for. False when out of memory. */
bool select_ops(zone *zone, const op_table *ops, const char *pattern, op_selection *selection);
bool selection_covers(const op_selection *selection, const op_descriptor *op,
                      const op_descriptor *gradient_of);

typedef struct black_list_item {
    const char *text;
    device_mask devices;
    op_selection ops;
} black_list_item;

typedef VECTOR(black_list_item) black_list;

/* Joins CUSTOM_DEVICE_BLACK_LIST and `given`, which may be NULL. An unknown name is a warning in
 * the first, which another framework may share, and an error in the second. */
ferry_status black_list_read(zone *zone, device_set *devices, const char *given, black_list *list,
                             ferry_error *error);
/* The first item that bars such a node from the device, or NULL. */
const char *black_list_bars(const black_list *list, int32_t device, const op_descriptor *op,
                            const op_descriptor *gradient_of);

#endif
