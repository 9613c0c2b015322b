/* An estimate of a steady step's time, and a search for the placement that makes it least.
 *
 * The estimate adds each node's time on its device and each tensor's time on each link that it
 * crosses, a variable's way back to the next step's readers included. It counts on no overlap. */
#ifndef FERRY_SCHEDULER_COST_H
#define FERRY_SCHEDULER_COST_H

#include "devices/devices.h"
#include "graph/graph.h"

/* Times are whole nanoseconds, so that comparing two placements is exact. */
enum {
    CANNOT_RUN = -1
};

typedef struct node_times {
    int64_t on[MAX_DEVICES];
} node_times;

int64_t cost_of_node(const device_set *devices, const graph_node *node, int32_t device);
int64_t cost_of_work(const device_set *devices, const op_descriptor *op, const ferry_node *node,
                     int32_t device);
/* Between the device and the host, either way. */
int64_t cost_of_link(const device_set *devices, size_t size, int32_t device);
/* `places` has a device for each node. False when out of memory. */
bool cost_of_links(const device_set *devices, const graph *graph, const int32_t *places,
                   zone *scratch, int64_t *cost);
/* Changes `places` only for the better. With two devices the result is the best there is; with
 * more, no exchange of nodes between two of them improves on it. */
ferry_status cost_improve(const device_set *devices, const graph *graph, const node_times *times,
                          int32_t *places, zone *scratch, ferry_error *error);

#endif
