/* Reading the user's pins, and matching nodes against them. */
#ifndef FERRY_SCHEDULER_PINS_H
#define FERRY_SCHEDULER_PINS_H

#include "devices/devices.h"
#include "graph/graph.h"
#include "scheduler/black_list.h"

typedef struct pin {
    const char *pattern;
    op_selection ops;
    int32_t device;
} pin;

typedef VECTOR(pin) pin_list;

/* Each pin must name a listed device, and match a node that the user built. */
ferry_status pins_read(zone *zone, const ferry_program *program, const ferry_options *options,
                       const device_set *devices, pin_list *pins, ferry_error *error);
/* The first pin that matches the node, or NULL. */
const pin *pins_find(const pin_list *pins, const graph_node *node);

#endif
