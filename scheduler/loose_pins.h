/* A pin on a loose node, or on its op, passes to the op that the importer built in its place. */
#ifndef FERRY_SCHEDULER_LOOSE_PINS_H
#define FERRY_SCHEDULER_LOOSE_PINS_H

#include "scheduler/pins.h"

/* Fills in `pins->passed`. `takers` has, for each pin, the pin that decides its nodes or -1, and
 * gains those that only a stand-in takes. False when out of memory. */
bool loose_pins_pass(zone *zone, const ferry_program *program, pin_list *pins, int32_t *takers);

/* Of the passed pins that reach the node and come before the pin `direct`, the one whose device is
 * the last in the list; or NULL. `direct` may be -1. */
const pin *loose_pins_find(const pin_list *pins, const char *entry, const graph_node *node,
                           int32_t direct);

#endif
